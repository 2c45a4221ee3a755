//! Turns a script into a scene. The delays around a handoff are those of real Hermes gateways.

use std::ops::Range;

use rand::prelude::*;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::scene::{Handoff, Kind, Message, Scene, Step, ToolCall, Turn, Usage};
use crate::script::{self, BotIndex, Call, Cast, Conversation, Delivery, Session};
use crate::{Case, Shape, Team, framework};

pub const MS: u64 = 1_000_000;
const HANDOFF_TIMEOUT_NS: u64 = 30_000 * MS;
/// What a chat template and the tool list add to every prompt.
const PROMPT_OVERHEAD_TOKENS: usize = 1_100;

/// How a turn comes about.
#[derive(Default)]
struct Cue {
    start: u64,
    /// The last model call stalls until then.
    end_not_before: u64,
    tree_id: Option<u64>,
    token: Option<String>,
    history: Vec<Message>,
}

/// A turn under way. Its `time.end` is the present.
struct Progress {
    turn: Turn,
    prompt_tokens: usize,
    cached_tokens: usize,
}

impl Progress {
    fn say(&mut self, message: Message) -> usize {
        self.prompt_tokens += message.tokens();
        self.turn.messages.push(message);
        self.turn.messages.len() - 1
    }
}

pub struct Timeline<'a> {
    team: &'a Team,
    cast: &'a Cast,
    rng: &'a mut StdRng,
    start: u64,
    scene: Scene,
}

impl<'a> Timeline<'a> {
    pub fn new(team: &'a Team, cast: &'a Cast, rng: &'a mut StdRng, start: u64) -> Self {
        Self { team, cast, rng, start, scene: Scene::default() }
    }

    /// Returns the scene, and when the person has their last reply.
    pub fn play(mut self, conversation: Conversation) -> (Scene, u64) {
        let (mut now, mut history) = (self.start, Vec::new());
        let keeps_history = !self.team.shape.is_from_relay();
        for script in conversation {
            let start = now + self.delay(100..3_000);
            let turn = self.turn(script, Cue { start, history, ..Cue::default() });
            history = if keeps_history { turn.messages.clone() } else { Vec::new() };
            now = turn.time.end;
        }
        (self.scene, now)
    }

    fn turn(&mut self, script: script::Turn, cue: Cue) -> &Turn {
        let id = self.span_id();
        let has_marker = cue.token.is_some() && self.team.shape.is_from_relay();
        let turn = Turn {
            id,
            tree_id: cue.tree_id.unwrap_or(id),
            bot: script.bot,
            session: cue.token.map_or(script.session, Session::Api),
            time: cue.start..cue.start + self.delay(8..60),
            history_len: cue.history.len(),
            messages: Vec::new(),
            steps: Vec::new(),
            trace_id: None,
        };
        let prompt_tokens =
            PROMPT_OVERHEAD_TOKENS + self.cast.bots[script.bot].system_prompt.len() / 4;
        let mut progress = Progress { turn, prompt_tokens, cached_tokens: 0 };
        for message in cue.history.into_iter().chain([Message::User(script.message)]) {
            progress.say(message);
        }
        if has_marker {
            let (marker_id, end) = (self.span_id(), progress.turn.time.end + self.delay(0..2));
            self.advance(&mut progress.turn, marker_id, end, Kind::Marker);
        }
        for round in script.rounds {
            self.round(&mut progress, round);
        }
        let reply = self.as_streamed(script.reply);
        self.model_call(&mut progress, Message::Reply(reply), cue.end_not_before);

        let mut turn = progress.turn;
        let time = turn.time.clone();
        self.record(&mut turn, id, 0, time, Kind::Turn);
        if self.team.shape == Shape::Frameworks {
            framework::add_plumbing(&mut turn, self.rng);
        }
        self.scene.turns.push_mut(turn)
    }

