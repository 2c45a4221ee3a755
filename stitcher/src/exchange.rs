//! What a tool was asked and what it answered.
//!
//! Where its own span lacks these, the model calls of its turn repeat them.

use std::cell::{OnceCell, RefCell};

use foldhash::HashMap;
use swarm_model::messages::{self, Part, Payload};
use swarm_model::time::Nanos;
use swarm_model::{Head, Kind, Purpose, Span};

#[derive(Clone, Debug, Default)]
pub(crate) struct Exchange {
    pub arguments: Option<String>,
    pub result: Option<String>,
}

/// The exchanges in one prompt or answer, by tool call id. With an id's uses comes the last of them.
type ById = HashMap<String, (usize, Exchange)>;

/// The model calls of one turn. Their bodies are large, so each is read only if it is needed.
pub(crate) struct Exchanges<'r> {
    /// The start and the position of each call of the conversation that has a body, in order.
    calls: Vec<(Nanos, usize)>,
    read: Box<dyn Fn(usize) -> Span + 'r>,
    last_prompt: OnceCell<ById>,
    /// Tools that ran together are all answered in one prompt.
    recent_prompt: RefCell<Option<(usize, ById)>>,
}

impl<'r> Exchanges<'r> {
    /// `read` gives the span at a position among `heads`.
    pub fn new<'h, S: 'h>(
        heads: impl Iterator<Item = (usize, &'h Head<S>)>,
        read: impl Fn(usize) -> Span + 'r,
    ) -> Self {
        let calls = heads.filter(|(_, head)| {
            let is_talk = matches!(head.purpose, Purpose::Conversation | Purpose::Review);
            head.kind == Kind::Llm && head.has_content && is_talk
        });
        let mut calls = Vec::from_iter(calls.map(|(position, head)| (head.start(), position)));
        calls.sort_unstable();
        let (last_prompt, recent_prompt) = Default::default();
        Self { calls, read: Box::new(read), last_prompt, recent_prompt }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn of(&self, tool: &Span) -> Exchange {
        let text = |payload: Option<Payload>| payload.map(Payload::into_text);
        let mut exchange = Exchange { arguments: text(tool.input()), result: text(tool.output()) };
        let Some(id) = &tool.head.tool_call_id else { return exchange };
        let ended = tool.head.end().max(tool.head.start() + 1);
        let (before, after) =
            self.calls.split_at(self.calls.partition_point(|(at, _)| *at < ended));

        // The last prompt repeats every call of the turn, which saves reading the others.
        if let Some((_, last)) = after.last().filter(|_| !exchange.is_whole()) {
            let by_id = self.last_prompt.get_or_init(|| by_id((self.read)(*last).input()));
            exchange.fill_from(by_id.get(id).filter(|(uses, _)| *uses == 1));
        }
        for (_, call) in after.iter().take(2) {
            if !exchange.is_whole() {
                let mut recent = self.recent_prompt.borrow_mut();
                recent.take_if(|(position, _)| position != call);
                let read = || (*call, by_id((self.read)(*call).input()));
                exchange.fill_from(recent.get_or_insert_with(read).1.get(id));
            }
        }
        // The answer that asked for the tool comes last, because streaming can cut it.
        if let Some((_, call)) = before.last().filter(|_| exchange.arguments.is_none()) {
            exchange.fill_from(by_id((self.read)(*call).output()).get(id));
        }
        exchange
    }
}

impl Exchange {
    fn is_whole(&self) -> bool {
        self.arguments.is_some() && self.result.is_some()
    }

    fn fill_from(&mut self, found: Option<&(usize, Self)>) {
        let Some((_, found)) = found else { return };
        self.arguments = self.arguments.take().or_else(|| found.arguments.clone());
        self.result = self.result.take().or_else(|| found.result.clone());
    }
}

fn by_id(payload: Option<Payload>) -> ById {
    let Some(Payload::Messages(messages)) = payload else { return ById::default() };
    let mut by_id = ById::default();
    for part in messages.into_iter().flat_map(|message| message.parts) {
        match part {
            Part::ToolCall { id: Some(id), name, arguments } => {
                // With tool search on, the model calls a wrapper that holds the real call.
                let wrapped = arguments.get("arguments").filter(|_| name == "tool_call");
                let arguments = Some(messages::plain(wrapped.unwrap_or(&arguments)));
                let (uses, exchange) = by_id.entry(id).or_default();
                (*uses, *exchange) = (*uses + 1, Exchange { arguments, result: None });
            }
            Part::ToolCallResponse { id: Some(id), response } => {
                by_id.entry(id).or_default().1.result = Some(response);
            }
            _ => {}
        }
    }
    by_id
}
