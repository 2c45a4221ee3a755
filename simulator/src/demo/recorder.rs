//! Plays turns, and keeps their spans. Times are those of [`Span::during`].

use std::collections::HashMap;

use rand::Rng;
use rand::rngs::StdRng;
use serde_json::{Value, json};

use super::cast::Bot;
use super::plot::{Action, Ending, Step, Tool, Turn};
use crate::handmade::{self, Span};

const HANDOFF_TIMEOUT_SECONDS: f64 = 300.0;
const MODEL_ATTEMPTS: i32 = 5;
/// What the tools' definitions add to every prompt.
const TOOL_TOKENS: usize = 2_300;
const BYTES_PER_TOKEN: usize = 4;
const TOKENS_PER_SECOND: f64 = 55.0;

pub struct Recorder {
    pub spans: Vec<Span>,
    random: StdRng,
    /// From then on, the bots have their new rules.
    change_time: f64,
    /// The messages so far, by session id.
    sessions: HashMap<String, Vec<Value>>,
}

/// A turn that is being played.
struct Playing {
    id: u64,
    own_span: Span,
    bot: &'static Bot,
    messages: Vec<Value>,
    /// The size of its last prompt, which the provider has cached.
    cached_tokens: usize,
    clock: f64,
}

impl Recorder {
    pub fn new(random: StdRng, change_time: f64) -> Self {
        Self { spans: Vec::new(), random, change_time, sessions: HashMap::new() }
    }

    /// Returns the id of its tree.
    pub fn request(&mut self, turn: &Turn, start: f64) -> u64 {
        self.turn(turn, turn.session.clone(), start).id
    }

    fn turn(&mut self, turn: &Turn, session: Option<String>, start: f64) -> Playing {
        let (id, bot) = (self.random.random(), turn.bot);
        let mut own_span = handmade::span(id, &format!("invoke_agent {}", bot.name))
            .of(bot.name)
            .in_trace(self.random.random())
            .with("gen_ai.operation.name", "invoke_agent")
            .with("gen_ai.input.messages", json!([said("user", &turn.message)]).to_string());
        for (key, value) in
            [("gen_ai.conversation.id", session.as_deref()), ("swarm.routine", turn.routine)]
        {
            if let Some(value) = value {
                own_span = own_span.with(key, value);
            }
        }
        let history = session.as_ref().and_then(|id| self.sessions.remove(id));
        let mut messages = history.unwrap_or_default();
        messages.push(said("user", &turn.message));
        let mut playing = Playing { id, own_span, bot, messages, cached_tokens: 0, clock: start };
        turn.steps.iter().for_each(|step| self.step(&mut playing, step));
        self.end(&mut playing, &turn.ending, start);
        self.sessions.extend(session.map(|id| (id, playing.messages.clone())));
        playing
    }

    fn end(&mut self, playing: &mut Playing, ending: &Ending, start: f64) {
        let own_span = playing.own_span.clone();
        let ended = match ending {
            Ending::Reply(reply) => {
                let reply = said("assistant", reply);
                self.model_call(playing, reply.clone());
                let output = json!([reply]).to_string();
                own_span.with("gen_ai.output.messages", output).during(start, playing.clock)
            }
            Ending::ModelError(error) => {
                for attempt in 0..MODEL_ATTEMPTS {
                    let (call, began) = (self.prompt(playing), playing.clock);
                    self.spans.push(call.failed(error).during(began, began + 0.3));
                    playing.clock += 2.0_f64.powi(attempt);
                }
                own_span.failed(error).during(start, playing.clock)
            }
            Ending::NotYet => own_span.open_since(start),
        };
        self.spans.push(ended);
    }

