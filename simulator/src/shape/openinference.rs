//! Relay 0.7's `openinference` projection, with its repeated keys and repeated values.

use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::{Event, SpanKind};
use serde_json::{Value, json};
use uuid::Uuid;
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

use super::{Attributes, MAX_TOKENS, Subject};
use crate::scene::{Kind, Message, ToolCall, Usage};
use crate::timeline::MS;

const CHUNKS_PER_CALL: usize = 6;

pub fn span(it: &Subject) -> Span {
    match it.step.kind {
        Kind::Model { answer, usage } => model(it, answer, usage),
        Kind::Tool { result } => tool(it, result),
        Kind::Marker => marker(it),
        Kind::LogicalCall => function(it, ("hermes.call_role", "primary")),
        _ => function(it, ("hermes.execution_surface", "api_server")),
    }
}

fn function(it: &Subject, role: (&str, &str)) -> Span {
    let instance = format!("{:032x}", xxh3_128(it.bot().name.as_bytes()));
    let fields = [
        role,
        ("hermes.relay.runtime_instance", &instance),
        ("hermes.relay.schema_version", "hermes.relay.runtime.v1"),
    ];
    let mut attributes = scope(it, "CHAIN", "function");
    metadata(&mut attributes, &fields)
        .text("nemo_relay.handle_attributes", "[]")
        .text("input.value", "{}")
        .text("input.mime_type", "application/json")
        .text("nemo_relay.end.data.outcome", "success");
    metadata(&mut attributes, &fields)
        .text("nemo_relay.end.output.outcome", "success")
        .text("output.value", r#"{"outcome":"success"}"#)
        .text("output.mime_type", "application/json");
    attributes.into_span(it.scope_name(), SpanKind::Internal)
}

fn marker(it: &Subject) -> Span {
    let fields = [("handoff.id", it.turn.session.id())];
    let mut attributes = scope(it, "CHAIN", "custom");
    metadata(&mut attributes, &fields).text("nemo_relay.handle_attributes", "[]");
    metadata(&mut attributes, &fields);
    attributes.into_span(it.scope_name(), SpanKind::Internal)
}

fn tool(it: &Subject, index: usize) -> Span {
    let (call, result) = it.tool_result(index);
    let (request_id, turn_id) = (request_id(it, index), turn_id(it));
    let mut fields = vec![
        ("api_request_id", request_id.as_str()),
        ("task_id", it.turn.session.id()),
        ("tool_call_id", &call.id),
        ("turn_id", &turn_id),
    ];
    let mut attributes = scope(it, "TOOL", "tool");
    metadata(&mut attributes, &fields)
        .text("nemo_relay.handle_attributes", "[]")
        .text("tool.name", call.name)
        .text("tool_call.function.name", call.name);
    if it.has_text() {
        tool_text(&mut attributes, &call.arguments, result);
    }
    fields.insert(1, ("otel.status_code", "OK"));
    metadata(&mut attributes, &fields);
    attributes.into_span(call.name, SpanKind::Client)
}

fn tool_text(attributes: &mut Attributes, arguments: &Value, result: &str) {
    for field in ["data", "input"] {
        for (name, value) in arguments.as_object().into_iter().flatten() {
            let value = value.as_str().unwrap_or_default();
            attributes.text(format!("nemo_relay.start.{field}.{name}"), value);
        }
    }
    for key in ["input.value", "tool.parameters", "tool_call.function.arguments"] {
        attributes.text(key, arguments.to_string());
    }
    for key in ["nemo_relay.end.data", "nemo_relay.end.output", "output.value"] {
        attributes.text(key, result);
    }
    attributes.text("input.mime_type", "application/json").text("output.mime_type", "text/plain");
}

fn model(it: &Subject, index: usize, usage: Option<Usage>) -> Span {
    let (prompt, answer) = (&it.turn.messages[..index], &it.turn.messages[index]);
    let mut attributes = scope(it, "LLM", "llm");
    attributes.text("llm.invocation_parameters", json!({"max_tokens": MAX_TOKENS}).to_string());
    if it.has_text() {
        prompt_text(&mut attributes, &it.bot().system_prompt, prompt);
    }
    tool_schemas(it, &mut attributes);
    let request_id = request_id(it, index);
    let fields = [
        ("api_mode", "chat_completions"),
        ("api_request_id", &request_id),
        ("call_role", "primary"),
        ("otel.status_code", "OK"),
    ];
    end_field(metadata(&mut attributes, &fields), "model", it.team.model);
    if it.has_text() {
        answer_text(end_field(&mut attributes, "choices", &choices(answer).to_string()), answer);
    }
    if let Some(usage) = usage {
        token_counts(raw_usage(&mut attributes, usage), usage);
    }
    let finish_reason = if matches!(answer, Message::Calls(_)) { "tool_use" } else { "complete" };
    attributes.text("llm.finish_reason", finish_reason).text("llm.model_name", it.team.model);
    let events = (0..CHUNKS_PER_CALL).map(|number| chunk(it, number)).collect();
    Span { events, ..attributes.into_span("custom", SpanKind::Client) }
}

/// The tools, prompt and answer of a model call, as any OpenInference instrumentor writes them.
pub fn exchange(it: &Subject, answer: usize, attributes: &mut Attributes) {
    tool_schemas(it, attributes);
    prompt_text(attributes, &it.bot().system_prompt, &it.turn.messages[..answer]);
    answer_text(attributes, &it.turn.messages[answer]);
}

fn tool_schemas(it: &Subject, attributes: &mut Attributes) {
    for (number, schema) in it.cast.tool_schemas.iter().enumerate() {
        attributes.text(format!("llm.tools.{number}.tool.json_schema"), schema);
    }
}

fn prompt_text(attributes: &mut Attributes, system_prompt: &str, prompt: &[Message]) {
    let lines = prompt.iter().map(|message| format!("\n\n{}: {}", message.role(), gist(message)));
    attributes
        .text("input.value", format!("system: {system_prompt}{}", lines.collect::<String>()))
        .text("input.mime_type", "text/plain")
        .text("llm.input_messages.0.message.role", "system")
        .text("llm.input_messages.0.message.content", system_prompt);
    for (number, message) in (1..).zip(prompt) {
        attributes.text(format!("llm.input_messages.{number}.message.role"), message.role());
        if let Some(text) = message.text() {
            attributes.text(format!("llm.input_messages.{number}.message.content"), text);
        }
    }
}

fn answer_text(attributes: &mut Attributes, answer: &Message) {
    attributes
        .text("output.value", gist(answer))
        .text("output.mime_type", "text/plain")
        .text("llm.output_messages.0.message.role", "assistant");
    if let Some(text) = answer.text() {
        attributes.text("llm.output_messages.0.message.content", text);
    }
    let Message::Calls(calls) = answer else { return };
    for (number, call) in calls.iter().enumerate() {
        let key = format!("llm.output_messages.0.message.tool_calls.{number}.tool_call");
        attributes
            .text(format!("{key}.id"), &call.id)
            .text(format!("{key}.function.name"), call.name)
            .text(format!("{key}.function.arguments"), call.arguments.to_string());
    }
}

fn choices(answer: &Message) -> Value {
    let wire_call = |call: &ToolCall| {
        let function = json!({"arguments": call.arguments.to_string(), "name": call.name});
        json!({"extra_content": null, "function": function, "id": call.id, "type": "function"})
    };
    let (finish_reason, tool_calls) = match answer {
        Message::Calls(calls) => ("tool_calls", calls.iter().map(wire_call).collect()),
        _ => ("stop", Value::Null),
    };
    let message = json!({
        "content": answer.text(),
        "reasoning_content": null,
        "role": "assistant",
        "tool_calls": tool_calls,
    });
    json!([{"finish_reason": finish_reason, "message": message}])
}

/// What stands for a message in `input.value` and `output.value`.
pub fn gist(message: &Message) -> String {
    match message {
        Message::User(text) | Message::Reply(text) => text.clone(),
        Message::Result(..) => "Tool result omitted".to_owned(),
        Message::Calls(calls) => {
            let names: Vec<_> = calls.iter().map(|call| call.name).collect();
            format!("Requested tools: {}", names.join(", "))
        }
    }
}

fn raw_usage(
    attributes: &mut Attributes,
    Usage { input, cached, output }: Usage,
) -> &mut Attributes {
    let usage = json!({
        "completion_tokens": output,
        "completion_tokens_details": null,
        "prompt_tokens": input,
        "prompt_tokens_details": {"audio_tokens": null, "cached_tokens": cached},
        "total_tokens": input + output,
    });
    end_field(attributes, "usage", &usage.to_string())
}

pub fn token_counts(attributes: &mut Attributes, Usage { input, cached, output }: Usage) {
    attributes
        .number("llm.token_count.prompt", input)
        .number("llm.token_count.completion", output)
        .number("llm.token_count.total", input + output)
        .number("llm.token_count.prompt_details.cache_read", cached);
}

fn chunk(it: &Subject, number: usize) -> Event {
    let (id, time) = (it.step.id, &it.step.time);
    let mark_id = xxh3_64_with_seed(&id.to_le_bytes(), number as u64);
    let time_ns = time.end - (CHUNKS_PER_CALL - number) as u64 * 3 * MS + mark_id % MS;
    let mut attributes = Attributes::default();
    attributes
        .text("nemo_relay.mark.uuid", scope_uuid(time_ns, mark_id))
        .text("nemo_relay.mark.parent_uuid", scope_uuid(time.start, id))
        .text("nemo_relay.mark.data.choice_indices", "[0]")
        .number("nemo_relay.mark.data.chunk_index", number)
        .text("nemo_relay.mark.data.event_type", "chat.completion.chunk")
        .text("nemo_relay.mark.data.provider", "openai_chat_completions");
    let (name, time_unix_nano) = ("llm.chunk".to_owned(), it.bot().clock(time_ns));
    Event { name, time_unix_nano, attributes: attributes.0, ..Event::default() }
}

fn scope(it: &Subject, kind: &str, scope_type: &str) -> Attributes {
    let parent_uuid = match it.turn.steps.iter().find(|step| step.id == it.step.parent_id) {
        Some(parent) => scope_uuid(parent.time.start, parent.id),
        None => Uuid::from_u128(it.trace_id).to_string(),
    };
    let mut attributes = Attributes::default();
    attributes
        .text("openinference.span.kind", kind)
        .text("nemo_relay.uuid", scope_uuid(it.step.time.start, it.step.id))
        .text("nemo_relay.parent_uuid", parent_uuid)
        .text("nemo_relay.scope_type", scope_type);
    attributes
}

/// A version 7 UUID that ends in the span id.
fn scope_uuid(start_ns: u64, span_id: u64) -> String {
    let random = xxh3_64_with_seed(&span_id.to_le_bytes(), start_ns) & 0xfff;
    Uuid::from_u64_pair(((start_ns / MS) << 16) | 0x7000 | random, span_id).to_string()
}

fn metadata<'a>(attributes: &'a mut Attributes, fields: &[(&str, &str)]) -> &'a mut Attributes {
    attributes.text("metadata", fields.iter().copied().collect::<Value>().to_string());
    for &(key, value) in fields {
        attributes.text(format!("openinference.metadata.{key}"), value);
    }
    attributes
}

fn end_field<'a>(attributes: &'a mut Attributes, name: &str, value: &str) -> &'a mut Attributes {
    attributes
        .text(format!("nemo_relay.end.data.{name}"), value)
        .text(format!("nemo_relay.end.output.{name}"), value)
}

fn turn_id(it: &Subject) -> String {
    let nonce = xxh3_64_with_seed(&it.turn.id.to_le_bytes(), 0) as u32;
    format!("{0}:{0}:{nonce:08x}", it.turn.session.id())
}

/// Names the model call that gave, or asked for, the message at `index`.
fn request_id(it: &Subject, index: usize) -> String {
    let answers = it.turn.messages[..=index].iter().filter(|it| it.role() == "assistant");
    format!("{}:api:{}", turn_id(it), answers.count())
}
