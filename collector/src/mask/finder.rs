//! Finds the secrets in a text.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;
use regex::bytes::Regex;
use swarm_model::text::MASK_PREFIX;
use swarm_store::Batch;

use super::assignments::Assignment;
use super::names::Meaning;
use super::scanned::Scanned;
use super::search::secrets_in;
use super::survey::Survey;
use super::values::{Standing, is_placeholder};
use super::words::is_random;

/// Anything shorter would match ordinary text.
const MIN_KNOWN_BYTES: usize = 8;

/// What the user wants found, beyond the known shapes.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    pub values: Vec<String>,
    /// The secret is each one's first group, or else its whole match.
    pub patterns: Vec<Regex>,
}

impl Secrets {
    /// Adds the key for a service, unless it is a word or two that stand in for one. A local model
    /// server takes any key, and `anything` must not be masked wherever that word occurs.
    pub fn add_provider_key(&mut self, key: String) {
        let is_words = key.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_ ".contains(&byte));
        if !is_words || key.len() > 16 || is_random(key.as_bytes()) {
            self.values.push(key);
        }
    }
}

/// A text with its secrets left out, the same whatever the store and its settings.
pub fn without_secrets(text: String) -> String {
    static FINDER: LazyLock<SecretFinder> = LazyLock::new(|| SecretFinder::new(Secrets::default()));
    let rest = FINDER.replaced(text.as_bytes(), |_| String::new());
    rest.map_or(text, |rest| String::from_utf8_lossy(&rest).into_owned())
}

pub struct SecretFinder {
    values: Vec<Finder<'static>>,
    patterns: Vec<Regex>,
    scanned: Scanned,
}

impl SecretFinder {
    pub fn new(Secrets { mut values, patterns }: Secrets) -> Self {
        let is_dummy = |value: &str| {
            !value.contains(|it: char| it.is_ascii_digit() || !it.is_ascii())
                && is_placeholder(value.as_bytes())
        };
        values.retain(|value| value.len() >= MIN_KNOWN_BYTES && !is_dummy(value));
        Self {
            values: values.iter().map(|value| Finder::new(value).into_owned()).collect(),
            patterns,
            scanned: Scanned::default(),
        }
    }

    /// Nothing, if an encoded request holds no secret, which spares decoding it.
    pub(super) fn survey<'r>(&self, batch: &'r Batch) -> Option<Survey<'r>> {
        let request = batch.request();
        let survey = Survey::of(request, &self.scanned.anchors(batch));
        let may_hold_secret = survey.is_suspect
            || !self.patterns.is_empty()
            || self.values.iter().any(|value| value.find(request).is_some());
        may_hold_secret.then_some(survey)
    }

    /// `text` with each secret replaced, if it has any.
    pub fn replaced(&self, text: &[u8], replacement: impl Fn(&[u8]) -> String) -> Option<Vec<u8>> {
        self.replaced_in_attribute(text, None, secrets_in(text), replacement)
    }

    /// The same for the value of an attribute, whose key may say that it is a secret. `secrets` are
    /// those that the rules found in the text itself, and that its neighbours have shown.
    pub(super) fn replaced_in_attribute(
        &self,
        text: &[u8],
        key: Option<Meaning>,
        mut secrets: Vec<Range<usize>>,
        replacement: impl Fn(&[u8]) -> String,
    ) -> Option<Vec<u8>> {
        if let Some(meaning) = key {
            Assignment::find_in(text, 0..text.len(), meaning, Standing::Literal, &mut secrets);
        }
        for value in &self.values {
            secrets.extend(value.find_iter(text).map(|at| at..at + value.needle().len()));
        }
        let matches = self.patterns.iter().flat_map(|pattern| pattern.captures_iter(text));
        secrets.extend(matches.filter_map(|found| Some(found.get(1).or(found.get(0))?.range())));
        let is_in_mask = |start: usize| text[..start].ends_with(MASK_PREFIX.as_bytes());
        secrets.retain(|secret| !secret.is_empty() && !is_in_mask(secret.start));
        if secrets.is_empty() {
            return None;
        }
        secrets.sort_by_key(|secret| (secret.start, Reverse(secret.end)));
        let (mut replaced, mut done) = (Vec::with_capacity(text.len()), 0);
        for secret in secrets {
            if secret.start >= done {
                replaced.extend(&text[done..secret.start]);
                replaced.extend(replacement(&text[secret.clone()]).bytes());
            }
            done = done.max(secret.end);
        }
        replaced.extend(&text[done..]);
        Some(replaced)
    }
}
