//! Whether what one bot sent is what another received.

use crate::Text;

/// Less text than this in common is no evidence.
const MIN_SHARED_BYTES: usize = 12;
/// How much of a text's start is looked for behind a prefix.
const PROBE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Likeness {
    Same,
    /// One is the other with something added, cut off or masked.
    Altered,
    Unknown,
    Different,
}

impl Likeness {
    /// Looks only at excerpts and digests, which are all that an index keeps.
    pub fn of(sent: Option<&Text>, received: Option<&Text>) -> Self {
        match sent.zip(received) {
            None => Self::Unknown,
            Some((sent, received)) if sent.digest == received.digest => Self::Same,
            Some((sent, received)) if holds(received, sent) || holds(sent, received) => {
                Self::Altered
            }
            Some((sent, received)) if differ_by_mask(sent.excerpt(), received.excerpt()) => {
                Self::Altered
            }
            Some(_) => Self::Different,
        }
    }
}

/// Whether `inner`, apart from a mark that it was cut, stands within `outer`.
fn holds(outer: &Text, inner: &Text) -> bool {
    let marks = ["…", "...", "[truncated", "(truncated"];
    let cut_at = marks.iter().filter_map(|mark| inner.excerpt().rfind(mark)).min();
    let (outer_text, inner_text) =
        (outer.excerpt(), inner.excerpt()[..cut_at.unwrap_or(inner.excerpt().len())].trim_end());
    let probe = &inner_text[..inner_text.floor_char_boundary(PROBE_BYTES)];
    let is_distinctive = probe.len() >= MIN_SHARED_BYTES || 3 * probe.len() >= outer_text.len();
    is_distinctive
        && outer_text.find(probe).is_some_and(|at| {
            let rest = &outer_text[at..];
            rest.starts_with(inner_text) || outer.may_be_cut() && inner_text.starts_with(rest)
        })
}

fn differ_by_mask(left: &str, right: &str) -> bool {
    let shared = left.bytes().zip(right.bytes()).take_while(|(a, b)| a == b).count();
    let is_masked_there = |text: &str| {
        let near = &text[text.floor_char_boundary(shared)..text.floor_char_boundary(shared + 16)];
        ["***", "redacted", "masked", "..."].iter().any(|sign| near.to_lowercase().contains(sign))
    };
    let shared_end =
        left.bytes().rev().zip(right.bytes().rev()).take_while(|(a, b)| a == b).count();
    shared + shared_end >= MIN_SHARED_BYTES && (is_masked_there(left) || is_masked_there(right))
}
