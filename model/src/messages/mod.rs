//! What went into and came out of a span, in one form for every dialect.

mod locate;
mod parse;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) use self::locate::{input, lacks_text, output};
pub use crate::json::plain;
use crate::producers;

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

/// A turn's message, without the instructions that a framework or a scheduler put around it.
pub fn without_template(prompt: String) -> String {
    let message = producers::ALL.iter().find_map(|producer| (producer.message_in)(&prompt));
    message.map(str::to_owned).unwrap_or(prompt)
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
                let of_role = || messages.iter().rev().filter(|message| message.role == role);
                let own_words = of_role().filter(|it| !it.is_quotation()).find_map(Message::text);
                own_words.or_else(|| of_role().find_map(Message::text))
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

    /// The same as [`to_text`](Self::to_text), with no copy.
    pub fn into_text(self) -> String {
        if let Self::Text(text) = self { text } else { self.to_text() }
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
    fn is_quotation(&self) -> bool {
        producers::ALL.iter().any(|producer| (producer.is_quotation)(self))
    }

    /// The text parts, one to a line.
    pub fn text(&self) -> Option<String> {
        let texts = self.parts.iter().filter_map(|part| match part {
            Part::Text { content } => Some(content.as_str()),
            _ => None,
        });
        Some(Vec::from_iter(texts).join("\n")).filter(|text| !text.is_empty())
    }
}
