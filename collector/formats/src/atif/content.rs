//! ATIF's content, as parts in the GenAI conventions.

use serde_json::{Value, json};

use crate::content::text_part;
use crate::json::{Take, into_text};

const MEDIA_TYPE_ALIASES: [(&str, &str); 7] = [
    ("audio/mp3", "audio/mpeg"),
    ("audio/x-wav", "audio/wav"),
    ("audio/wave", "audio/wav"),
    ("audio/x-m4a", "audio/mp4"),
    ("audio/x-flac", "audio/flac"),
    ("audio/x-aiff", "audio/aiff"),
    ("image/jpg", "image/jpeg"),
];

pub fn parts(content: Value) -> Vec<Value> {
    match content {
        Value::Null => Vec::new(),
        Value::String(text) if text.is_empty() => Vec::new(),
        Value::Array(items) => items.into_iter().map(part).collect(),
        other => vec![part(other)],
    }
}

/// Media stays a reference. Nothing is ever fetched.
fn part(mut item: Value) -> Value {
    match item["type"].as_str() {
        Some("text") if item["text"].is_string() => text_part(into_text(item.take_field("text"))),
        Some(modality @ ("image" | "audio")) if item["source"]["path"].is_string() => {
            let source = &item["source"];
            let stated = source["media_type"].as_str().map(str::to_ascii_lowercase);
            let alias =
                MEDIA_TYPE_ALIASES.iter().find(|(alias, _)| Some(*alias) == stated.as_deref());
            let mime_type = alias.map(|(_, usual)| *usual).or(stated.as_deref());
            let mut part = json!({
                "type": "uri", "modality": modality, "mime_type": mime_type, "uri": source["path"],
            });
            if source["duration_sec"].is_number() {
                part["duration_sec"] = source["duration_sec"].clone();
            }
            part
        }
        Some(_) => item,
        None => text_part(into_text(item)),
    }
}
