//! Finds the turns that are stored twice: as the agent traced or logged them, and from its transcript.
//!
//! The two seldom have the same calls. A transcript leaves out titles and failed attempts, and may
//! have been read in the middle of the turn. Traces that lack some records may split a turn, or put
//! a subagent's calls in its caller's. So single calls are paired, and then each turn is judged by
//! which of its calls the other side has.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_model::Purpose;
use swarm_model::time::{Nanos, SECOND};

use super::Twin;
use crate::{Basis, CallTokens, Cause, TurnFacts, TurnId};

/// How far apart two records of one instant may be. Both come from one clock.
const SLACK: Nanos = 5 * SECOND;
/// How many of the transcripts' calls or turns that are so near are compared.
const MAX_NEIGHBOURS: usize = 64;

/// A turn, and what it has in common with the turns of the other side.
struct Record<'t> {
    facts: &'t TurnFacts,
    /// For each of its `call_tokens`, whether the other side has that call.
    is_shared: Vec<bool>,
    /// The positions of the other side's turns that have some of its work, the surest first.
    twins: Vec<usize>,
}

/// What shows that two turns are the same work, the weightiest first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Evidence {
    has_same_response: bool,
    is_in_conversation: bool,
    has_same_session: bool,
    /// How many of the transcript's calls have the input tokens and the time of a traced one.
    shared_calls: usize,
    has_same_output: bool,
}

/// The turns that repeat another, and those that take the place of one. The transcript's turn has
/// the text, and so stays unless it stops short. `turns` are in order of start.
///
/// Only the operator can import a transcript, so a verified bot's turn may give way to one.
pub(super) fn find<'t>(turns: impl Iterator<Item = &'t TurnFacts>) -> HashMap<TurnId, Twin> {
    let (mut transcribed, mut traced): (Vec<_>, Vec<_>) =
        turns.map(Record::new).partition(|it| it.facts.is_transcribed);
    if transcribed.is_empty() {
        return HashMap::default();
    }
    pair_by_calls(&mut transcribed, &mut traced);
    pair_by_start(&mut transcribed, &mut traced);

    let is_fuller = Vec::from_iter(traced.iter().map(|it| it.is_fuller_than(&transcribed)));
    let mut originals = HashMap::default();
    for record in &transcribed {
        let fuller = record.twins.iter().find(|at| is_fuller[**at]);
        originals.extend(fuller.map(|at| (record.id(), traced[*at].id())));
    }
    for record in &traced {
        let twin = record.twins.first().map(|at| &transcribed[*at]);
        let twin = twin.or_else(|| record.turn_around(&transcribed)).map(Record::id);
        let original = twin.filter(|id| !originals.contains_key(id));
        originals.extend(original.map(|id| (record.id(), id)));
    }

    let heirs = transcribed.iter().filter_map(|record| {
        let mut repeats = record.twins.iter().map(|at| &traced[*at]);
        let repeat = repeats.find(|it| originals.get(&it.id()) == Some(&record.id()))?;
        let is_outside = |cause: &Cause| originals.get(&cause.turn_id) != Some(&record.id());
        Some((record.id(), Twin::Inherits(repeat.stated_cause().filter(is_outside)?)))
    });
    heirs.chain(originals.iter().map(|(id, original)| (*id, Twin::Repeats(*original)))).collect()
}

/// Agents that start together may have the same tokens, so each call is in one pair at most.
fn pair_by_calls(transcribed: &mut [Record<'_>], traced: &mut [Record<'_>]) {
    let mut by_input = calls(transcribed).into_group_map_by(|(.., call)| call.input);
    by_input.values_mut().for_each(|alike| alike.sort_by_key(|(.., call)| call.end));
    let mut alike_calls = BTreeMap::<_, Vec<_>>::new();
    for (turn, at, call) in calls(traced) {
        let Some(alike) = by_input.get(&call.input) else { continue };
        let first = alike.partition_point(|(.., other)| other.end < call.end - SLACK);
        for (other_turn, other_at, other) in alike[first..].iter().take(MAX_NEIGHBOURS) {
            if other.start <= call.end + SLACK {
                alike_calls.entry((*other_turn, turn)).or_default().push((*other_at, at));
            }
        }
    }

    let ranked = alike_calls.into_iter().filter_map(|((left, right), calls)| {
        let (one, other) = (&transcribed[left], &traced[right]);
        let rank = (Reverse(evidence(one.facts, other.facts, &calls)?), one.distance(other));
        Some((rank, left, right, calls))
    });
    for (_, left, right, calls) in ranked.sorted() {
        let (one, other) = (&mut transcribed[left], &mut traced[right]);
        let mut has_pair = false;
        for (at, other_at) in calls {
            if !one.is_shared[at] && !other.is_shared[other_at] {
                (one.is_shared[at], other.is_shared[other_at], has_pair) = (true, true, true);
            }
        }
        if has_pair {
            one.twins.push(right);
            other.twins.push(left);
        }
    }
}

/// Each call, after the position of its turn and its position in that.
fn calls<'t>(records: &[Record<'t>]) -> impl Iterator<Item = (usize, usize, &'t CallTokens)> {
    records.iter().enumerate().flat_map(|(turn, record)| {
        record.facts.call_tokens.iter().enumerate().map(move |(at, call)| (turn, at, call))
    })
}

