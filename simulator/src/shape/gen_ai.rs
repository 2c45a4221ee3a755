//! The GenAI conventions, as Relay 0.7 writes them and in full.

use opentelemetry_proto::tonic::trace::v1::{Span, span::SpanKind};
use serde_json::{Value, json};

use super::{Attributes, MAX_TOKENS, Subject};
use crate::Shape;
use crate::scene::{Kind, Message, ToolCall, Usage};

pub fn hermes_span(it: &Subject) -> Span {
    let mut attributes = Attributes::default();
    match it.step.kind {
        Kind::Model { answer, usage } => {
            attributes.number("gen_ai.request.max_tokens", MAX_TOKENS);
            chat(it, answer, usage, attributes)
        }
        Kind::Tool { result } => tool(it.tool_result(result).0, attributes),
        _ => attributes.into_span(it.scope_name(), SpanKind::Internal),
    }
}

/// Without text, each of these has ten attributes.
pub fn conventional_span(it: &Subject) -> Span {
    let bot = &it.bot().name;
    let mut attributes = Attributes::default();
    attributes.text("gen_ai.agent.name", bot).text("gen_ai.conversation.id", it.turn.session.id());
    if let Kind::Model { answer, usage } = it.step.kind {
        return chat(it, answer, usage, attributes);
    }
    attributes
        .number("process.pid", 4_000 + it.turn.bot)
        .text("gen_ai.agent.version", "1.4.2")
        .text("thread.name", "main");
    let Kind::Tool { result } = it.step.kind else {
        attributes
            .text("gen_ai.operation.name", "invoke_agent")
            .text("gen_ai.agent.description", format!("The team's {bot}"))
            .text("gen_ai.provider.name", "openai")
            .text("gen_ai.output.type", "text")
            .number("thread.id", 1);
        return attributes.into_span(format!("invoke_agent {bot}"), SpanKind::Internal);
    };
    let (call, result) = it.tool_result(result);
    attributes.text("gen_ai.tool.type", "function").number("thread.id", 1);
    if it.has_text() {
        attributes
            .text("gen_ai.tool.call.arguments", call.arguments.to_string())
            .text("gen_ai.tool.call.result", result);
    }
    tool(call, attributes)
}

pub fn agent(it: &Subject, mut attributes: Attributes) -> Span {
    let bot = &it.bot().name;
    attributes.text("gen_ai.operation.name", "invoke_agent").text("gen_ai.agent.name", bot);
    attributes.into_span(format!("invoke_agent {bot}"), SpanKind::Internal)
}

pub fn tool(call: &ToolCall, mut attributes: Attributes) -> Span {
    attributes
        .text("gen_ai.operation.name", "execute_tool")
        .text("gen_ai.tool.name", call.name)
        .text("gen_ai.tool.call.id", &call.id);
    attributes.into_span(format!("execute_tool {}", call.name), SpanKind::Internal)
}

pub fn name_model<'a>(it: &Subject, attributes: &'a mut Attributes) -> &'a mut Attributes {
    attributes
        .text("gen_ai.operation.name", "chat")
        .text("gen_ai.provider.name", "openai")
        .text("gen_ai.request.model", it.team.model)
}

pub fn chat(it: &Subject, answer: usize, usage: Option<Usage>, mut attributes: Attributes) -> Span {
    let (prompt, answer) = (&it.turn.messages[..answer], &it.turn.messages[answer]);
    let finish_reason = if matches!(answer, Message::Calls(_)) { "tool_call" } else { "stop" };
    name_model(it, &mut attributes)
        .text("gen_ai.response.model", it.team.model)
        .list_of_one("gen_ai.response.finish_reasons", finish_reason);
    if it.has_text() {
        let system = json!({"parts": [text_part(&it.bot().system_prompt)], "role": "system"});
        let rest = prompt.iter().map(|message| input_message(message, it.team.shape));
        let input: Value = std::iter::once(system).chain(rest).collect();
        let parts = parts(answer, it.team.shape);
        let output = json!([{"finish_reason": finish_reason, "parts": parts, "role": "assistant"}]);
        attributes
            .text("gen_ai.input.messages", input.to_string())
            .text("gen_ai.output.messages", output.to_string());
    }
    if let Some(usage) = usage {
        attributes
            .number("gen_ai.usage.input_tokens", usage.input)
            .number("gen_ai.usage.output_tokens", usage.output)
            .number("gen_ai.usage.cache_read.input_tokens", usage.cached);
    }
    attributes.into_span(format!("chat {}", it.team.model), SpanKind::Client)
}

pub fn input_message(message: &Message, shape: Shape) -> Value {
    let mut parts = parts(message, shape);
    if shape == Shape::GenAi && matches!(message, Message::Calls(_)) {
        parts.insert(0, text_part(""));
    }
    json!({"parts": parts, "role": message.role()})
}

fn parts(message: &Message, shape: Shape) -> Vec<Value> {
    match message {
        Message::User(text) | Message::Reply(text) => vec![text_part(text)],
        Message::Calls(calls) => calls.iter().map(call_part).collect(),
        Message::Result(call, result) if shape == Shape::GenAi => vec![json!({
            "content": result,
            "name": call.name,
            "role": "tool",
            "tool_call_id": call.id,
            "type": "tool",
        })],
        Message::Result(call, result) => {
            vec![json!({"id": call.id, "response": result, "type": "tool_call_response"})]
        }
    }
}

fn text_part(text: &str) -> Value {
    json!({"content": text, "type": "text"})
}

fn call_part(call: &ToolCall) -> Value {
    json!({"arguments": call.arguments, "id": call.id, "name": call.name, "type": "tool_call"})
}
