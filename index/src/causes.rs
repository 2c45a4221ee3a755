//! Finds the causes that parent ids do not give: first those that a turn names, then the inferred.

use std::collections::BTreeMap;
use std::mem::take;

use foldhash::HashMap;
use itertools::Itertools;
use swarm_model::time::{MINUTE, Nanos};
use swarm_model::{SpanId, TraceId};
use swarm_stitcher::link::{self, MAX_DELAY, MAX_SKEW};
use swarm_stitcher::{Call, Cause, Claim, Link, Turn};

use crate::Result;
use crate::regroup::Traces;
use crate::rows::{self, sql};
use crate::update::Update;

/// Links are inferred for the calls of one fixed period at a time, from a fixed window around it.
/// What arrived when can therefore never matter.
const PERIOD: Nanos = 15 * MINUTE;
/// The window holds the calls this far around the period, and every turn that they could cause.
const MARGIN: Nanos = MAX_DELAY + MAX_SKEW;

const UNCLAIMED_CALLS: &str = "start >= ? AND start < ? AND NOT EXISTS (
    SELECT 1 FROM turns WHERE cause_turn = from_turn AND cause_span = span
    AND cause_link IN ('context', 'token')) ORDER BY start, span, from_turn";
const UNCAUSED: &str = "token_key IS NULL AND NOT nested AND form != 'denial'
    AND (cause_turn IS NULL OR cause_link IN ('content', 'timing'))";

