//! Writes random scripts, with the team's hard cases mixed in.

use std::ops::RangeInclusive;

use rand::distr::{Alphanumeric, SampleString};
use rand::prelude::*;
use serde_json::json;

use crate::script::{Bot, BotIndex, Call, Cast, Conversation, Delivery, Handoff, Session, Turn};
use crate::text::pick;
use crate::{Case, Team, Text};

/// A word that no text holds unless [`Work::needles`](crate::Work::needles) puts it there.
pub const NEEDLE: &str = "quillwort-gasket";

const ROLES: [&str; 6] = ["researcher", "reviewer", "critic", "planner", "writer", "tester"];
/// Hermes offers about this many tools by default. Bots call only the first few.
const TOOL_COUNT: usize = 18;
const TOOLS: [&str; 6] =
    ["read_file", "search_files", "terminal", "web_search", "write_file", "execute_code"];
const STOCK_MESSAGES: [&str; 3] = ["Any update?", "Please sign off the report.", "Run the checks."];
/// The share of handoffs that get one of the team's hard cases.
const HARD_SHARE: f64 = 0.4;
const REFUSED_SHARE: f64 = 0.02;

pub struct Author {
    team: Team,
    text: Text,
    rng: StdRng,
    names: Vec<String>,
    /// The team's cases that befall a single handoff.
    handoff_cases: Vec<Case>,
    written: usize,
}

impl Author {
    pub fn new(team: Team, text: Text) -> Self {
        assert!(team.bots >= 2, "a team needs two bots to hand off");
        let name = |bot: usize| match (ROLES[bot % ROLES.len()], bot / ROLES.len()) {
            (role, 0) => role.to_owned(),
            (role, round) => format!("{role}-{}", round + 1),
        };
        let team_wide = [Case::NoText, Case::ClockSkew, Case::MissingSpans, Case::LostTail];
        Self {
            names: (0..team.bots).map(name).collect(),
            handoff_cases: team.cases.iter().copied().filter(|c| !team_wide.contains(c)).collect(),
            // The timeline draws from the seed itself.
            rng: StdRng::seed_from_u64(!team.seed),
            written: 0,
            team,
            text,
        }
    }

    pub fn cast(&mut self) -> Cast {
        Cast {
            bots: (0..self.team.bots).map(|bot| self.bot(bot)).collect(),
            tool_schemas: (0..TOOL_COUNT).map(|tool| self.tool_schema(tool)).collect(),
        }
    }

    fn bot(&mut self, bot: BotIndex) -> Bot {
        let name = self.names[bot].clone();
        let duties = self.text.take(self.team.work.system_prompt_len, &mut self.rng);
        let max_offset_ns = if self.team.has(Case::ClockSkew) { 5_000_000_000 } else { 0 };
        Bot {
            system_prompt: format!("You are {name}.\n\n{duties}"),
            clock_offset_ns: self.rng.random_range(-max_offset_ns..=max_offset_ns),
            name,
        }
    }

    fn tool_schema(&mut self, tool: usize) -> String {
        let name = TOOLS.get(tool).map_or_else(|| format!("tool_{tool}"), ToString::to_string);
        let description = self.text.take(self.team.work.tool_schema_len, &mut self.rng);
        let parameters = json!({"properties": {"input": {"type": "string"}}, "type": "object"});
        let function = json!({"name": name, "description": description, "parameters": parameters});
        json!({"type": "function", "function": function}).to_string()
    }

    fn conversation(&mut self) -> Conversation {
        let bot = self.rng.random_range(0..self.team.bots);
        let session = self.own_session();
        let mut turns = Vec::new();
        for _ in 0..self.rng.random_range(self.team.work.turns_per_request.clone()) {
            let message = self.message();
            turns.push(Turn { session: session.clone(), ..self.turn(bot, &message, 0) });
        }
        // In the last turn, so that no later prompt repeats it.
        if let Some(last) = turns.last_mut().filter(|_| self.is_needle_due()) {
            let arguments = json!({"input": "parts list"});
            let result = format!("One {NEEDLE} is in stock.");
            last.rounds.push(vec![Call::Tool { name: TOOLS[0], arguments, result }]);
        }
        turns
    }

