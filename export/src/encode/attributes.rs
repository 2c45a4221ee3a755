//! Lists of OTLP attributes.

use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue, KeyValue};
use serde_json::Value;

use crate::node::Node;

/// The keys that say what a span is, said or used. They are written afresh, since a second
/// spelling would count its tokens twice or overrule its kind.
#[rustfmt::skip]
const REWRITTEN: &[&str] = &[
    "gen_ai.", "llm.", "openinference.span.", "input.", "output.", "tool.", "tool_call.", "ai.",
    "traceloop.entity.", "traceloop.span.", "langsmith.span.", "langsmith.trace.", "nemo_relay.start.",
    "nemo_relay.end.", "gcp.vertex.agent.llm_", "swarm.", "session.id", "agent.name",
];
/// Keys that start like one of [`REWRITTEN`], and are sent as they came all the same.
#[rustfmt::skip]
const KEPT: &[&str] = &[
    "gen_ai.request.", "gen_ai.response.finish_reasons", "gen_ai.response.id", "gen_ai.tool.definitions",
    "llm.invocation_parameters", "llm.tools.", "llm.prompt_template.", "tool.description",
    "tool.parameters", "ai.telemetry.metadata.",
];
#[rustfmt::skip]
const REASONING_TOKENS: &[&str] = &[
    "gen_ai.usage.reasoning.output_tokens", "llm.token_count.completion_details.reasoning",
    "gen_ai.usage.reasoning_tokens", "ai.usage.outputTokenDetails.reasoningTokens",
    "ai.usage.reasoningTokens",
];

pub(super) fn is_carried_over(key: &str) -> bool {
    let is_among = |prefixes: &[&str]| prefixes.iter().any(|prefix| key.starts_with(prefix));
    key != "gen_ai.request.model" && (is_among(KEPT) || !is_among(REWRITTEN))
}

pub(super) fn reasoning_tokens(node: &Node<'_>) -> Option<i64> {
    let attributes = &node.model_call()?.span.body.attributes;
    REASONING_TOKENS.iter().find_map(|key| attributes.get(*key)?.as_i64())
}

/// Phoenix's database cannot hold a NUL.
pub(super) fn printable(text: impl Into<String>) -> String {
    let text = text.into();
    if text.contains('\0') { text.replace('\0', "\u{fffd}") } else { text }
}

#[derive(Default)]
pub(super) struct Attributes {
    pub prefix: &'static str,
    pub list: Vec<KeyValue>,
}

impl Attributes {
    pub fn under(prefix: &'static str) -> Self {
        Self { prefix, list: Vec::new() }
    }

    /// Adds an attribute, unless its value is null.
    pub fn put(&mut self, key: &str, value: impl Into<Value>) {
        let value = value.into();
        if !value.is_null() {
            let key = printable([self.prefix, key].concat());
            self.list.push(KeyValue { key, value: Some(any(value)), ..KeyValue::default() });
        }
    }

    pub fn flag(&mut self, key: &str, is_set: bool) {
        self.put(key, is_set.then_some(true));
    }

    pub fn with<'a>(mut self, pairs: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Self {
        pairs.into_iter().for_each(|(key, value)| self.put(key, value.clone()));
        self
    }
}

fn any(value: Value) -> AnyValue {
    let value = match value {
        Value::Null => None,
        Value::Bool(flag) => Some(Any::BoolValue(flag)),
        Value::Number(n) => n.as_i64().map(Any::IntValue).or(n.as_f64().map(Any::DoubleValue)),
        Value::String(text) => Some(Any::StringValue(printable(text))),
        Value::Array(items) => {
            Some(Any::ArrayValue(ArrayValue { values: items.into_iter().map(any).collect() }))
        }
        object => Some(Any::StringValue(object.to_string())),
    };
    AnyValue { value }
}
