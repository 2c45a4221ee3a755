//! Reads a span's [`Head`] from its attributes, in the dialect of any producer.
//!
//! A change to what this gives for some span needs a new [`READING_VERSION`](crate::READING_VERSION).

mod draft;
mod fields;
mod logs;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use xxhash_rust::xxh3::xxh3_64;

pub(crate) use self::draft::Draft;
pub(crate) use self::fields::Field;
use self::fields::{Found, text};
use crate::text::{clip, has_prefix};
use crate::time::{LATEST, Nanos};
pub use crate::usage::token_count;
use crate::wire::{self, Attribute};
use crate::{Head, Kind, Purpose, Source, SpanId, Status, TraceId, log, producers};

/// Marks a span whose format does not give its trace id.
pub const TRACE_ID_GUESSED: &str = "swarm.trace_id_guessed";
/// Marks a span whose times were made up.
pub const TIME_ESTIMATED: &str = "swarm.time_estimated";
/// Numbers the copies of a span that is read again as its file grows.
pub const REVISION: &str = "swarm.revision";
/// Is on every span that swarm exports.
pub const TREE_ID: &str = "swarm.tree_id";

/// Longer bot names are cut, since every row repeats one.
const MAX_NAME_BYTES: usize = 256;

static UNNAMED_AGENTS: LazyLock<Vec<&str>> =
    LazyLock::new(|| producers::every(|producer| producer.unnamed_agents).copied().collect());

const STATUS_CODE_OK: u64 = 1;
const STATUS_CODE_ERROR: u64 = 2;

/// Why a span cannot be stored.
#[derive(Debug, thiserror::Error, PartialEq, Eq)]
pub enum InvalidSpan {
    #[error("a trace id must be 16 bytes, not all zero")]
    TraceId,
    #[error("a span id must be 8 bytes, not all zero")]
    SpanId,
    #[error("a parent span id must be 8 bytes or empty")]
    ParentId,
    #[error("a time must be before the year 2200")]
    Time,
}

/// What the spans of one resource and one scope share.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    sender: Option<&'a str>,
    source: Source,
    /// A name that no span can override.
    bot: Option<&'a str>,
    service: &'a str,
    instance: Option<u64>,
    scope: Option<u64>,
}

