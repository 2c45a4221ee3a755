//! Finds the cause that a turn itself names: by a token, a span link, a ticket or its session.

use std::ops::Range;

use swarm_model::handoff::HandoffToken;
use swarm_model::time::{HOUR, LATEST, MINUTE, Nanos, SECOND};
use swarm_model::{Head, Kind, Purpose, Source, SpanId, TraceId, bot};

use crate::link::{Likeness, MAX_DELAY, MAX_SKEW};
use crate::{CallFacts, CallName, Cause, Claim, Link, Turn, TurnFacts, TurnStatus};

/// How many of the calls that have one name are tried, the nearest in time first.
const MAX_NAMED_CALLS: usize = 32;
/// How many traces of plumbing a span link is followed through.
pub const MAX_PLUMBING_HOPS: usize = 16;
/// How long before a turn the one that it follows may have begun.
pub const THREAD_REACH: Nanos = 6 * HOUR;
/// After this much silence, what is said in a room starts a new conversation.
const ROOM_PAUSE: Nanos = 10 * MINUTE;

/// What has been concluded so far. Periods bound when the results start.
pub trait Known {
    type Error;

    /// Any `limit` of the calls that have a name.
    fn calls_named(
        &self,
        name: CallName,
        starts: Range<Nanos>,
        limit: usize,
    ) -> Result<Vec<CallFacts>, Self::Error>;

    fn turns_in_thread(&self, thread: u64, starts: Range<Nanos>) -> Result<Vec<Turn>, Self::Error>;

    fn span(&self, trace: TraceId, span: SpanId) -> Result<Option<LinkedSpan>, Self::Error>;

    /// Whether a verified bot has a turn that another of its processes did.
    fn has_other_instance(
        &self,
        bot: &str,
        instance: u64,
        starts: Range<Nanos>,
    ) -> Result<bool, Self::Error>;
}

/// A span that a span link points at, and its turn.
#[derive(Clone, Debug)]
pub struct LinkedSpan {
    pub turn: TurnFacts,
    pub head: Head,
}

impl Claim {
    /// The name of the call that it points at, if it points at one.
    pub fn call_name(&self) -> Option<CallName> {
        match self {
            Self::Token(token) => Some(CallName::within_bot(&token.from_bot, &token.tool_call_id)),
            Self::Result(name) | Self::Assignment(name) => Some(*name),
            Self::Routine { call, .. } => Some(*call),
            Self::SpanLink(..) | Self::Afterthought | Self::Room(_) => None,
        }
    }
}

/// The instants at which a turn that claims this call may start.
pub fn claimants_start(call: &CallFacts) -> Range<Nanos> {
    let call_id = call.call.tool_call_id.as_deref().unwrap_or_default();
    around(call.call.start_time, if call.ticket.is_some() { LATEST } else { reach(call_id) })
}

/// Whether a cause means that the turn names its call, which is then left out of inference.
pub fn claims_call(cause: Cause) -> bool {
    cause.link.is_some_and(|link| link <= Link::Token)
}

/// The cause that a turn's claim gives.
pub fn resolve<K: Known>(facts: &TurnFacts, known: &K) -> Result<Option<Cause>, K::Error> {
    let turn = &facts.turn;
    let Some(claim) = facts.claim.as_ref().filter(|_| !facts.is_plumbing()) else {
        return Ok(None);
    };
    let named = |reach| match claim.call_name() {
        Some(name) => nearest_calls(name, turn, reach, known),
        None => Ok(Vec::new()),
    };
    Ok(match claim {
        Claim::Token(token) => by_token(token, turn, &named(reach(&token.tool_call_id))?),
        Claim::Result(_) => {
            let is_in_reach = |it: &&CallFacts| claimants_start(it).contains(&turn.start_time);
            let call = named(LATEST)?.iter().find(is_in_reach).map(|it| it.call.as_cause(None));
            call.map(|cause| Cause { takes_over: true, ..cause })
        }
        Claim::Routine { .. } => None,
        Claim::Assignment(_) => by_assignment(turn, named(LATEST)?),
        Claim::SpanLink(trace, span) => by_span_link(turn, (*trace, *span), known)?,
        Claim::Afterthought => previous_in_thread(facts, known)?.map(|it| Cause::below(it.turn_id)),
        Claim::Room(_) => previous_in_thread(facts, known)?
            .filter(|previous| turn.start_time - previous.end_time <= ROOM_PAUSE)
            .map(|previous| Cause { takes_over: true, ..Cause::below(previous.turn_id) }),
    })
}

