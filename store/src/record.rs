//! Turns stored records back into the OTLP that they were sent as, to be packed again.

use arrow::array::{RecordBatch, StringArray};
use base64::prelude::{BASE64_STANDARD, Engine};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Request;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue, KeyValueList,
};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1 as otlp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use swarm_model::log::SentIds;
use swarm_model::time::Nanos;
use swarm_model::{Attributes, Body, Head, SpanId, Status, TraceId, wire};

use crate::pieces::{Reference, SHARED_PIECES};
use crate::rows::{Bodies, Rows};
use crate::{Envelope, body};

/// A span's own fields are stored in its head, not in its body. Where the reading changed one,
/// this keeps what was sent, for a later reading to start from.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AsSent {
    #[serde(skip_serializing_if = "Option::is_none")]
    ids: Option<SentIds>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    times: Option<(u64, u64)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status_code: Option<u64>,
}

impl AsSent {
    /// As JSON; or nothing if the head has every field as it was sent, which is usual.
    pub fn where_different(span: &wire::Span<'_>, head: &Head<&str>) -> Option<String> {
        let ids = (
            TraceId::from_bytes(span.trace_id).unwrap_or_default(),
            SpanId::from_bytes(span.span_id).unwrap_or_default(),
            SpanId::from_bytes(span.parent_span_id),
        );
        let sent = Self {
            ids: Some(ids).filter(|ids| *ids != ids_of(head)),
            name: (span.name != head.name).then(|| span.name.to_owned()),
            times: Some((span.start_time, span.end_time)).filter(|times| *times != times_of(head)),
            status_code: Some(span.status_code).filter(|code| *code != status_code_of(head)),
        };
        (sent != Self::default()).then(|| serde_json::to_string(&sent).ok()).flatten()
    }
}

fn ids_of(head: &Head<&str>) -> SentIds {
    (head.trace_id, head.span_id, head.parent_span_id)
}

fn times_of(head: &Head<&str>) -> (u64, u64) {
    let unsigned = |time: Option<Nanos>| time.unwrap_or(0).cast_unsigned();
    (unsigned(head.start_time), unsigned(head.end_time))
}

fn status_code_of(head: &Head<&str>) -> u64 {
    match head.status {
        Status::Unset => 0,
        Status::Ok => 1,
        Status::Error => 2,
    }
}

impl Rows {
    pub fn sent_ids(&self, row: usize) -> SentIds {
        let sent = self.as_sent(row).and_then(|json| serde_json::from_str::<AsSent>(json).ok());
        sent.and_then(|sent| sent.ids).unwrap_or_else(|| ids_of(&self.head(row)))
    }
}

pub(crate) fn envelope(rows: &Rows, row: usize) -> Envelope {
    let head = rows.head(row);
    Envelope {
        sender: head.sender.map(str::to_owned),
        source: head.source,
        received: rows.received(row),
    }
}

/// A request with the spans of some whole records, in order. `content` has their pieces.
pub(crate) fn request(records: &RecordBatch, content: &StringArray) -> serde_json::Result<Request> {
    let (rows, bodies) = (Rows::new(records), Bodies::of(records));
    let mut groups: Vec<(Option<&[u32]>, otlp::ResourceSpans)> = Vec::new();
    for row in 0..rows.count() {
        let references = bodies.references(row);
        let pieces = references.iter().map(|stored| Reference(*stored));
        let pieces = pieces.map(|piece| (piece.form(), content.value(piece.number() as usize)));
        let mut body = body::read(bodies.json.value(row), pieces)?;
        let sent = rows.as_sent(row).map(serde_json::from_str).transpose()?.unwrap_or_default();

        let shared = references.get(..SHARED_PIECES);
        if groups.last().is_none_or(|(last, _)| *last != shared) {
            groups.push((shared, resource_and_scope(&mut body)));
        }
        if let Some((_, group)) = groups.last_mut() {
            group.scope_spans[0].spans.push(span(&rows.head(row), sent, body));
        }
    }
    Ok(Request { resource_spans: groups.into_iter().map(|(_, group)| group).collect() })
}

