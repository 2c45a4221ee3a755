//! Building OTLP messages.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use serde_json::Value;
use swarm_model::text::clip;

use crate::json::into_text;

pub(crate) const OPERATION: &str = "gen_ai.operation.name";
const MAX_STATUS_BYTES: usize = 300;

/// Adds JSON values to a list of attributes.
pub(crate) trait Attributes {
    /// Null is left out, and lists and objects become JSON text.
    fn put(&mut self, key: &str, value: impl Into<Value>);

    /// Adds each field of an object as `prefix.field`, and any other value as `prefix`.
    fn put_fields(&mut self, prefix: &str, value: Value) {
        match value {
            Value::Object(fields) => {
                fields
                    .into_iter()
                    .for_each(|(key, value)| self.put(&format!("{prefix}.{key}"), value));
            }
            other => self.put(prefix, other),
        }
    }
}

impl Attributes for Vec<KeyValue> {
    fn put(&mut self, key: &str, value: impl Into<Value>) {
        match value.into() {
            Value::Null => {}
            value => self.push(attribute(key.into(), scalar(value))),
        }
    }
}

/// The fields of an object that OTLP's attributes were printed as, so lists stay lists.
pub(crate) fn typed_attributes(fields: Value) -> Vec<KeyValue> {
    let typed = |value| match value {
        Value::Array(items) => {
            let values = items.into_iter().map(scalar).collect();
            AnyValue { value: Some(any_value::Value::ArrayValue(ArrayValue { values })) }
        }
        other => scalar(other),
    };
    let Value::Object(fields) = fields else { return Vec::new() };
    let fields = fields.into_iter().filter(|(_, value)| !value.is_null());
    fields.map(|(key, value)| attribute(key, typed(value))).collect()
}

pub(crate) fn attribute(key: String, value: AnyValue) -> KeyValue {
    KeyValue { key, value: Some(value), key_strindex: 0 }
}

fn scalar(value: Value) -> AnyValue {
    use any_value::Value::{BoolValue, DoubleValue, IntValue, StringValue};
    let value = match value {
        Value::Null => None,
        Value::Bool(flag) => Some(BoolValue(flag)),
        Value::Number(number) if number.is_i64() => number.as_i64().map(IntValue),
        Value::Number(number) if number.is_f64() => number.as_f64().map(DoubleValue),
        other => Some(StringValue(into_text(other))),
    };
    AnyValue { value }
}

/// The status of something that failed with this output, whose first line is taken as the cause.
pub(crate) fn failure(output: Option<&str>) -> Option<Status> {
    let cause = output.and_then(|text| text.lines().next()).unwrap_or_default();
    status(StatusCode::Error, clip(cause, MAX_STATUS_BYTES))
}

pub(crate) fn resource_spans(attributes: Vec<KeyValue>, scope: ScopeSpans) -> ResourceSpans {
    let resource = Some(Resource { attributes, ..Resource::default() });
    ResourceSpans { resource, scope_spans: vec![scope], schema_url: String::new() }
}

pub(crate) fn status(code: StatusCode, message: &str) -> Option<Status> {
    Some(Status { code: code.into(), message: message.into() })
}

/// Spans, by the name of the bot that made them.
#[derive(Default)]
pub(crate) struct SpansByBot(BTreeMap<Option<String>, Vec<Span>>);

impl SpansByBot {
    pub fn extend(&mut self, bot: Option<&str>, spans: impl IntoIterator<Item = Span>) {
        self.0.entry(bot.map(str::to_owned)).or_default().extend(spans);
    }

    pub fn into_request(self) -> ExportTraceServiceRequest {
        let groups = self.0.into_iter().filter(|(_, spans)| !spans.is_empty());
        let groups = groups.map(|(bot, spans)| {
            let mut resource = Vec::new();
            resource.put("agent.name", bot);
            resource_spans(resource, ScopeSpans { spans, ..ScopeSpans::default() })
        });
        ExportTraceServiceRequest { resource_spans: groups.collect() }
    }
}
