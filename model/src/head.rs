//! The typed facts about a span.

use bitcode::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::time::Nanos;
use crate::{Billing, SpanId, TraceId, Usage, named_enum};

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
        /// An OTLP log record.
        Log = "log",
    }
}

named_enum! {
    /// The part that a span plays, where its kind does not say enough.
    Role {
        /// It is a turn, even if nothing below it was traced.
        Turn = "turn",
        /// The parent of a conversation's turns. It seldom ends, so it seldom arrives.
        Session = "session",
        /// One step of an agent that has no span of its own.
        Step = "step",
        /// A tool call that passes control to another agent, whatever the tool is called.
        Transfer = "transfer",
        /// It states tokens that the span of a model call beside it may state too.
        UsageReport = "usage_report",
        /// It holds, repeats or marks other spans, and says nothing of its own.
        Bookkeeping = "bookkeeping",
        /// It exists only to carry its turn's session id.
        Marker = "marker",
        /// A request that a bot's policy refused.
        Denial = "denial",
        /// It holds the message that starts a turn, and is not that turn's own span.
        Prompt = "prompt",
        /// A log record that tells of no work. It is no span, and is in no turn.
        Log = "log",
    }
}

named_enum! {
    /// Why a model was called. Only the conversation gives a turn its message, reply and status.
    #[derive(Default, Encode, Decode)]
    Purpose {
        #[default]
        Conversation = "conversation",
        Title = "title",
        /// To summarise a history that had grown too long.
        Compression = "compression",
        /// To judge whether a command may run.
        Approval = "approval",
        /// To learn skills or memories from a turn that has ended.
        Review = "review",
        /// Anything else that the bot does for itself.
        Auxiliary = "auxiliary",
    }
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
    /// A hash of `service.instance.id`, which changes when that process is started again.
    #[serde(skip)]
    pub instance: Option<u64>,
    /// A hash of the name of the library that made the span.
    #[serde(skip)]
    pub scope: Option<u64>,
    pub bot: S,
    pub name: S,
    pub kind: Kind,
    pub role: Option<Role>,
    pub purpose: Purpose,
    pub source: Source,
    pub start_time: Option<Nanos>,
    /// Unknown while the span is still open.
    pub end_time: Option<Nanos>,
    pub time_estimated: bool,
    pub trace_id_guessed: bool,
    /// Orders the copies of a span that was read while its file grew. The last says how it ended.
    #[serde(skip)]
    pub revision: Option<u32>,
    pub status: Status,
    /// Whether the reply ended at the token limit.
    pub is_cut: bool,
    pub session_id: Option<S>,
    /// The producer's own name for the turn, where it gives one.
    pub turn_key: Option<S>,
    pub model: Option<S>,
    pub provider: Option<S>,
    pub response_id: Option<S>,
    #[serde(flatten)]
    pub usage: Usage,
    #[serde(skip)]
    pub billing: Billing,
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

    /// Whether its times say nothing of when it happened. A log record may not tell how long its
    /// work took, but it was written at a real time.
    pub fn has_made_up_times(&self) -> bool {
        self.time_estimated && self.source != Source::Log
    }

    /// Whether this copy was read before `other`, when less of their file had been written.
    pub(crate) fn is_revised_by(&self, other: &Self) -> bool {
        self.revision.zip(other.revision).is_some_and(|(own, other)| own < other)
    }

    pub fn is_only_logged(&self) -> bool {
        self.role == Some(Role::Log)
    }

    /// Whether this is an agent, a model or a tool at work, and not plumbing around them.
    pub fn is_work(&self) -> bool {
        !matches!(self.kind, Kind::Chain | Kind::Other) || self.usage.is_known()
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
            response_id: optional(&self.response_id),
            tool_name: optional(&self.tool_name),
            tool_call_id: optional(&self.tool_call_id),
            trace_id: self.trace_id,
            span_id: self.span_id,
            parent_span_id: self.parent_span_id,
            instance: self.instance,
            scope: self.scope,
            kind: self.kind,
            role: self.role,
            purpose: self.purpose,
            source: self.source,
            start_time: self.start_time,
            end_time: self.end_time,
            time_estimated: self.time_estimated,
            trace_id_guessed: self.trace_id_guessed,
            revision: self.revision,
            status: self.status,
            is_cut: self.is_cut,
            usage: self.usage,
            billing: self.billing,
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
            // Of two copies that are alike, the one that ends later knows more.
            let age = std::cmp::Reverse((head.revision, head.end_time));
            (head.sender.is_none(), head.trace_id_guessed, head.time_estimated, head.source, age)
        };
        let by_content = || self.partial_cmp(other).unwrap_or(std::cmp::Ordering::Equal);
        rank(self).cmp(&rank(other)).then_with(by_content)
    }

    /// Joins the copies of one span: each field comes from the most trusted copy that has it.
    pub fn merge(copies: impl IntoIterator<Item = Self>) -> Option<Self> {
        let mut copies = Vec::from_iter(copies);
        copies.sort_by(Self::precedence);
        copies.into_iter().reduce(|best, next| match next.source {
            Source::Log => best.with_log(next),
            // Only the copy that was read with the span's start has its input.
            _ if next.is_revised_by(&best) => {
                Self { has_content: best.has_content || next.has_content, ..best }
            }
            _ => best.or(next),
        })
    }

    /// A log record may name the agent that its span does not, but it knows less of the span's place.
    fn with_log(self, log: Self) -> Self {
        let bot =
            if self.bot == self.service && log.bot != log.service { log.bot } else { self.bot };
        Self { bot, parent_span_id: self.parent_span_id, turn_key: self.turn_key, ..self.or(log) }
    }

    fn or(self, next: Self) -> Self {
        let best = self;
        Self {
            parent_span_id: best.parent_span_id.or(next.parent_span_id),
            name: if best.name.is_empty() { next.name } else { best.name },
            kind: if best.kind == Kind::Other { next.kind } else { best.kind },
            instance: best.instance.or(next.instance),
            scope: best.scope.or(next.scope),
            role: best.role.or(next.role),
            purpose: best.purpose.max(next.purpose),
            is_cut: best.is_cut || next.is_cut,
            response_id: best.response_id.or(next.response_id),
            billing: if best.usage.is_known() { best.billing } else { next.billing },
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
        }
    }
}