fn resource_and_scope(body: &mut Body) -> otlp::ResourceSpans {
    let text = |key| body.scope.get(key).and_then(Value::as_str).unwrap_or_default().to_owned();
    let attributes = body.scope.get("attributes").and_then(Value::as_object);
    let scope = InstrumentationScope {
        name: text("name"),
        version: text("version"),
        attributes: key_values(attributes.cloned().unwrap_or_default()),
        ..Default::default()
    };
    let scope_spans =
        otlp::ScopeSpans { scope: Some(scope), schema_url: text("schema_url"), spans: Vec::new() };
    let attributes = key_values(std::mem::take(&mut body.resource));
    otlp::ResourceSpans {
        resource: Some(Resource { attributes, ..Default::default() }),
        scope_spans: vec![scope_spans],
        ..Default::default()
    }
}

fn span(head: &Head<&str>, sent: AsSent, body: Body) -> otlp::Span {
    let (trace_id, span_id, parent) = sent.ids.unwrap_or(ids_of(head));
    let (start_time_unix_nano, end_time_unix_nano) = sent.times.unwrap_or(times_of(head));
    let code = sent.status_code.unwrap_or(status_code_of(head)) as i32;
    let event = |event: swarm_model::Event| otlp::span::Event {
        time_unix_nano: event.time.cast_unsigned(),
        name: event.name,
        attributes: key_values(event.attributes),
        ..Default::default()
    };
    let link = |link: swarm_model::Link| otlp::span::Link {
        trace_id: link.trace_id.to_bytes().into(),
        span_id: link.span_id.to_bytes().into(),
        trace_state: link.trace_state,
        attributes: key_values(link.attributes),
        ..Default::default()
    };
    otlp::Span {
        trace_id: trace_id.to_bytes().into(),
        span_id: span_id.to_bytes().into(),
        parent_span_id: parent.map(|id| id.to_bytes().into()).unwrap_or_default(),
        name: sent.name.unwrap_or_else(|| head.name.to_owned()),
        start_time_unix_nano,
        end_time_unix_nano,
        status: Some(otlp::Status { code, message: body.status_message }),
        trace_state: body.trace_state,
        flags: body.flags as u32,
        kind: body.otel_kind as i32,
        attributes: key_values(body.attributes),
        events: body.events.into_iter().map(event).collect(),
        links: body.links.into_iter().map(link).collect(),
        dropped_attributes_count: body.dropped_attributes as u32,
        dropped_events_count: body.dropped_events as u32,
        dropped_links_count: body.dropped_links as u32,
    }
}

fn key_values(attributes: Attributes) -> Vec<KeyValue> {
    let pair = |(key, value)| KeyValue { key, value: Some(any_value(value)), ..Default::default() };
    attributes.into_iter().map(pair).collect()
}

fn any_value(value: Value) -> AnyValue {
    let value = match value {
        Value::Null => None,
        Value::Bool(truth) => Some(Any::BoolValue(truth)),
        Value::Number(number) => {
            number.as_i64().map(Any::IntValue).or(number.as_f64().map(Any::DoubleValue))
        }
        Value::String(text) => Some(Any::StringValue(text)),
        Value::Array(items) => {
            Some(Any::ArrayValue(ArrayValue { values: items.into_iter().map(any_value).collect() }))
        }
        Value::Object(members) => beyond_json(&members)
            .or_else(|| Some(Any::KvlistValue(KeyValueList { values: key_values(members) }))),
    };
    AnyValue { value }
}

/// The two types that JSON lacks are each stored as an object with one member.
fn beyond_json(members: &Attributes) -> Option<Any> {
    let (key, text) = members.iter().next().filter(|_| members.len() == 1)?;
    match (key.as_str(), text.as_str()?) {
        ("$bytes", base64) => BASE64_STANDARD.decode(base64).ok().map(Any::BytesValue),
        ("$double", name @ ("NaN" | "Infinity" | "-Infinity")) => {
            name.parse().ok().map(Any::DoubleValue)
        }
        _ => None,
    }
}
