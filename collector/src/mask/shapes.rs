//! What secrets look like.
//!
//! One fast pass finds the anchors. Each anchor's pattern is then tried at that place only.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::AhoCorasick;
use regex::bytes::Regex;

struct Shape {
    anchors: &'static [&'static str],
    /// Follows the anchor. The secret is its group; or, if it has none, the anchor and the match.
    pattern: &'static str,
    /// Keeps out names and words, which seldom have one.
    needs_digit: bool,
}

const fn key(anchors: &'static [&'static str], pattern: &'static str) -> Shape {
    Shape { anchors, pattern, needs_digit: false }
}

const fn key_with_digit(anchors: &'static [&'static str], pattern: &'static str) -> Shape {
    Shape { anchors, pattern, needs_digit: true }
}

/// How the names of secrets end, without a first letter that may be in either case.
const NAME_ENDS: &[&str] = &[
    "assword", "asswd", "ecret", "pi_key", "pi-key", "piKey", "ss_token", "sh_token", "th_token",
    "ssToken", "ss_key", "te_key", "et_key",
];
const HEADER_END: &str = "uthorization";

/// No secret holds a quote or a lone backslash, so JSON stays valid however deep it is nested.
const SHAPES: &[Shape] = &[
    key_with_digit(
        &[
            "sk-", "xai-", "gsk_", "lsv2_", "sk_live_", "rk_live_", "sk_test_", "glpat-", "xapp-",
            "pplx-", "tvly-",
        ],
        r"[A-Za-z0-9_-]{20,}",
    ),
    key(
        &["sk-ant-", "sk-proj-", "nvapi-", "github_pat_", "pypi-Ag", "AIza"],
        r"[A-Za-z0-9_-]{20,}",
    ),
    key(&["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "hf_", "npm_"], r"[A-Za-z0-9]{30,}"),
    key(&["xox"], r"[abeprs]-[A-Za-z0-9-]{10,}"),
    key(&["AKIA", "ASIA"], r"[A-Z0-9]{16}"),
    key(&[crate::tokens::PREFIX], r"[0-9a-f]{64}"),
    key(&["eyJ"], r"[A-Za-z0-9_-]{8,}\.eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}"),
    key_with_digit(&["earer "], r"([A-Za-z0-9._~+/-]{12,}=*)"),
    key(
        &[HEADER_END],
        r#"\\*["']?\s?[:=]\s?\\*["']?(?:[Bb]earer|[Bb]asic|[Tt]oken) ([A-Za-z0-9._~+/-]{8,}=*)"#,
    ),
    key(
        &["PRIVATE KEY"],
        r"(?: BLOCK)?-----((?:[A-Za-z0-9+/=:,\r\n ]|-[A-Za-z0-9]|\\+[nr/]){32,})",
    ),
    key(
        &["://"],
        r#"[^\x00-\x20:/@"'\\]{0,128}:([^\x00-\x20/"'\\$<{\[][^\x00-\x20/"'\\]{0,255})@"#,
    ),
    // `.env` lines.
    key(
        &["PASSWORD", "PASSWD", "_PASS", "SECRET"],
        r#"(?:=|: )\\*["']?([^\x00-\x20"'\\$<{\[][^\x00-\x20"'\\]{3,})"#,
    ),
    key(
        &["API_KEY", "SECRET_KEY", "ACCESS_KEY", "_TOKEN"],
        r#"=\\*["']?([^\x00-\x20"'\\$<{\[][^\x00-\x20"'\\]{11,})"#,
    ),
    key_with_digit(
        &["KEY", "TOKEN"],
        r#"(?:=|: )\\*["']?([^\x00-\x20"'\\$<{\[][^\x00-\x20"'\\]{7,})"#,
    ),
    // JSON members, then query strings and YAML.
    key(NAME_ENDS, r#"\\*["']\s?:\s?\\*["']([^\x00-\x20"'\\$<{\[][^\x00-\x20"'\\]{5,})\\*["']"#),
    key_with_digit(NAME_ENDS, r#"(?: ?= ?|: )\\*["']?([A-Za-z0-9_+/!@#%^*~-]{8,}=*)"#),
];

/// An anchor, and one shape that it can start.
struct Trigger {
    shape: &'static Shape,
    pattern: &'static OnceLock<Regex>,
}

static PATTERNS: [OnceLock<Regex>; SHAPES.len()] = [const { OnceLock::new() }; SHAPES.len()];

static ANCHORS: LazyLock<(AhoCorasick, Vec<(&str, Trigger)>)> = LazyLock::new(|| {
    let triggers = SHAPES.iter().zip(&PATTERNS).flat_map(|(shape, pattern)| {
        shape.anchors.iter().map(move |anchor| (*anchor, Trigger { shape, pattern }))
    });
    let triggers = Vec::from_iter(triggers);
    // A search for this few starts runs on vector instructions.
    let mut starts = Vec::from_iter(triggers.iter().map(|(anchor, _)| *anchor));
    starts.retain(|anchor| {
        !triggers.iter().any(|(other, _)| anchor.len() > other.len() && anchor.starts_with(other))
    });
    starts.sort_unstable();
    starts.dedup();
    let finder =
        AhoCorasick::builder().match_kind(aho_corasick::MatchKind::LeftmostFirst).build(starts);
    (finder.expect("the anchors are few and short"), triggers)
});

/// Each place in `text` where an anchor starts, with each trigger that matches there.
fn anchors(text: &[u8]) -> impl Iterator<Item = (Range<usize>, &'static Trigger)> {
    let (finder, triggers) = &*ANCHORS;
    let mut from = 0;
    let starts = std::iter::from_fn(move || {
        let start = from + finder.find(&text[from..])?.start();
        from = start + 1;
        Some(start)
    });
    starts.flat_map(move |start| {
        let is_here = move |(anchor, _): &&(&str, _)| {
            anchor.as_bytes()[0] == text[start] && text[start..].starts_with(anchor.as_bytes())
        };
        triggers
            .iter()
            .filter(is_here)
            .map(move |(anchor, trigger)| (start..start + anchor.len(), trigger))
    })
}

impl Trigger {
    fn pattern(&self) -> &Regex {
        self.pattern.get_or_init(|| {
            Regex::new(&format!("^(?:{})", self.shape.pattern)).expect("a valid pattern")
        })
    }

    /// Whether the anchor is the start of the secret itself.
    fn is_prefix(&self) -> bool {
        self.pattern().captures_len() == 1
    }

    fn secret(&self, text: &[u8], anchor: Range<usize>) -> Option<Range<usize>> {
        let (pattern, rest) = (self.pattern(), &text[anchor.end..]);
        let end = anchor.end + pattern.find(rest)?.end();
        let group = pattern.captures(&text[anchor.end..end])?.get(1);
        let secret = group.map_or(anchor.start..end, |group| {
            anchor.end + group.start()..anchor.end + group.end()
        });
        let has_digit =
            || text[secret.start.max(anchor.end)..secret.end].iter().any(u8::is_ascii_digit);
        (!self.shape.needs_digit || has_digit()).then_some(secret)
    }
}

/// The secrets in one string, in order.
pub(super) fn secrets(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut reached = 0;
    anchors(text).filter_map(move |(anchor, trigger)| {
        // An anchor inside a secret starts no other, which also keeps the search linear.
        if anchor.end < reached {
            return None;
        }
        if trigger.is_prefix() && !starts_word(&text[..anchor.start]) {
            return None;
        }
        let secret = trigger.secret(text, anchor)?;
        reached = secret.end;
        Some(secret)
    })
}

/// False only if no string of a protobuf message holds a secret. It errs towards true, since it
/// cannot see where a string starts or ends.
pub(super) fn may_be_in_message(message: &[u8]) -> bool {
    /// In a `KeyValue`, this byte follows the key.
    const VALUE_TAG: u8 = 0x12;
    anchors(message).any(|(anchor, trigger)| {
        let ends_key =
            message.get(anchor.end) == Some(&VALUE_TAG) && names_secret(&message[..anchor.end]);
        ends_key || trigger.secret(message, anchor).is_some()
    })
}

/// Whether an attribute with this key is a secret, whatever it looks like.
pub(super) fn names_secret(key: &[u8]) -> bool {
    let ends = NAME_ENDS.iter().chain(&[HEADER_END, "PASSWORD", "SECRET", "API_KEY", "_TOKEN"]);
    ends.into_iter().any(|end| key.ends_with(end.as_bytes()))
}

/// Whether a word can start after `before`, which may end in an escape such as `\n` or `%20`.
fn starts_word(before: &[u8]) -> bool {
    match before {
        [.., b'\\', _] | [.., b'%', _, _] | [.., b'\\', b'u', _, _, _, _] | [] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
    }
}
