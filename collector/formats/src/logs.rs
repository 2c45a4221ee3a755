//! OTLP logs. Each record is put whole in a [carrier](swarm_model::log), so that everything which
//! is promised of spans holds for it.

use std::collections::HashMap;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, InstrumentationScope, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::span::Event;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;
use prost::bytes::Bytes;
use prost::encoding::{WireType, decode_key, decode_varint};
use swarm_model::{SpanId, TraceId, log};

use crate::DecodeError;
use crate::ids::Id;
use crate::notes::Notes;
use crate::spans::{Attributes, attribute};

/// A decoded field takes far more memory than its two bytes, so size alone is no bound.
pub(crate) const MAX_FIELDS: usize = 2_000_000;
/// An empty record takes more still.
pub(crate) const MAX_RECORDS: usize = 100_000;
/// Prost reads no deeper.
const MAX_DEPTH: usize = 100;

/// `ExportLogsServiceRequest`.
#[derive(Message)]
struct Request {
    #[prost(message, repeated, tag = "1")]
    resource_logs: Vec<ResourceLogs>,
}

#[derive(Message)]
struct ResourceLogs {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    scope_logs: Vec<ScopeLogs>,
    #[prost(string, tag = "3")]
    schema_url: String,
}

#[derive(Message)]
struct ScopeLogs {
    #[prost(message, optional, tag = "1")]
    scope: Option<InstrumentationScope>,
    /// Each is decoded alone, so that a bad one does not take the others with it.
    #[prost(bytes = "bytes", repeated, tag = "2")]
    log_records: Vec<Bytes>,
    #[prost(string, tag = "3")]
    schema_url: String,
}

#[derive(Message)]
pub(crate) struct LogRecord {
    #[prost(fixed64, tag = "1")]
    pub time_unix_nano: u64,
    #[prost(int32, tag = "2")]
    pub severity_number: i32,
    #[prost(string, tag = "3")]
    pub severity_text: String,
    #[prost(message, optional, tag = "5")]
    pub body: Option<AnyValue>,
    #[prost(message, repeated, tag = "6")]
    pub attributes: Vec<KeyValue>,
    #[prost(uint32, tag = "7")]
    pub dropped_attributes_count: u32,
    #[prost(fixed32, tag = "8")]
    pub flags: u32,
    #[prost(bytes = "vec", tag = "9")]
    pub trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "10")]
    pub span_id: Vec<u8>,
    #[prost(fixed64, tag = "11")]
    pub observed_time_unix_nano: u64,
    #[prost(string, tag = "12")]
    pub event_name: String,
}

/// Decodes a protobuf request. A record that cannot be read comes out as a span without ids.
pub(crate) fn decode(
    body: &[u8],
    notes: &mut Notes,
) -> Result<ExportTraceServiceRequest, DecodeError> {
    if count_fields(body, MAX_DEPTH) > MAX_FIELDS {
        return Err(DecodeError::TooManyFields);
    }
    let groups = Request::decode(body)?.resource_logs;
    let scopes = groups.iter().flat_map(|group| &group.scope_logs);
    if scopes.map(|scope| 1 + scope.log_records.len()).sum::<usize>() > MAX_RECORDS {
        return Err(DecodeError::TooManyRecords);
    }
    let mut carrier = |record: Bytes| match LogRecord::decode(record) {
        Ok(record) => record.into_carrier(),
        Err(cause) => {
            notes.add(format_args!("a log record cannot be read: {cause}"));
            Span::default()
        }
    };
    let mut scope_spans = |ScopeLogs { scope, log_records, schema_url }| ScopeSpans {
        scope,
        spans: log_records.into_iter().map(&mut carrier).collect(),
        schema_url,
    };
    let groups = groups.into_iter().map(|ResourceLogs { resource, scope_logs, schema_url }| {
        let scope_spans = scope_logs.into_iter().map(&mut scope_spans).collect();
        with_ids(ResourceSpans { resource, scope_spans, schema_url })
    });
    Ok(ExportTraceServiceRequest { resource_spans: groups.collect() })
}

