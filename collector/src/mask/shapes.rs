//! What secrets look like.
//!
//! One fast pass finds the anchors. Each anchor's pattern is then tried at that place only.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, MatchKind};
use regex::bytes::Regex;
use swarm_store::Run;

use super::scanned::Scanned;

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
const UPPER_NAME_ENDS: &[&str] =
    &["PASSWORD", "PASSWD", "SECRET", "API_KEY", "SECRET_KEY", "ACCESS_KEY", "_TOKEN"];
const MAX_ANCHOR_BYTES: usize = 16;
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
    key(&["eyJ"], r"[A-Za-z0-9_-]{8,300}\.eyJ[A-Za-z0-9_-]{8,}(?:\.[A-Za-z0-9_-]+)?"),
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
        r#"(?:=|: )\\*["']?([^\x00-\x20"'\\$<{}\[\],:][^\x00-\x20"'\\]{3,})"#,
    ),
    key(
        &["API_KEY", "SECRET_KEY", "ACCESS_KEY", "_TOKEN"],
        r#"=\\*["']?([^\x00-\x20"'\\$<{}\[\],:][^\x00-\x20"'\\]{11,})"#,
    ),
    key_with_digit(
        &["KEY", "TOKEN"],
        r#"(?:=|: )\\*["']?([^\x00-\x20"'\\$<{}\[\],:][^\x00-\x20"'\\]{7,})"#,
    ),
    // JSON members and source code, then query strings and YAML.
    key(
        UPPER_NAME_ENDS,
        r#"(?:\\*["']\s?:\s?| = )\\*["']([^\x00-\x20"'\\$<{}\[\],:][^\x00-\x20"'\\]{5,})\\*["']"#,
    ),
    key(NAME_ENDS, r#"\\*["']\s?:\s?\\*["']([^\x00-\x20"'\\$<{\[][^\x00-\x20"'\\]{5,})\\*["']"#),
    key_with_digit(NAME_ENDS, r#"(?: ?= ?|: )\\*["']?([A-Za-z0-9_+/!@#%^*~-]{8,}=*)"#),
];

/// Each anchor, with its shape's position in [`SHAPES`].
static ANCHORS: LazyLock<Vec<(&str, usize)>> = LazyLock::new(|| {
    let of_shape =
        |(at, shape): (usize, &Shape)| shape.anchors.iter().map(move |anchor| (*anchor, at));
    SHAPES.iter().enumerate().flat_map(of_shape).collect()
});

/// Finds where anchors start. With this few to look for, it runs on vector instructions.
static STARTS: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let extends_another = |anchor: &str| {
        ANCHORS.iter().any(|(other, _)| anchor != *other && anchor.starts_with(other))
    };
    let starts = BTreeSet::from_iter(
        ANCHORS.iter().map(|(anchor, _)| *anchor).filter(|anchor| !extends_another(anchor)),
    );
    assert!(ANCHORS.iter().all(|(anchor, _)| anchor.len() <= MAX_ANCHOR_BYTES));
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(starts)
        .expect("the anchors are few and short")
});

/// Each is compiled when its anchor is first seen, which for most is never.
fn pattern(shape: usize) -> &'static Regex {
    static PATTERNS: [OnceLock<Regex>; SHAPES.len()] = [const { OnceLock::new() }; SHAPES.len()];
    PATTERNS[shape].get_or_init(|| {
        Regex::new(&format!("^(?:{})", SHAPES[shape].pattern)).expect("a valid pattern")
    })
}

/// Where anchors start within a range of `text`, in order.
fn starts(
    text: &[u8],
    Range { start: mut from, end }: Range<usize>,
) -> impl Iterator<Item = usize> {
    let text = &text[..text.len().min(end + MAX_ANCHOR_BYTES)];
    let all = std::iter::from_fn(move || {
        let start = from + STARTS.find(&text[from..])?.start();
        from = start + 1;
        Some(start)
    });
    all.take_while(move |start| *start < end)
}

