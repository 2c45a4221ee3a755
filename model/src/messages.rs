//! What went into and came out of a span, in one form for every dialect.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Attributes, Body, Kind, Span};

/// Where the dialects put one side of a span. Earlier keys win.
struct Side {
    /// Who speaks when a message does not say.
    role: &'static str,
    /// Keys that hold messages as JSON, or a provider's request or reply around them.
    messages: &'static [&'static str],
    /// Prefixes of messages flattened into numbered keys.
    flattened: &'static [&'static str],
    /// Events that are one message each, and that message's role.
    events: &'static [(&'static str, &'static str)],
    /// The key that holds a graph's state, which may be nothing but messages.
    state: &'static str,
    /// Keys that hold any other value.
    values: &'static [&'static str],
    /// The prefix under which Relay's `full` projection spreads an object.
    spread: &'static str,
}

#[rustfmt::skip]
const INPUT: Side = Side {
    role: "user",
    messages: &[
        "gen_ai.input.messages", "nemo_relay.start.input.content", "ai.prompt.messages", "ai.prompt",
        "gen_ai.prompt", "gcp.vertex.agent.llm_request",
    ],
    flattened: &["llm.input_messages.", "gen_ai.prompt."],
    events: &[
        ("gen_ai.system.message", "system"), ("gen_ai.user.message", "user"),
        ("gen_ai.assistant.message", "assistant"), ("gen_ai.tool.message", "tool"),
    ],
    state: "input.value",
    values: &[
        "gen_ai.tool.call.arguments", "ai.toolCall.args", "input.value", "traceloop.entity.input",
        "nemo_relay.start.input", "gen_ai.prompt", "ai.prompt", "gcp.vertex.agent.tool_call_args",
    ],
    spread: "nemo_relay.start.input.",
};

#[rustfmt::skip]
const OUTPUT: Side = Side {
    role: "assistant",
    messages: &[
        "gen_ai.output.messages", "nemo_relay.end.output.choices",
        "nemo_relay.end.output.assistant_message", "gen_ai.completion",
        "gcp.vertex.agent.llm_response",
    ],
    flattened: &["llm.output_messages.", "gen_ai.completion."],
    events: &[("gen_ai.choice", "assistant")],
    state: "output.value",
    values: &[
        "gen_ai.tool.call.result", "ai.toolCall.result", "output.value", "traceloop.entity.output",
        "nemo_relay.end.output", "gen_ai.completion", "ai.response.text", "ai.response.object",
        "ai.response.toolCalls", "gcp.vertex.agent.tool_response",
    ],
    spread: "nemo_relay.end.output.",
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Payload {
    Messages(Vec<Message>),
    Text(String),
}

/// A message, which serialises as the GenAI conventions describe one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub role: String,
    pub parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Part {
    Text {
        content: String,
    },
    Reasoning {
        content: String,
    },
    ToolCall {
        id: Option<String>,
        name: String,
        arguments: Value,
    },
    ToolCallResponse {
        id: Option<String>,
        response: String,
    },
    /// An image, a sound or anything else, as it was sent.
    #[serde(untagged)]
    Other(Value),
}

impl Payload {
    pub fn messages(&self) -> &[Message] {
        match self {
            Self::Messages(messages) => messages,
            Self::Text(_) => &[],
        }
    }

    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &Part> {
        self.messages().iter().flat_map(|message| &message.parts)
    }

    /// What `role` said last; or all of a payload that is no conversation.
    pub fn last_said_by(&self, role: &str) -> Option<String> {
        match self {
            Self::Text(text) => Some(text.clone()),
            Self::Messages(messages) => {
                messages.iter().rev().filter(|message| message.role == role).find_map(Message::text)
            }
        }
    }

    /// Everything that was said, part by part.
    pub fn texts(&self) -> impl Iterator<Item = String> {
        let whole = if let Self::Text(text) = self { Some(text.clone()) } else { None };
        whole.into_iter().chain(self.parts().map(|part| match part {
            Part::Text { content } | Part::Reasoning { content } => content.clone(),
            Part::ToolCall { name, arguments, .. } => format!("{name} {}", plain(arguments)),
            Part::ToolCallResponse { response, .. } => response.clone(),
            Part::Other(value) => value.to_string(),
        }))
    }

    /// The text itself, or the messages as JSON.
    pub fn to_text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Messages(messages) => serde_json::to_string(messages).unwrap_or_default(),
        }
    }
}

impl Message {
    /// The text parts, one to a line.
    pub fn text(&self) -> Option<String> {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text { content } => Some(content.as_str()),
            _ => None,
        });
        Some(Vec::from_iter(texts).join("\n")).filter(|text| !text.is_empty())
    }
}