/// Nothing, unless it is enough. Some transcripts count only the start of a reply's output.
/// `calls` are the positions of the calls that are alike, in each of the turns.
fn evidence(
    transcribed: &TurnFacts,
    traced: &TurnFacts,
    calls: &[(usize, usize)],
) -> Option<Evidence> {
    let calls_alike = || {
        calls.iter().map(|(at, other)| (transcribed.call_tokens[*at], traced.call_tokens[*other]))
    };
    let responses = HashSet::from_iter(transcribed.call_marks.iter().map(|mark| mark.key));
    let found = Evidence {
        has_same_response: traced.call_marks.iter().any(|mark| responses.contains(&mark.key)),
        is_in_conversation: calls_alike().any(|(_, call)| call.is_conversation),
        has_same_session: has_same_session(transcribed, traced),
        shared_calls: calls.iter().map(|(at, _)| at).unique().count(),
        has_same_output: calls_alike().any(|(one, other)| one.output == other.output),
    };
    let is_enough = found.has_same_response
        || found.has_same_session
        || found.shared_calls > 1
        || found.has_same_output;
    is_enough.then_some(found)
}

fn has_same_session(transcribed: &TurnFacts, traced: &TurnFacts) -> bool {
    let session = transcribed.turn.session_id.as_ref();
    session.is_some() && session == traced.turn.session_id.as_ref()
}

/// Pairs the turns that are left, where the model of one has not answered yet, or never did.
fn pair_by_start(transcribed: &mut [Record<'_>], traced: &mut [Record<'_>]) {
    // Logs give a subagent a session of its own, and its transcript does not.
    let twin = |it: &Record<'_>| Some((it.id(), transcribed[*it.twins.first()?].id()));
    let twins = HashMap::from_iter(traced.iter().filter_map(twin));
    let has_same_caller = |one: &Record<'_>, other: &Record<'_>| {
        let causes = one.stated_cause().zip(other.stated_cause());
        causes.is_some_and(|(one, other)| twins.get(&other.turn_id) == Some(&one.turn_id))
    };
    let mut pairs = Vec::new();
    for (right, other) in traced.iter().enumerate().filter(|(_, it)| it.is_conversation()) {
        let first = transcribed.partition_point(|it| it.start() < other.start() - SLACK);
        let near = (first..).zip(&transcribed[first..]).take(MAX_NEIGHBOURS);
        for (left, one) in near.take_while(|(_, it)| it.start() <= other.start() + SLACK) {
            let is_unanswered = one.is_shared.is_empty();
            let lacks_calls = is_unanswered || other.is_shared.is_empty();
            if lacks_calls && has_same_session(one.facts, other.facts)
                || is_unanswered && has_same_caller(one, other)
            {
                pairs.push((one.distance(other), left, right));
            }
        }
    }
    for (_, left, right) in pairs.into_iter().sorted() {
        if transcribed[left].twins.is_empty() && traced[right].twins.is_empty() {
            transcribed[left].twins.push(right);
            traced[right].twins.push(left);
        }
    }
}

impl<'t> Record<'t> {
    fn new(facts: &'t TurnFacts) -> Self {
        Self { facts, is_shared: vec![false; facts.call_tokens.len()], twins: Vec::new() }
    }

    fn id(&self) -> TurnId {
        self.facts.turn.turn_id
    }

    fn start(&self) -> Nanos {
        self.facts.turn.start_time
    }

    fn distance(&self, other: &Self) -> u64 {
        self.start().abs_diff(other.start())
    }

    fn is_conversation(&self) -> bool {
        self.facts.turn.purpose == Purpose::Conversation
    }

    /// For each call of its conversation, whether the other side has it.
    fn conversation(&self) -> impl Iterator<Item = bool> {
        let calls = self.facts.call_tokens.iter().zip(&self.is_shared);
        calls.filter(|(call, _)| call.is_conversation).map(|(_, is_shared)| *is_shared)
    }

    fn unshared_calls(&self) -> usize {
        self.conversation().filter(|is_shared| !is_shared).count()
    }

    /// Whether fewer calls are lost if this traced turn stays, and its twins give way.
    fn is_fuller_than(&self, transcribed: &[Self]) -> bool {
        let unshared = self.unshared_calls();
        // A few calls before the last shared one are titles and the like, which spans do not mark.
        let goes_on = self.conversation().last() == Some(false);
        let is_mostly_unshared = 2 * unshared > self.conversation().count();
        let of_twins = self.twins.iter().map(|at| transcribed[*at].unshared_calls());
        (goes_on || is_mostly_unshared) && unshared > of_twins.sum()
    }

    /// For a piece of a traced turn that has no model call: the turn of its session that was
    /// running, unless that was asked something else.
    fn turn_around<'r>(&self, transcribed: &'r [Self]) -> Option<&'r Self> {
        let turn = &self.facts.turn;
        if turn.totals.llm_calls > 0 || !self.is_conversation() {
            return None;
        }
        let begun = transcribed.partition_point(|it| it.start() <= self.start());
        transcribed[..begun].iter().rev().take(MAX_NEIGHBOURS).find(|it| {
            let asked = it.facts.turn.message.as_ref().map(|it| it.digest);
            turn.message.as_ref().is_none_or(|message| Some(message.digest) == asked)
                && self.start() <= it.facts.turn.end_time
                && has_same_session(it.facts, self.facts)
        })
    }

    /// The cause that its own records give, and not an earlier inference.
    fn stated_cause(&self) -> Option<Cause> {
        let is_stated = matches!(self.facts.basis, Some(Basis::Parent | Basis::Claim));
        self.facts.turn.cause.filter(|_| is_stated)
    }
}
