//! The content of a transcript's messages, as parts in the GenAI conventions.

use serde_json::{Value, json};

use crate::content::text_part;
use crate::json::{Take, into_text};

/// Reads text, or a list of blocks in Anthropic's or OpenAI's form.
pub fn parts(content: Value) -> Vec<Value> {
    match content {
        Value::Null => Vec::new(),
        Value::Array(blocks) => blocks.into_iter().filter_map(part).collect(),
        other => Vec::from_iter(part(other)),
    }
}

fn part(mut block: Value) -> Option<Value> {
    match block["type"].as_str() {
        Some("text" | "input_text" | "output_text") => block.take_text("text").map(text_part),
        Some("thinking") => block.take_text("thinking").map(reasoning),
        Some("summary_text" | "reasoning_text") => block.take_text("text").map(reasoning),
        Some("redacted_thinking") => None,
        // The bytes are left out: a screenshot is larger than all the text of a session.
        Some(kind @ ("image" | "input_image" | "document")) => {
            let modality = kind.trim_start_matches("input_");
            Some(
                json!({ "type": "blob", "modality": modality, "mime_type": block["source"]["media_type"] }),
            )
        }
        Some(_) => Some(block),
        None => Some(into_text(block)).filter(|text| !text.is_empty()).map(text_part),
    }
}

fn reasoning(content: String) -> Value {
    json!({ "type": "reasoning", "content": content })
}
