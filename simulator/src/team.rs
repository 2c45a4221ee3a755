//! What to simulate.

use std::ops::RangeInclusive;
use std::time::{Duration, SystemTime};

use clap::ValueEnum;

use crate::author::Author;
use crate::{Simulation, Text};

/// A team of bots and the load on it. Start from [`Team::new`] and change what matters.
#[derive(Debug, Clone)]
pub struct Team {
    pub seed: u64,
    /// At least two.
    pub bots: usize,
    /// How many conversations people start, in all.
    pub requests: usize,
    /// How many of those run at once.
    pub concurrency: usize,
    pub shape: Shape,
    /// Whether the bots run the plugin that sends a handoff token.
    pub tokens: bool,
    pub cases: Vec<Case>,
    pub start: SystemTime,
    pub model: &'static str,
    pub work: Work,
    pub batching: Batching,
}

/// The names and attributes of the spans.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Shape {
    /// Hermes 0.20 through Relay's `gen_ai` projection: no text on turn or tool spans.
    GenAi,
    /// Hermes 0.20 through Relay's `openinference` projection: tool schemas on every model call.
    #[value(name = "openinference")]
    OpenInference,
    /// Not Hermes: the GenAI conventions, with a trace for each turn and history in each prompt.
    Conventions,
    /// Hermes with swarm's plugin: a trace for each turn, and its tools on its first model call.
    Plugin,
    /// Each bot has one of four frameworks, and most spans are their plumbing.
    Frameworks,
}

impl Shape {
    /// Relay has a trace for each session, wraps model calls, and leaves history out of prompts.
    pub(crate) fn is_from_relay(self) -> bool {
        matches!(self, Self::GenAi | Self::OpenInference)
    }
}

/// Something that makes handoffs hard to link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Case {
    /// Many bots send the same words to one bot. Without tokens, an overlapping turn is untraced.
    Identical,
    /// A call times out, the receiver works on, and the sender sends the message again.
    Resend,
    /// A call times out and the receiver ends after its caller has given up.
    Outlives,
    /// The receiver gets the message without its outer white space.
    Trimmed,
    /// The receiver gets the message with a line before it, or a notice after it.
    Prefixed,
    /// One side records only the start of the message.
    Cut,
    /// The message holds an API key, which one side or neither has redacted.
    Masked,
    /// A person sends the receiver the same words, within seconds of the call.
    Person,
    /// `message_agent`: the call returns at once, and the reply wakes the sender in a later turn.
    MessageAgent,
    /// A general tool posts the message inside JSON, and the receiver puts it in a long template.
    Template,
    /// A general tool files the message, and the receiver takes it up as much as 20 s later.
    Queue,
    /// As `Template`, after another tool has kept or looked up the same words.
    Decoy,
    /// No prompt, answer, argument or result is recorded.
    NoText,
    /// Each bot's clock is up to five seconds off.
    ClockSkew,
    /// Single spans are lost, and now and then five seconds of a bot's spans.
    MissingSpans,
    /// Streamed model calls lose their usage, and some their last word.
    LostTail,
}

/// How much a turn does and says. Lengths are in bytes.
#[derive(Debug, Clone)]
pub struct Work {
    pub turns_per_request: RangeInclusive<usize>,
    /// Model calls that ask for tools, in a person's turn. One more call gives the reply.
    pub rounds: RangeInclusive<usize>,
    /// The share of tool calls in a person's turn that are handoffs.
    pub handoff_share: f64,
    /// The longest chain of handoffs.
    pub max_depth: usize,
    pub system_prompt_len: usize,
    pub tool_schema_len: usize,
    pub message_len: RangeInclusive<usize>,
    pub result_len: RangeInclusive<usize>,
    /// About how many requests have [`NEEDLE`](crate::NEEDLE) in a tool result.
    pub needles: usize,
}

/// A bot sends its waiting spans when it reaches any of these limits.
#[derive(Debug, Clone)]
pub struct Batching {
    pub delay: Duration,
    pub max_spans: usize,
    pub max_bytes: usize,
    /// Whether a span of [`Shape::Plugin`] is also sent open, if a batch leaves before it ends.
    pub open_copies: bool,
}

impl Team {
    /// Three unmodified Hermes bots that hand off often, with no hard case.
    pub fn new(seed: u64) -> Self {
        const YEAR_2026: Duration = Duration::from_secs(1_767_225_600);
        Self {
            seed,
            bots: 3,
            requests: 20,
            concurrency: 4,
            shape: Shape::GenAi,
            tokens: false,
            cases: Vec::new(),
            start: SystemTime::UNIX_EPOCH + YEAR_2026,
            model: "nvidia/nemotron-3-super-120b-a12b",
            work: Work {
                turns_per_request: 1..=2,
                rounds: 1..=2,
                handoff_share: 0.8,
                max_depth: 3,
                system_prompt_len: 200,
                tool_schema_len: 40,
                message_len: 20..=240,
                result_len: 20..=200,
                needles: 0,
            },
            batching: Batching {
                delay: Duration::from_secs(5),
                max_spans: 512,
                max_bytes: usize::MAX,
                open_copies: true,
            },
        }
    }

    /// Runs the team on made-up sentences.
    pub fn simulate(&self) -> Simulation {
        self.simulate_with(Text::made_up())
    }

    /// Runs the team on `text`, and starts no further request once that has run out.
    pub fn simulate_with(&self, text: Text) -> Simulation {
        let mut author = Author::new(self.clone(), text);
        Simulation::new(self.clone(), author.cast(), author)
    }

    pub(crate) fn has(&self, case: Case) -> bool {
        self.cases.contains(&case)
    }
}
