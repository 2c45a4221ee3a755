//! Relay's trajectories, which must become copies of the spans that Relay sends as OTLP.

use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::Value;

use super::layout::describe_trajectory;
use super::step::Step;
use super::trajectory::text;
use crate::Atof;
use crate::ids::Id;
use crate::json::Take;
use crate::notes::Notes;
use crate::spans::{Attributes, SpansByBot};

/// The spans of a document that carries the events it was made from.
///
/// The steps are a digest of those events, so they have nothing to add.
pub fn replay_events(document: &mut Value, notes: &mut Notes) -> Option<SpansByBot> {
    let events = document.pointer_mut("/extra/observed_events")?.as_array_mut()?;
    if !events.iter().any(|event| event["kind"] == "scope") {
        return None;
    }
    let events = document["extra"].take_list("observed_events");
    let bot = text(document, "/agent/name").map(str::to_owned);
    let mut stream = Atof::default();
    for event in events {
        if let Err(error) = stream.push(event, bot.as_deref()) {
            notes.add(format_args!("an observed event was left out: {error}"));
        }
    }
    let mut spans = stream.take_spans();
    let root = spans
        .iter_mut()
        .min_by_key(|span| (span.parent_span_id.len(), span.start_time_unix_nano))?;
    document.take_field("steps");
    document.take_field("subagent_trajectories");
    describe_trajectory(document.take(), root);
    let mut by_bot = SpansByBot::default();
    by_bot.extend(bot.as_deref(), spans);
    Some(by_bot)
}

/// NeMo Agent Toolkit writes `ancestry` too, but its ids are not those of any span.
pub fn is_author(document: &Value) -> bool {
    let mut steps = document["steps"].as_array().into_iter().flatten();
    document["extra"]["nemo_relay"].is_object()
        || steps.any(|step| step["extra"]["invocation"]["framework"] == "nemo_relay")
}

/// The scope that a trajectory of Relay's describes.
pub fn root_scope(document: &Value) -> Option<Id> {
    let pointers = ["/trajectory_id", "/session_id", "/steps/0/extra/ancestry/parent_id"];
    pointers.into_iter().find_map(|pointer| Id::of_uuid(text(document, pointer)?))
}

/// Keeps the shortened prompt from hiding the real one, which an OTLP copy has under the same key.
pub fn describe_model_call(step: &mut Step, prompt: &mut Vec<Value>, span: &mut Span) {
    let shortened = serde_json::json!({ "messages": std::mem::take(prompt) });
    let request = step.rest.get_mut("extra").map(|extra| extra.take_field("llm_request"));
    let request = request.filter(Value::is_object).unwrap_or(shortened);
    span.attributes.put("nemo_relay.start.input.content", request);
}