/// The name of a turn's routine: the latest that it was given before the turn, else the next.
pub fn routine<K: Known>(facts: &TurnFacts, known: &K) -> Result<Option<String>, K::Error> {
    let turn = &facts.turn;
    let Some(Claim::Routine { call, guessed_name }) = &facts.claim else {
        return Ok(turn.routine.clone());
    };
    let calls = nearest_calls(*call, turn, LATEST, known)?.into_iter().map(|it| it.call);
    let namings = calls.filter_map(|call| Some((call.start_time > turn.start_time, call.message?)));
    let name = namings.min_by_key(|(is_later, _)| *is_later).map(|(_, name)| name);
    Ok(Some(name.map_or(guessed_name.as_str().into(), |name| name.excerpt().into())))
}

/// The status of a turn that is open: interrupted, if its bot has been started again since.
pub fn status_of_open<K: Known>(facts: &TurnFacts, known: &K) -> Result<TurnStatus, K::Error> {
    let since = facts.turn.end_time..Nanos::MAX;
    let restarted = facts.instance.map(|own| known.has_other_instance(&facts.turn.bot, own, since));
    Ok(match restarted.transpose()? {
        Some(true) => TurnStatus::Interrupted,
        _ => TurnStatus::Incomplete,
    })
}

/// The nearest first.
fn nearest_calls<K: Known>(
    name: CallName,
    turn: &Turn,
    reach: Nanos,
    known: &K,
) -> Result<Vec<CallFacts>, K::Error> {
    let within = |reach, limit| known.calls_named(name, around(turn.start_time, reach), limit);
    let mut calls = within(reach, MAX_NAMED_CALLS)?;
    if calls.len() == MAX_NAMED_CALLS {
        // Some models give every call one id. Its nearest uses are sought in widening windows.
        for window in std::iter::successors(Some(SECOND), |last| Some(last.saturating_mul(4))) {
            calls = within(window.min(reach), usize::MAX)?;
            if calls.len() >= MAX_NAMED_CALLS {
                break;
            }
        }
    }
    calls.sort_by_key(|it| (it.call.start_time.abs_diff(turn.start_time), it.id()));
    calls.truncate(MAX_NAMED_CALLS);
    calls.retain(|it| it.call.from_turn_id != turn.turn_id);
    Ok(calls)
}

fn by_token(token: &HandoffToken, turn: &Turn, calls: &[CallFacts]) -> Option<Cause> {
    // Some models use one call id again and again, and some producers have no id for a turn.
    let doubts = |facts: &CallFacts| {
        let from_turn = facts.contested_turn_id.unwrap_or(facts.call.from_turn_id);
        let is_other_turn = token.from_turn.is_some_and(|named| named != from_turn);
        let text = Likeness::of_excerpts(facts.call.message.as_ref(), turn.message.as_ref());
        let had_ended = facts.call.awaited_end().is_some_and(|end| end < turn.start_time);
        (is_other_turn, text == Likeness::Different, had_ended)
    };
    // Whoever holds a bot's key can write a token, so the call must name that bot too.
    let best = calls.iter().filter(|it| it.call.may_go_to(turn)).min_by_key(|it| doubts(it))?;
    let (is_other_turn, is_other_text, had_ended) = doubts(best);
    // A person may go on with a handoff's session, and that is a request of its own.
    let is_long_over = best.call.awaited_end().is_some_and(|end| end + MAX_SKEW < turn.start_time);
    if is_long_over && is_other_text {
        return None;
    }
    let is_named_turn = token.from_turn.is_some() && !is_other_turn;
    let is_named_call = is_unique(&token.tool_call_id) && !(is_other_turn && is_other_text);
    // The true call may be lost or late, while another with its id is not.
    let is_in_time = (-MAX_SKEW..=MAX_DELAY).contains(&(turn.start_time - best.call.start_time));
    let is_beyond_doubt = is_in_time && !(is_other_turn || is_other_text || had_ended);
    (is_named_turn || is_named_call || is_beyond_doubt)
        .then(|| best.call.as_cause(Some(Link::Token)))
}

