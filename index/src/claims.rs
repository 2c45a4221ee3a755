//! Keeps the causes that turns name up to date, as what they name comes and goes.

use std::cell::RefCell;
use std::mem::take;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_model::time::Nanos;
use swarm_model::{Head, SpanId, TraceId};
use swarm_stitcher::claims::{self, Known, LinkedSpan, MAX_PLUMBING_HOPS};
use swarm_stitcher::{Basis, CallFacts, CallName, Turn, TurnFacts};

use crate::key::{Key, Mark};
use crate::row::{Row, StoredTurn};
use crate::shelves::ALWAYS;
use crate::update::Update;
use crate::{Error, Result, spans};

const TRACES_REMEMBERED: usize = 256;

impl Update<'_> {
    pub(crate) fn resolve_claims(&mut self) -> Result<()> {
        self.wake_claimants()?;
        self.wake_linking_turns()?;
        self.wake_following_turns()?;
        self.wake_open_turns()?;
        let traces = RefCell::default();
        for turn_id in take(&mut self.stale.claims) {
            let Some(stored) = self.rows.turn(turn_id)? else { continue };
            let (facts, known) = (&stored.facts, Lookup { update: self, traces: &traces });
            let status =
                facts.is_open.then(|| claims::status_of_open(facts, &known)).transpose()?;
            let cause = if stored.is_nested() { None } else { claims::resolve(facts, &known)? };
            let routine = claims::routine(facts, &known)?;
            let mut stored = stored;
            if routine != stored.facts.turn.routine {
                stored.facts.turn.routine = routine;
                self.revise(stored.clone());
            }
            if let Some(status) = status.filter(|status| *status != stored.facts.turn.status) {
                stored.facts.turn.status = status;
                self.instant_changed(stored.facts.turn.start_time);
                self.revise(stored.clone());
            }
            // A cause that was inferred in place of the claim is not this stage's to take away.
            if cause.is_some() || stored.facts.basis == Some(Basis::Claim) {
                if cause != stored.facts.turn.cause {
                    self.instant_changed(stored.facts.turn.start_time);
                }
                self.set_cause(stored, cause.map(|cause| (cause, Basis::Claim)))?;
            }
        }
        self.mark_claimed_calls()
    }

    fn wake_claimants(&mut self) -> Result<()> {
        for (name, starts) in take(&mut self.stale.call_names) {
            for starts in joined(starts) {
                self.stale.claims.extend(self.rows.turn_ids(Key::Claiming(name), starts)?);
            }
        }
        Ok(())
    }

    /// A link into plumbing is followed further, so whatever links to a woken plumbing turn wakes too.
    fn wake_linking_turns(&mut self) -> Result<()> {
        let mut traces = take(&mut self.stale.traces);
        if !self.rows.has(Key::Marked(Mark::Linking), ALWAYS)? {
            return Ok(());
        }
        let mut seen = HashSet::default();
        for _ in 0..=MAX_PLUMBING_HOPS {
            for trace in take(&mut traces).into_iter().filter(|trace| seen.insert(*trace)) {
                let brief = |row: &Row| {
                    let facts = &row.turn()?.facts;
                    Some((facts.turn.turn_id, facts.is_plumbing().then_some(facts.turn.trace_id)))
                };
                for (turn_id, plumbing) in
                    self.rows.pick(Key::LinkingTo(trace.tail()), ALWAYS, usize::MAX, brief)?
                {
                    self.stale.claims.insert(turn_id);
                    traces.extend(plumbing);
                }
            }
        }
        Ok(())
    }

    fn wake_following_turns(&mut self) -> Result<()> {
        let threads = take(&mut self.stale.threads);
        if !self.rows.has(Key::Marked(Mark::Following), ALWAYS)? {
            return Ok(());
        }
        for (thread, starts) in threads {
            for starts in joined(starts) {
                self.stale.claims.extend(self.rows.turn_ids(Key::FollowingIn(thread), starts)?);
            }
        }
        Ok(())
    }

    /// A turn of a new process interrupts those that the old one left open, until it is removed.
    fn wake_open_turns(&mut self) -> Result<()> {
        for (bot, instance) in take(&mut self.stale.instances) {
            let of_other = |row: &Row| {
                row.turn().filter(|it| it.facts.instance != Some(instance)).map(StoredTurn::id)
            };
            self.stale.claims.extend(self.rows.pick(
                Key::RunningIn(bot),
                ALWAYS,
                usize::MAX,
                of_other,
            )?);
        }
        let mut periods = take(&mut self.stale.lost_work);
        periods.extend(self.is_removal.then_some(ALWAYS));
        for starts in joined(periods) {
            self.stale.claims.extend(self.rows.turn_ids(Key::Marked(Mark::Abandoned), starts)?);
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
            let claim = |row: &Row| {
                // A cause that was inherited from a twin is inferred, and so comes after this.
                let facts =
                    Some(&row.turn()?.facts).filter(|it| it.basis != Some(Basis::Repeat))?;
                facts.turn.cause.filter(|cause| claims::claims_call(*cause))
            };
            let claims = self.rows.pick(Key::CausedBy(sender), ALWAYS, usize::MAX, claim)?;
            let claimed = HashSet::from_iter(claims.iter().map(|cause| cause.span_id));
            for mut facts in calls.into_iter().filter(|facts| !facts.is_discovered()) {
                let is_claimed = claimed.contains(&facts.call.call_span_id);
                if is_claimed != facts.is_claimed {
                    self.instant_changed(facts.call.start_time);
                    self.stale.inferred.extend(facts.inferred_turn);
                    facts.set_claimed(is_claimed);
                    self.revise_call(facts)?;
                }
            }
        }
        Ok(())
    }
}

