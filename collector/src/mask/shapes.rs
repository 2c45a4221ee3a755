//! Secrets that a pattern finds: keys by their issuers' prefixes, and credentials by where they
//! stand in a URL, a command or a file.

use std::ops::Range;
use std::sync::OnceLock;

use regex::bytes::{Captures, Regex};

use super::cursor::{ends_in_escape, is_word_byte, unescaped};
use super::kinds::SHAPES;
use super::names::{Meaning, Name, run_start};
use super::values::{Standing, is_placeholder, is_secret, is_worded};
use super::words::is_random;

/// How far back a shape's `before` can see.
const MAX_BEFORE_BYTES: usize = 240;

/// Abbreviations for the patterns. Each allows for the escapes of JSON inside JSON, and none lets a
/// secret hold a double quote or part of an escape, so masking leaves JSON valid.
const ABBREVIATIONS: [(&str, &str); 13] = [
    // One argument of a command, as the secret.
    ("<argument>", r#"(?:\\*'([^'"\\\n]+)|\\*"([^"\\\n]+)|([^\s"'`\\-][^\s"'`\\]*))"#),
    ("<string>", r#"\\*["']([^"'\\\n]+)\\*["']"#),
    ("<in-line>", r#"(?:[^"\\\r\n]|\\+[t/]|<escaped-sign>|<not-ascii>)"#),
    // Some encoders escape the signs that mean something in HTML.
    ("<escaped-sign>", r"(?:\\+u00(?i:26|2b|3c|3d|3e))"),
    ("<quote>", r#"(?:\\*["'])"#),
    // The rest of one command, which may go on over several lines.
    ("<options>", r"(?:[^\n\\|;]|\\+[^n\\]|\\\n|\\\\+n)*"),
    ("<line-end>", r"(?:\r?\n|(?:\\+r)?\\+n)"),
    ("<slash>", r"(?:\\*/)"),
    ("<base64>", r"(?:[A-Za-z0-9+]|\\*/)"),
    (
        "<not-ascii>",
        r"(?i:[\x80-\xff]|\\+u(?:[1-9a-f][0-9a-f]{3}|0[1-9a-f][0-9a-f]{2}|00[89a-f][0-9a-f]))",
    ),
    // Straight after the anchor, which the pattern cannot see, this means that no letter follows.
    ("<word-ends>", r"\B"),
    ("<in-url>", r#"[^\x00-\x20/"'\\]"#),
    ("<plain>", r#"[^\x00-\x20"'`\\]"#),
];

pub(super) struct Shape {
    /// Literal text, one of which is at a fixed place in every match.
    pub anchors: &'static [&'static str],
    /// A pattern for the text up to the anchor, or nothing.
    pub before: &'static str,
    /// A pattern for the text after the anchor.
    pub after: &'static str,
    pub check: Check,
}

/// What the secret is, and what else must hold of it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Check {
    /// The anchor starts a word, and is the start of the secret. The rest is no placeholder.
    Key,
    /// The same, for a prefix that names have too. The rest is random.
    RandomKey,
    /// The secret is the patterns' group. It is no placeholder.
    Group,
    /// The secret is the patterns' group, judged as if it had a name with this meaning.
    Value(Meaning, Standing),
    /// The match is no secret but a word for "password", whose value is found like any name's.
    PasswordName,
    /// The match is no secret but the kind of a Kubernetes object whose values all are.
    KubernetesKind,
}

/// What a shape has found.
pub(super) enum Match {
    Secret(Range<usize>),
    Name(Name),
    KubernetesKind,
}

impl Shape {
    pub fn is_key(&self) -> bool {
        matches!(self.check, Check::Key | Check::RandomKey)
    }
}

struct Patterns {
    before: Option<Regex>,
    after: Regex,
}

/// Each shape's patterns are compiled when its anchor is first seen, which for most is never.
fn patterns(shape: usize) -> &'static Patterns {
    static ALL: [OnceLock<Patterns>; SHAPES.len()] = [const { OnceLock::new() }; SHAPES.len()];
    let compiled = |pattern: String| {
        let expand = |pattern: String, (short, long): &(&str, &str)| pattern.replace(short, long);
        Regex::new(&ABBREVIATIONS.iter().fold(pattern, expand)).expect("a valid pattern")
    };
    let Shape { before, after, .. } = SHAPES[shape];
    ALL[shape].get_or_init(|| Patterns {
        before: (!before.is_empty()).then(|| compiled(format!("(?-u:{before})$"))),
        after: compiled(format!("^(?-u:{after})")),
    })
}

/// Tries a shape at one of its anchors. Returns how far it matched, and what it found, if anything.
pub(super) fn try_at(
    text: &[u8],
    anchor: Range<usize>,
    shape: usize,
) -> Option<(usize, Option<Match>)> {
    let check = SHAPES[shape].check;
    if SHAPES[shape].is_key() && !starts_key(text, &anchor) {
        return None;
    }
    let Patterns { before, after } = patterns(shape);
    let end = anchor.end + after.find(&text[anchor.end..])?.end();
    let mut secret = group(&after.captures(&text[anchor.end..end])?, anchor.end);
    if let Some(before) = before {
        let start = anchor.start.saturating_sub(MAX_BEFORE_BYTES);
        let Some(found) = before.captures(&text[start..anchor.start]) else {
            // A short match may hold the anchor that this shape is really after.
            return Some((end.saturating_sub(MAX_BEFORE_BYTES), None));
        };
        secret = secret.or(group(&found, start));
    }
    let value = unescaped(&text[secret.clone().unwrap_or(anchor.end..end)]);
    let passes = match check {
        Check::PasswordName => {
            let bytes = run_start(text, anchor.start, is_word_byte)..end;
            return Some((end, Some(Match::Name(Name { bytes, meaning: Meaning::Password }))));
        }
        Check::KubernetesKind => return Some((end, Some(Match::KubernetesKind))),
        Check::Value(meaning, standing) => is_secret(&value, meaning, standing),
        _ if is_placeholder(&value) => false,
        Check::Key => !is_worded(&value) || value.iter().any(u8::is_ascii_digit),
        Check::RandomKey => {
            value.split(|byte| b"-_".contains(byte)).any(|it| it.len() >= 12 && is_random(it))
                || value.iter().filter(|byte| byte.is_ascii_digit()).count() >= 10
        }
        Check::Group => true,
    };
    Some((end, passes.then(|| Match::Secret(secret.unwrap_or(anchor.start..end)))))
}

/// The first group that took part in a match which began at `offset`.
fn group(found: &Captures, offset: usize) -> Option<Range<usize>> {
    let group = found.iter().skip(1).flatten().next()?;
    Some(offset + group.start()..offset + group.end())
}

/// Whether a prefix starts a word, and so is not there by chance in the middle of base64.
fn starts_key(text: &[u8], prefix: &Range<usize>) -> bool {
    let could_be_base64 = || text[prefix.clone()].iter().all(u8::is_ascii_alphanumeric);
    match &text[..prefix.start] {
        [] => true,
        [.., b'+' | b'/'] => !could_be_base64(),
        before @ [.., last] => !is_word_byte(*last) || ends_in_escape(before),
    }
}
