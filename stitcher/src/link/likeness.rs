//! Whether what one bot sent is what another received.

use super::candidates::Receiver;
use super::senders::Sender;
use crate::sketch::{MASK_SIGNS, Phrase};
use crate::{Outcome, Text};

/// Less text than this in common is no evidence.
const MIN_SHARED_BYTES: usize = 12;
/// How much of a text's start is looked for behind a prefix.
const PROBE_BYTES: usize = 64;
/// This many words in a row are not said twice by chance.
const DISTINCTIVE_WORDS: u32 = 5;
/// Fewer words are still telling, if they are a good part of what the turn heard.
const TELLING_WORDS: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Likeness {
    Same,
    /// All of what was sent stands inside a template.
    Wrapped,
    /// One is the other with something cut off or masked.
    Altered,
    Unknown,
    Different,
}

/// How much of a call's message a turn heard.
#[derive(Clone, Copy, Debug)]
pub(super) struct Overlap {
    pub likeness: Likeness,
    /// How many of the call's words were found, and in which of its phrases the most.
    pub words: u32,
    pub phrase: u16,
    /// Whether it is more than two texts could share by chance.
    pub is_distinctive: bool,
}

impl Overlap {
    /// `found` are the phrases that stand in the receiver's message, in order.
    pub fn of(sender: &Sender<'_>, receiver: &Receiver<'_>, found: &[Phrase]) -> Self {
        let whole = |likeness| Self { likeness, words: 0, phrase: 0, is_distinctive: true };
        let (sent, received) = (sender.call.message.as_ref(), receiver.facts.turn.message.as_ref());
        if sent.is_some_and(|sent| Some(sent.digest) == receiver.digest()) {
            return whole(Likeness::Same);
        }
        let Some((said, heard)) = sender.said.zip(receiver.heard.filter(|_| received.is_some()))
        else {
            return whole(Likeness::of_excerpts(sent, received));
        };
        let is_found = |phrase: &Phrase| found.binary_search(phrase).is_ok();
        let mut phrases = said.phrases.iter().enumerate().filter(|(_, phrase)| is_found(phrase));
        if let Some((position, longest)) = phrases.next() {
            let heard_words = heard.words.len() as u32;
            let is_all = longest.words == heard_words;
            let is_telling = longest.words >= TELLING_WORDS && 3 * longest.words >= heard_words;
            return Self {
                likeness: if is_all { Likeness::Same } else { Likeness::Wrapped },
                words: longest.words + phrases.map(|(_, phrase)| phrase.words).sum::<u32>(),
                phrase: position as u16,
                is_distinctive: is_all || is_telling || longest.words >= DISTINCTIVE_WORDS,
            };
        }
        if heard.is_cut && heard.words.holds_an_opening() && said.opening.is_some() {
            let is_same_opening = said.opening.as_ref().is_some_and(is_found);
            return whole(if is_same_opening { Likeness::Altered } else { Likeness::Different });
        }
        // Two long texts that only start alike are different, unless one was cut or masked there.
        let are_long =
            sent.zip(received).is_some_and(|(a, b)| a.may_be_excerpt() && b.may_be_excerpt());
        // A cut with no mark shows only in that few words are left, and fewer than the other has.
        let (sent_words, heard_words) =
            (said.phrases.first().map_or(0, |it| it.words as usize), heard.words.len());
        let has_no_opening = said.opening.is_none() || !heard.words.holds_an_opening();
        let may_be_cut = heard.is_cut || has_no_opening && sent_words != heard_words;
        whole(match sent.zip(received) {
            Some((sent, received)) if differ_by_mask(sent.excerpt(), received.excerpt()) => {
                Likeness::Altered
            }
            Some(_) if are_long && !may_be_cut && !heard.has_mask => Likeness::Different,
            Some(_) => Likeness::of_excerpts(sent, received),
            None if said.phrases.is_empty() => Likeness::Unknown,
            None => Likeness::Different,
        })
    }

    /// Whether the receiver also heard the reply that the sender's turn gave in the end. It was then
    /// given that turn's transcript, as an evaluator is, and not the call's message.
    pub fn came_with_senders_reply(
        &self,
        sender: &Sender<'_>,
        receiver: &Receiver<'_>,
        found: &[Phrase],
    ) -> bool {
        sender.turns_reply.zip(receiver.heard).is_some_and(|(reply, heard)| {
            let has_room_for_both = heard.words.len() as u32 >= self.words + reply.words;
            reply.words >= DISTINCTIVE_WORDS
                && has_room_for_both
                && found.binary_search(&reply).is_ok()
        })
    }
}

impl Likeness {
    pub(super) fn of_replies(sender: &Sender<'_>, receiver: &Receiver<'_>) -> Self {
        let heard = receiver.heard.and_then(|heard| heard.reply);
        if sender.said.zip(heard).is_some_and(|(said, reply)| said.replies.contains(&reply.hash)) {
            return Self::Same;
        }
        match Self::of_excerpts(sender.call.reply.as_ref(), receiver.facts.turn.reply.as_ref()) {
            // What looked like an error may be the teammate's own words.
            Self::Same => Self::Same,
            likeness if sender.call.outcome == Outcome::Answered => likeness,
            _ => Self::Unknown,
        }
    }

    /// Looks only at excerpts and digests.
    pub(crate) fn of_excerpts(sent: Option<&Text>, received: Option<&Text>) -> Self {
        let Some((sent, received)) = sent.zip(received) else { return Self::Unknown };
        if sent.digest == received.digest {
            Self::Same
        } else if holds(received, sent)
            || holds(sent, received)
            || differ_by_mask(sent.excerpt(), received.excerpt())
        {
            Self::Altered
        } else {
            Self::Different
        }
    }
}

/// Whether `inner`, apart from a mark that it was cut, stands within `outer`.
fn holds(outer: &Text, inner: &Text) -> bool {
    // Most texts have no mark, and `contains` shows that many times faster than `rfind` does.
    let marks = ["…", "...", "[truncated", "(truncated"];
    let present = marks.iter().filter(|mark| inner.excerpt().contains(*mark));
    let cut_at = present.filter_map(|mark| inner.excerpt().rfind(mark)).min();
    let (outer_text, inner_text) =
        (outer.excerpt(), inner.excerpt()[..cut_at.unwrap_or(inner.excerpt().len())].trim_end());
    let probe = &inner_text[..inner_text.floor_char_boundary(PROBE_BYTES)];
    let is_distinctive = probe.len() >= MIN_SHARED_BYTES || 3 * probe.len() >= outer_text.len();
    // Most texts differ, and a short `contains` shows that with nothing to prepare.
    is_distinctive
        && outer_text.contains(&probe[..probe.floor_char_boundary(MIN_SHARED_BYTES)])
        && outer_text.find(probe).is_some_and(|at| {
            let rest = &outer_text[at..];
            rest.starts_with(inner_text) || outer.may_be_excerpt() && inner_text.starts_with(rest)
        })
}

fn differ_by_mask(left: &str, right: &str) -> bool {
    let shared = left.bytes().zip(right.bytes()).take_while(|(a, b)| a == b).count();
    let is_masked_there = |text: &str| {
        let near = &text[text.floor_char_boundary(shared)..text.floor_char_boundary(shared + 16)];
        MASK_SIGNS.iter().chain(&["..."]).any(|sign| near.to_lowercase().contains(sign))
    };
    let shared_end =
        left.bytes().rev().zip(right.bytes().rev()).take_while(|(a, b)| a == b).count();
    shared + shared_end >= MIN_SHARED_BYTES && (is_masked_there(left) || is_masked_there(right))
}