/// A string as it is, and any other value as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// The keys that an input or an output is read from.
pub(crate) fn keys() -> impl Iterator<Item = &'static str> {
    let of_side =
        |side: &Side| side.messages.iter().chain(side.values).copied().chain([side.state]);
    of_side(&INPUT).chain(of_side(&OUTPUT))
}

/// Whether a key is one of the many that an input or an output was flattened into.
pub(crate) fn is_flattened(key: &str) -> bool {
    let prefixes = INPUT.flattened.iter().chain(OUTPUT.flattened);
    prefixes.chain([&INPUT.spread, &OUTPUT.spread]).any(|prefix| key.starts_with(prefix))
}

pub(crate) fn input(span: &Span) -> Option<Payload> {
    let mut input = INPUT.read(span)?;
    let instructions = attribute(&span.body, "gen_ai.system_instructions");
    if let (Payload::Messages(messages), Some(instructions)) = (&mut input, instructions) {
        messages.insert(0, Message { role: "system".into(), parts: parts(parsed(instructions)) });
    }
    Some(input)
}

pub(crate) fn output(span: &Span) -> Option<Payload> {
    OUTPUT.read(span)
}

impl Side {
    fn read(&self, span: &Span) -> Option<Payload> {
        // These carry only Hermes's bookkeeping.
        if span.head.role().is_some() {
            return None;
        }
        let messages = || self.read_messages(&span.body).map(Payload::Messages);
        let value = || self.read_value(&span.body).map(Payload::Text);
        match span.head.kind {
            Kind::Tool => value().or_else(messages),
            Kind::Llm => messages().or_else(value),
            _ => self.read_state(&span.body).or_else(messages).or_else(value),
        }
    }

    fn read_state(&self, body: &Body) -> Option<Payload> {
        let state = attribute(body, self.state).map(parsed).filter(is_only_messages)?;
        Some(Payload::Messages(self.conversation(state)))
    }

    fn read_messages(&self, body: &Body) -> Option<Vec<Message>> {
        let whole = self.messages.iter().filter_map(|key| attribute(body, key)).map(parsed);
        let flattened = self.flattened.iter().map(|prefix| unflatten(&body.attributes, prefix));
        let events = std::iter::once_with(|| self.event_messages(body));
        let mut found = whole.chain(flattened).chain(events).map(|value| self.conversation(value));
        found.find(|messages| !messages.is_empty())
    }

    fn read_value(&self, body: &Body) -> Option<String> {
        self.values.iter().find_map(|key| attribute(body, key)).map(plain).or_else(|| {
            let members = body.attributes.iter().filter_map(|(key, value)| {
                Some((key.strip_prefix(self.spread)?.to_owned(), value.clone()))
            });
            let object = Attributes::from_iter(members);
            (!object.is_empty()).then(|| Value::Object(object).to_string())
        })
    }

    fn event_messages(&self, body: &Body) -> Value {
        let messages = body.events.iter().filter_map(|event| {
            let (_, role) = self.events.iter().find(|(name, _)| *name == event.name)?;
            let content = ["content", "message"].iter().find_map(|key| event.attributes.get(*key));
            let mut message = event.attributes.clone();
            message.remove("message");
            message.insert("content".into(), content.map(parsed).unwrap_or_default());
            message.entry("role").or_insert_with(|| (*role).into());
            Some(Value::Object(message))
        });
        Value::Array(messages.collect())
    }

    fn conversation(&self, mut value: Value) -> Vec<Message> {
        match take(&mut value, &["messages", "contents", "choices"]).unwrap_or(value) {
            Value::Array(items) => {
                items.into_iter().filter_map(|item| self.message(item)).collect()
            }
            single => self.message(single).into_iter().collect(),
        }
    }

    fn message(&self, mut value: Value) -> Option<Message> {
        let mut value = take(&mut value, &["message"]).filter(Value::is_object).unwrap_or(value);
        // LangChain wraps a message, and calls its role a type.
        let role = match take(&mut value, &["data"]).filter(Value::is_object) {
            Some(inner) => take_text(&mut std::mem::replace(&mut value, inner), &["type"]),
            None => take_text(&mut value, &["role"]),
        };
        let reasoning = take_text(&mut value, &["reasoning_content"]);
        let content = take(&mut value, &["parts", "content", "contents"]);
        let calls = take(&mut value, &["tool_calls"]);
        if role.is_none() && content.is_none() && calls.is_none() {
            return None;
        }
        let role = role.as_deref().map_or(self.role, usual_role).to_owned();
        let mut said = Vec::from_iter(reasoning.map(|content| Part::Reasoning { content }));
        said.extend(content.map(parts).unwrap_or_default());
        if let Some(Value::Array(calls)) = calls.as_ref().map(parsed) {
            said.extend(calls.into_iter().map(tool_call));
        }
        if let ("tool", [Part::Text { content }]) = (role.as_str(), &mut said[..]) {
            let id = take_text(&mut value, &["tool_call_id", "id"]);
            said = vec![Part::ToolCallResponse { id, response: std::mem::take(content) }];
        }
        Some(Message { role, parts: said })
    }
}

