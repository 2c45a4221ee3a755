//! Finds the secrets in a text.

use std::cmp::Reverse;
use std::ops::Range;

use memchr::memmem::Finder;
use regex::bytes::Regex;
use swarm_store::Run;

use super::scanned::Scanned;
use super::shapes;

/// Anything shorter would match ordinary text.
const MIN_KNOWN_BYTES: usize = 8;

/// What the user wants found, beyond the known shapes.
#[derive(Clone, Debug, Default)]
pub struct Secrets {
    pub values: Vec<String>,
    /// The secret is each one's first group, or else its whole match.
    pub patterns: Vec<Regex>,
}

pub struct SecretFinder {
    values: Vec<Finder<'static>>,
    patterns: Vec<Regex>,
    scanned: Scanned,
}

impl SecretFinder {
    pub fn new(Secrets { values, patterns }: Secrets) -> Self {
        let values = values.iter().filter(|value| value.len() >= MIN_KNOWN_BYTES);
        Self {
            values: values.map(|value| Finder::new(value).into_owned()).collect(),
            patterns,
            scanned: Scanned::default(),
        }
    }

    /// False only if a protobuf message holds no secret, which spares decoding it.
    pub(super) fn may_find_in(&self, message: &[u8], runs: &[Run]) -> bool {
        !self.patterns.is_empty()
            || self.values.iter().any(|value| value.find(message).is_some())
            || shapes::may_be_in_message(message, runs, &self.scanned)
    }

    /// `text` with each secret replaced, if it has any.
    pub fn replaced(&self, text: &[u8], replacement: impl Fn(&[u8]) -> String) -> Option<Vec<u8>> {
        let known = self
            .values
            .iter()
            .flat_map(|value| value.find_iter(text).map(|at| at..at + value.needle().len()));
        let matches = self.patterns.iter().flat_map(|pattern| pattern.captures_iter(text));
        let described = matches.filter_map(|found| Some(found.get(1).or(found.get(0))?.range()));
        let mut secrets =
            Vec::<Range<usize>>::from_iter(known.chain(described).chain(shapes::secrets(text)));
        secrets.retain(|secret| !secret.is_empty());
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