/// Makes one period of those that overlap.
fn joined(periods: Vec<Range<Nanos>>) -> impl Iterator<Item = Range<Nanos>> {
    periods.into_iter().sorted_by_key(|period| period.start).coalesce(|left, right| {
        if right.start <= left.end {
            Ok(left.start..left.end.max(right.end))
        } else {
            Err((left, right))
        }
    })
}

struct Lookup<'u, 'a> {
    update: &'u Update<'a>,
    /// Many turns may link into one trace, whose heads are then read once.
    traces: &'u RefCell<HashMap<TraceId, TraceSpans>>,
}

struct TraceSpans {
    turns: Vec<TurnFacts>,
    /// Each with the position of its turn.
    heads: HashMap<SpanId, (usize, Head)>,
}

impl Lookup<'_, '_> {
    fn read_trace(&self, trace: TraceId) -> Result<TraceSpans> {
        let mut turns = self.update.rows.turns_of_trace(trace)?;
        turns.sort_by_key(|stored| (stored.facts.turn.start_time, stored.id()));
        let spans = spans::turn_spans(
            self.update.snapshot,
            turns.iter().map(StoredTurn::members).collect(),
        )?;
        // Where two turns have one span id, the earlier is entered last, and so stays.
        let heads = spans.into_iter().enumerate().rev().flat_map(|(turn, spans)| {
            spans.into_iter().map(move |span| (span.head.span_id, (turn, span.head)))
        });
        Ok(TraceSpans {
            heads: heads.collect(),
            turns: turns.into_iter().map(|it| it.facts).collect(),
        })
    }
}

impl Known for Lookup<'_, '_> {
    type Error = Error;

    fn calls_named(
        &self,
        name: CallName,
        starts: Range<Nanos>,
        limit: usize,
    ) -> Result<Vec<CallFacts>> {
        self.update.rows.pick(Key::CallsNamed(name), starts, limit, |row| row.call().cloned())
    }

    fn turns_in_thread(&self, thread: u64, starts: Range<Nanos>) -> Result<Vec<Turn>> {
        let turn = |row: &Row| Some(row.turn()?.facts.turn.clone());
        self.update.rows.pick(Key::InThread(thread), starts, usize::MAX, turn)
    }

    fn span(&self, trace: TraceId, span: SpanId) -> Result<Option<LinkedSpan>> {
        let mut traces = self.traces.borrow_mut();
        if !traces.contains_key(&trace) {
            if traces.len() == TRACES_REMEMBERED {
                traces.clear();
            }
            traces.insert(trace, self.read_trace(trace)?);
        }
        let TraceSpans { turns, heads } = &traces[&trace];
        Ok(heads
            .get(&span)
            .map(|(turn, head)| LinkedSpan { turn: turns[*turn].clone(), head: head.clone() }))
    }

    fn has_other_instance(&self, bot: &str, instance: u64, starts: Range<Nanos>) -> Result<bool> {
        let is_other = |row: &Row| (row.turn()?.facts.instance != Some(instance)).then_some(());
        Ok(!self.update.rows.pick(Key::DoneBy(Key::bot(bot)), starts, 1, is_other)?.is_empty())
    }
}