fn is_only_messages(state: &Value) -> bool {
    let is_message = |item: &Value| item["role"].is_string() || item["data"].is_object();
    let messages = state["messages"].as_array();
    state.as_object().is_some_and(|members| members.len() == 1)
        && messages.is_some_and(|messages| messages.iter().all(is_message))
}

fn usual_role(role: &str) -> &str {
    match role {
        "human" => "user",
        "ai" | "model" => "assistant",
        other => other,
    }
}

fn parts(content: Value) -> Vec<Part> {
    match content {
        Value::Array(items) => items.into_iter().map(part).collect(),
        Value::String(text) if text.is_empty() => Vec::new(),
        single => vec![part(single)],
    }
}

fn part(mut value: Value) -> Part {
    let mut value = match take(&mut value, &["message_content"]).unwrap_or(value) {
        Value::String(content) => return Part::Text { content },
        other => other,
    };
    let kind = value.get("type").and_then(Value::as_str).unwrap_or("text").to_owned();
    let known = match kind.as_str() {
        "text" | "input_text" | "output_text" => {
            take_text(&mut value, &["content", "text"]).map(|content| Part::Text { content })
        }
        "reasoning" | "thinking" => take_text(&mut value, &["content", "text", "thinking"])
            .map(|content| Part::Reasoning { content }),
        "tool_call" | "tool-call" | "tool_use" | "function_call" => return tool_call(value),
        "tool" | "tool_call_response" | "tool-result" | "tool_result" => {
            Some(Part::ToolCallResponse {
                id: take_text(&mut value, &["tool_call_id", "toolCallId", "tool_use_id", "id"]),
                response: take_text(&mut value, &["response", "result", "output", "content"])
                    .unwrap_or_default(),
            })
        }
        _ => None,
    };
    known.unwrap_or(Part::Other(value))
}

fn tool_call(mut value: Value) -> Part {
    let mut value = take(&mut value, &["tool_call"]).unwrap_or(value);
    let id = take_text(&mut value, &["id", "toolCallId", "call_id"]);
    let mut function = take(&mut value, &["function"]).unwrap_or(value);
    let name = take_text(&mut function, &["name", "toolName"]).unwrap_or_default();
    let arguments = take(&mut function, &["arguments", "args", "input"]);
    Part::ToolCall { id, name, arguments: arguments.as_ref().map(parsed).unwrap_or_default() }
}

/// An attribute of the span, or else of one of its events.
fn attribute<'a>(body: &'a Body, key: &str) -> Option<&'a Value> {
    let in_event = || body.events.iter().find_map(|event| event.attributes.get(key));
    body.attributes.get(key).or_else(in_event).filter(|value| !value.is_null())
}

/// Looks inside a string that holds a JSON array or object.
fn parsed(value: &Value) -> Value {
    let json = value.as_str().filter(|text| text.trim_start().starts_with(['[', '{']));
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_else(|| value.clone())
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

/// Rebuilds the value that was flattened into keys such as `<prefix>0.message.role`.
fn unflatten(attributes: &Attributes, prefix: &str) -> Value {
    const MAX_DEPTH: usize = 12;
    let under_prefix = attributes.iter().filter_map(|(key, value)| {
        Some((Vec::from_iter(key.strip_prefix(prefix)?.splitn(MAX_DEPTH, '.')), value))
    });
    nest(
        &Vec::from_iter(under_prefix)
            .iter()
            .map(|(path, value)| (&path[..], *value))
            .collect::<Vec<_>>(),
    )
}

fn nest(leaves: &[(&[&str], &Value)]) -> Value {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for &(path, value) in leaves {
        let Some((&name, rest)) = path.split_first() else { return value.clone() };
        members.entry((name.parse::<usize>().ok(), name)).or_default().push((rest, value));
    }
    if members.keys().all(|(position, _)| position.is_some()) {
        return members.values().map(|leaves| nest(leaves)).collect();
    }
    members.iter().map(|((_, name), leaves)| (*name, nest(leaves))).collect()
}
