//! The typed facts about a span.

use bitcode::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::time::Nanos;
use crate::{SpanId, TraceId, named_enum};

named_enum! {
    #[derive(Default)]
    Kind {
        Llm = "llm",
        Tool = "tool",
        Agent = "agent",
        Retriever = "retriever",
        Embedding = "embedding",
        Chain = "chain",
        #[default]
        Other = "other",
    }
}

named_enum! {
    /// Ordered so that the greatest of several copies is the one to believe.
    #[derive(Default)]
    Status {
        #[default]
        Unset = "unset",
        Ok = "ok",
        Error = "error",
    }
}

named_enum! {
    /// The format that a span arrived in, the most trusted first.
    #[derive(Default)]
    Source {
        #[default]
        Otlp = "otlp",
        Atof = "atof",
        Atif = "atif",
        Transcript = "transcript",
    }
}

/// Token counts. `input` includes both cache counts.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Encode,
    Decode,
)]
pub struct Usage {
    pub input_tokens: Option<i64>,
    pub output_tokens: Option<i64>,
    pub cache_read_tokens: Option<i64>,
    pub cache_write_tokens: Option<i64>,
}

impl Usage {
    pub fn is_known(&self) -> bool {
        self.input_tokens.is_some() || self.output_tokens.is_some()
    }

    pub fn total(&self) -> Option<i64> {
        add(self.input_tokens, self.output_tokens)
    }

    /// Adds what is known. A count stays unknown only if both are.
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, add)
    }

    pub(crate) fn or(self, other: Self) -> Self {
        self.zip(other, Option::or)
    }

    fn zip(self, other: Self, join: fn(Option<i64>, Option<i64>) -> Option<i64>) -> Self {
        Self {
            input_tokens: join(self.input_tokens, other.input_tokens),
            output_tokens: join(self.output_tokens, other.output_tokens),
            cache_read_tokens: join(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens: join(self.cache_write_tokens, other.cache_write_tokens),
        }
    }
}

fn add(left: Option<i64>, right: Option<i64>) -> Option<i64> {
    left.into_iter().chain(right).reduce(i64::saturating_add)
}

/// What a span is, whichever dialect it spoke. `S` is `&str` on the paths that must not allocate.
#[derive(Clone, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Head<S = String> {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub parent_span_id: Option<SpanId>,
    /// The bot whose ingest token came with the span.
    pub sender: Option<S>,
    /// The name of the process, which may run several agents.
    pub service: S,
    pub bot: S,
    pub name: S,
    pub kind: Kind,
    pub source: Source,
    pub start_time: Option<Nanos>,
    /// Unknown while the span is still open.
    pub end_time: Option<Nanos>,
    pub time_estimated: bool,
    pub trace_id_guessed: bool,
    pub status: Status,
    pub session_id: Option<S>,
    /// The producer's own name for the turn, where it gives one.
    pub turn_key: Option<S>,
    pub model: Option<S>,
    pub provider: Option<S>,
    #[serde(flatten)]
    pub usage: Usage,
    pub stated_cost_usd: Option<f64>,
    pub tool_name: Option<S>,
    pub tool_call_id: Option<S>,
    /// False only if the body has no input, output, error, event or link, so need not be read.
    pub has_content: bool,
}

impl<S> Head<S> {
    /// The start, or the nearest thing to it that is known.
    pub fn start(&self) -> Nanos {
        self.start_time.or(self.end_time).unwrap_or(0)
    }

    /// The last instant that the span is known to have reached.
    pub fn end(&self) -> Nanos {
        self.end_time.unwrap_or(0).max(self.start())
    }

    pub fn is_open(&self) -> bool {
        self.start_time.is_some() && self.end_time.is_none()
    }

    /// The duration, where it was really measured.
    pub fn duration(&self) -> Option<Nanos> {
        let duration = self.end_time? - self.start_time?;
        (!self.time_estimated && duration >= 0).then_some(duration)
    }

    pub fn map<'a, T>(&'a self, text: impl Fn(&'a S) -> T) -> Head<T> {
        let optional = |field: &'a Option<S>| field.as_ref().map(&text);
        Head {
            sender: optional(&self.sender),
            service: text(&self.service),
            bot: text(&self.bot),
            name: text(&self.name),
            session_id: optional(&self.session_id),
            turn_key: optional(&self.turn_key),
            model: optional(&self.model),
            provider: optional(&self.provider),
            tool_name: optional(&self.tool_name),
            tool_call_id: optional(&self.tool_call_id),
            trace_id: self.trace_id,
            span_id: self.span_id,
            parent_span_id: self.parent_span_id,
            kind: self.kind,
            source: self.source,
            start_time: self.start_time,
            end_time: self.end_time,
            time_estimated: self.time_estimated,
            trace_id_guessed: self.trace_id_guessed,
            status: self.status,
            usage: self.usage,
            stated_cost_usd: self.stated_cost_usd,
            has_content: self.has_content,
        }
    }
}

impl Head {
    /// What to call the span, the same in each of Relay's projections.
    pub fn label(&self) -> String {
        match (self.kind, &self.tool_name, &self.model) {
            (Kind::Tool, Some(tool), _) => tool.clone(),
            (Kind::Llm, _, Some(model)) => format!("chat {model}"),
            _ => self.name.clone(),
        }
    }

    pub fn borrowed(&self) -> Head<&str> {
        self.map(String::as_str)
    }
}

impl Head<&str> {
    pub fn owned(&self) -> Head {
        self.map(|text| (*text).to_owned())
    }

    /// Orders copies of one span, the most trusted first. Arrival plays no part.
    pub fn precedence(&self, other: &Self) -> std::cmp::Ordering {
        let rank = |head: &Self| {
            (head.sender.is_none(), head.trace_id_guessed, head.time_estimated, head.source)
        };
        let by_content = || self.partial_cmp(other).unwrap_or(std::cmp::Ordering::Equal);
        rank(self).cmp(&rank(other)).then_with(by_content)
    }

    /// Joins the copies of one span: each field comes from the most trusted copy that has it.
    pub fn merge(copies: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut copies = Vec::from_iter(copies);
        copies.sort_by(Self::precedence);
        copies.into_iter().reduce(|best, next| Self {
            parent_span_id: best.parent_span_id.or(next.parent_span_id),
            name: if best.name.is_empty() { next.name } else { best.name },
            kind: if best.kind == Kind::Other { next.kind } else { best.kind },
            start_time: best.start_time.or(next.start_time),
            end_time: best.end_time.or(next.end_time),
            status: best.status.max(next.status),
            session_id: best.session_id.or(next.session_id),
            turn_key: best.turn_key.or(next.turn_key),
            model: best.model.or(next.model),
            provider: best.provider.or(next.provider),
            usage: best.usage.or(next.usage),
            stated_cost_usd: best.stated_cost_usd.or(next.stated_cost_usd),
            tool_name: best.tool_name.or(next.tool_name),
            tool_call_id: best.tool_call_id.or(next.tool_call_id),
            has_content: best.has_content || next.has_content,
            ..best
        })
    }
}
