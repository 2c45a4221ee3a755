//! Traces as other tools save them: Jaeger, Langfuse and OpenTelemetry's Python SDK.
//!
//! Each keeps the ids that OTLP gave it, so a download merges with spans that were also sent here.

pub(crate) mod jaeger;
pub(crate) mod langfuse;
pub(crate) mod python_sdk;

use opentelemetry_proto::tonic::trace::v1::span::SpanKind;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use serde_json::Value;

use crate::ids::Id;

/// An id that is no hex is mapped to a stable one. A missing one stays empty, and is refused.
fn trace_id(id: &Value) -> Vec<u8> {
    id_of_length(id, 16, |text| Id::of_texts(&[text]).trace_id())
}

fn span_id(id: &Value) -> Vec<u8> {
    let id = id_of_length(id, 8, |text| Id::of_texts(&[text]).span_id());
    if id == [0; 8] { Vec::new() } else { id }
}

/// Reads hex with `0x` before it, with dashes in it, or without its leading zeros.
fn id_of_length(id: &Value, bytes: usize, map: impl Fn(&str) -> Vec<u8>) -> Vec<u8> {
    let Some(text) = id.as_str().filter(|text| !text.is_empty()) else { return Vec::new() };
    let digits = text.trim_start_matches("0x").replace('-', "");
    let decoded = hex::decode(format!("{digits:0>width$}", width = 2 * bytes));
    decoded.ok().filter(|id| id.len() == bytes).unwrap_or_else(|| map(text))
}

/// Reads `client` and `SpanKind.CLIENT` alike.
fn span_kind(name: &Value) -> i32 {
    SpanKind::from_str_name(&constant("SPAN_KIND_", name)).unwrap_or_default().into()
}

fn status_code(name: &Value) -> StatusCode {
    StatusCode::from_str_name(&constant("STATUS_CODE_", name)).unwrap_or_default()
}

fn constant(prefix: &str, name: &Value) -> String {
    let name = name.as_str().and_then(|name| name.rsplit('.').next()).unwrap_or_default();
    format!("{prefix}{}", name.to_ascii_uppercase())
}

/// A time in ISO 8601, or 0, which in OTLP is no time.
fn instant(time: &Value) -> u64 {
    time.as_str().and_then(crate::time::from_text).unwrap_or(0)
}
