//! Untrusted text and numbers, made fit to show.

use std::borrow::Cow;

/// A masked secret is this, twelve hex digits and `]`.
pub const MASK_PREFIX: &str = "[masked:";

/// The masks in `text`.
pub fn masks(text: &str) -> impl Iterator<Item = &str> {
    text.match_indices(MASK_PREFIX).filter_map(|(at, _)| text[at..].get(..MASK_PREFIX.len() + 13))
}

/// Identifies a message, whatever white space is around it.
///
/// It is the hash that Hermes puts into a session's name, so that a turn with no text can be known.
pub fn digest(message: &str) -> u64 {
    use sha2::{Digest, Sha256};
    let hash = Sha256::new().chain_update("\n").chain_update(message.trim()).finalize();
    hash.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

/// What senders put at the end of a text that they cut.
const CUT_MARKS: [&str; 5] =
    ["...[truncated", "...[TRUNCATED", "…[truncated", "... [truncated", "... (truncated"];

/// Whether a sender marked a text, or a string inside it, as cut.
pub fn holds_cut_mark(text: &str) -> bool {
    let may_hold = text.contains("truncated") || text.contains("TRUNCATED");
    may_hold && CUT_MARKS.iter().any(|mark| text.contains(mark))
}

/// The text before the mark that a sender put at its end to say that it was cut.
pub fn before_cut_mark(text: &str) -> Option<&str> {
    const LONGEST_MARK_BYTES: usize = 48;
    let end = text.floor_char_boundary(text.len().saturating_sub(LONGEST_MARK_BYTES));
    if !holds_cut_mark(&text[end..]) {
        return None;
    }
    let mark = CUT_MARKS.iter().find_map(|mark| text[end..].rfind(mark))?;
    Some(&text[..end + mark])
}

/// The last cause of an error, which for a network library is the one that says what happened.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

/// Several times faster than `hex::encode`, which builds its string a character at a time.
pub fn hex(bytes: &[u8]) -> String {
    let mut digits = vec![0; 2 * bytes.len()];
    hex::encode_to_slice(bytes, &mut digits).expect("two digits for each byte");
    String::from_utf8(digits).expect("digits are ASCII")
}

/// As `starts_with`, for a text that is tried against many prefixes: one byte rules most of them out.
#[inline]
pub(crate) fn has_prefix(text: &str, prefix: &str) -> bool {
    let is_last_alike = |last: &u8| text.as_bytes().get(prefix.len() - 1) == Some(last);
    prefix.as_bytes().last().is_none_or(is_last_alike) && text.starts_with(prefix)
}

/// The start of `text`, at most `bytes` long.
pub fn clip(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Replaces what could move a terminal's cursor or reorder its line. Line feeds and tabs stay.
pub fn inert(text: &str) -> String {
    text.replace("\r\n", "\n").replace(acts_on_terminal, "\u{fffd}")
}

/// The same JSON value, with what [`inert`] would replace written as escapes.
pub fn inert_json(json: &str) -> Cow<'_, str> {
    if !json.contains(acts_on_terminal) {
        return json.into();
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        match acts_on_terminal(character) {
            true => escaped += &format!("\\u{:04x}", u32::from(character)),
            false => escaped.push(character),
        }
    }
    escaped.into()
}

fn acts_on_terminal(character: char) -> bool {
    let reorders = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    reorders || character.is_control() && !matches!(character, '\n' | '\t')
}

/// One [`inert`] line of at most `width` characters.
pub fn one_line(text: &str, width: usize) -> String {
    let words = text.split_whitespace().flat_map(|word| [' '].into_iter().chain(word.chars()));
    let mut line: Vec<char> = words.skip(1).take(width + 1).collect();
    if line.len() > width {
        line.truncate(width.saturating_sub(1));
        line.push('…');
    }
    inert(&String::from_iter(line))
}

/// A count with its thousands set apart: `5,966`.
pub fn count(number: i64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// A count and its noun: `1 bot`, `2 bots`.
pub fn counted(number: i64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn dollars(usd: f64) -> String {
    if usd < 1.0 { format!("${usd:.4}") } else { format!("${usd:.2}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_commands_in_text_do_nothing() {
        assert_eq!(one_line(" a\x1b[2J\r\n b\u{202e}", 20), "a\u{fffd}[2J b\u{fffd}");
    }

    #[test]
    fn a_long_line_ends_in_an_ellipsis() {
        assert_eq!(one_line("één twee drie", 8), "één twe…");
        assert_eq!(count(1_005_966), "1,005,966");
    }
}