    fn step(&mut self, playing: &mut Playing, Step { remark, action }: &Step) {
        let (name, arguments) = match action {
            Action::Tool(tool) => (tool.name, tool.arguments.clone()),
            Action::Ask(turn) => {
                ("message_teammate", json!({"teammate": turn.bot.name, "message": turn.message}))
            }
            Action::Lose(turn) => {
                ("message_agent", json!({"target": turn.bot.name, "message": turn.message}))
            }
        };
        let call_id = format!("call_{:012x}", self.random.random::<u64>() >> 16);
        let remark = (!remark.is_empty()).then(|| json!({"type": "text", "content": remark}));
        let call =
            json!({"type": "tool_call", "id": call_id, "name": name, "arguments": arguments});
        let parts = Vec::from_iter(remark.into_iter().chain([call]));
        self.model_call(playing, json!({"role": "assistant", "parts": parts}));

        let span = handmade::span(self.random.random(), &format!("execute_tool {name}"))
            .under(&playing.own_span)
            .with("gen_ai.operation.name", "execute_tool")
            .with("gen_ai.tool.name", name)
            .with("gen_ai.tool.call.id", call_id.as_str())
            .with("gen_ai.tool.call.arguments", arguments.to_string());
        let start = playing.clock;
        let result = match action {
            Action::Tool(tool) => self.tool_call(playing, tool),
            Action::Ask(turn) => Some(self.handoff(playing, turn, &call_id)),
            Action::Lose(_) => Some(json!({"status": "queued"})),
        };
        let Some(result) = result else { return self.spans.push(span.open_since(start)) };
        playing.clock += 0.02;
        let span = span.with("gen_ai.tool.call.result", result.to_string());
        self.spans.push(span.during(start, playing.clock));
        let response = json!({"type": "tool_call_response", "id": call_id, "response": result});
        playing.messages.push(json!({"role": "tool", "parts": [response]}));
    }

    fn tool_call(&mut self, playing: &mut Playing, tool: &Tool) -> Option<Value> {
        if let Some(host) = tool.refused_host {
            let denial = handmade::span(self.random.random(), "swarm.denial")
                .of(playing.bot.name)
                .in_trace(self.random.random())
                .with("swarm.denial.host", host)
                .with("swarm.denial.port", 443)
                .with("swarm.denial.reason", "no rule allows this host");
            self.spans.push(denial.during(playing.clock + 0.05, playing.clock + 0.05));
        }
        playing.clock += tool.seconds * self.random.random_range(0.9..1.2);
        tool.result.clone()
    }

    /// The receiver's session id names the call, which links the two exactly.
    fn handoff(&mut self, sender: &mut Playing, turn: &Turn, call_id: &str) -> Value {
        let (call, nonce) = (hex::encode(call_id), self.random.random::<u32>());
        let session = format!("ho.{}.{:016x}.{call}.{nonce:08x}", sender.bot.name, sender.id);
        let receiver = self.turn(turn, Some(session), sender.clock + 0.05);
        let deadline = sender.clock + HANDOFF_TIMEOUT_SECONDS;
        sender.clock = receiver.clock.min(deadline);
        match &turn.ending {
            Ending::Reply(reply) if receiver.clock <= deadline => json!({"reply": reply}),
            Ending::ModelError(_) => json!({"error": "the teammate's turn failed"}),
            _ => json!({"error": "timed out after 300 s; the teammate may still be working"}),
        }
    }

    fn model_call(&mut self, playing: &mut Playing, answer: Value) {
        let input = TOOL_TOKENS + playing.messages.iter().map(tokens).sum::<usize>();
        let output = tokens(&answer) + self.random.random_range(0..40);
        let seconds = self.random.random_range(0.4..1.3) + output as f64 / TOKENS_PER_SECOND;
        let call = self
            .prompt(playing)
            .with("gen_ai.output.messages", json!([answer]).to_string())
            .with("gen_ai.usage.cache_read.input_tokens", playing.cached_tokens)
            .tokens(input as i64, output as i64);
        self.spans.push(call.during(playing.clock, playing.clock + seconds));
        (playing.cached_tokens, playing.clock) = (input, playing.clock + seconds + 0.01);
        playing.messages.push(answer);
    }

    /// A model call, as far as it is known before the answer.
    fn prompt(&mut self, playing: &Playing) -> Span {
        let bot = playing.bot;
        let new_rules = if playing.clock >= self.change_time { bot.new_rules } else { "" };
        let instructions =
            json!([{"type": "text", "content": format!("{}{new_rules}", bot.prompt)}]);
        handmade::span(self.random.random(), &format!("chat {}", bot.model))
            .under(&playing.own_span)
            .with("gen_ai.operation.name", "chat")
            .with("gen_ai.provider.name", bot.provider)
            .with("gen_ai.request.model", bot.model)
            .with("gen_ai.system_instructions", instructions.to_string())
            .with("gen_ai.input.messages", json!(playing.messages).to_string())
    }
}

fn said(role: &str, text: &str) -> Value {
    json!({"role": role, "parts": [{"type": "text", "content": text}]})
}

fn tokens(message: &Value) -> usize {
    message.to_string().len() / BYTES_PER_TOKEN
}
