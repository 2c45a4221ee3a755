//! A script with times and ids. Times are true times, in nanoseconds since 1970.

use std::ops::Range;

use serde_json::Value;

use crate::Case;
use crate::script::{BotIndex, Session};

/// Everything that follows from one conversation.
#[derive(Default)]
pub struct Scene {
    pub turns: Vec<Turn>,
    pub handoffs: Vec<Handoff>,
}

pub struct Turn {
    pub id: u64,
    pub tree_id: u64,
    pub bot: BotIndex,
    pub session: Session,
    pub time: Range<u64>,
    /// Any history, the incoming message, and then what the model and the tools said.
    pub messages: Vec<Message>,
    pub history_len: usize,
    /// The turn's own span comes last.
    pub steps: Vec<Step>,
    /// Set when the turn starts, unless it goes untraced.
    pub trace_id: Option<u128>,
}

#[derive(Clone)]
pub enum Message {
    User(String),
    Reply(String),
    Calls(Vec<ToolCall>),
    Result(ToolCall, String),
}

#[derive(Clone)]
pub struct ToolCall {
    pub id: String,
    pub name: &'static str,
    pub arguments: Value,
}

/// One span.
pub struct Step {
    pub id: u64,
    pub parent_id: u64,
    pub time: Range<u64>,
    pub kind: Kind,
    pub is_lost: bool,
}

pub enum Kind {
    Turn,
    /// The scope that the plugin names after the handoff token.
    Marker,
    LogicalCall,
    /// The prompt is every message before `answer`.
    Model {
        answer: usize,
        usage: Option<Usage>,
    },
    Tool {
        result: usize,
    },
    /// A framework's own span. Some repeat the `message` of the step that they come with.
    Plumbing {
        name: &'static str,
        message: usize,
    },
}

#[derive(Clone, Copy)]
pub struct Usage {
    pub input: usize,
    pub cached: usize,
    pub output: usize,
}

pub struct Handoff {
    pub call_span_id: u64,
    pub from_turn_id: u64,
    pub to_turn_id: Option<u64>,
    pub to: BotIndex,
    pub message: String,
    pub case: Option<Case>,
}

impl Message {
    pub fn role(&self) -> &'static str {
        match self {
            Self::User(_) => "user",
            Self::Reply(_) | Self::Calls(_) => "assistant",
            Self::Result(..) => "tool",
        }
    }

    pub fn text(&self) -> Option<&str> {
        match self {
            Self::User(text) | Self::Reply(text) | Self::Result(_, text) => Some(text),
            Self::Calls(_) => None,
        }
    }

    pub fn tokens(&self) -> usize {
        let len = match self {
            Self::User(text) | Self::Reply(text) | Self::Result(_, text) => text.len(),
            Self::Calls(calls) => calls.iter().map(|it| 40 + it.arguments.to_string().len()).sum(),
        };
        4 + len / 4
    }
}

impl Turn {
    /// The tokens of the model calls that report any and are not lost, in and out.
    pub fn tokens(&self) -> (usize, usize) {
        self.steps.iter().fold((0, 0), |(input, output), step| match step.kind {
            Kind::Model { usage: Some(usage), .. } if !step.is_lost => {
                (input + usage.input, output + usage.output)
            }
            _ => (input, output),
        })
    }
}
