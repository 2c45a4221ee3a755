//! One bot working on one incoming message.

use std::iter::Sum;

use bitcode::{Decode, Encode};
use serde::{Deserialize, Deserializer, Serialize};
use swarm_model::hermes::{self, HandoffToken};
use swarm_model::time::Nanos;
use swarm_model::{Head, Kind, SpanId, TraceId, Usage, named_enum};

use crate::Link;

/// The id of the turn's own span, or of its first span if it has none.
pub type TurnId = SpanId;

named_enum! {
    /// What a turn is known by.
    #[derive(Encode, Decode)]
    Form {
        /// Hermes's span for it.
        Hermes = "hermes",
        /// An agent span, or the first span of a trace or a service.
        Span = "span",
        /// Its model and tool spans alone, as from Hermes 0.19.
        Derived = "derived",
        /// The children of a span that has not arrived.
        Awaited = "awaited",
        /// No turn: a request that a policy refused, which is kept as one so as to be found.
        Denial = "denial",
    }
}

named_enum! {
    #[derive(Encode, Decode)]
    TurnStatus {
        Ok = "ok",
        Error = "error",
        /// Still running, or its last spans never came.
        Incomplete = "incomplete",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct Turn {
    pub turn_id: TurnId,
    pub trace_id: TraceId,
    pub form: Form,
    pub bot: String,
    /// Whether an ingest token vouches for the bot's name.
    pub verified: bool,
    pub session_id: Option<String>,
    pub start_time: Nanos,
    pub end_time: Nanos,
    pub time_estimated: bool,
    pub message: Option<Text>,
    pub reply: Option<Text>,
    pub status: TurnStatus,
    #[serde(flatten)]
    pub totals: Totals,
    /// What the turn itself says about its cause, which may not have arrived.
    #[serde(skip)]
    pub claim: Option<Claim>,
    pub cause: Option<Cause>,
}

impl Turn {
    pub fn is_complete(&self) -> bool {
        self.status != TurnStatus::Incomplete
    }

    /// Which of its spans stands for the turn. That has the turn's id, unless the id was contested.
    pub(crate) fn own_span(&self, spans: &[Head<&str>]) -> Option<usize> {
        if matches!(self.form, Form::Derived | Form::Awaited) {
            return None;
        }
        spans.iter().position(|span| span.span_id == self.turn_id).or_else(|| {
            let ids = foldhash::HashSet::from_iter(spans.iter().map(|span| span.span_id));
            let has_parent_here =
                |span: &Head<&str>| span.parent_span_id.is_some_and(|id| ids.contains(&id));
            let rank = |span: &Head<&str>| {
                (span.kind != Kind::Agent, span.parent_span_id.is_some(), has_parent_here(span))
            };
            (0..spans.len()).min_by_key(|at| rank(&spans[*at]))
        })
    }

    /// Known once the turn has ended, if its times were really measured.
    pub fn duration(&self) -> Option<Nanos> {
        (self.is_complete() && !self.time_estimated).then_some(self.end_time - self.start_time)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum Claim {
    Token(HandoffToken),
    SpanLink(TraceId, SpanId),
}

/// The span that a turn hangs under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
pub struct Cause {
    pub turn_id: TurnId,
    pub span_id: SpanId,
    /// Absent where the turn is only nested in another, and no work was passed.
    pub link: Option<Link>,
}

/// A message or a reply, trimmed. An index keeps only its start, and the digest of the whole.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Encode, Decode)]
#[serde(into = "String")]
pub struct Text {
    pub text: String,
    pub digest: u64,
}

impl Text {
    const EXCERPT_BYTES: usize = 160;

    pub fn excerpt(&self) -> &str {
        &self.text[..self.text.ceil_char_boundary(Self::EXCERPT_BYTES)]
    }

    /// Leaves only the excerpt.
    pub fn cut(&mut self) {
        self.text = self.excerpt().to_owned();
    }

    /// Whether this may be an [`excerpt`](Self::excerpt) of something longer.
    pub fn may_be_cut(&self) -> bool {
        self.text.len() >= Self::EXCERPT_BYTES
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self { digest: hermes::digest(&text), text: text.trim().to_owned() }
    }
}

/// Nothing is trimmed, since an excerpt is known by its length.
impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        String::deserialize(source).map(|text| Self { digest: hermes::digest(&text), text })
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        text.text
    }
}

/// What some spans add up to, with each model call counted once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct Totals {
    pub spans: i64,
    pub errors: i64,
    pub llm_calls: i64,
    /// Calls that were served and gave no token counts, which the totals therefore lack.
    pub calls_without_usage: i64,
    pub calls_without_cost: i64,
    #[serde(flatten)]
    pub usage: Usage,
    pub cost_usd: Option<f64>,
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            spans: sum.spans + part.spans,
            errors: sum.errors + part.errors,
            llm_calls: sum.llm_calls + part.llm_calls,
            calls_without_usage: sum.calls_without_usage + part.calls_without_usage,
            calls_without_cost: sum.calls_without_cost + part.calls_without_cost,
            usage: sum.usage.plus(part.usage),
            cost_usd: sum.cost_usd.into_iter().chain(part.cost_usd).reduce(|a, b| a + b),
        })
    }
}
