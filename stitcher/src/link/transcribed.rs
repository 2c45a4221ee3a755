//! Finds the turns that are stored twice: as the agent traced or logged them, and from its transcript.
//!
//! The two seldom have the same calls. A transcript leaves out titles and failed attempts, and may
//! have been read in the middle of the turn. So they are compared by the transcript's first call.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use swarm_model::Purpose;
use swarm_model::time::{Nanos, SECOND};

use crate::{CallTokens, Cause, TurnFacts, TurnId};

/// How far apart the two starts may be. Both come from one clock.
const SLACK: Nanos = 5 * SECOND;
/// How many of the transcripts' turns that start so near are compared.
const MAX_NEIGHBOURS: usize = 64;

/// What shows that two turns are the same work, the weightiest first.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Evidence {
    has_same_response: bool,
    is_in_conversation: bool,
    has_same_session: bool,
    /// How many of the transcript's calls have the input tokens of a traced one.
    shared_calls: usize,
    has_same_output: bool,
}

/// The turns that repeat another, each with its place in that one. The transcript's turn has the
/// text, and so stays unless it stops short. `turns` are in order of start.
///
/// Only the operator can import a transcript, so a verified bot's turn may give way to one.
pub(super) fn find(turns: &[&TurnFacts], known: &HashMap<TurnId, Cause>) -> Vec<(TurnId, Cause)> {
    let is_candidate = |it: &&TurnFacts| {
        (it.turn.totals.llm_calls > 0 || it.is_left_to_inference())
            && !known.contains_key(&it.turn.turn_id)
    };
    let (transcribed, traced): (Vec<_>, Vec<_>) =
        turns.iter().copied().filter(is_candidate).partition(|it| it.is_transcribed);
    let mut pairs = Vec::new();
    for traced in traced {
        let start = traced.turn.start_time;
        let first = transcribed.partition_point(|it| it.turn.start_time < start - SLACK);
        let near = transcribed[first..].iter().take_while(|it| it.turn.start_time <= start + SLACK);
        pairs.extend(near.take(MAX_NEIGHBOURS).filter_map(|transcribed| {
            let distance = transcribed.turn.start_time.abs_diff(start);
            Some(((Reverse(evidence(transcribed, traced)?), distance), *transcribed, traced))
        }));
    }
    pairs.sort_by(|left, right| left.0.cmp(&right.0));

    // Agents that start together may have the same tokens, so each turn is in one pair at most.
    let (mut paired, mut repeats) = (HashSet::default(), Vec::new());
    for (_, transcribed, traced) in pairs {
        let ids = [transcribed.turn.turn_id, traced.turn.turn_id];
        if ids.iter().any(|id| paired.contains(id)) {
            continue;
        }
        paired.extend(ids);
        let (repeat, original) = match stops_short(transcribed, traced) {
            true => (transcribed, traced),
            false => (traced, transcribed),
        };
        repeats.push((repeat.turn.turn_id, Cause::below(&original.turn)));
    }
    repeats
}

/// Nothing, unless it is enough. Some transcripts count only the start of a reply's output.
fn evidence(transcribed: &TurnFacts, traced: &TurnFacts) -> Option<Evidence> {
    let session = transcribed.turn.session_id.as_ref();
    let has_same_session = session.is_some() && session == traced.turn.session_id.as_ref();
    let (Some(first), false) = (transcribed.call_tokens.first(), traced.call_tokens.is_empty())
    else {
        // The model has not answered yet, or never did.
        let is_conversation = traced.turn.purpose == Purpose::Conversation;
        return (has_same_session && is_conversation).then(Evidence::default);
    };
    let twin = traced.call_tokens.iter().find(|call| call.input == first.input)?;
    let inputs = HashSet::from_iter(traced.call_tokens.iter().map(|call| call.input));
    let shared = transcribed.call_tokens.iter().filter(|call| inputs.contains(&call.input));
    let found = Evidence {
        has_same_response: transcribed
            .call_marks
            .first()
            .is_some_and(|it| traced.call_marks.contains(it)),
        is_in_conversation: twin.is_conversation,
        has_same_session,
        shared_calls: shared.count(),
        has_same_output: twin.output == first.output,
    };
    let is_enough = found.has_same_response
        || found.has_same_session
        || found.shared_calls > 1
        || found.has_same_output;
    is_enough.then_some(found)
}

/// Whether the traced conversation goes on after the transcript's last call.
fn stops_short(transcribed: &TurnFacts, traced: &TurnFacts) -> bool {
    let calls = Vec::from_iter(traced.call_tokens.iter().filter(|call| call.is_conversation));
    let input = |call: &CallTokens| call.input;
    calls.len() > transcribed.call_tokens.len()
        && calls.last().copied().map(input) != transcribed.call_tokens.last().map(input)
}
