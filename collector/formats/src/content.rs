//! Messages and their parts, in the form of the GenAI conventions.

use serde_json::{Value, json};

pub fn message(role: &str, parts: Vec<Value>) -> Value {
    json!({ "role": role, "parts": Value::Array(parts) })
}

pub fn text_part(content: String) -> Value {
    json!({ "type": "text", "content": content })
}

pub fn text_of(part: &Value) -> Option<&str> {
    part["content"].as_str().filter(|_| part["type"] == "text")
}

/// Plain text where that is all there is, and otherwise the parts as JSON.
pub fn flattened(parts: &[Value]) -> Option<String> {
    let texts = parts.iter().map(text_of).collect::<Option<Vec<_>>>();
    (!parts.is_empty())
        .then(|| texts.map_or_else(|| Value::from(parts).to_string(), |texts| texts.join("\n")))
}

pub fn unless_empty(items: Vec<Value>) -> Option<Value> {
    (!items.is_empty()).then_some(Value::Array(items))
}