    /// Hermes runs the tools of one model reply one after another.
    fn round(&mut self, progress: &mut Progress, round: Vec<Call>) {
        let tool_calls: Vec<_> = round.iter().map(|call| self.tool_call(call)).collect();
        self.model_call(progress, Message::Calls(tool_calls.clone()), 0);
        for (call, tool_call) in round.into_iter().zip(tool_calls) {
            let id = self.span_id();
            let (end, result) = match call {
                Call::Tool { name, result, .. } => {
                    // Tools differ in speed, and each has a long tail.
                    let longest_ms = name.len().pow(3) as u64 >> self.rng.random_range(0..5);
                    (progress.turn.time.end + self.delay(2..longest_ms + 3), result)
                }
                Call::Handoff(it) => self.handoff(&progress.turn, id, &tool_call.id, *it),
            };
            let result = progress.say(Message::Result(tool_call, result));
            self.advance(&mut progress.turn, id, end, Kind::Tool { result });
        }
    }

    fn tool_call(&mut self, call: &Call) -> ToolCall {
        let (name, arguments) = match call {
            Call::Tool { name, arguments, .. } => (*name, arguments.clone()),
            Call::Handoff(handoff) => {
                let (message, to) = (&handoff.message, &self.cast.bots[handoff.to].name);
                match handoff.delivery {
                    Delivery::Sent { .. } => {
                        ("message_agent", json!({"message": message, "target": to}))
                    }
                    Delivery::Queued(_) => {
                        ("push_job", json!({"job": {"kind": "task", "text": message}}))
                    }
                    _ if matches!(handoff.case, Some(Case::Template | Case::Decoy)) => {
                        let body = json!({"input": [{"text": message}]}).to_string();
                        ("http_post", json!({"url": "http://team.example/run", "body": body}))
                    }
                    _ => ("message_teammate", json!({"message": message, "teammate": to})),
                }
            }
        };
        let id = format!("call_{}", hex::encode(self.rng.random::<[u8; 12]>()));
        ToolCall { id, name, arguments }
    }

    fn model_call(&mut self, progress: &mut Progress, answer: Message, end_not_before: u64) {
        let (input, output) = (progress.prompt_tokens, answer.tokens());
        let usage = Usage { input, cached: progress.cached_tokens, output };
        progress.cached_tokens = input / 256 * 256;
        let loses_usage = self.team.has(Case::LostTail) && self.rng.random();
        let kind =
            Kind::Model { answer: progress.say(answer), usage: (!loses_usage).then_some(usage) };

        let turn = &mut progress.turn;
        let start = turn.time.end + self.delay(1..5);
        let end = start + self.delay(100..900) + output as u64 * self.delay(4..12);
        let end = end.max(end_not_before);
        let (id, logical_id) = (self.span_id(), self.span_id());
        if !self.team.shape.is_from_relay() {
            return self.advance(turn, id, end, kind);
        }
        self.record(turn, id, logical_id, start..end, kind);
        let logical_end = end + self.delay(1..10);
        self.advance(turn, logical_id, logical_end, Kind::LogicalCall);
    }

    fn as_streamed(&mut self, mut reply: String) -> String {
        if self.team.has(Case::LostTail) && self.rng.random_bool(0.1) {
            reply.truncate(reply.rfind(' ').unwrap_or(reply.len()));
        }
        reply
    }

    /// Plays the receiving side. Returns when the call ends, and its result.
    fn handoff(
        &mut self,
        caller: &Turn,
        call_span_id: u64,
        call_id: &str,
        handoff: script::Handoff,
    ) -> (u64, String) {
        let script::Handoff { to, message, delivery, lookalike, case } = handoff;
        let now = caller.time.end;
        if let Some(turn) = lookalike {
            let start = (now - 2_000 * MS + self.delay(0..5_000)).max(self.start);
            self.turn(turn, Cue { start, ..Cue::default() });
        }
        // The plugin knows nothing of a general tool.
        let has_token =
            self.team.tokens && !matches!(case, Some(Case::Template | Case::Queue | Case::Decoy));
        let cue = Cue {
            start: now + self.start_lag(),
            tree_id: Some(caller.tree_id),
            token: has_token.then(|| self.token(caller, call_id)),
            ..Cue::default()
        };
        let (to_turn_id, end, result) = self.deliver(now, &self.cast.bots[to].name, delivery, cue);
        let from_turn_id = caller.id;
        self.scene.handoffs.push(Handoff {
            call_span_id,
            from_turn_id,
            to_turn_id,
            to,
            message,
            case,
        });
        (end, result.to_string())
    }