impl LogRecord {
    /// The carrier has no id of its own until [`with_ids`] gives it one.
    pub fn into_carrier(self) -> Span {
        let name = self.name().to_owned();
        let mut attributes = self.attributes;
        attributes.push(attribute(log::BODY.into(), self.body.unwrap_or_default()));
        let observed = self.observed_time_unix_nano;
        attributes.put(log::SEVERITY_TEXT, Some(self.severity_text).filter(|it| !it.is_empty()));
        attributes.put(log::SEVERITY_NUMBER, Some(self.severity_number).filter(|it| *it != 0));
        attributes.put(log::OBSERVED_TIME, Some(observed).filter(|it| *it > 0));
        let time_unix_nano = Some(self.time_unix_nano).filter(|it| *it > 0).unwrap_or(observed);
        // By OTLP, a record whose id is invalid names no trace or span.
        let (trace, span) =
            (TraceId::from_bytes(&self.trace_id), SpanId::from_bytes(&self.span_id));
        Span {
            trace_id: trace.map(|_| self.trace_id).unwrap_or_default(),
            parent_span_id: span.map(|_| self.span_id).unwrap_or_default(),
            name: log::CARRIER.into(),
            start_time_unix_nano: time_unix_nano,
            end_time_unix_nano: time_unix_nano,
            flags: self.flags,
            dropped_attributes_count: self.dropped_attributes_count,
            events: vec![Event { time_unix_nano, name, attributes, ..Event::default() }],
            ..Span::default()
        }
    }

    fn name(&self) -> &str {
        let attribute = self.attributes.iter().find(|it| it.key == log::EVENT_NAME);
        match attribute.and_then(|it| it.value.as_ref()?.value.as_ref()) {
            Some(Value::StringValue(name)) if self.event_name.is_empty() => name,
            _ => &self.event_name,
        }
    }
}

/// Makes each carrier's id from all that was sent, so that a resent record is a copy. Records that
/// are alike within one request are told apart by their order.
pub(crate) fn with_ids(mut group: ResourceSpans) -> ResourceSpans {
    let resource = Id::default().with(&group.resource.clone().unwrap_or_default());
    let (mut alike, mut simultaneous) = (HashMap::new(), HashMap::new());
    for ScopeSpans { scope, spans, .. } in &mut group.scope_spans {
        let scope = resource.with(&scope.clone().unwrap_or_default());
        for carrier in spans.iter_mut().filter(|span| !span.events.is_empty()) {
            let content = scope.with(carrier);
            let id = content.part("log", count_up(&mut alike, content));
            carrier.span_id = id.span_id();
            if carrier.trace_id.is_empty() {
                carrier.trace_id = id.trace_id();
            }
            if let Some(span) = SpanId::from_bytes(&carrier.parent_span_id) {
                let position = count_up(&mut simultaneous, (span, carrier.start_time_unix_nano));
                carrier.events[0].attributes.put(log::POSITION, (position > 0).then_some(position));
            }
        }
    }
    group
}

/// How many times a key was counted before.
fn count_up<K: std::hash::Hash + Eq>(counts: &mut HashMap<K, usize>, key: K) -> usize {
    *counts.entry(key).and_modify(|count| *count += 1).or_default()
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
/// but a record has numbers, its times and its severity, where a span has its ids and its events.
pub(crate) fn is_logs(request: &[u8]) -> bool {
    let inside =
        |message, wanted| fields(message).find(|(number, ..)| *number == wanted).map(|it| it.2);
    let first = [1, 2, 2].into_iter().try_fold(request, inside).unwrap_or_default();
    fields(first).any(|field| {
        matches!(field, (1 | 11, WireType::SixtyFourBit, _) | (2, WireType::Varint, _))
    })
}
