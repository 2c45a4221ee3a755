//! A trace as Langfuse's pages download it or its API gives it, and observations on their own.

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use serde_json::{Value, json};
use swarm_model::dialect::token_count;

use super::{instant, span_id, trace_id};
use crate::ids::Id;
use crate::json::{Take, parsed};
use crate::spans::{Attributes, resource_spans, status, typed_attributes};

const KIND: &str = "openinference.span.kind";

pub(crate) fn decode(mut document: Value) -> Vec<ResourceSpans> {
    let mut trace = document.take_field("trace");
    let mut observations = document.take_list("observations");
    // A download lists them twice.
    let again = trace.take_list("observations");
    if observations.is_empty() {
        observations = again;
    }
    if document["traceId"].is_string() {
        observations.push(document);
    } else if trace.is_null() {
        trace = document;
    }
    let mut metadata = parsed(trace.take_field("metadata"));
    let mut resource = typed_attributes(metadata.take_field("resourceAttributes"));
    if resource.is_empty() {
        resource.put("service.name", trace["name"].as_str());
    }
    let is_root_agent = |it: &Value| it["type"] == "AGENT" && it["parentObservationId"].is_null();
    let needs_turn = trace.is_object() && !observations.iter().any(is_root_agent);
    let session = trace.take_text("sessionId");
    let mut spans =
        Vec::from_iter(observations.into_iter().filter(Value::is_object).map(observation));
    if needs_turn {
        let turn = turn(trace, metadata, &mut spans);
        spans.push(turn);
    }
    for span in &mut spans {
        span.attributes.put("session.id", session.as_deref());
    }
    vec![resource_spans(resource, ScopeSpans { spans, ..ScopeSpans::default() })]
}

/// The span that stands for the trace itself, which has the request and the reply.
fn turn(mut trace: Value, metadata: Value, spans: &mut [Span]) -> Span {
    let id = Id::of_json(&trace["id"]).span_id();
    for root in spans.iter_mut().filter(|span| span.parent_span_id.is_empty()) {
        root.parent_span_id.clone_from(&id);
    }
    let starts = spans.iter().map(|span| span.start_time_unix_nano);
    let start = starts.chain([instant(&trace["timestamp"])]).filter(|time| *time > 0).min();
    let (trace_id, name) = (trace_id(&trace.take_field("id")), trace.take_text("name"));
    let mut attributes = Vec::new();
    attributes.put(KIND, "AGENT");
    attributes.put("gen_ai.agent.name", name.as_deref());
    describe(trace, metadata, &mut attributes);
    Span {
        trace_id,
        span_id: id,
        name: name.unwrap_or_default(),
        start_time_unix_nano: start.unwrap_or(0),
        end_time_unix_nano: spans
            .iter()
            .map(|span| span.end_time_unix_nano)
            .chain(start)
            .max()
            .unwrap_or(0),
        attributes,
        ..Span::default()
    }
}

fn observation(mut observation: Value) -> Span {
    let mut metadata = parsed(observation.take_field("metadata"));
    // What came over OTLP keeps its attributes there.
    let mut attributes = typed_attributes(metadata.take_field("attributes"));
    let name = observation.take_text("name").unwrap_or_default();
    let model =
        observation.take_text("model").or_else(|| observation.take_text("providedModelName"));
    let has_usage = usage(&mut observation, &mut attributes);
    let kind = observation.take_text("type").unwrap_or_default();
    let is_instant = kind == "EVENT";
    match &*kind {
        // Langfuse also calls the span around a model's calls a generation.
        "GENERATION" if model.is_some() || has_usage => attributes.put(KIND, "LLM"),
        "AGENT" => {
            attributes.put(KIND, kind);
            attributes.put("gen_ai.agent.name", &*name);
        }
        "TOOL" | "RETRIEVER" | "EMBEDDING" => attributes.put(KIND, kind),
        _ => attributes.put(KIND, "CHAIN"),
    }
    attributes.put("gen_ai.request.model", model);
    let start = instant(&observation.take_field("startTime"));
    let end = instant(&observation.take_field("endTime"));
    let code = if observation["level"] == "ERROR" { StatusCode::Error } else { StatusCode::Unset };
    let mut span = Span {
        trace_id: trace_id(&observation.take_field("traceId")),
        span_id: span_id(&observation.take_field("id")),
        parent_span_id: span_id(&observation.take_field("parentObservationId")),
        name,
        start_time_unix_nano: start,
        end_time_unix_nano: if is_instant { start } else { end },
        status: status(code, &observation.take_text("statusMessage").unwrap_or_default()),
        attributes,
        ..Span::default()
    };
    describe(observation, metadata, &mut span.attributes);
    span
}

/// Adds the tokens and the cost, and says whether there are any tokens.
///
/// Langfuse's counts do not overlap: the input is the sum of all that have `input` in their name.
fn usage(observation: &mut Value, attributes: &mut Vec<KeyValue>) -> bool {
    let details = match observation.take_field("usageDetails") {
        Value::Object(details) if !details.is_empty() => Value::Object(details),
        _ => {
            json!({ "input": observation["usage"]["input"], "output": observation["usage"]["output"] })
        }
    };
    let sum = |has_words: &dyn Fn(&str) -> bool| {
        let counts = details.as_object().into_iter().flatten().filter(|(name, _)| has_words(name));
        counts.filter_map(|(_, count)| token_count(count)).reduce(|sum, count| sum + count)
    };
    let is_written = |name: &str| name.contains("creation") || name.contains("write");
    let (input, output) =
        (sum(&|name| name.contains("input")), sum(&|name| name.contains("output")));
    // It gives zeros for counts that it was never told.
    if input.max(output) <= Some(0) {
        return false;
    }
    attributes.put("gen_ai.usage.input_tokens", input);
    attributes.put("gen_ai.usage.output_tokens", output);
    let read = sum(&|name| name.contains("cache") && !is_written(name));
    attributes.put("gen_ai.usage.cache_read.input_tokens", read);
    attributes.put("gen_ai.usage.cache_write.input_tokens", sum(&is_written));
    attributes.put("gen_ai.usage.reasoning.output_tokens", sum(&|name| name.contains("reasoning")));
    let costs = ["/costDetails/total", "/totalCost", "/calculatedTotalCost"];
    let cost =
        costs.iter().find_map(|at| observation.pointer(at)?.as_f64().filter(|usd| *usd > 0.0));
    attributes.put("llm.cost.total", cost);
    true
}

/// Adds the input and the output, and keeps every other field.
fn describe(mut fields: Value, metadata: Value, attributes: &mut Vec<KeyValue>) {
    attributes.put("input.value", parsed(fields.take_field("input")));
    attributes.put("output.value", parsed(fields.take_field("output")));
    attributes.put("langfuse.download.metadata", metadata);
    attributes.put_fields("langfuse.download", fields);
}
