//! JSON as producers really send it: inside strings, escaped, or cut short.

use std::borrow::Cow;

use jiter::{JsonValue, PartialMode};
use serde_json::Value;

/// A string as it is, and any other value as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// Whether a text starts as a JSON array or object does.
pub fn is_container(text: &str) -> bool {
    text.trim_start().starts_with(['[', '{'])
}

/// Parses an array or an object. One that a length limit cut short gives what is left of it.
pub fn container(text: &str) -> Option<Value> {
    if !is_container(text) {
        return None;
    }
    match serde_json::from_str(text) {
        Ok(value) => Some(value),
        Err(error) if error.is_eof() => {
            let mode = PartialMode::TrailingStrings;
            JsonValue::parse_with_config(text.as_bytes(), false, mode).ok().as_ref().map(converted)
        }
        Err(_) => None,
    }
}

/// Whether a text is JSON that ends too early.
pub(crate) fn is_cut_short(text: &str) -> bool {
    is_container(text)
        && serde_json::from_str::<serde::de::IgnoredAny>(text).is_err_and(|error| error.is_eof())
}

/// Looks inside a string that holds an array or an object.
pub fn parsed(value: &Value) -> Value {
    value.as_str().and_then(container).unwrap_or_else(|| value.clone())
}

fn converted(value: &JsonValue<'_>) -> Value {
    match value {
        JsonValue::Null => Value::Null,
        JsonValue::Bool(flag) => (*flag).into(),
        JsonValue::Int(number) => (*number).into(),
        JsonValue::BigInt(number) => number.to_string().into(),
        JsonValue::Float(number) => (*number).into(),
        JsonValue::Str(text) => text.as_ref().into(),
        JsonValue::Array(items) => items.iter().map(converted).collect(),
        JsonValue::Object(members) => {
            members.iter().map(|(name, value)| (name.as_ref(), converted(value))).collect()
        }
    }
}

/// The values at a path of names with dots between them. The path leads through lists too.
pub(crate) fn select<'v>(root: &'v Value, path: &str) -> Vec<&'v Value> {
    if let Value::Array(items) = root {
        return items.iter().flat_map(|item| select(item, path)).collect();
    }
    // An attribute's own name may have dots in it.
    if let Some(value) = root.get(path) {
        return Vec::from_iter((!value.is_null()).then_some(value));
    }
    let inner = path.split_once('.').and_then(|(name, rest)| Some(select(root.get(name)?, rest)));
    inner.unwrap_or_default()
}

/// Writes out the `\uXXXX` escapes that Python puts into JSON, and changes nothing else in it.
pub fn with_letters(json: &str) -> Cow<'_, str> {
    if !(is_container(json) || json.starts_with('"')) || !json.contains("\\u") {
        return json.into();
    }
    let (mut written, mut rest) = (String::with_capacity(json.len()), json);
    while let Some(at) = rest.find('\\') {
        written.push_str(&rest[..at]);
        rest = &rest[at..];
        match escaped_letter(rest).filter(|(letter, _)| !letter.is_ascii()) {
            Some((letter, length)) => {
                written.push(letter);
                rest = &rest[length..];
            }
            // Both characters are kept, so that an escaped backslash starts no escape.
            None => {
                let (kept, after) = rest.split_at(rest.ceil_char_boundary(2));
                written.push_str(kept);
                rest = after;
            }
        }
    }
    (written + rest).into()
}

/// The character whose `\uXXXX` escape starts a text, and the length of that escape.
pub fn escaped_letter(text: &str) -> Option<(char, usize)> {
    const ESCAPE_BYTES: usize = 6;
    let unit = |at: usize| {
        let digits = text.get(at..at + ESCAPE_BYTES)?.strip_prefix("\\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let units = [unit(0)?].into_iter().chain(unit(ESCAPE_BYTES));
    let letter = char::decode_utf16(units).next()?.ok()?;
    Some((letter, ESCAPE_BYTES * letter.len_utf16()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn escapes_become_letters_and_the_json_keeps_its_meaning() {
        let sent = r#"{"a": "\u0414\u043e \ud83d\ude00", "b": "\\u0414 \u0022", "c": 1.50}"#;
        assert_eq!(with_letters(sent), r#"{"a": "До 😀", "b": "\\u0414 \u0022", "c": 1.50}"#);
    }

    #[test]
    fn json_that_was_cut_short_gives_what_is_left() {
        assert_eq!(container(r#"[{"a": "the be"#), Some(json!([{"a": "the be"}])));
        assert_eq!(container("[from @a] hello"), None);
    }
}