    /// Returns the receiving turn's id, when the call ends, and its result.
    fn deliver(
        &mut self,
        now: u64,
        to: &str,
        delivery: Delivery,
        cue: Cue,
    ) -> (Option<u64>, u64, Value) {
        match delivery {
            Delivery::Answered(script) => {
                let (reply, lag) = (script.reply.clone(), self.end_lag());
                let turn = self.turn(script, cue);
                let (input, output) = turn.tokens();
                let result = json!({"teammate": to, "reply": reply, "tokens": input + output});
                (Some(turn.id), turn.time.end + lag, result)
            }
            Delivery::Refused => {
                let error = format!("{to} is unreachable: [Errno 111] Connection refused");
                (None, now + self.delay(2..20), json!({"error": error}))
            }
            Delivery::Queued(script) => {
                let start = cue.start + self.delay(0..20_000);
                let id = self.turn(script, Cue { start, ..cue }).id;
                (Some(id), now + self.delay(2..20), json!({"status": "queued"}))
            }
            Delivery::TimedOut(script) => {
                let end = now + HANDOFF_TIMEOUT_NS + self.delay(1..30);
                let longest_overrun_ms = 20_000 >> self.rng.random_range(0..5);
                let end_not_before = end + self.delay(1..longest_overrun_ms);
                let id = self.turn(script, Cue { end_not_before, ..cue }).id;
                (Some(id), end, json!({"error": format!("{to} is unreachable: timed out")}))
            }
            Delivery::Sent { turn, wake } => {
                // A new process delivers the message, and can set no header.
                let start = cue.start + self.delay(500..4_000);
                let turn = self.turn(turn, Cue { start, token: None, ..cue });
                let (id, replied) = (turn.id, turn.time.end);
                let start = replied + self.delay(300..3_000);
                self.turn(wake, Cue { start, ..Cue::default() });
                let result = json!({
                    "status": "sent",
                    "to": format!("@{to}"),
                    "process_id": format!("proc_{:08x}", self.rng.random::<u32>()),
                    "sent_at": now / (1_000 * MS),
                });
                (Some(id), now + self.delay(5..60), result)
            }
        }
    }

    fn token(&mut self, caller: &Turn, call_id: &str) -> String {
        let (bot, nonce) = (&self.cast.bots[caller.bot].name, self.rng.random::<u32>());
        format!("ho.{bot}.{:016x}.{}.{nonce:08x}", caller.id, hex::encode(call_id))
    }

    /// From a call's start to its receiver's: one in ten is a cold start.
    fn start_lag(&mut self) -> u64 {
        if self.rng.random_bool(0.1) { self.delay(600..5_400) } else { self.delay(300..600) }
    }

    /// From a receiver's end to its call's.
    fn end_lag(&mut self) -> u64 {
        match self.rng.random_range(0..10) {
            0..7 => self.delay(1..6),
            7..9 => self.delay(6..30),
            _ => self.delay(30..60),
        }
    }

    /// Adds a child of the turn that lasts from the present until `end`.
    fn advance(&mut self, turn: &mut Turn, id: u64, end: u64, kind: Kind) {
        self.record(turn, id, turn.id, turn.time.end..end, kind);
        turn.time.end = end + self.delay(2..15);
    }

    fn record(&mut self, turn: &mut Turn, id: u64, parent_id: u64, time: Range<u64>, kind: Kind) {
        let is_lost = self.team.has(Case::MissingSpans)
            && (self.rng.random_bool(0.02) || self.is_in_outage(turn.bot, time.end));
        turn.steps.push(Step { id, parent_id, time, kind, is_lost });
    }

    /// Each bot loses one in fifty of its five-second stretches.
    fn is_in_outage(&self, bot: BotIndex, time: u64) -> bool {
        let stretch = (time / (5_000 * MS)).to_le_bytes();
        xxh3_64_with_seed(&stretch, self.team.seed ^ bot as u64).is_multiple_of(50)
    }

    fn span_id(&mut self) -> u64 {
        self.rng.random_range(1..=u64::MAX)
    }

    fn delay(&mut self, ms: Range<u64>) -> u64 {
        self.rng.random_range(ms.start * MS..ms.end * MS)
    }
}
