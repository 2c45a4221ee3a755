//! Reads messages in the shapes that model providers and frameworks give them.

use serde_json::{Value, json};

use super::{Message, Part};
use crate::json;

/// The members under which a request or a reply holds its messages.
const MESSAGE_LISTS: [&str; 7] =
    ["messages", "contents", "choices", "candidates", "replies", "generations", "output"];
/// The types of LangChain's messages, which it gives in place of roles.
const MESSAGE_TYPES: [&str; 5] = ["system", "human", "ai", "AIMessageChunk", "tool"];

/// `role` is who speaks when a message does not say.
pub(super) fn conversation(mut value: Value, role: &str) -> Vec<Message> {
    let items = match take(&mut value, &MESSAGE_LISTS).unwrap_or(value) {
        Value::Array(items) => items,
        single => vec![single],
    };
    let mut messages = Vec::<Message>::new();
    let mut follows_chunk = false;
    for item in items.into_iter().flat_map(listed_messages) {
        let is_chunk = is_streamed_chunk(&item);
        let Some(message) = message(item, role) else { continue };
        match messages.last_mut().filter(|_| is_chunk && follows_chunk) {
            Some(earlier) => continue_message(earlier, message),
            None => messages.push(message),
        }
        follows_chunk = is_chunk;
    }
    messages
}

/// LangChain has a list of messages for each prompt, and takes a role and a text as a message. The
/// OpenAI Agents SDK puts a whole streamed response in a list.
fn listed_messages(mut item: Value) -> Vec<Value> {
    if item["object"] == "response" {
        item = item["output"].take();
    }
    match item {
        pair if is_role_and_text(&pair) => vec![json!({"role": pair[0], "content": pair[1]})],
        Value::Array(messages) => messages,
        single => vec![single],
    }
}

fn is_role_and_text(item: &Value) -> bool {
    let Some([Value::String(role), Value::String(_)]) = item.as_array().map(Vec::as_slice) else {
        return false;
    };
    matches!(usual_role(role), "system" | "user" | "assistant")
}

fn has_message_type(item: &Value) -> bool {
    item.get("content").is_some() && MESSAGE_TYPES.iter().any(|kind| item["type"] == *kind)
}

/// Gemini's replies are recorded as one message for each chunk, and OpenAI's as deltas.
fn is_streamed_chunk(item: &Value) -> bool {
    item["role"] == "model" || item["candidates"].is_array() || item["delta"].is_object()
}

fn continue_message(message: &mut Message, chunk: Message) {
    for part in chunk.parts {
        match (message.parts.last_mut(), part) {
            (Some(Part::Text { content }), Part::Text { content: more })
            | (Some(Part::Reasoning { content }), Part::Reasoning { content: more }) => {
                content.push_str(&more);
            }
            (_, part) => message.parts.push(part),
        }
    }
}

/// Whether a value holds messages and nothing else, unlike most of a framework's state.
pub(super) fn is_only_messages(state: &Value) -> bool {
    let is_message = |item: &Value| {
        item["role"].is_string()
            || item["data"].is_object()
            || has_message_type(item)
            || is_role_and_text(item)
    };
    let messages = match state {
        Value::Object(members) if members.values().filter(|it| !it.is_null()).count() == 1 => {
            &state["messages"]
        }
        other => other,
    };
    messages.as_array().is_some_and(|items| !items.is_empty() && items.iter().all(is_message))
}

