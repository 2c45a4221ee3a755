//! Where a value starts and ends: at its quotes, or with its word, phrase or line.

use std::ops::Range;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::cursor::{Cursor, is_word_byte};

/// How much space may lie between a name and its value, as in a table.
pub(super) const MAX_GAP: usize = 48;
/// A longer value is cut here.
pub(super) const MAX_VALUE_BYTES: usize = 16 << 10;

/// What code puts around a string without changing it.
const WRAPPERS: &[&str] = &[
    "SecretStr(",
    "Secret(",
    "Some(",
    "String::from(",
    "String(",
    "[]byte(",
    "aws.String(",
    "b",
    "r",
    "r#",
    "$",
    "u",
    "@",
    "[",
];

pub(super) fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// Passes blanks, and the colours around them. Says whether there was a blank.
pub(super) fn eat_gap(cursor: &mut Cursor) -> bool {
    cursor.eat_colours();
    let is_spaced = cursor.eat_while(MAX_GAP, is_blank) > 0;
    cursor.eat_colours();
    is_spaced
}

pub(super) fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'' | b'`')
}

pub(super) fn ends_word(byte: u8) -> bool {
    byte <= b' ' || is_quote(byte)
}

/// The quote that opens a string here, perhaps inside something like `Some(…)`.
pub(super) fn opening_quote(cursor: Cursor) -> Option<Cursor> {
    let is_at_quote = |cursor: &Cursor| cursor.peek().is_some_and(is_quote);
    let mut wrapped = WRAPPERS.iter().filter_map(|wrapper| {
        let mut inside = cursor;
        inside.eat(wrapper).then_some(inside)
    });
    Some(cursor).filter(is_at_quote).or_else(|| wrapped.find(is_at_quote))
}

/// The start and the end of what is inside the string that opens here.
pub(super) fn string(mut cursor: Cursor) -> Option<(Cursor, Cursor)> {
    let (depth, quote) = (cursor.quote_depth(), cursor.next()?);
    let mut inside = cursor;
    let is_tripled = (0..2).all(|_| inside.quote_depth() == depth && inside.next() == Some(quote));
    if is_tripled {
        cursor = inside;
        cursor.eat("\n");
    }
    // The quote may instead close a string that ends in the name: `"Password: ", …`.
    let start = cursor;
    if start.peek().is_some_and(|byte| b" ,:;)]}".contains(&byte))
        || start.clone().eat_any(&["+ ", ". "])
    {
        return None;
    }
    while cursor.at - start.at < MAX_VALUE_BYTES {
        let end = cursor;
        match cursor.next() {
            // A value that was cut short ends with the text.
            None => return Some((start, end)),
            Some(b'\n') => {
                return (is_tripled && cursor.peek() == Some(quote)).then_some((start, end));
            }
            Some(b'"') if quote == b'"' && end.quote_depth() > depth => {}
            Some(byte) if byte == quote => {
                let is_sum = start.peek() == Some(b'+') && end.text[end.at - 1] == b'+';
                return (!is_sum).then_some((start, end));
            }
            // A mask never takes in a quote that might end a string of JSON.
            Some(b'"') => return Some((start, end)),
            Some(_) => {}
        }
    }
    Some((start, cursor))
}

/// Where a value with no quotes ends, leaving out the punctuation after it.
pub(super) fn word_end(start: Cursor) -> Cursor {
    let (mut cursor, mut end, mut open_brackets) = (start, start, 0);
    while let Some(byte) = cursor.next().filter(|_| cursor.at - start.at < MAX_VALUE_BYTES) {
        let starts_next_setting = || {
            let mut next = cursor;
            next.eat_while(MAX_GAP, |byte| is_word_byte(byte) || byte == b' ') > 0 && next.eat("=")
        };
        match byte {
            _ if ends_word(byte) => break,
            b'&' | b';' | b',' if starts_next_setting() => break,
            b'<' if cursor.peek() == Some(b'/') => break,
            b'*' if cursor.peek() == Some(b'*') && end.at > start.at => break,
            b'.' | b',' | b';' | b':' | b'&' | b'\\' => continue,
            b')' | b']' | b'}' | b'>' if open_brackets == 0 => continue,
            b')' | b']' | b'}' | b'>' => open_brackets -= 1,
            b'(' | b'[' | b'{' | b'<' => open_brackets += 1,
            _ => {}
        }
        end = cursor;
    }
    end
}

/// Where the line ends, if it is four or more words in lower case, as a passphrase is.
pub(super) fn phrase_end(mut cursor: Cursor) -> Option<usize> {
    for words in 1..=24 {
        if cursor.eat_while(12, |byte| byte.is_ascii_lowercase()) < 3 {
            return None;
        }
        if !cursor.eat(" ") {
            return (words >= 4 && ends_value(cursor)).then_some(cursor.at);
        }
    }
    None
}

/// Whether nothing follows on the line but a comment or more settings.
pub(super) fn ends_value(mut cursor: Cursor) -> bool {
    let is_spaced = eat_gap(&mut cursor);
    let mut next = cursor;
    let starts_setting =
        (is_spaced || next.eat_any(&[";", "&"])) && next.eat_while(MAX_GAP, is_word_byte) > 0 && {
            next.eat_colours();
            next.eat("=")
        };
    starts_setting || cursor.peek().is_none_or(|byte| b"\r\n#\"'".contains(&byte))
}

/// What follows the `=` of a declaration with a type: `key: &str = …` or `key string = …`.
pub(super) fn after_type(mut cursor: Cursor) -> Option<Cursor> {
    cursor.eat("&'static ");
    let length = cursor.eat_while(MAX_GAP, |byte| is_word_byte(byte) || b"&[]?".contains(&byte));
    (length > 0 && cursor.eat(" = ")).then_some(cursor)
}

/// The value where a name is itself a value: `name: TOKEN` above `value: …`, or
/// `<add key="Token" value="…"/>`.
pub(super) fn paired_value(mut cursor: Cursor) -> Option<Cursor> {
    let is_between = |byte: u8| byte.is_ascii_whitespace() || b",{\"".contains(&byte);
    cursor.go_to_next_line();
    cursor.eat_while(MAX_GAP, is_between);
    if cursor.eat("type\":") {
        cursor.eat_while(MAX_GAP, |byte| byte != b',');
        cursor.eat_while(MAX_GAP, is_between);
    }
    if cursor.eat_any(&["--value ", "--body "]) {
        return Some(cursor);
    }
    if !cursor.eat_any(&["value", "default", "text", "ParameterValue"]) {
        return None;
    }
    cursor.eat_if(is_quote);
    eat_gap(&mut cursor);
    cursor.eat_any(&[":", "="]).then_some(cursor)
}

/// The same where the value comes first, as in `{"value": "…", "name": "TOKEN"}`. `before` is the
/// text up to the name.
pub(super) fn value_before(before: &[u8]) -> Option<Range<usize>> {
    const REACH_BYTES: usize = 240;
    static PAIR: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r#"(?i-u)"value\\*": ?\\*"([^"\\]+)\\*",(?:\s|\\+[nrt])*\\*"(?:name|key)\\*": ?\\*"$"#;
        Regex::new(pattern).expect("a valid pattern")
    });
    let start = before.len().saturating_sub(REACH_BYTES);
    let value = PAIR.captures(&before[start..])?.get(1)?;
    Some(start + value.start()..start + value.end())
}
