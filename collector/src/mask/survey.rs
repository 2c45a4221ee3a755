//! Judges the anchors of an encoded request, each within its own string, as masking would.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use opentelemetry_proto::tonic::common::v1::{ArrayValue, KeyValue};
use prost::Message;

use super::anchors::Anchor;
use super::search::{meaning_of_key, secrets_at, secrets_in};
use super::strings::{Role, Strings};
use super::structures::{is_flag, meaning_as_name, meaning_of_member, secrets_in_items};

/// A shorter string is simply searched again.
const LONG_BYTES: usize = 512;

/// What the fast pass found in a request. Once a conversation holds a secret, so does every later
/// prompt, and to search those again in full would double the cost of their ingest.
#[derive(Default)]
pub(super) struct Survey<'r> {
    /// False only if no rule finds a secret in it.
    pub is_suspect: bool,
    /// Whether some of its strings could not be reached.
    is_partial: bool,
    /// The secrets in each long string that has any.
    in_long_strings: HashMap<&'r [u8], Vec<Range<usize>>>,
}

impl<'r> Survey<'r> {
    pub fn of(request: &'r [u8], mut anchors: &[Anchor]) -> Self {
        let (mut strings, mut arrays_judged) = (Strings::new(request), HashSet::default());
        let mut survey = Self::default();
        while let Some(string) = anchors.first().and_then(|it| strings.next_past(it.start)) {
            let (bytes, text) = (&string.bytes, &request[string.bytes.clone()]);
            let here;
            (here, anchors) = anchors.split_at(anchors.partition_point(|it| it.start < bytes.end));
            let inside = here.iter().filter(|it| it.start >= bytes.start && it.end() <= bytes.end);
            let inside = inside.map(|it| Anchor { start: it.start - bytes.start, ..*it });
            let points_to_secret = match string.role {
                Role::Key => meaning_of_key(text).is_some(),
                Role::Value(member) if meaning_as_name(text).is_some() => {
                    KeyValue::decode(&request[member])
                        .is_ok_and(|it| meaning_of_member(&it).is_some())
                }
                // A process's arguments come with each of its requests, so a flag alone is not enough.
                Role::Item(array) if is_flag(text) || meaning_as_name(text).is_some() => {
                    arrays_judged.insert(array.start)
                        && ArrayValue::decode(&request[array]).is_ok_and(|array| {
                            secrets_in_items(&array.values).iter().any(|found| !found.is_empty())
                        })
                }
                _ => false,
            };
            let secrets = secrets_at(text, inside);
            survey.is_suspect |= points_to_secret || !secrets.is_empty();
            if text.len() >= LONG_BYTES && !secrets.is_empty() {
                survey.in_long_strings.insert(text, secrets);
            }
        }
        // What could not be read here must not pass for clean.
        survey.is_partial = !anchors.is_empty() && !strings.is_at_end();
        survey.is_suspect |= survey.is_partial;
        survey
    }

    /// The secrets in one of the request's strings.
    pub fn secrets_in(&self, text: &[u8]) -> Vec<Range<usize>> {
        match text.len() {
            LONG_BYTES.. if !self.is_partial => {
                self.in_long_strings.get(text).cloned().unwrap_or_default()
            }
            _ => secrets_in(text),
        }
    }
}
