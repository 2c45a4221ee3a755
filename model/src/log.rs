//! OTLP log records, which are stored in the same files as spans and by the same code.
//!
//! A record travels in a *carrier*: a span named [`CARRIER`] whose one event is the record. The
//! carrier's id is a hash of the record, and its parent is the span that the record names.
//!
//! Most records are read as nothing more, with [`Role::Log`](crate::Role::Log). One that tells of
//! a turn, a model call or a tool is read as a span too, which gives way to the real one.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::time::Nanos;
use crate::{Attributes, Event, Span, SpanId, TraceId};

pub const CARRIER: &str = "swarm.log";
/// The record's fields that an event lacks are among its attributes. The body is always there.
pub const BODY: &str = "swarm.log.body";
pub const SEVERITY_TEXT: &str = "swarm.log.severity_text";
pub const SEVERITY_NUMBER: &str = "swarm.log.severity_number";
pub const OBSERVED_TIME: &str = "swarm.log.observed_time";
/// Orders the records of one span that have the same time.
pub const POSITION: &str = "swarm.log.position";
/// Where older SDKs give an event's name.
pub const EVENT_NAME: &str = "event.name";

/// Whether a name is one that the carrier adds to what was sent.
pub fn is_carriers(name: &str) -> bool {
    [CARRIER, BODY, SEVERITY_TEXT, SEVERITY_NUMBER, OBSERVED_TIME, POSITION].contains(&name)
}

/// A span's trace, its own id and its parent, before any reading changed them.
pub type SentIds = (TraceId, SpanId, Option<SpanId>);

/// The trace that a carrier's record names. Where it names none, the carrier's ends in its own id.
pub(crate) fn named_trace((trace, own, _): SentIds) -> Option<TraceId> {
    (trace.tail() != own).then_some(trace)
}

/// A log record as it was sent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LogRecord {
    /// When it happened, or else when it was observed.
    pub time: Option<Nanos>,
    pub observed_time: Option<Nanos>,
    pub bot: String,
    pub sender: Option<String>,
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub event_name: Option<String>,
    pub severity_text: Option<String>,
    pub severity_number: Option<i64>,
    pub body: Value,
    pub attributes: Attributes,
    pub resource: Attributes,
    pub scope: Attributes,
    pub flags: u64,
    pub dropped_attributes: u64,
}

impl LogRecord {
    pub fn in_carrier(Span { head, mut body }: Span, ids: SentIds) -> Self {
        let Event { name, time, mut attributes } = body.events.pop().unwrap_or_default();
        let mut take = |key: &str| attributes.shift_remove(key).unwrap_or_default();
        take(POSITION);
        Self {
            time: (time > 0).then_some(time),
            observed_time: take(OBSERVED_TIME).as_i64(),
            bot: head.bot,
            sender: head.sender,
            trace_id: named_trace(ids),
            span_id: ids.2,
            event_name: (!name.is_empty()).then_some(name),
            severity_text: take(SEVERITY_TEXT).as_str().map(str::to_owned),
            severity_number: take(SEVERITY_NUMBER).as_i64(),
            body: take(BODY),
            attributes,
            resource: body.resource,
            scope: body.scope,
            flags: body.flags,
            dropped_attributes: body.dropped_attributes,
        }
    }
}

impl Event {
    /// Whether it was sent as a log record.
    pub fn is_logged(&self) -> bool {
        self.attributes.contains_key(BODY)
    }

    /// An attribute, or else a member of a log record's body.
    pub(crate) fn field(&self, key: &str) -> Option<&Value> {
        self.attributes.get(key).or_else(|| self.attributes.get(BODY)?.get(key))
    }

    /// Whether it is a log record of this name. Some loggers fill the name's own field with a place
    /// in their code, so the attribute counts too.
    pub(crate) fn is_logged_as(&self, name: &str) -> bool {
        self.is_logged()
            && (self.name == name || self.field(EVENT_NAME).is_some_and(|it| it == name))
    }
}

/// Puts the log records of one span in order, each once.
pub(crate) fn put_in_order(events: &mut Vec<Event>) {
    events.sort_by_cached_key(|event| {
        let position = event.attributes.get(POSITION).and_then(Value::as_u64);
        (event.time, position, serde_json::to_string(event).unwrap_or_default())
    });
    events.dedup();
}
