//! Readying JSON text, and taking values apart without trusting their shape.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem;
use regex::{Captures, Regex};
use serde_json::Value;

use crate::DecodeError;

pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// A parsed value takes far more memory than its two bytes of text, so size alone is no bound.
pub(crate) const MAX_BODY_VALUES: usize = 5_000_000;

/// The text of a request body, unless parsing it would take unreasonable memory.
pub(crate) fn body_text(body: &[u8]) -> Result<Cow<'_, str>, DecodeError> {
    if body.len() > 2 * MAX_BODY_VALUES && count_values(body) > MAX_BODY_VALUES {
        return Err(DecodeError::TooManyValues);
    }
    text(body)
}

pub(crate) fn text(bytes: &[u8]) -> Result<Cow<'_, str>, DecodeError> {
    let text = str::from_utf8(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes))
        .map_err(DecodeError::Encoding)?;
    Ok(with_quoted_infinities(without_half_characters(text)))
}

fn count_values(bytes: &[u8]) -> usize {
    let (mut values, mut in_string, mut escaped) = (0, false, false);
    for &byte in bytes {
        values += usize::from(!in_string && matches!(byte, b',' | b'[' | b'{'));
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
    }
    values
}

/// JavaScript that shortens a string can leave half an emoji. JSON allows that; Rust does not.
fn without_half_characters(text: &str) -> Cow<'_, str> {
    static ESCAPES: LazyLock<Regex> = LazyLock::new(|| {
        let pair = r"\\u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}";
        let half = r"\\u[dD][89a-fA-F][[:xdigit:]]{2}";
        Regex::new(&format!(r"\\\\|{pair}|({half})")).expect("the pattern is valid")
    });
    if !mentions(text.as_bytes(), &[r"\ud", r"\uD"]) {
        return text.into();
    }
    ESCAPES.replace_all(text, |found: &Captures| match found.get(1) {
        Some(_) => r"\ufffd".to_owned(),
        None => found[0].to_owned(),
    })
}

/// Python writes `NaN` and `-Infinity` bare, as in a list of log probabilities. JSON has neither.
fn with_quoted_infinities(text: Cow<'_, str>) -> Cow<'_, str> {
    static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#""(?:[^"\\\n]|\\.)*"?|NaN|-?Infinity"#).expect("the pattern is valid")
    });
    if !mentions(text.as_bytes(), &["NaN", "Infinity"]) {
        return text;
    }
    let quoted = |found: &Captures| match &found[0] {
        string if string.starts_with('"') => string.to_owned(),
        number => format!("\"{number}\""),
    };
    TOKENS.replace_all(&text, quoted).into_owned().into()
}

pub(crate) fn mentions(text: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| memmem::find(text, word.as_bytes()).is_some())
}

/// Moves fields out of an object, so that what is left is what nothing has used.
pub(crate) trait Take {
    /// The field, or null.
    fn take_field(&mut self, key: &str) -> Value;

    /// Takes the field only if `read` understands it.
    fn take_as<T>(&mut self, key: &str, read: impl Fn(&Value) -> Option<T>) -> Option<T>;

    /// A field that is text and not empty, or a number in place of text.
    fn take_text(&mut self, key: &str) -> Option<String> {
        self.take_as(key, |value| match value {
            Value::String(text) if !text.is_empty() => Some(text.clone()),
            Value::Number(number) => Some(number.to_string()),
            _ => None,
        })
    }

    /// A list. One item on its own counts as a list of one.
    fn take_list(&mut self, key: &str) -> Vec<Value> {
        match self.take_field(key) {
            Value::Array(items) => items,
            Value::Null => Vec::new(),
            item => vec![item],
        }
    }
}

impl Take for Value {
    fn take_field(&mut self, key: &str) -> Value {
        self.as_object_mut().and_then(|fields| fields.shift_remove(key)).unwrap_or_default()
    }

    fn take_as<T>(&mut self, key: &str, read: impl Fn(&Value) -> Option<T>) -> Option<T> {
        let found = read(self.get(key)?)?;
        self.take_field(key);
        Some(found)
    }
}

/// Text as it is, and anything else as JSON.
pub(crate) fn into_text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

/// The value that a string holds as JSON, where it does. Text that is only a number stays text.
pub(crate) fn parsed(value: Value) -> Value {
    let json = value.as_str().filter(|text| text.starts_with(['{', '[', '"']));
    json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or(value)
}