/// The anchors that start at one place, each with its shape.
fn anchors_at(text: &[u8], start: usize) -> impl Iterator<Item = (Range<usize>, usize)> {
    let is_here = move |(anchor, _): &&(&str, _)| {
        anchor.as_bytes()[0] == text[start] && text[start..].starts_with(anchor.as_bytes())
    };
    ANCHORS.iter().filter(is_here).map(move |(anchor, shape)| (start..start + anchor.len(), *shape))
}

/// Tries shapes at anchors. A shape is not tried again inside its last match, so time stays linear.
struct Search<'t> {
    text: &'t [u8],
    reached: [usize; SHAPES.len()],
}

impl<'t> Search<'t> {
    fn new(text: &'t [u8]) -> Self {
        Self { text, reached: [0; SHAPES.len()] }
    }

    fn secret(&mut self, anchor: Range<usize>, shape: usize) -> Option<Range<usize>> {
        if anchor.end < self.reached[shape] {
            return None;
        }
        let end = anchor.end + pattern(shape).find(&self.text[anchor.end..])?.end();
        self.reached[shape] = end;
        let group = pattern(shape).captures(&self.text[anchor.end..end])?.get(1);
        let secret = group.map_or(anchor.start..end, |group| {
            anchor.end + group.start()..anchor.end + group.end()
        });
        let has_digit =
            || self.text[secret.start.max(anchor.end)..secret.end].iter().any(u8::is_ascii_digit);
        (!SHAPES[shape].needs_digit || has_digit()).then_some(secret)
    }
}

/// The secrets in one string. They may overlap.
pub(super) fn secrets(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut search = Search::new(text);
    // Where the anchor is the start of the secret itself, it must start a word.
    let is_possible = |(anchor, shape): &(Range<usize>, usize)| {
        starts_word(&text[..anchor.start]) || pattern(*shape).captures_len() > 1
    };
    starts(text, 0..text.len())
        .flat_map(|start| anchors_at(text, start))
        .filter(is_possible)
        .filter_map(move |(anchor, shape)| search.secret(anchor, shape))
}

/// False only if no string of a protobuf message holds a secret. It errs towards true, since it
/// cannot see where a string starts or ends.
pub(super) fn may_be_in_message(message: &[u8], runs: &[Run], scanned: &Scanned) -> bool {
    /// In a `KeyValue`, this byte follows the key.
    const VALUE_TAG: u8 = 0x12;
    let mut search = Search::new(message);
    let mut may_be_at = |start| {
        anchors_at(message, start).any(|(anchor, shape)| {
            let ends_key =
                message.get(anchor.end) == Some(&VALUE_TAG) && names_secret(&message[..anchor.end]);
            ends_key || search.secret(anchor, shape).is_some()
        })
    };
    // A run's anchors are tried wherever it stands, since what follows may differ.
    let mut done = 0;
    for Run { hash, bytes } in runs {
        let inner = bytes.start..bytes.end - MAX_ANCHOR_BYTES;
        let offsets = scanned.offsets(*hash, || {
            starts(message, inner.clone()).map(|start| (start - inner.start) as u32).collect()
        });
        let within = offsets.iter().map(|offset| inner.start + *offset as usize);
        if starts(message, done..inner.start).chain(within).any(&mut may_be_at) {
            return true;
        }
        done = inner.end;
    }
    starts(message, done..message.len()).any(may_be_at)
}

/// Whether an attribute with this key is a secret, whatever it looks like.
pub(super) fn names_secret(key: &[u8]) -> bool {
    let ends = NAME_ENDS.iter().chain(UPPER_NAME_ENDS).chain(&[HEADER_END]);
    ends.into_iter().any(|end| key.ends_with(end.as_bytes()))
}

/// Whether a word can start after `before`, which may end in an escape such as `\n` or `%20`.
fn starts_word(before: &[u8]) -> bool {
    match before {
        [.., b'\\', _] | [.., b'%', _, _] | [.., b'\\', b'u', _, _, _, _] | [] => true,
        [.., last] => !last.is_ascii_alphanumeric(),
    }
}
