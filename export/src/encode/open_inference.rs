//! OpenInference, which Phoenix renders.

use serde::de::IgnoredAny;
use swarm_model::Kind;
use swarm_model::messages::{Message, Part, Payload, plain};

use super::attributes::{Attributes, reasoning_tokens};
use crate::node::Node;

/// The span's facts, and its content.
pub(super) fn describe(node: &Node<'_>, session: Option<&str>) -> (Attributes, Attributes) {
    let (mut facts, mut content) = (Attributes::default(), Attributes::default());
    facts.put("openinference.span.kind", node.kind().name().to_uppercase());
    facts.put("session.id", session);
    facts.put("agent.name", node.is_turn.then_some(&*node.turn.bot));
    if let Some(head) = node.placed.map(|placed| &placed.span.head) {
        facts.put("tool.name", head.tool_name.as_deref());
        facts.put("tool.id", head.tool_call_id.as_deref());
    }
    if let Some(head) = node.model_call().map(|call| &call.span.head) {
        facts.put("llm.model_name", head.model.as_deref());
        facts.put("llm.provider", head.provider.as_deref());
        facts.put("llm.token_count.prompt", head.usage.input_tokens);
        facts.put("llm.token_count.completion", head.usage.output_tokens);
        facts.put("llm.token_count.total", head.usage.total());
        facts.put("llm.token_count.prompt_details.cache_read", head.usage.cache_read_tokens);
        facts.put("llm.token_count.prompt_details.cache_write", head.usage.cache_write_tokens);
        facts.put("llm.token_count.completion_details.reasoning", reasoning_tokens(node));
    }
    for (side, payload) in [("input", node.input()), ("output", node.output())] {
        let Some(payload) = payload else { continue };
        put_value(&mut content, side, &payload);
        if node.kind() == Kind::Llm {
            put_messages(&mut content, side, payload.messages());
        }
    }
    (facts, content)
}

pub(super) fn put_value(out: &mut Attributes, side: &str, payload: &Payload) {
    let text = payload.to_text();
    let is_json = text.starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(&text).is_ok();
    out.put(&format!("{side}.mime_type"), if is_json { "application/json" } else { "text/plain" });
    out.put(&format!("{side}.value"), text);
}

/// Here each tool's result is a message of its own.
fn put_messages(out: &mut Attributes, side: &str, messages: &[Message]) {
    let is_result = |part: &Part| matches!(part, Part::ToolCallResponse { .. });
    let pieces = messages.iter().flat_map(|message| {
        let pieces = message.parts.chunk_by(|left, right| !is_result(left) && !is_result(right));
        pieces.map(|parts| (if is_result(&parts[0]) { "tool" } else { &message.role }, parts))
    });
    for (at, (role, parts)) in pieces.enumerate() {
        let key = |field: &str| format!("llm.{side}_messages.{at}.message.{field}");
        let (mut texts, mut calls) = (Vec::new(), 0);
        out.put(&key("role"), role);
        for part in parts {
            match part {
                Part::Text { content } => texts.push(("text", content.clone())),
                Part::Reasoning { content } => texts.push(("reasoning", content.clone())),
                Part::Other(value) => texts.push(("text", value.to_string())),
                Part::ToolCallResponse { id, response } => {
                    out.put(&key("tool_call_id"), id.as_deref());
                    texts.push(("text", response.clone()));
                }
                Part::ToolCall { id, name, arguments } => {
                    let key = |field| key(&format!("tool_calls.{calls}.tool_call.{field}"));
                    out.put(&key("id"), id.as_deref());
                    out.put(&key("function.name"), &**name);
                    out.put(&key("function.arguments"), plain(arguments));
                    calls += 1;
                }
            }
        }
        if let [("text", only)] = &texts[..] {
            out.put(&key("content"), &**only);
            continue;
        }
        for (at, (sort, text)) in texts.into_iter().enumerate() {
            out.put(&key(&format!("contents.{at}.message_content.type")), sort);
            out.put(&key(&format!("contents.{at}.message_content.text")), text);
        }
    }
}
