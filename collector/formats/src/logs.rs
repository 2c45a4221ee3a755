//! OTLP logs, of which the GenAI events are kept.
//!
//! Many instrumentations put a model call's messages in log records that name its span. Such a
//! record becomes an event on a copy of that span. Copies merge, so it makes no difference which
//! comes first, and everything that is promised of spans holds for it.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::Event;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};
use swarm_model::dialect::TIME_ESTIMATED;

use crate::DecodeError;
use crate::spans::Attributes;

/// Why the other records are not kept.
pub const OTHER_LOGS: &str = "only log records that are GenAI events of a span are stored";
/// A decoded field takes far more memory than its two bytes, so size alone is no bound.
pub(crate) const MAX_FIELDS: usize = 1_000_000;
/// Prost reads no deeper.
const MAX_DEPTH: usize = 100;
/// The attributes of an event that fill its span's columns.
const USAGE_KEYS: [&str; 3] = ["gen_ai.usage.", "gen_ai.request.model", "gen_ai.response.model"];

/// What was kept of a request.
#[derive(Default)]
pub struct Logs {
    pub request: ExportTraceServiceRequest,
    /// How many records were not.
    pub refused: u64,
}

/// `ExportLogsServiceRequest`. This and the next three have only the fields that are used.
#[derive(Message)]
pub(crate) struct Request {
    #[prost(message, repeated, tag = "1")]
    pub resource_logs: Vec<ResourceLogs>,
}

#[derive(Message)]
pub(crate) struct ResourceLogs {
    #[prost(message, optional, tag = "1")]
    pub resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    pub scope_logs: Vec<ScopeLogs>,
}

#[derive(Message)]
pub(crate) struct ScopeLogs {
    #[prost(message, repeated, tag = "2")]
    pub log_records: Vec<LogRecord>,
}

#[derive(Message)]
pub(crate) struct LogRecord {
    #[prost(fixed64, tag = "1")]
    pub time_unix_nano: u64,
    #[prost(message, optional, tag = "5")]
    pub body: Option<AnyValue>,
    #[prost(message, repeated, tag = "6")]
    pub attributes: Vec<KeyValue>,
    #[prost(bytes = "vec", tag = "9")]
    pub trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "10")]
    pub span_id: Vec<u8>,
    #[prost(fixed64, tag = "11")]
    pub observed_time_unix_nano: u64,
    #[prost(string, tag = "12")]
    pub event_name: String,
}

impl Logs {
    pub fn from_protobuf(body: &[u8]) -> Result<Self, DecodeError> {
        if count_fields(body, MAX_DEPTH) > MAX_FIELDS {
            return Err(DecodeError::TooManyFields);
        }
        Ok(Self::of(Request::decode(body)?.resource_logs))
    }

    pub(crate) fn of(groups: Vec<ResourceLogs>) -> Self {
        let mut logs = Self::default();
        for ResourceLogs { resource, scope_logs } in groups {
            // One copy for each span, since copies' events with one name and time are taken as one.
            let mut copies = BTreeMap::new();
            for record in scope_logs.into_iter().flat_map(|scope| scope.log_records) {
                let Some(name) = record.genai_event() else {
                    logs.refused += 1;
                    continue;
                };
                let copy = copies.entry((record.trace_id.clone(), record.span_id.clone()));
                record.add_to(copy.or_insert_with_key(bare_copy), name);
            }
            if !copies.is_empty() {
                let scope =
                    ScopeSpans { spans: copies.into_values().collect(), ..ScopeSpans::default() };
                let group = ResourceSpans {
                    resource,
                    scope_spans: vec![scope],
                    ..ResourceSpans::default()
                };
                logs.request.resource_spans.push(group);
            }
        }
        logs
    }
}

impl LogRecord {
    /// Its name, if it is a GenAI event and names a span. Older SDKs give it as an attribute.
    fn genai_event(&self) -> Option<String> {
        let attribute = self.attributes.iter().find(|it| it.key == "event.name");
        let name = match attribute.and_then(|it| it.value.as_ref()?.value.as_ref()) {
            Some(Value::StringValue(name)) if self.event_name.is_empty() => name,
            _ => &self.event_name,
        };
        let names_span = self.span_id.iter().any(|byte| *byte != 0);
        (names_span && name.starts_with("gen_ai.")).then(|| name.clone())
    }

    fn add_to(self, span: &mut Span, name: String) {
        let mut attributes = self.attributes;
        let is_usage = |it: &&KeyValue| USAGE_KEYS.iter().any(|key| it.key.starts_with(key));
        span.attributes.extend(attributes.iter().filter(is_usage).cloned());
        // An older event is one message, whose fields are the members of the body.
        match self.body.and_then(|body| body.value) {
            Some(Value::KvlistValue(members)) => attributes.extend(members.values),
            None => {}
            value => {
                attributes.push(KeyValue {
                    key: "content".into(),
                    value: Some(AnyValue { value }),
                    key_strindex: 0,
                });
            }
        }
        let stated = Some(self.time_unix_nano).filter(|time| *time > 0);
        let time_unix_nano = stated.unwrap_or(self.observed_time_unix_nano);
        // Until the span itself comes, this dates it.
        if span.start_time_unix_nano == 0 {
            span.start_time_unix_nano = time_unix_nano;
        }
        span.events.push(Event { time_unix_nano, name, attributes, ..Event::default() });
    }
}

/// A copy that gives way to the span itself in everything.
fn bare_copy((trace_id, span_id): &(Vec<u8>, Vec<u8>)) -> Span {
    let mut span = Span { trace_id: trace_id.clone(), span_id: span_id.clone(), ..Span::default() };
    span.attributes.put(TIME_ESTIMATED, true);
    span
}

/// The fields of a message, up to the first that cannot be read. Only one with a length has bytes.
fn fields(mut message: &[u8]) -> impl Iterator<Item = (u32, WireType, &[u8])> {
    std::iter::from_fn(move || {
        let (number, wire_type) = decode_key(&mut message).ok()?;
        let length = match wire_type {
            WireType::LengthDelimited => {
                let length = usize::try_from(decode_varint(&mut message).ok()?).ok()?;
                return Some((number, wire_type, message.split_off(..length)?));
            }
            WireType::Varint => decode_varint(&mut message).map(|_| 0).ok()?,
            WireType::SixtyFourBit => 8,
            WireType::ThirtyTwoBit => 4,
            WireType::StartGroup | WireType::EndGroup => 0,
        };
        message.split_off(..length).map(|_| (number, wire_type, &[][..]))
    })
}

/// At least as many fields as a message has. Text may be taken for a few more.
fn count_fields(message: &[u8], depth: usize) -> usize {
    let Some(deeper) = depth.checked_sub(1) else { return 0 };
    fields(message).map(|(.., inner)| 1 + count_fields(inner, deeper)).sum()
}

/// Whether an encoded request holds log records. Down to them it has the shape of one with spans,
/// but a record has its times where a span has its trace id and its events.
pub(crate) fn is_logs(request: &[u8]) -> bool {
    let inside =
        |message, wanted| fields(message).find(|(number, ..)| *number == wanted).map(|it| it.2);
    let first = [1, 2, 2].into_iter().try_fold(request, inside).unwrap_or_default();
    fields(first).any(|field| matches!(field, (1 | 11, WireType::SixtyFourBit, _)))
}