impl Update<'_> {
    /// Notes that a turn was written or deleted.
    pub(crate) fn turn_changed(&mut self, turn: &Turn) -> Result<()> {
        self.stale.claims.extend(turn.claim.as_ref().map(|_| turn.turn_id));
        self.stale.moved.extend(turn.cause.map(|_| turn.turn_id));
        self.instant_changed(turn.start_time);
        turn.cause.map_or(Ok(()), |cause| self.cause_changed(cause))
    }

    /// Notes that a call was written or deleted.
    pub(crate) fn call_changed(&mut self, call: &Call) -> Result<()> {
        self.instant_changed(call.start_time);
        if let Some(call_id) = &call.tool_call_id {
            let (key, reach) =
                (rows::token_key(&call.from_bot, call_id), link::token_reach(call_id));
            let naming =
                "SELECT id FROM turns WHERE token_key = ?1 AND start BETWEEN ?2 - ?3 AND ?2 + ?3";
            self.stale.claims.extend(rows::ids(&self.db, naming, [key, call.start_time, reach])?);
        }
        Ok(())
    }

    /// Notes that the spans which some turns link to may have come or gone.
    pub(crate) fn wake_links_to(&mut self, traces: &Traces) -> Result<()> {
        if rows::ids(&self.db, "SELECT id FROM turns WHERE link_tail IS NOT NULL LIMIT 1", [])?
            .is_empty()
        {
            return Ok(());
        }
        for trace in traces.keys() {
            let linking = rows::ids(
                &self.db,
                "SELECT id FROM turns WHERE link_tail = ?",
                [sql(trace.tail())],
            )?;
            self.stale.claims.extend(linking);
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
        if cause.link.is_some_and(|link| link <= Link::Token) {
            let starts = "SELECT start FROM calls WHERE from_turn = ? AND span = ?";
            for start in
                rows::select(&self.db, starts, [sql(cause.turn_id), sql(cause.span_id)], |row| {
                    row.get(0)
                })?
            {
                self.instant_changed(start);
            }
        }
        self.touch(cause.turn_id)
    }

    fn set_cause(&mut self, turn: &Turn, cause: Option<Cause>) -> Result<()> {
        if turn.cause == cause {
            return Ok(());
        }
        let values = (
            cause.map(|cause| sql(cause.turn_id)),
            cause.map(|cause| sql(cause.span_id)),
            cause.and_then(|cause| cause.link).map(Link::name),
            sql(turn.turn_id),
        );
        rows::run(
            &self.db,
            "UPDATE turns SET cause_turn = ?, cause_span = ?, cause_link = ? WHERE id = ?",
            values,
        )?;
        self.stale.moved.insert(turn.turn_id);
        turn.cause.into_iter().chain(cause).try_for_each(|cause| self.cause_changed(cause))?;
        self.touch(turn.turn_id)
    }

    pub(crate) fn resolve_claims(&mut self) -> Result<()> {
        let mut linking = BTreeMap::<_, Vec<_>>::new();
        for turn_id in take(&mut self.stale.claims) {
            let Some(stored) = rows::turn(&self.db, turn_id)?.filter(|stored| !stored.is_nested)
            else {
                continue;
            };
            let turn = stored.turn;
            let cause = match &turn.claim {
                Some(Claim::Token(token)) => {
                    let key = rows::token_key(&token.from_bot, &token.tool_call_id);
                    let named = "token_key = ?1 AND start BETWEEN ?2 - ?3 AND ?2 + ?3
                                 ORDER BY abs(start - ?2), span LIMIT 32";
                    let reach = link::token_reach(&token.tool_call_id);
                    let calls = rows::calls(&self.db, named, [key, turn.start_time, reach])?;
                    let calls = Vec::from_iter(calls.into_iter().map(|(call, _)| call));
                    link::by_token(token, &turn, &calls).map(|call| cause_at(call, Link::Token))
                }
                Some(Claim::SpanLink(trace, span)) => {
                    linking.entry(*trace).or_default().push((*span, turn));
                    continue;
                }
                None => continue,
            };
            self.set_cause(&turn, cause)?;
        }
        linking.into_iter().try_for_each(|(trace, turns)| self.resolve_links_to(trace, &turns))
    }

    /// Each of `linking` is a span of the trace, and a turn with a span link to it.
    fn resolve_links_to(&mut self, trace: TraceId, linking: &[(SpanId, Turn)]) -> Result<()> {
        let turns =
            rows::turns(&self.db, "trace_head = ? AND trace_tail = ?", rows::halves(trace))?;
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
        for (span_id, turn) in linking {
            let cause = by_id
                .get(span_id)
                .and_then(|span| link::by_span_link(turn, turn_of[&span.first_record], &span.head));
            // A cause that was inferred in place of the link is not this stage's to take away.
            if cause.is_some()
                || turn.cause.is_some_and(|old| old.link.is_none_or(|link| link == Link::Context))
            {
                self.instant_changed(turn.start_time);
                self.set_cause(turn, cause)?;
            }
        }
        Ok(())
    }

    pub(crate) fn infer_links(&mut self) -> Result<()> {
        for period in take(&mut self.stale.periods) {
            self.infer_period(period * PERIOD)?;
        }
        for turn_id in take(&mut self.stale.inferred) {
            let free = rows::turns(&self.db, &format!("id = ? AND {UNCAUSED}"), [sql(turn_id)])?;
            let cause = match &rows::calls(&self.db, "inferred_turn = ?", [sql(turn_id)])?[..] {
                [(call, _)] => Some(cause_at(call, call.link)),
                // Two periods, which saw different windows, disagree.
                _ => None,
            };
            free.iter().try_for_each(|stored| self.set_cause(&stored.turn, cause))?;
        }
        Ok(())
    }

    fn infer_period(&mut self, start: Nanos) -> Result<()> {
        let end = start + PERIOD;
        self.release_claimed_calls(start, end)?;
        let calls = rows::calls(&self.db, UNCLAIMED_CALLS, [start - MARGIN, end + MARGIN])?;
        let is_own = |call: &Call| (start..end).contains(&call.start_time);
        if !calls.iter().any(|(call, _)| is_own(call)) {
            return Ok(());
        }
        let condition = format!("start >= ? AND start < ? AND {UNCAUSED} ORDER BY start, id");
        let turns =
            rows::turns(&self.db, &condition, [start - MARGIN - MAX_SKEW, end + 2 * MARGIN])?;
        let inferences = link::infer(
            &Vec::from_iter(calls.iter().map(|(call, _)| call)),
            &Vec::from_iter(turns.iter().map(|stored| &stored.turn)),
        );
        for ((call, was), now) in calls.iter().zip(inferences).filter(|((call, _), _)| is_own(call))
        {
            if (call.link, &call.evidence, *was) != (now.link, &now.evidence, now.to_turn_id) {
                self.set_inference(call, now.link, &now.evidence, now.to_turn_id)?;
                self.stale.inferred.extend(was.iter().chain(&now.to_turn_id));
            } else {
                // A turn that was written again has lost its cause.
                self.stale.inferred.extend(was.filter(|turn_id| self.written.contains(turn_id)));
            }
        }
        Ok(())
    }

    /// Forgets what was inferred for the calls that a turn has since named.
    fn release_claimed_calls(&mut self, start: Nanos, end: Nanos) -> Result<()> {
        let condition = UNCLAIMED_CALLS.replace("NOT EXISTS", "evidence != '' AND EXISTS");
        for (call, was) in rows::calls(&self.db, &condition, [start, end])? {
            self.set_inference(&call, Link::None, "", None)?;
            self.stale.inferred.extend(was);
        }
        Ok(())
    }

    fn set_inference(
        &mut self,
        call: &Call,
        link: Link,
        evidence: &str,
        turn: Option<SpanId>,
    ) -> Result<()> {
        let statement = "UPDATE calls SET link = ?, evidence = ?, inferred_turn = ? WHERE from_turn = ? AND span = ?";
        let values =
            (link.name(), evidence, turn.map(sql), sql(call.from_turn_id), sql(call.call_span_id));
        rows::run(&self.db, statement, values)?;
        self.touch(call.from_turn_id)
    }
}

fn cause_at(call: &Call, link: Link) -> Cause {
    Cause { turn_id: call.from_turn_id, span_id: call.call_span_id, link: Some(link) }
}
