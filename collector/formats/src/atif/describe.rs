//! What a step or a call says, as a span's attributes.

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::{Value, json};
use swarm_model::dialect::token_count;

use super::step::{Call, Outcome, Speaker, Step};
use crate::content::{flattened, message, unless_empty};
use crate::json::Take;
use crate::spans::{Attributes, OPERATION, failure};

/// Each count's attribute, and its names in `metrics` or in `metrics.extra`.
#[rustfmt::skip]
const COUNTS: [(&str, &[&str]); 5] = [
    ("gen_ai.usage.input_tokens", &["prompt_tokens", "input_tokens"]),
    ("gen_ai.usage.output_tokens", &["completion_tokens", "output_tokens"]),
    ("gen_ai.usage.cache_read.input_tokens", &["cached_tokens", "cache_tokens"]),
    ("gen_ai.usage.cache_write.input_tokens", &["cache_creation_input_tokens", "cache_write_tokens"]),
    ("gen_ai.usage.reasoning.output_tokens", &["reasoning_tokens"]),
];

/// What the step's speaker said.
pub fn said(step: &Step) -> Vec<Value> {
    let role = match step.speaker {
        Speaker::System => "system",
        Speaker::User => "user",
        Speaker::Agent => "assistant",
    };
    let reasoning =
        step.reasoning.iter().map(|text| json!({ "type": "reasoning", "content": text }));
    let calls = step.calls.iter().map(|call| {
        json!({ "type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments })
    });
    let parts = Vec::from_iter(reasoning.chain(step.parts.iter().cloned()).chain(calls));
    let own = (!parts.is_empty()).then(|| message(role, parts));
    step.conversation.iter().cloned().chain(own).collect()
}

/// What came back, as the next model call would see it.
pub fn observed(step: &Step) -> Option<Value> {
    let answers = step.calls.iter().map(|call| (&call.id, result_text(&call.outcomes)));
    let others = step.outcomes.iter().map(|outcome| (&outcome.call_id, flattened(&outcome.parts)));
    let parts = answers.chain(others).filter_map(|(id, text)| {
        Some(json!({ "type": "tool_call_response", "id": id, "response": text? }))
    });
    Some(Vec::from_iter(parts))
        .filter(|parts| !parts.is_empty())
        .map(|parts| message("tool", parts))
}

/// `prompt` holds only what is new since the last call. The whole history would be quadratic.
pub fn model_call(mut step: Step, prompt: Vec<Value>, span: &mut Span) {
    span.name = step.model.as_ref().map_or("chat".into(), |model| format!("chat {model}"));
    if step.scope.failed {
        span.status = failure(None);
    }
    let attributes = &mut span.attributes;
    attributes.put(OPERATION, "chat");
    attributes.put("gen_ai.request.model", step.model.take());
    attributes.put("gen_ai.input.messages", unless_empty(prompt));
    attributes.put("gen_ai.output.messages", unless_empty(said(&step)));
    // The counts are then a sum, and must not be priced as one long prompt.
    attributes.put(
        "swarm.llm.call_count",
        step.rest["llm_call_count"].as_i64().filter(|calls| *calls > 1),
    );
    usage(&mut step.metrics, attributes);
    remainder(step, attributes);
}

fn usage(metrics: &mut Value, attributes: &mut Vec<KeyValue>) {
    for (key, names) in COUNTS {
        let stated = names.iter().find_map(|name| metrics.take_as(name, token_count));
        attributes.put(
            key,
            stated.or_else(|| names.iter().find_map(|name| token_count(&metrics["extra"][name]))),
        );
    }
    let extra = &metrics["extra"];
    let for_an_hour = token_count(&extra["cache_creation"]["ephemeral_1h_input_tokens"]);
    attributes.put("gen_ai.usage.cache_write.1h.input_tokens", for_an_hour);
    attributes.put("openai.response.service_tier", extra["service_tier"].as_str());
    attributes.put("gen_ai.provider.name", extra["provider"].as_str());
    // Producers write 0 for a model whose price they do not know.
    let cost = metrics.take_as("cost_usd", |cost| cost.as_f64().filter(|&usd| usd > 0.0));
    attributes.put("llm.cost.total", cost);
}

/// The attributes of a step that is no model call.
pub fn other_step(mut step: Step) -> Vec<KeyValue> {
    let mut attributes = Vec::new();
    attributes.put("atif.messages", unless_empty(said(&step)));
    attributes.put("atif.model_name", step.model.take());
    remainder(step, &mut attributes);
    attributes
}

fn remainder(step: Step, attributes: &mut Vec<KeyValue>) {
    let results = step.outcomes.iter().map(|outcome| {
        let content = flattened(&outcome.parts);
        let mut fields = details(outcome);
        fields.extend(content.map(|content| ("content".to_owned(), content.into())));
        Value::Object(fields)
    });
    attributes.put("atif.results", unless_empty(results.collect()));
    attributes.put_fields("atif.metrics", step.metrics);
    attributes.put_fields("atif", step.rest);
}

pub fn tool_call(call: &Call, span: &mut Span) {
    let result = result_text(&call.outcomes);
    span.name = format!("execute_tool {}", call.name);
    if call.failed() {
        span.status = failure(result.as_deref());
    }
    let attributes = &mut span.attributes;
    attributes.put(OPERATION, "execute_tool");
    attributes.put("gen_ai.tool.name", &*call.name);
    attributes.put("gen_ai.tool.call.id", call.id.as_deref());
    attributes.put("gen_ai.tool.call.arguments", call.arguments.clone());
    attributes.put("gen_ai.tool.call.result", result);
    let results = call.outcomes.iter().map(details).filter(|fields| fields.len() > 1);
    attributes.put("atif.results", unless_empty(results.map(Value::Object).collect()));
    attributes.put_fields("atif", call.rest.clone());
}

fn result_text(outcomes: &[Outcome]) -> Option<String> {
    flattened(&Vec::from_iter(outcomes.iter().flat_map(|outcome| outcome.parts.iter().cloned())))
}

/// All of a result but its content.
fn details(outcome: &Outcome) -> serde_json::Map<String, Value> {
    let mut fields = outcome.rest.as_object().cloned().unwrap_or_default();
    fields.insert("source_call_id".into(), outcome.call_id.clone().into());
    if !outcome.subagents.is_empty() {
        fields.insert("subagent_trajectory_ref".into(), outcome.subagents.clone().into());
    }
    fields
}
