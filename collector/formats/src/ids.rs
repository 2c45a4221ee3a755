//! Ids for inputs that bring none that OTLP can use.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;
use xxhash_rust::xxh3::Xxh3;

/// Sixteen bytes that name a trace, and whose last eight name a span, as Relay's UUIDs do.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
pub(crate) struct Id([u8; 16]);

impl Id {
    pub fn of_uuid(text: &str) -> Option<Self> {
        Uuid::try_parse(text).ok().filter(|uuid| !uuid.is_nil()).map(|uuid| Self(uuid.into_bytes()))
    }

    pub fn of_texts(texts: &[&str]) -> Self {
        Self::hashed(|hasher| texts.iter().for_each(|text| feed_text(hasher, text)))
    }

    /// The same for equal values, however their keys are ordered.
    pub fn of_json(value: &Value) -> Self {
        Self::hashed(|hasher| feed_json(hasher, value))
    }

    /// The id of this thing's `index`th part of one sort.
    pub fn part(self, sort: &str, index: usize) -> Self {
        Self::hashed(|hasher| {
            hasher.update(&self.0);
            feed_text(hasher, sort);
            hasher.update(&(index as u64).to_le_bytes());
        })
    }

    /// The id of this thing together with a message.
    pub fn with(self, message: &impl prost::Message) -> Self {
        Self::hashed(|hasher| {
            hasher.update(&self.0);
            hasher.update(&message.encode_to_vec());
        })
    }

    pub fn trace_id(self) -> Vec<u8> {
        self.0.to_vec()
    }

    pub fn span_id(self) -> Vec<u8> {
        self.0[8..].to_vec()
    }

    fn hashed(feed: impl FnOnce(&mut Xxh3)) -> Self {
        let mut hasher = Xxh3::new();
        feed(&mut hasher);
        Self(hasher.digest128().to_be_bytes())
    }
}

fn feed_text(hasher: &mut Xxh3, text: &str) {
    hasher.update(&(text.len() as u64).to_le_bytes());
    hasher.update(text.as_bytes());
}

fn feed_json(hasher: &mut Xxh3, value: &Value) {
    match value {
        Value::String(text) => feed_text(hasher, text),
        Value::Array(items) => {
            hasher.update(b"[");
            items.iter().for_each(|item| feed_json(hasher, item));
            hasher.update(b"]");
        }
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().filter(|(_, value)| !value.is_null()).collect();
            fields.sort_unstable_by_key(|(key, _)| *key);
            hasher.update(b"{");
            for (key, value) in fields {
                feed_text(hasher, key);
                feed_json(hasher, value);
            }
            hasher.update(b"}");
        }
        // Printers disagree on whether a whole number ends in `.0`.
        Value::Number(number) => hasher.update(&number.as_f64().unwrap_or(0.0).to_le_bytes()),
        Value::Bool(flag) => hasher.update(&[u8::from(*flag)]),
        Value::Null => hasher.update(b"null"),
    }
}
