//! A span as the Python SDK's `to_json` prints it, which its console exporter uses.

use opentelemetry_proto::tonic::trace::v1::span::{Event, Link};
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use serde_json::Value;

use super::{instant, span_id, span_kind, status_code, trace_id};
use crate::json::Take;
use crate::spans::{resource_spans, status, typed_attributes};

pub(crate) fn decode(mut span: Value) -> Vec<ResourceSpans> {
    let mut resource = span.take_field("resource");
    // Early versions print the resource's attributes with nothing around them.
    let resource = resource.take_as("attributes", |it| Some(it.clone())).unwrap_or(resource);
    let cause = span["status"]["description"].as_str().unwrap_or_default();
    let span = Span {
        status: status(status_code(&span["status"]["status_code"]), cause),
        trace_id: trace_id(&span["context"]["trace_id"]),
        span_id: span_id(&span["context"]["span_id"]),
        parent_span_id: span_id(&span["parent_id"]),
        name: span.take_text("name").unwrap_or_default(),
        kind: span_kind(&span["kind"]),
        start_time_unix_nano: instant(&span["start_time"]),
        end_time_unix_nano: instant(&span["end_time"]),
        attributes: typed_attributes(span.take_field("attributes")),
        events: span.take_list("events").into_iter().map(event).collect(),
        links: span.take_list("links").into_iter().map(link).collect(),
        ..Span::default()
    };
    let scope = ScopeSpans { spans: vec![span], ..ScopeSpans::default() };
    vec![resource_spans(typed_attributes(resource), scope)]
}

fn event(mut event: Value) -> Event {
    Event {
        time_unix_nano: instant(&event["timestamp"]),
        name: event.take_text("name").unwrap_or_default(),
        attributes: typed_attributes(event.take_field("attributes")),
        ..Event::default()
    }
}

fn link(mut link: Value) -> Link {
    Link {
        trace_id: trace_id(&link["context"]["trace_id"]),
        span_id: span_id(&link["context"]["span_id"]),
        attributes: typed_attributes(link.take_field("attributes")),
        ..Link::default()
    }
}