impl<'a> Origin<'a> {
    pub fn new(sender: Option<&'a str>, source: Source, resource: &[Attribute<'a>]) -> Self {
        let named = |wanted| {
            let (_, value) = resource.iter().rfind(|(key, _)| *key == wanted)?;
            text(value).map(|name| clip(name, MAX_NAME_BYTES))
        };
        let bot = sender.or(named("agent.name"));
        let service = bot.or(named("service.name")).unwrap_or("unknown");
        let instance = named("service.instance.id").map(|id| xxh3_64(id.as_bytes()));
        Self { sender, source, bot, service, instance, scope: None }
    }

    pub fn in_scope(self, name: &str) -> Self {
        Self { scope: Some(xxh3_64(name.as_bytes())), ..self }
    }

    /// Reads what a span means.
    pub fn head(&self, span: &wire::Span<'a>) -> Result<Head<&'a str>, InvalidSpan> {
        if span.name == log::CARRIER {
            return self.head_of_log(span);
        }
        let found = Found::in_span(span);
        let head = self.head_by_tables(span, &found)?;
        let mut draft = Draft::new(head, span, &found);
        for oddities in found.oddities() {
            (oddities.correct)(&mut draft);
        }
        Ok(self.finish(draft, &found))
    }

    fn head_by_tables(
        &self,
        span: &wire::Span<'a>,
        found: &Found<'_, 'a>,
    ) -> Result<Head<&'a str>, InvalidSpan> {
        if !matches!(span.parent_span_id.len(), 0 | 8) {
            return Err(InvalidSpan::ParentId);
        }
        Ok(Head {
            trace_id: TraceId::from_bytes(span.trace_id).ok_or(InvalidSpan::TraceId)?,
            span_id: SpanId::from_bytes(span.span_id).ok_or(InvalidSpan::SpanId)?,
            parent_span_id: SpanId::from_bytes(span.parent_span_id),
            sender: self.sender,
            service: self.service,
            instance: self.instance,
            scope: self.scope,
            bot: self.service,
            name: span.name,
            kind: found.kind(),
            role: None,
            purpose: found.text(Field::Purpose).map_or(Purpose::Conversation, |name| {
                Purpose::from_name(name).unwrap_or(Purpose::Auxiliary)
            }),
            source: self.source,
            start_time: instant(span.start_time)?,
            end_time: instant(span.end_time)?,
            time_estimated: found.is_true(Field::TimeEstimated),
            trace_id_guessed: found.is_true(Field::TraceIdGuessed),
            revision: found.number(Field::Revision).map(|number| number as u32),
            status: status(span, found),
            is_cut: false,
            session_id: found.text(Field::Session),
            turn_key: None,
            model: found.text(Field::Model),
            provider: found.text(Field::Provider),
            response_id: found.text(Field::ResponseId),
            usage: found.usage(),
            billing: found.billing(),
            stated_cost_usd: found.number(Field::Cost),
            tool_name: found.text(Field::ToolName),
            tool_call_id: found.text(Field::ToolCallId),
            has_content: found.has(Field::Content)
                || found.has(Field::ErrorType)
                || !(span.events.is_empty()
                    && span.links.is_empty()
                    && span.status_message.is_empty()),
        })
    }

    /// Applies the rules that hold for every producer.
    fn finish(&self, draft: Draft<'_, 'a>, found: &Found<'_, 'a>) -> Head<&'a str> {
        let Draft { mut head, agent, is_kind_known, .. } = draft;
        let is_telling =
            |name: &&str| !UNNAMED_AGENTS.contains(name) || self.service.starts_with("unknown");
        let agent = agent.filter(is_telling).map(|name| clip(name, MAX_NAME_BYTES));
        head.bot = self.bot.or(agent).unwrap_or(self.service);
        head.usage = head.usage.as_served();
        // Producers write 0 for a model whose price they do not know.
        head.stated_cost_usd = head.stated_cost_usd.filter(|usd| *usd > 0.0);
        if !is_kind_known {
            head.kind = implied_kind(&head, found);
        }
        match head.kind {
            Kind::Tool => head.tool_name = head.tool_name.or(Some(head.name)),
            _ => (head.tool_name, head.tool_call_id) = (None, None),
        }
        head
    }
}

/// Whether an attribute describes the tools that a model may call.
pub fn holds_tool_schemas(key: &str) -> bool {
    producers::every(|producer| producer.tool_schemas).any(|prefix| has_prefix(key, prefix))
}

/// The kind of a span that states none. A model's name alone is not enough to make a model call,
/// since baggage carries it to database and auth spans too.
fn implied_kind(head: &Head<&str>, found: &Found<'_, '_>) -> Kind {
    let was_called = |model: &str| {
        head.usage.is_known()
            || head.response_id.is_some()
            || found.has(Field::Content)
            || head.name.ends_with(model)
    };
    if head.tool_name.is_some() && !head.usage.is_known() {
        Kind::Tool
    } else if head.model.is_some_and(was_called) {
        Kind::Llm
    } else {
        Kind::Other
    }
}

fn status(span: &wire::Span<'_>, found: &Found<'_, '_>) -> Status {
    let error_type = found.text(Field::ErrorType);
    match (span.status_code, error_type) {
        (STATUS_CODE_OK, _) => Status::Ok,
        (STATUS_CODE_ERROR, _) | (_, Some(_)) if !is_control_flow(span, error_type) => {
            Status::Error
        }
        _ => Status::Unset,
    }
}

fn is_control_flow(span: &wire::Span<'_>, error_type: Option<&str>) -> bool {
    let details = span.events.iter().flat_map(|event| &event.attributes);
    let thrown =
        details.filter(|(key, _)| *key == "exception.type").filter_map(|(_, value)| text(value));
    let classes = thrown.chain(error_type).filter_map(|path| path.rsplit('.').next());
    classes.chain([span.status_message]).any(|name| {
        producers::every(|producer| producer.control_flow).any(|flow| name.starts_with(flow))
    })
}

/// In OTLP, a time of 0 is no time.
fn instant(nanos: u64) -> Result<Option<Nanos>, InvalidSpan> {
    match Nanos::try_from(nanos) {
        Ok(0) => Ok(None),
        Ok(time @ ..=LATEST) => Ok(Some(time)),
        _ => Err(InvalidSpan::Time),
    }
}
