//! Building OTLP messages.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span, Status};
use serde_json::Value;

use crate::json::into_text;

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
        use any_value::Value::{BoolValue, DoubleValue, IntValue, StringValue};
        let value = match value.into() {
            Value::Null => return,
            Value::Bool(flag) => Some(BoolValue(flag)),
            Value::Number(number) if number.is_i64() => number.as_i64().map(IntValue),
            Value::Number(number) if number.is_f64() => number.as_f64().map(DoubleValue),
            other => Some(StringValue(into_text(other))),
        };
        self.push(KeyValue { key: key.into(), value: Some(AnyValue { value }), key_strindex: 0 });
    }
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
        let resource_spans = groups.map(|(bot, spans)| {
            let mut resource = Resource::default();
            resource.attributes.put("agent.name", bot);
            ResourceSpans {
                resource: Some(resource),
                scope_spans: vec![ScopeSpans { spans, ..ScopeSpans::default() }],
                schema_url: String::new(),
            }
        });
        ExportTraceServiceRequest { resource_spans: resource_spans.collect() }
    }
}