    fn is_needle_due(&self) -> bool {
        let needles_by = |written| written * self.team.work.needles / self.team.requests;
        needles_by(self.written + 1) > needles_by(self.written)
    }

    fn turn(&mut self, bot: BotIndex, message: &str, depth: usize) -> Turn {
        // Each hop does less, or trees would grow without bound.
        let fewest = self.team.work.rounds.start().saturating_sub(depth);
        let most = self.team.work.rounds.end().saturating_sub(depth).max(1);
        let mut rounds = Vec::new();
        for _ in 0..self.rng.random_range(fewest..=most) {
            let count = self.rng.random_range(1..=2);
            let calls: Vec<_> = (0..count).map(|_| self.call(bot, depth)).collect();
            let resends: Vec<_> = calls.iter().filter_map(|it| self.resend(it, depth)).collect();
            let decoys: Vec<_> = calls.iter().filter_map(|it| self.decoy(it)).collect();
            rounds.extend([decoys, calls, resends].into_iter().filter(|round| !round.is_empty()));
        }
        Turn::new(bot, message, rounds, &self.message())
    }

    fn call(&mut self, bot: BotIndex, depth: usize) -> Call {
        let work = &self.team.work;
        if depth < work.max_depth && self.rng.random_bool(work.handoff_share) {
            return self.handoff(bot, depth + 1).into();
        }
        Call::Tool {
            name: pick(&TOOLS, &mut self.rng),
            arguments: json!({"input": self.words(20..=160)}),
            result: self.words(self.team.work.result_len.clone()),
        }
    }

    fn resend(&mut self, call: &Call, depth: usize) -> Option<Call> {
        let Call::Handoff(first) = call else { return None };
        (first.case == Some(Case::Resend)).then(|| {
            let again = self.answered(first.to, &first.message, &first.message, depth + 1);
            Handoff { case: first.case, ..again }.into()
        })
    }

    fn decoy(&mut self, call: &Call) -> Option<Call> {
        let Call::Handoff(handoff) = call else { return None };
        (handoff.case == Some(Case::Decoy)).then(|| Call::Tool {
            name: pick(&TOOLS, &mut self.rng),
            arguments: json!({"input": handoff.message}),
            result: self.words(self.team.work.result_len.clone()),
        })
    }

    /// A handoff whose receiver is `depth` hops from the person.
    fn handoff(&mut self, from: BotIndex, depth: usize) -> Handoff {
        let to = (from + self.rng.random_range(1..self.team.bots)) % self.team.bots;
        let message = self.message();
        if self.rng.random_bool(REFUSED_SHARE) {
            return Handoff::new(to, &message, Delivery::Refused);
        }
        let is_hard = self.rng.random_bool(HARD_SHARE);
        let case = self.handoff_cases.choose(&mut self.rng).copied().filter(|_| is_hard);
        let handoff = match case {
            Some(Case::Identical) => self.identical(from, depth),
            Some(Case::Resend | Case::Outlives) => {
                Handoff::new(to, &message, Delivery::TimedOut(self.turn(to, &message, depth)))
            }
            Some(Case::Trimmed) => self.answered(to, &format!("\n {message}\n\n"), &message, depth),
            Some(Case::Prefixed) => {
                let signed = format!("[from {}]\n{message}", self.names[from]);
                let with_notice = format!("{message}\n\n[1 image is attached.]");
                let received = pick(&[&signed, &with_notice], &mut self.rng);
                self.answered(to, &message, received, depth)
            }
            Some(Case::Cut) => self.cut(to, &message, depth),
            Some(Case::Masked) => self.masked(to, &message, depth),
            Some(Case::Person) => Handoff {
                lookalike: Some(self.lookalike(to, &message)),
                ..self.answered(to, &message, &message, depth)
            },
            Some(Case::MessageAgent) => self.message_agent(from, to, &message, depth),
            Some(Case::Template | Case::Decoy) => {
                let rules = "Work only from the sources that you are given. ".repeat(8);
                let received = format!("{rules}\n<task>\n{message}\n</task>\nAnswer briefly.");
                self.answered(to, &message, &received, depth)
            }
            Some(Case::Queue) => {
                Handoff::new(to, &message, Delivery::Queued(self.turn(to, &message, depth)))
            }
            _ => self.answered(to, &message, &message, depth),
        };
        Handoff { case, ..handoff }
    }

