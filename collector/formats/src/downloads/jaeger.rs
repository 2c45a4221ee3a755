//! The JSON that Jaeger's pages and its query API give.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::common::v1::InstrumentationScope;
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link};
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use serde_json::Value;

use super::{span_id, span_kind, status_code, trace_id};
use crate::json::{Take, into_text};
use crate::otlp_json::integer;
use crate::spans::{resource_spans, status, typed_attributes};
use crate::time;

/// Reads one trace, or the `data` that lists several.
pub(crate) fn decode(mut document: Value) -> Vec<ResourceSpans> {
    let traces = match document.take_list("data") {
        none if none.is_empty() => vec![document],
        traces => traces,
    };
    traces.into_iter().flat_map(trace).collect()
}

fn trace(mut trace: Value) -> Vec<ResourceSpans> {
    let mut by_origin = BTreeMap::<_, Vec<Span>>::new();
    for mut span in trace.take_list("spans") {
        let mut tags = fields(span.take_list("tags"));
        let mut either = |new, old| tags.take_text(new).or_else(|| tags.take_text(old));
        let scope = (
            either("otel.scope.name", "otel.library.name").unwrap_or_default(),
            either("otel.scope.version", "otel.library.version").unwrap_or_default(),
        );
        let process = span.take_text("processID").unwrap_or_default();
        by_origin.entry((process, scope)).or_default().push(read_span(span, tags));
    }
    let group = |((process, (name, version)), spans): ((String, _), _)| {
        let mut process = trace["processes"][process].clone();
        let mut resource = fields(process.take_list("tags"));
        resource["service.name"] = process.take_field("serviceName");
        let scope = Some(InstrumentationScope { name, version, ..Default::default() });
        resource_spans(
            typed_attributes(resource),
            ScopeSpans { scope, spans, ..Default::default() },
        )
    };
    by_origin.into_iter().map(group).collect()
}

fn read_span(mut span: Value, mut tags: Value) -> Span {
    let trace = trace_id(&span["traceID"]);
    let mut references = span.take_list("references");
    let is_parent = |it: &Value| it["refType"] == "CHILD_OF" && trace_id(&it["traceID"]) == trace;
    let parent = references.iter().position(is_parent).map(|index| references.remove(index));
    let link = |reference: &Value| Link {
        trace_id: trace_id(&reference["traceID"]),
        span_id: span_id(&reference["spanID"]),
        ..Link::default()
    };
    let stated = status_code(&tags.take_field("otel.status_code"));
    let has_failed =
        tags.take_as("error", |flag| flag.as_bool().or_else(|| flag.as_str()?.parse().ok()));
    let code = if has_failed == Some(true) { StatusCode::Error } else { stated };
    let start = micros(&span["startTime"]);
    let end =
        start.zip(micros(&span["duration"])).and_then(|(start, more)| start.checked_add(more));
    Span {
        span_id: span_id(&span["spanID"]),
        trace_id: trace,
        parent_span_id: span_id(parent.as_ref().map_or(&span["parentSpanID"], |it| &it["spanID"])),
        name: span.take_text("operationName").unwrap_or_default(),
        kind: span_kind(&tags.take_field("span.kind")),
        start_time_unix_nano: instant(start),
        end_time_unix_nano: instant(end),
        status: status(code, &tags.take_text("otel.status_description").unwrap_or_default()),
        attributes: typed_attributes(tags),
        events: span.take_list("logs").into_iter().map(event).collect(),
        links: references.iter().map(link).collect(),
        ..Span::default()
    }
}

fn event(mut log: Value) -> Event {
    let mut fields = fields(log.take_list("fields"));
    Event {
        time_unix_nano: instant(micros(&log["timestamp"])),
        name: fields.take_text("event").unwrap_or_default(),
        attributes: typed_attributes(fields),
        ..Event::default()
    }
}

/// A list of `key` and `value` as an object.
fn fields(tags: Vec<Value>) -> Value {
    let field = |mut tag: Value| Some((tag.take_text("key")?, tag.take_field("value")));
    Value::Object(tags.into_iter().filter_map(field).collect())
}

/// It may have been printed as a float or in quotes.
fn micros(number: &Value) -> Option<u64> {
    integer(&into_text(number.clone()))
}

fn instant(micros: Option<u64>) -> u64 {
    micros.and_then(time::from_micros).unwrap_or(0)
}
