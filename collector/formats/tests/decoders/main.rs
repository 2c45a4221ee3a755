//! The decoders, through their public interface.
#![cfg(test)]

mod atif;
mod atof;
mod downloads;
mod follow;
mod import;
mod logs;
mod mutations;
mod otlp_json;
mod transcripts;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::Value;

fn spans(request: ExportTraceServiceRequest) -> Vec<Span> {
    let scopes = request.resource_spans.into_iter().flat_map(|group| group.scope_spans);
    scopes.flat_map(|scope| scope.spans).collect()
}

fn named<'a>(spans: &'a [Span], name: &str) -> &'a Span {
    spans.iter().find(|span| span.name == name).unwrap_or_else(|| panic!("no span {name}"))
}

/// A scalar attribute, with JSON text parsed. Null if it is absent.
fn attribute(attributes: &[KeyValue], key: &str) -> Value {
    let found = attributes.iter().find(|attribute| attribute.key == key);
    match found.and_then(|attribute| attribute.value.clone()?.value) {
        Some(Any::StringValue(text)) if text.starts_with(['[', '{']) => {
            serde_json::from_str(&text).unwrap_or(text.into())
        }
        Some(Any::StringValue(text)) => text.into(),
        Some(Any::IntValue(number)) => number.into(),
        Some(Any::DoubleValue(number)) => number.into(),
        Some(Any::BoolValue(flag)) => flag.into(),
        _ => Value::Null,
    }
}

/// The names of the spans, each below its parent or the target of its link.
fn outline(spans: &[Span]) -> String {
    let above = |span: &Span| {
        let copies = spans.iter().filter(|copy| copy.span_id == span.span_id);
        let link = copies.flat_map(|copy| &copy.links).next();
        link.map_or(span.parent_span_id.clone(), |link| link.span_id.clone())
    };
    let mut ordered = Vec::from_iter(spans.iter().filter(|span| span.links.is_empty()));
    ordered.sort_by_key(|span| (span.start_time_unix_nano, &span.name));
    let below = |id: &[u8]| Vec::from_iter(ordered.iter().rev().filter(|span| above(span) == id));
    let (mut lines, mut stack) =
        (Vec::new(), Vec::from_iter(below(&[]).into_iter().map(|s| (0, s))));
    while let Some((depth, span)) = stack.pop() {
        lines.push(format!("{}{}", "  ".repeat(depth), span.name));
        stack.extend(below(&span.span_id).into_iter().map(|child| (depth + 1, child)));
    }
    lines.join("\n")
}
