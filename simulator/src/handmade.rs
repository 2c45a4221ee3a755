//! Single spans, for tests that need one exact case. Times are seconds after [`EPOCH_SECONDS`].

use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue, KeyValueList};
use opentelemetry_proto::tonic::resource::v1::Resource;
use opentelemetry_proto::tonic::trace::v1::{self as otlp, ResourceSpans, ScopeSpans};
use serde_json::{Value, json};

pub use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest as Request;

pub const EPOCH_SECONDS: f64 = 1_790_000_000.0;

#[derive(Clone, Debug)]
pub struct Span {
    pub bot: String,
    pub otlp: otlp::Span,
}

/// A one-second span of the bot `solo`, in trace 1.
pub fn span(id: u64, name: &str) -> Span {
    let otlp =
        otlp::Span { span_id: id.to_be_bytes().into(), name: name.into(), ..Default::default() };
    Span { bot: "solo".into(), otlp }.in_trace(1).during(0.0, 1.0)
}

pub fn agent(id: u64, message: &str, reply: &str) -> Span {
    span(id, "agent").with("gen_ai.operation.name", "invoke_agent").saying(message, reply)
}

pub fn chat(id: u64) -> Span {
    span(id, "chat").with("gen_ai.operation.name", "chat").with("gen_ai.request.model", "small")
}

pub fn tool(id: u64, name: &str, arguments: &Value, result: &Value) -> Span {
    span(id, name)
        .with("gen_ai.operation.name", "execute_tool")
        .with("gen_ai.tool.name", name)
        .with("gen_ai.tool.call.id", format!("call_{id}"))
        .with("gen_ai.tool.call.arguments", arguments.to_string())
        .with("gen_ai.tool.call.result", result.to_string())
}

/// A call of `message_teammate`.
pub fn handoff(id: u64, to: &str, message: &str, result: &Value) -> Span {
    tool(id, "message_teammate", &json!({"teammate": to, "message": message}), result)
}

impl Span {
    pub fn of(self, bot: &str) -> Self {
        Self { bot: bot.into(), ..self }
    }

    pub fn in_trace(mut self, trace: u128) -> Self {
        self.otlp.trace_id = (trace | 0xabc << 100).to_be_bytes().into();
        self
    }

    /// Makes it a child, of the parent's bot and trace.
    pub fn under(mut self, parent: &Self) -> Self {
        self.otlp.parent_span_id.clone_from(&parent.otlp.span_id);
        self.otlp.trace_id.clone_from(&parent.otlp.trace_id);
        self.of(&parent.bot)
    }

    pub fn during(mut self, start: f64, end: f64) -> Self {
        let nanos = |seconds: f64| ((EPOCH_SECONDS + seconds) * 1e3).round() as u64 * 1_000_000;
        (self.otlp.start_time_unix_nano, self.otlp.end_time_unix_nano) = (nanos(start), nanos(end));
        self
    }

    /// Makes it a span that has not ended.
    pub fn open_since(self, start: f64) -> Self {
        let mut span = self.during(start, start);
        span.otlp.end_time_unix_nano = 0;
        span
    }

    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.otlp.attributes.push(attribute(key, &value.into()));
        self
    }

    pub fn saying(self, message: &str, reply: &str) -> Self {
        let said = |role, text| {
            json!([{"role": role, "parts": [{"type": "text", "content": text}]}]).to_string()
        };
        self.with("gen_ai.input.messages", said("user", message))
            .with("gen_ai.output.messages", said("assistant", reply))
    }

    pub fn tokens(self, input: i64, output: i64) -> Self {
        self.with("gen_ai.usage.input_tokens", input).with("gen_ai.usage.output_tokens", output)
    }

    pub fn failed(mut self, message: &str) -> Self {
        self.otlp.status = Some(otlp::Status { message: message.into(), code: 2 });
        self
    }
}

pub fn request<'s>(spans: impl IntoIterator<Item = &'s Span>) -> Request {
    let of_bot = |span: &Span| ResourceSpans {
        resource: Some(Resource {
            attributes: vec![attribute("agent.name", &json!(span.bot))],
            ..Default::default()
        }),
        scope_spans: vec![ScopeSpans { spans: vec![span.otlp.clone()], ..Default::default() }],
        ..Default::default()
    };
    Request { resource_spans: spans.into_iter().map(of_bot).collect() }
}

pub fn attribute(key: &str, value: &Value) -> KeyValue {
    KeyValue { key: key.into(), value: Some(any_value(value)), ..Default::default() }
}

fn any_value(value: &Value) -> AnyValue {
    let value = match value {
        Value::Null => None,
        Value::Bool(truth) => Some(Any::BoolValue(*truth)),
        Value::Number(number) => {
            number.as_i64().map(Any::IntValue).or(number.as_f64().map(Any::DoubleValue))
        }
        Value::String(text) => Some(Any::StringValue(text.clone())),
        Value::Array(items) => {
            Some(Any::ArrayValue(ArrayValue { values: items.iter().map(any_value).collect() }))
        }
        Value::Object(members) => Some(Any::KvlistValue(KeyValueList {
            values: members.iter().map(|(key, value)| attribute(key, value)).collect(),
        })),
    };
    AnyValue { value }
}
