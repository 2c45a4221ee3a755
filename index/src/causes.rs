//! Finds the causes that parent ids do not give: first those that a turn names, then the inferred.

use std::collections::BTreeMap;
use std::mem::take;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_model::hermes::HandoffToken;
use swarm_model::time::{MINUTE, Nanos, SECOND};
use swarm_model::{SpanId, TraceId};
use swarm_stitcher::link::{self, MAX_DELAY, MAX_SKEW};
use swarm_stitcher::{Call, Cause, Claim, Link, Turn};

use crate::Result;
use crate::key::{Key, Mark, Token};
use crate::regroup::Traces;
use crate::row::{Row, StoredCall, StoredTurn};
use crate::shelves::ALWAYS;
use crate::update::Update;

/// Links are inferred for the calls of one fixed period at a time, from a fixed window around it.
/// What arrived when can therefore never matter.
const PERIOD: Nanos = 15 * MINUTE;
/// The window holds the calls this far around the period, and every turn that they could cause.
const MARGIN: Nanos = MAX_DELAY + MAX_SKEW;
/// How many of the calls that a token may name are tried, the nearest in time first.
const MAX_NAMED_CALLS: usize = 32;

impl Update<'_> {
    /// Notes that a turn was written or deleted.
    pub(crate) fn turn_changed(&mut self, turn: &Turn) -> Result<()> {
        self.stale.claims.extend(turn.claim.as_ref().map(|_| turn.turn_id));
        self.stale.moved.extend(turn.cause.map(|_| turn.turn_id));
        self.instant_changed(turn.start_time);
        turn.cause.map_or(Ok(()), |cause| self.cause_changed(cause))
    }

    /// Notes that a call was written or deleted.
    pub(crate) fn call_changed(&mut self, call: &Call) {
        self.instant_changed(call.start_time);
        self.stale.senders.insert(call.from_turn_id);
        if let Some(call_id) = &call.tool_call_id {
            let starts = self.stale.tokens.entry(Token::new(&call.from_bot, call_id)).or_default();
            starts.push(around(call.start_time, link::token_reach(call_id)));
        }
    }

    /// Notes that the spans which some turns link to may have come or gone.
    pub(crate) fn wake_links_to(&mut self, traces: &Traces) -> Result<()> {
        if !self.rows.has(Key::Marked(Mark::Linking), ALWAYS)? {
            return Ok(());
        }
        for trace in traces.keys() {
            self.stale.claims.extend(self.rows.turn_ids(Key::LinkingTo(trace.tail()), ALWAYS)?);
        }
        Ok(())
    }

    fn instant_changed(&mut self, instant: Nanos) {
        let periods =
            (instant - 2 * MARGIN).div_euclid(PERIOD)..=(instant + 2 * MARGIN).div_euclid(PERIOD);
        self.stale.periods.extend(periods);
    }

    /// Notes that a turn gained or lost this cause.
    fn cause_changed(&mut self, cause: Cause) -> Result<()> {
        self.stale.senders.extend(is_claim(cause).then_some(cause.turn_id));
        self.touch(cause.turn_id)
    }

    fn set_cause(&mut self, stored: StoredTurn, cause: Option<Cause>) -> Result<()> {
        let old = stored.turn.cause;
        if old == cause {
            return Ok(());
        }
        self.stale.moved.push(stored.turn.turn_id);
        self.revise(stored, |stored| stored.turn.cause = cause);
        old.into_iter().chain(cause).try_for_each(|cause| self.cause_changed(cause))
    }

    pub(crate) fn resolve_claims(&mut self) -> Result<()> {
        self.wake_tokens()?;
        let mut linking = BTreeMap::<_, Vec<_>>::new();
        for turn_id in take(&mut self.stale.claims) {
            let Some(stored) = self.rows.turn(turn_id)?.filter(|stored| !stored.is_nested) else {
                continue;
            };
            match &stored.turn.claim {
                Some(Claim::Token(token)) => {
                    let cause = self.named_by(token, &stored.turn)?;
                    self.set_cause(stored, cause)?;
                }
                Some(Claim::SpanLink(trace, span)) => {
                    linking.entry(*trace).or_default().push((*span, stored));
                }
                None => {}
            }
        }
        linking.into_iter().try_for_each(|(trace, turns)| self.resolve_links_to(trace, turns))?;
        self.mark_claimed_calls()
    }

    fn wake_tokens(&mut self) -> Result<()> {
        let join = |a: Range<Nanos>, b: Range<Nanos>| {
            if b.start <= a.end { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) }
        };
        for (token, starts) in take(&mut self.stale.tokens) {
            for starts in starts.into_iter().sorted_by_key(|it| it.start).coalesce(join) {
                self.stale.claims.extend(self.rows.turn_ids(Key::Bearing(token), starts)?);
            }
        }
        Ok(())
    }

    fn named_by(&self, token: &HandoffToken, turn: &Turn) -> Result<Option<Cause>> {
        let key = Key::CallsNamed(Token::new(&token.from_bot, &token.tool_call_id));
        let within = |reach, limit| {
            self.rows.pick(key, around(turn.start_time, reach), limit, |row| row.call().cloned())
        };
        let reach = link::token_reach(&token.tool_call_id);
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
        calls.sort_by_key(|stored| {
            (stored.call.start_time.abs_diff(turn.start_time), stored.place())
        });
        let calls = calls.into_iter().map(|stored| stored.call);
        let nearest = Vec::from_iter(calls.take(MAX_NAMED_CALLS));
        Ok(link::by_token(token, turn, &nearest).map(|call| cause_at(call, Link::Token)))
    }

    /// Each of `linking` is a span of the trace, and a turn with a span link to it.
    fn resolve_links_to(
        &mut self,
        trace: TraceId,
        linking: Vec<(SpanId, StoredTurn)>,
    ) -> Result<()> {
        let turns = self.rows.turns_of_trace(trace)?;
        let turn_of = HashMap::from_iter(turns.iter().flat_map(|stored| {
            stored
                .members()
                .into_iter()
                .flat_map(|member| member.records)
                .map(|seq| (seq, &stored.turn))
        }));
        let heads =
            self.snapshot.heads(&Vec::from_iter(turn_of.keys().copied().sorted_unstable()))?;
        let spans = swarm_stitcher::merge(heads.iter().collect());
        let by_id = HashMap::from_iter(spans.iter().map(|span| (span.head.span_id, span)));
        for (span_id, stored) in linking {
            let turn = &stored.turn;
            let cause = by_id
                .get(&span_id)
                .and_then(|span| link::by_span_link(turn, turn_of[&span.first_record], &span.head));
            // A cause that was inferred in place of the link is not this stage's to take away.
            if cause.is_some()
                || turn.cause.is_some_and(|old| old.link.is_none_or(|link| link == Link::Context))
            {
                self.instant_changed(turn.start_time);
                self.set_cause(stored, cause)?;
            }
        }
        Ok(())
    }

    /// Takes the calls that a turn names out of inference, and puts the others back.
    fn mark_claimed_calls(&mut self) -> Result<()> {
        for sender in take(&mut self.stale.senders) {
            let calls = self.rows.calls(Key::CallsOf(sender), ALWAYS)?;
            if calls.is_empty() {
                continue;
            }
            let claim = |row: &Row| row.turn()?.turn.cause.filter(|cause| is_claim(*cause));
            let claims = self.rows.pick(Key::CausedBy(sender), ALWAYS, usize::MAX, claim)?;
            let claimed = HashSet::from_iter(claims.iter().map(|cause| cause.span_id));
            for stored in calls {
                let is_claimed = claimed.contains(&stored.call.call_span_id);
                if is_claimed != stored.is_claimed {
                    self.instant_changed(stored.call.start_time);
                    self.stale.inferred.extend(stored.inferred_turn);
                    let call = Call { link: Link::None, evidence: String::new(), ..stored.call };
                    self.rows.put(StoredCall { call, inferred_turn: None, is_claimed });
                }
            }
        }
        Ok(())
    }

    pub(crate) fn infer_links(&mut self) -> Result<()> {
        for period in take(&mut self.stale.periods) {
            self.infer_period(period * PERIOD..(period + 1) * PERIOD)?;
        }
        for turn_id in take(&mut self.stale.inferred) {
            let Some(stored) = self.rows.turn(turn_id)?.filter(StoredTurn::is_uncaused) else {
                continue;
            };
            let cause = match &self.rows.calls(Key::CallsTo(turn_id), ALWAYS)?[..] {
                [StoredCall { call, .. }] => Some(cause_at(call, call.link)),
                // Two periods, which saw different windows, disagree.
                _ => None,
            };
            self.set_cause(stored, cause)?;
        }
        Ok(())
    }

    fn infer_period(&mut self, period: Range<Nanos>) -> Result<()> {
        if !self.rows.has(Key::Marked(Mark::Unclaimed), period.clone())? {
            return Ok(());
        }
        let call_window = period.start - MARGIN..period.end + MARGIN;
        let turn_window = call_window.start - MAX_SKEW..call_window.end + MARGIN;
        let rows = self.rows.starting(turn_window, |row| match row {
            Row::Turn(stored) => stored.is_uncaused(),
            Row::Call(it) => !it.is_claimed && call_window.contains(&it.call.start_time),
        })?;
        let calls = || rows.iter().filter_map(Row::call);
        let is_own = |stored: &StoredCall| period.contains(&stored.call.start_time);
        let inferences = link::infer(
            &Vec::from_iter(calls().map(|stored| &stored.call)),
            &Vec::from_iter(rows.iter().filter_map(Row::turn).map(|stored| &stored.turn)),
        );
        for (stored, now) in calls().zip(inferences).filter(|(stored, _)| is_own(stored)) {
            let StoredCall { call, inferred_turn: was, .. } = stored;
            if (call.link, &call.evidence, *was) == (now.link, &now.evidence, now.to_turn_id) {
                // A turn that was written again has lost its cause.
                self.stale.inferred.extend(was.filter(|turn_id| self.written.contains(turn_id)));
                continue;
            }
            self.stale.inferred.extend(was.iter().chain(&now.to_turn_id));
            self.touch(call.from_turn_id)?;
            let call = Call { link: now.link, evidence: now.evidence, ..call.clone() };
            self.rows.put(StoredCall { call, inferred_turn: now.to_turn_id, is_claimed: false });
        }
        Ok(())
    }
}

/// Whether the turn itself names this cause.
fn is_claim(cause: Cause) -> bool {
    cause.link.is_some_and(|link| link <= Link::Token)
}

fn around(instant: Nanos, reach: Nanos) -> Range<Nanos> {
    instant - reach..instant.saturating_add(reach + 1)
}

fn cause_at(call: &Call, link: Link) -> Cause {
    Cause { turn_id: call.from_turn_id, span_id: call.call_span_id, link: Some(link) }
}