fn message(mut value: Value, default_role: &str) -> Option<Message> {
    if let Some(Value::Array(candidates)) = take(&mut value, &["candidates"]) {
        return message(candidates.into_iter().next()?, default_role);
    }
    // The items of OpenAI's Responses API are parts that have no message around them.
    match value["type"].as_str() {
        Some("function_call" | "reasoning") => return Some(message_of("assistant", part(value))),
        Some("function_call_output") => return Some(message_of("tool", part(value))),
        _ => {}
    }
    let is_wrapper = |inner: &&str| match *inner {
        "content" => value[inner]["parts"].is_array(),
        _ => value[inner].is_object(),
    };
    if let Some(wrapper) = ["message", "delta", "content"].into_iter().find(is_wrapper) {
        value = value[wrapper].take();
    }
    // LangChain wraps a message, and calls its role a type.
    let role = match take(&mut value, &["data", "kwargs"]).filter(Value::is_object) {
        Some(inner) => {
            let mut wrapper = std::mem::replace(&mut value, inner);
            take_text(&mut value, &["type"]).or_else(|| take_text(&mut wrapper, &["type"]))
        }
        None if has_message_type(&value) => take_text(&mut value, &["role", "type"]),
        None => take_text(&mut value, &["role"]),
    };
    // Langfuse lists the definitions of the tools among the messages.
    if role.as_deref() == Some("tool") && value["content"]["type"] == "function" {
        return None;
    }
    let reasoning = take_text(&mut value, &["reasoning_content", "reasoning"]);
    let content = take(&mut value, &["parts", "content", "contents", "refusal"]);
    let calls = take(&mut value, &["tool_calls"]);
    if role.is_none() && content.is_none() && calls.is_none() {
        return None;
    }
    let role = role.as_deref().map_or(default_role, usual_role).to_owned();
    let reasoning = reasoning.filter(|content| !content.is_empty());
    let mut said = Vec::from_iter(reasoning.map(|content| Part::Reasoning { content }));
    said.extend(content.map(parts).unwrap_or_default());
    if let Some(Value::Array(calls)) = calls.as_ref().map(json::parsed) {
        said.extend(calls.into_iter().map(tool_call));
    }
    if let ("tool", [Part::Text { content }]) = (role.as_str(), &said[..]) {
        let id = take_text(&mut value, &["tool_call_id", "id"]);
        said = vec![Part::ToolCallResponse { id, response: json::with_letters(content).into() }];
    }
    Some(Message { role, parts: said })
}

fn message_of(role: &str, part: Part) -> Message {
    Message { role: role.to_owned(), parts: vec![part] }
}

fn usual_role(role: &str) -> &str {
    match role {
        "human" => "user",
        "ai" | "model" | "AIMessageChunk" => "assistant",
        other => other,
    }
}

pub(super) fn parts(content: Value) -> Vec<Part> {
    let mut parts = match content {
        Value::Array(items) => items.into_iter().map(part).collect(),
        single => vec![part(single)],
    };
    parts.retain(|part| !matches!(part, Part::Text { content } if content.is_empty()));
    parts
}

fn part(mut value: Value) -> Part {
    let mut value = match take(&mut value, &["message_content"]).unwrap_or(value) {
        Value::String(content) => return Part::Text { content },
        other => other,
    };
    let kind = value["type"].as_str().map(str::to_owned);
    let known = match kind.as_deref() {
        None => untyped_part(&mut value),
        Some("text" | "input_text" | "output_text" | "refusal") => text_part(&mut value),
        Some("reasoning" | "thinking") => reasoning_part(&value),
        Some("tool_call" | "tool-call" | "tool_use" | "function_call") => return tool_call(value),
        Some(
            "tool" | "tool_call_response" | "tool-result" | "tool_result" | "function_call_output",
        ) => return tool_response(value),
        Some(_) => None,
    };
    known.unwrap_or(Part::Other(value))
}

/// Gemini, Bedrock and Haystack give a part no type, but a member that is named for it.
fn untyped_part(value: &mut Value) -> Option<Part> {
    let calls = ["functionCall", "function_call", "toolUse", "tool_call"];
    let responses = ["functionResponse", "function_response", "toolResult", "tool_call_result"];
    take(value, &calls)
        .map(tool_call)
        .or_else(|| take(value, &responses).map(tool_response))
        .or_else(|| reasoning_part(&value["reasoningContent"]["reasoningText"]))
        .or_else(|| reasoning_part(&value["reasoning"]))
        .or_else(|| text_part(value))
}