/// Any bot can claim to have filed a task, so the verified bot that said so first is believed.
fn by_assignment(turn: &Turn, mut calls: Vec<CallFacts>) -> Option<Cause> {
    calls.retain(|it| it.call.may_go_to(turn) && it.call.start_time <= turn.start_time + MAX_SKEW);
    let first = calls.iter().filter(|it| it.arrival.is_some()).min_by_key(|it| it.arrival);
    let is_believed =
        |it: &&CallFacts| first.is_none_or(|first| first.call.from_bot == it.call.from_bot);
    Some(calls.iter().find(is_believed)?.call.as_cause(Some(Link::Token)))
}

/// How far in time from a turn the call with this id is looked for.
fn reach(tool_call_id: &str) -> Nanos {
    if is_unique(tool_call_id) { LATEST } else { HOUR }
}

/// Whether a tool call id is long enough to be random, unlike `call_0`.
pub(crate) fn is_unique(tool_call_id: &str) -> bool {
    tool_call_id.len() >= 20
}

/// A framework's runtime may carry the work through several traces of its own on the way.
fn by_span_link<K: Known>(
    turn: &Turn,
    (mut trace, mut span): (TraceId, SpanId),
    known: &K,
) -> Result<Option<Cause>, K::Error> {
    for _ in 0..MAX_PLUMBING_HOPS {
        let Some(linked) = known.span(trace, span)? else { break };
        if !linked.turn.is_plumbing() {
            return Ok(cause_at_link(turn, &linked));
        }
        let Some(Claim::SpanLink(next_trace, next_span)) = linked.turn.claim else { break };
        (trace, span) = (next_trace, next_span);
    }
    Ok(None)
}

fn cause_at_link(turn: &Turn, LinkedSpan { turn: from, head }: &LinkedSpan) -> Option<Cause> {
    let from = &from.turn;
    let slack = if from.trace_id == turn.trace_id { 0 } else { MAX_SKEW };
    let is_measured = !(turn.time_estimated || head.time_estimated);
    if from.turn_id == turn.turn_id || is_measured && head.start() > turn.start_time + slack {
        return None;
    }
    let is_same_bot = bot::is_same(&from.bot, &turn.bot);
    let is_same_session = turn.session_id.is_some() && turn.session_id == from.session_id;
    let brings_result = is_same_bot
        && is_same_session
        && head.kind == Kind::Tool
        && head.source != Source::Atif
        && head.end() <= turn.start_time;
    // A runtime passes control on with a message, which the turn sends as it ends.
    let follows_at_once = !head.is_work()
        && head.span_id != from.turn_id
        && from.is_complete()
        && (0..=SECOND).contains(&(turn.start_time - from.end_time))
        && (0..=SECOND).contains(&(from.end_time - head.start()));
    let is_handoff = !brings_result && (head.kind == Kind::Tool || !is_same_bot);
    // Otherwise a link within one bot only points at earlier work. ATIF's are all causes.
    (is_handoff || brings_result || follows_at_once || head.source == Source::Atif).then_some(
        Cause {
            turn_id: from.turn_id,
            span_id: head.span_id,
            link: is_handoff.then_some(Link::Context),
            takes_over: brings_result || follows_at_once,
        },
    )
}

fn previous_in_thread<K: Known>(facts: &TurnFacts, known: &K) -> Result<Option<Turn>, K::Error> {
    let Some(thread) = facts.thread() else { return Ok(None) };
    let start = facts.turn.start_time;
    // A busy thread has many turns within reach, and the one before is nearly always close.
    for reach in [SECOND, 10 * SECOND, MINUTE, 10 * MINUTE, HOUR, THREAD_REACH] {
        let earlier = known.turns_in_thread(thread, start - reach..start)?.into_iter();
        let conversation = earlier.filter(|turn| turn.purpose == Purpose::Conversation);
        if let Some(previous) = conversation.max_by_key(|turn| (turn.start_time, turn.turn_id)) {
            return Ok(Some(previous));
        }
    }
    Ok(None)
}

fn around(instant: Nanos, reach: Nanos) -> Range<Nanos> {
    instant - reach..instant.saturating_add(reach + 1)
}