    fn answered(&mut self, to: BotIndex, sent: &str, received: &str, depth: usize) -> Handoff {
        Handoff::new(to, sent, Delivery::Answered(self.turn(to, received, depth)))
    }

    /// Aimed at one bot, so that the messages meet in a team of any size.
    fn identical(&mut self, from: BotIndex, depth: usize) -> Handoff {
        let to = usize::from(from == 0);
        let message = pick(&STOCK_MESSAGES, &mut self.rng);
        let mut turn = self.turn(to, message, depth);
        if self.rng.random() {
            turn.reply = "Done.".to_owned();
        }
        Handoff::new(to, message, Delivery::Answered(turn))
    }

    fn cut(&mut self, to: BotIndex, start: &str, depth: usize) -> Handoff {
        let whole = format!("{start} {}", self.words(200..=400));
        let kept = &whole[..whole.floor_char_boundary(pick(&[64, 128, 200], &mut self.rng))];
        let cut = format!("{kept}{}", pick(&["", "…", "... [truncated]"], &mut self.rng));
        self.altered_on_one_side(to, &whole, cut, depth)
    }

    fn masked(&mut self, to: BotIndex, message: &str, depth: usize) -> Handoff {
        let key = format!("sk-{}", Alphanumeric.sample_string(&mut self.rng, 48));
        let whole = format!("Use the key {key} for this. {message}");
        let masked = whole.replace(&key, pick(&["[REDACTED]", "***", &key], &mut self.rng));
        self.altered_on_one_side(to, &whole, masked, depth)
    }

    /// The whole message is delivered, so it still sets the session. Only a record of it differs.
    fn altered_on_one_side(
        &mut self,
        to: BotIndex,
        whole: &str,
        altered: String,
        depth: usize,
    ) -> Handoff {
        let turn = self.turn(to, whole, depth);
        if self.rng.random() {
            Handoff::new(to, &altered, Delivery::Answered(turn))
        } else {
            Handoff::new(to, whole, Delivery::Answered(Turn { message: altered, ..turn }))
        }
    }

    /// Half of these people name no session, and so share the teammate's.
    fn lookalike(&mut self, bot: BotIndex, message: &str) -> Turn {
        let turn = self.turn(bot, message, self.team.work.max_depth);
        if self.rng.random() { Turn { session: self.own_session(), ..turn } } else { turn }
    }

    fn message_agent(&mut self, from: BotIndex, to: BotIndex, text: &str, depth: usize) -> Handoff {
        let signed = format!("Message from 🤖 {0} (@{0}): {text}", self.names[from]);
        let turn = Turn { session: Session::BotChat, ..self.turn(to, &signed, depth) };
        let notice = format!("[Background process completed. Output:\n{}]", turn.reply);
        let wake = Turn::new(from, &notice, Vec::new(), &self.message());
        let wake = Turn { session: Session::BotChat, ..wake };
        Handoff::new(to, text, Delivery::Sent { turn, wake })
    }

    fn own_session(&mut self) -> Session {
        Session::Api(format!("chat-{:016x}", self.rng.random::<u64>()))
    }

    fn message(&mut self) -> String {
        self.words(self.team.work.message_len.clone())
    }

    fn words(&mut self, len: RangeInclusive<usize>) -> String {
        let len = self.rng.random_range(len);
        self.text.take(len, &mut self.rng)
    }
}

impl Iterator for Author {
    type Item = Conversation;

    fn next(&mut self) -> Option<Conversation> {
        if self.written == self.team.requests {
            return None;
        }
        let conversation = self.conversation();
        self.written += 1;
        (!self.text.has_run_out()).then_some(conversation)
    }
}
