//! The spans of swarm's own Hermes plugin, which is what a bot from `swarm up` sends.

use opentelemetry_proto::tonic::trace::v1::{Span, span::SpanKind};
use serde_json::json;

use super::{Attributes, MAX_TOKENS, Subject, gen_ai};
use crate::scene::Kind;

/// The copy that is sent while the work goes on. A model call's has no prompt.
pub fn open_span(it: &Subject) -> Span {
    let mut attributes = inherited(it);
    match it.step.kind {
        Kind::Model { .. } => {
            attributes = request(it);
            gen_ai::name_model(it, &mut attributes);
            attributes.into_span(format!("chat {}", it.team.model), SpanKind::Client)
        }
        Kind::Tool { result } => {
            let call = it.tool_result(result).0;
            if it.has_text() {
                attributes.text("gen_ai.tool.call.arguments", call.arguments.to_string());
            }
            gen_ai::tool(call, attributes)
        }
        _ => {
            if it.has_text() {
                let message = gen_ai::input_message(it.incoming(), it.team.shape);
                attributes.text("gen_ai.input.messages", json!([message]).to_string());
            }
            gen_ai::agent(it, attributes)
        }
    }
}

pub fn span(it: &Subject) -> Span {
    let mut ending = Attributes::default();
    match it.step.kind {
        Kind::Model { answer, usage } => {
            let mut attributes = request(it);
            attributes.text("gen_ai.response.id", format!("chatcmpl-{:016x}", !it.step.id));
            let is_first_of_turn = answer == it.turn.history_len + 1;
            if it.has_text() && is_first_of_turn {
                attributes.text("gen_ai.tool.definitions", it.tool_definitions());
            }
            return gen_ai::chat(it, answer, usage, attributes);
        }
        _ if !it.has_text() => {}
        Kind::Tool { result } => {
            ending.text("gen_ai.tool.call.result", it.tool_result(result).1);
        }
        _ => {
            let reply = gen_ai::input_message(it.reply(), it.team.shape);
            ending.text("gen_ai.output.messages", json!([reply]).to_string());
        }
    }
    let mut span = open_span(it);
    span.attributes.extend(ending.0);
    span
}

fn inherited(it: &Subject) -> Attributes {
    let mut attributes = Attributes::default();
    attributes.text("gen_ai.conversation.id", it.turn.session.id());
    attributes
}

fn request(it: &Subject) -> Attributes {
    let mut attributes = inherited(it);
    attributes
        .number("gen_ai.request.max_tokens", MAX_TOKENS)
        .text("server.address", "inference.local");
    attributes
}
