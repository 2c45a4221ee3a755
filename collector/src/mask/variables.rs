//! Finds a key in an environment variable whose name does not say that it is one: `BW_SESSION=…`.

use std::ops::Range;

use super::cursor::{Cursor, unescaped};
use super::names::{Meaning, is_about_something_else, run_start};
use super::values::{Standing, is_secret};

/// With no name to go by, only a value of a key's usual length counts.
const KEY_BYTES: Range<usize> = 32..256;
/// How much of the text after an equals sign [`may_start_key`] looks at.
const PREVIEW_BYTES: usize = 20;

/// A quick test of the text after an equals sign, which nearly all of them fail.
pub(super) fn may_start_key(text: &[u8]) -> bool {
    text.get(..PREVIEW_BYTES).is_some_and(|start| {
        start.iter().all(|byte| is_in_key(*byte) || b"\\\"'".contains(byte))
            && start.iter().any(u8::is_ascii_uppercase)
            && start.iter().any(u8::is_ascii_lowercase)
    })
}

/// The key after the equals sign at `equals`, if there is one.
pub(super) fn key_after(text: &[u8], equals: usize) -> Option<Range<usize>> {
    let start = run_start(text, equals, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let name = &text[start..equals];
    let is_variable = name.contains(&b'_')
        && name.first().is_some_and(u8::is_ascii_uppercase)
        && !name.iter().any(u8::is_ascii_lowercase);
    if !is_variable || is_about_something_else(name) {
        return None;
    }
    let mut cursor = Cursor { text, at: equals + 1 };
    cursor.eat_any(&["\"", "'"]);
    let start = cursor.at;
    let length = cursor.eat_while(KEY_BYTES.end, is_in_key);
    cursor.eat_while(2, |byte| byte == b'=');
    let is_whole = cursor.peek().is_none_or(|byte| byte <= b' ' || b"\"';,".contains(&byte));
    let is_key = || is_secret(&unescaped(&text[start..cursor.at]), Meaning::Key, Standing::Literal);
    (KEY_BYTES.contains(&length) && is_whole && is_key()).then_some(start..cursor.at)
}

fn is_in_key(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"+/_-".contains(&byte)
}
