//! Writes JSON text quickly, for the one path where serde is too slow.

use std::fmt::Write;

/// Appends `text` as it stands between the quotes of a JSON string.
pub(crate) fn escape(text: &str, json: &mut String) {
    let mut rest = text;
    while let Some(position) = first_special(rest.as_bytes()) {
        json.push_str(&rest[..position]);
        match rest.as_bytes()[position] {
            b'"' => json.push_str("\\\""),
            b'\\' => json.push_str("\\\\"),
            b'\n' => json.push_str("\\n"),
            b'\r' => json.push_str("\\r"),
            b'\t' => json.push_str("\\t"),
            0x08 => json.push_str("\\b"),
            0x0c => json.push_str("\\f"),
            control => display(format_args!("\\u{control:04x}"), json),
        }
        rest = &rest[position + 1..];
    }
    json.push_str(rest);
}

pub(crate) fn escaped(text: &str) -> String {
    let mut json = String::with_capacity(text.len() + text.len() / 8);
    escape(text, &mut json);
    json
}

pub(crate) fn integer(number: impl itoa::Integer, json: &mut String) {
    json.push_str(itoa::Buffer::new().format(number));
}

pub(crate) fn display(value: impl std::fmt::Display, json: &mut String) {
    // Writing to a `String` cannot fail.
    let _ = write!(json, "{value}");
}

#[inline]
fn first_special(bytes: &[u8]) -> Option<usize> {
    const BLOCK: usize = 16;
    let is_special = |byte: &u8| (*byte < 0x20) | (*byte == b'"') | (*byte == b'\\');
    // With no early exit inside a block, the compiler tests all its bytes at once.
    let is_plain = |block: &&[u8; BLOCK]| !block.iter().fold(false, |any, b| any | is_special(b));
    let plain = bytes.as_chunks().0.iter().take_while(is_plain).count() * BLOCK;
    // The last block, which overlaps the one before it, settles a short rest.
    if bytes.len() - plain < BLOCK && bytes.last_chunk().is_some_and(|block| is_plain(&block)) {
        return None;
    }
    Some(plain + bytes[plain..].iter().position(is_special)?)
}
