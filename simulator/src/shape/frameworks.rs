//! The spans of a team whose bots are built on different frameworks.

use opentelemetry_proto::tonic::trace::v1::{Span, span::SpanKind};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{Attributes, Subject, gen_ai, openinference};
use crate::framework::Framework;
use crate::scene::{Kind, Message};

pub fn span(it: &Subject) -> Span {
    match (Framework::of(it.turn.bot), &it.step.kind) {
        (Framework::LlamaIndex, _) => llama_index(it),
        (Framework::AutoGen, &Kind::Plumbing { name, message }) => {
            autogen_delivery(it, name, &it.turn.messages[message])
        }
        (_, Kind::Plumbing { name, .. }) => {
            Attributes::default().into_span(format!("a2a.server.{name}"), SpanKind::Server)
        }
        (framework, _) => conventional(it, framework),
    }
}

fn conventional(it: &Subject, framework: Framework) -> Span {
    let mut span = gen_ai::conventional_span(it);
    let mut more = Attributes::default();
    match it.step.kind {
        _ if !it.has_text() => {}
        Kind::Model { .. } => {
            more.text("gen_ai.tool.definitions", it.tool_definitions());
        }
        Kind::Turn if framework == Framework::PydanticAi => {
            let messages = it.turn.messages.iter();
            let all: Value =
                messages.map(|said| gen_ai::input_message(said, it.team.shape)).collect();
            more.text("pydantic_ai.all_messages", all.to_string())
                .text("final_result", openinference::gist(it.reply()));
        }
        _ => {}
    }
    span.attributes.extend(more.0);
    span
}

fn autogen_delivery(it: &Subject, operation: &str, message: &Message) -> Span {
    let run = Uuid::from_u128(it.trace_id);
    let destination = format!("group_topic_{run}.({run})-T");
    let mut attributes = Attributes::default();
    attributes.text("messaging.operation", operation).text("messaging.destination", &destination);
    if operation == "process" {
        attributes
            .text("sender_agent_type", format!("SwarmGroupChatManager_{run}"))
            .text("sender_agent_class", "SwarmGroupChatManager")
            .text("recipient_agent_type", format!("{}_{run}", it.bot().name))
            .text("recipient_agent_class", "ChatAgentContainer");
        if it.has_text() {
            let sent = json!({"source": message.role(), "content": content(message)});
            attributes.text("message", json!({"messages": [sent]}).to_string());
        }
    }
    attributes.into_span(format!("autogen {operation} {destination}"), SpanKind::Producer)
}

fn llama_index(it: &Subject) -> Span {
    let messages = &it.turn.messages;
    let mut attributes = Attributes::default();
    let (name, kind) = match it.step.kind {
        Kind::Model { answer, usage } => {
            attributes.text("llm.model_name", it.team.model).text("llm.provider", "openai");
            if it.has_text() {
                openinference::exchange(it, answer, &mut attributes);
            }
            if let Some(usage) = usage {
                openinference::token_counts(&mut attributes, usage);
            }
            ("OpenAI.achat", "LLM")
        }
        Kind::Tool { result } => {
            let (call, result) = it.tool_result(result);
            attributes.text("tool.name", call.name);
            values(it, &mut attributes, &call.arguments, result);
            ("FunctionTool.acall", "TOOL")
        }
        Kind::Plumbing { name, message } => {
            let event = format!("Event(content={:?})", content(&messages[message]));
            let input = json!({"ctx": "<workflows.context.Context>", "ev": event});
            values(it, &mut attributes, &input, &event);
            (name, "CHAIN")
        }
        _ => {
            attributes.text("session.id", it.turn.session.id());
            let input = json!({"user_msg": content(it.incoming())});
            values(it, &mut attributes, &input, &content(it.reply()));
            ("FunctionAgent.run", "CHAIN")
        }
    };
    attributes.text("openinference.span.kind", kind);
    attributes.into_span(name, SpanKind::Internal)
}

fn values(it: &Subject, attributes: &mut Attributes, input: &Value, output: &str) {
    if it.has_text() {
        attributes
            .text("input.value", input.to_string())
            .text("input.mime_type", "application/json")
            .text("output.value", output)
            .text("output.mime_type", "text/plain");
    }
}

fn content(message: &Message) -> String {
    message.text().map_or_else(|| openinference::gist(message), str::to_owned)
}
