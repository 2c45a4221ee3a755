//! Recognises a redacted text when it comes again, without keeping it.
//!
//! Like a mask, a fingerprint lets only someone who has the masking key test a guess.

use std::borrow::Cow;
use std::sync::LazyLock;

use hmac::{Hmac, Mac};
use itertools::Itertools;
use regex::bytes::{Captures, Regex};
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use unicode_normalization::UnicodeNormalization;

/// How many times each kind of escape is undone.
const MAX_ESCAPE_DEPTH: usize = 8;

/// JSON's, where a character may take two.
static BACKSLASH_ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:\\u[[:xdigit:]]{4})+|\\["'\\/bfnrt]"#).expect("a valid pattern")
});
static PERCENT_ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("%[[:xdigit:]]{2}").expect("a valid pattern"));

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    bytes: usize,
    /// Otherwise a plus stands for a space, which is how a form writes one.
    has_plus: bool,
    /// Rules out nearly every place in a text, at less cost than `hash`.
    rolling_hash: u16,
    hash: [u8; 32],
}

impl Fingerprint {
    /// `text` is not empty.
    pub fn new(text: &str, key: &str) -> Self {
        let has_plus = text.contains('+');
        let text = folded(text.as_bytes(), has_plus);
        let text = text.as_bytes();
        let rolling_hash = rolling_hashes(text, text.len(), key).next().unwrap_or_default();
        Self { bytes: text.len(), has_plus, rolling_hash, hash: hash(text, key) }
    }

    /// The text that this was made from, as [`folded`], if `text` holds it in any spelling.
    pub fn find_in(&self, text: &[u8], key: &str) -> Option<String> {
        let (mut text, mut found) = (text.to_vec(), self.find_as_written(text, key));
        // A URL may be inside JSON, and may hold JSON in its turn.
        for escape in [&BACKSLASH_ESCAPE, &PERCENT_ESCAPE, &BACKSLASH_ESCAPE] {
            for _ in 0..MAX_ESCAPE_DEPTH {
                let Cow::Owned(plainer) = escape.replace_all(&text, unescaped) else { break };
                found = found.or_else(|| self.find_as_written(&plainer, key));
                text = plainer;
            }
        }
        found
    }

    fn find_as_written(&self, text: &[u8], key: &str) -> Option<String> {
        let text = folded(text, self.has_plus);
        rolling_hashes(text.as_bytes(), self.bytes, key)
            .positions(|hash| hash == self.rolling_hash)
            .filter_map(|start| text.get(start..start + self.bytes))
            .find(|part| hash(part.as_bytes(), key) == self.hash)
            .map(str::to_owned)
    }
}

/// In lower case, with accents joined to their letters. It goes by way of upper case, where the two lower forms of sigma are one.
fn folded(text: &[u8], keeps_plus: bool) -> String {
    let fold = |it: char| {
        let upper = it.to_uppercase().exactly_one().unwrap_or(it);
        if it == '+' && !keeps_plus {
            ' '
        } else {
            upper.to_lowercase().exactly_one().unwrap_or(it)
        }
    };
    String::from_utf8_lossy(text).nfc().map(fold).collect()
}

fn unescaped(escape: &Captures) -> Vec<u8> {
    let plain = match &escape[0] {
        [b'%', digits @ ..] => hex::decode(digits).ok(),
        br"\'" => Some(b"'".into()),
        json => serde_json::from_slice(&[b"\"", json, b"\""].concat()).map(String::into_bytes).ok(),
    };
    plain.unwrap_or_else(|| escape[0].to_vec())
}

fn hash(text: &[u8], key: &str) -> [u8; 32] {
    let hmac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes any key");
    // The prefix keeps it from being a mask of the same text.
    hmac.chain_update("redacted ").chain_update(text).finalize().into_bytes().into()
}

/// Rabin and Karp's hash of each run of `length` bytes, with a base that depends on the key.
fn rolling_hashes(text: &[u8], length: usize, key: &str) -> impl Iterator<Item = u16> {
    let base = u64::from_le_bytes(hash(b"", key).as_chunks().0[0]) | 1;
    let (weight_of_first, mut sum) = (base.wrapping_pow(length as u32), 0_u64);
    let sums = text.iter().enumerate().map(move |(at, byte)| {
        let left = at.checked_sub(length).map_or(0, |first| u64::from(text[first]));
        sum = sum.wrapping_sub(left.wrapping_mul(weight_of_first));
        sum = sum.wrapping_add((*byte).into()).wrapping_mul(base);
        (sum >> 48) as u16
    });
    sums.skip(length.saturating_sub(1))
}

#[test]
fn a_text_is_recognised_in_any_case_and_however_it_is_escaped() {
    let fingerprint = Fingerprint::new("R&D \"Émile\" 🙂", "key");
    for text in [
        "to r&d \"éMILE\" 🙂.",
        r#"{"to": "{\"a\": \"R\\u0026D \\\"\\u00c9mile\\\" \\ud83d\\ude42\"}"}"#,
        "?q=R%26D%20%5C%22%5Cu00c9mile%5C%22%20%5Cud83d%5Cude42",
        "?q=R%2526D%2B%2522%25C3%2589mile%2522%2B%25F0%259F%2599%2582",
    ] {
        assert_eq!(fingerprint.find_in(text.as_bytes(), "key").unwrap(), "r&d \"émile\" 🙂");
        assert_eq!(fingerprint.find_in(text.as_bytes(), "other key"), None);
    }
    assert_eq!(fingerprint.find_in("R&D \"Émile\"".as_bytes(), "key"), None);
}

#[test]
fn a_final_sigma_is_a_sigma_and_a_plus_of_the_text_stays_one() {
    let found =
        |text, within: &str| Fingerprint::new(text, "key").find_in(within.as_bytes(), "key");
    assert_eq!(found("Νίκος", "ΝΊΚΟΣ").unwrap(), "νίκοσ");
    assert_eq!(found("José", "Jose\u{301}").unwrap(), "josé");
    assert_eq!([found("C++", "in c++."), found("C++", "c  ")], [Some("c++".into()), None]);
}