fn text_part(value: &mut Value) -> Option<Part> {
    let content = take_text(value, &["content", "text", "refusal"])?;
    Some(if value["thought"] == true {
        Part::Reasoning { content }
    } else {
        Part::Text { content }
    })
}

fn reasoning_part(value: &Value) -> Option<Part> {
    // OpenLLMetry writes the summaries of the Responses API as JSON.
    let summaries = value["content"].as_str().and_then(json::container);
    let value = summaries.as_ref().filter(|it| it[0]["type"] == "summary_text").unwrap_or(value);
    let paths = ["content.text", "summary.text", "content", "text", "thinking", "reasoning_text"];
    let texts = paths.iter().map(|path| json::select(value, path)).find(|it| !it.is_empty())?;
    let lines = Vec::from_iter(texts.into_iter().filter_map(Value::as_str));
    Some(Part::Reasoning { content: lines.join("\n") })
}

fn tool_call(mut value: Value) -> Part {
    let mut value = take(&mut value, &["tool_call"]).unwrap_or(value);
    let id = take_text(&mut value, &["call_id", "id", "toolCallId", "toolUseId"]);
    let mut function = take(&mut value, &["function"]).unwrap_or(value);
    let name = take_text(&mut function, &["name", "toolName", "tool_name"]).unwrap_or_default();
    let arguments = take(&mut function, &["arguments", "args", "input"]);
    Part::ToolCall { id, name, arguments: arguments.as_ref().map(json::parsed).unwrap_or_default() }
}

fn tool_response(mut value: Value) -> Part {
    let ids = ["tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "call_id", "id"];
    let id = take_text(&mut value, &ids).or_else(|| take_text(value.get_mut("origin")?, &ids));
    let result = take(&mut value, &["response", "result", "output", "content"]).unwrap_or_default();
    let response = match &result {
        Value::Null => String::new(),
        other => text_of_blocks(other).unwrap_or_else(|| json::plain(other)),
    };
    Part::ToolCallResponse { id, response: json::with_letters(&response).into() }
}

/// A tool's arguments or result, where its span has them as the one part of a message.
pub(super) fn tool_text(messages: Vec<Message>) -> Option<String> {
    let mut parts = messages.into_iter().flat_map(|message| message.parts);
    Some(match parts.next_back()? {
        Part::Text { content } | Part::Reasoning { content } => content,
        Part::ToolCallResponse { response, .. } => response,
        Part::ToolCall { arguments: value, .. } | Part::Other(value) => json::plain(&value),
    })
}

/// The text of a result that is nothing but blocks of text. Any other result stays as it is.
pub(super) fn text_if_blocks(result: String) -> String {
    let starts = [r#"[{"text""#, r#"[{"type""#];
    let may_be_blocks = starts.iter().any(|start| result.starts_with(start));
    let blocks = may_be_blocks.then(|| json::container(&result)).flatten();
    blocks.as_ref().and_then(text_of_blocks).unwrap_or(result)
}

fn text_of_blocks(result: &Value) -> Option<String> {
    fn text_of(block: &Value) -> Option<&str> {
        let is_typed = block["type"] == "text";
        let is_only_text = block.as_object()?.len() == 1 + usize::from(is_typed);
        let text = block["text"].as_str().or(block["value"].as_str().filter(|_| is_typed));
        text.filter(|_| is_only_text)
    }
    let blocks = result.as_array().map_or(std::slice::from_ref(result), Vec::as_slice);
    let texts = blocks.iter().map(text_of).collect::<Option<Vec<_>>>()?;
    (!texts.is_empty()).then(|| texts.join("\n"))
}

/// Takes out the first of these members that is set.
fn take(object: &mut Value, keys: &[&str]) -> Option<Value> {
    keys.iter()
        .find_map(|key| object.get_mut(key).filter(|value| !value.is_null()).map(Value::take))
}

fn take_text(object: &mut Value, keys: &[&str]) -> Option<String> {
    take(object, keys).map(|value| match value {
        Value::String(text) => text,
        other => other.to_string(),
    })
}
