//! OTLP/JSON spans for tests to send.

use serde_json::{Value, json};

pub const TRACE: &str = "abababababababababababababababab";
pub const START: u64 = 1_800_000_000_000_000_001;

pub fn id(number: u64) -> String {
    format!("{number:016x}")
}

/// A span that lasts a second. A `parent` of 0 makes it a root.
pub fn span(number: u64, parent: u64, attributes: Value) -> Value {
    let start = START + number * 1_000_000;
    json!({
        "traceId": TRACE, "spanId": id(number), "parentSpanId": (parent > 0).then(|| id(parent)),
        "name": "work", "attributes": key_values(attributes),
        "startTimeUnixNano": start.to_string(), "endTimeUnixNano": (start + 1_000_000_000).to_string(),
    })
}

/// Text and whole numbers get their types. An object is taken to be a typed value already.
pub fn key_values(attributes: Value) -> Value {
    let typed = |value: &Value| match value {
        Value::String(_) => json!({ "stringValue": value }),
        Value::Number(_) => json!({ "intValue": value }),
        typed => typed.clone(),
    };
    let pairs = attributes.as_object().unwrap().iter();
    pairs.map(|(key, value)| json!({ "key": key, "value": typed(value) })).collect()
}

pub fn request(spans: &[Value]) -> Value {
    json!({ "resourceSpans": [{ "scopeSpans": [{ "spans": spans }] }] })
}

pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}
