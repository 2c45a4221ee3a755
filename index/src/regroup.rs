//! Sorts new records, with the stored spans around them, into turns.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_model::time::{HOUR, LATEST, MINUTE, Nanos};
use swarm_model::{Head, SpanId, TraceId};
use swarm_stitcher::naming::{self, Others};
use swarm_stitcher::{Group, Merged, TurnFacts, TurnId};
use swarm_store::{Seq, Snapshot};

use crate::key::{Key, Mark};
use crate::row::{Row, StoredTurn, USUAL_REACH};
use crate::shelves::ALWAYS;
use crate::spans::Bodies;
use crate::update::{TURNS_AT_ONCE, Update};
use crate::{Error, Result};

/// A producer may keep one trace for a whole session, in which each turn stands alone. Those further
/// than this from every new span are left as they are, once the trace is long.
const REACH: Nanos = 30 * MINUTE;
const LONG_TRACE_TURNS: usize = 64;
/// How far apart in time a guessed trace and the true one are looked for.
const GUESS_REACH: Nanos = 10 * MINUTE;

/// Traces to stitch again, each with the first and the last instant that changed.
pub(crate) type Traces = BTreeMap<TraceId, (Nanos, Nanos)>;

type Record<'a> = (Seq, Head<&'a str>);

fn widen(traces: &mut Traces, trace: TraceId, (start, end): (Nanos, Nanos)) {
    let (first, last) = traces.entry(trace).or_insert((start, end));
    (*first, *last) = (start.min(*first), end.max(*last));
}

fn widen_to(traces: &mut Traces, TurnFacts { turn, .. }: &TurnFacts) {
    widen(traces, turn.trace_id, (turn.start_time, turn.end_time));
}

pub(crate) fn traces_of(snapshot: &Snapshot, seqs: &[Seq]) -> Result<Traces> {
    let mut traces = Traces::default();
    for seqs in seqs.chunks(1 << 16) {
        for (_, head) in snapshot.heads(seqs)?.iter().filter(|(_, head)| !head.is_only_logged()) {
            widen(&mut traces, head.trace_id, (head.start(), head.end()));
        }
    }
    Ok(traces)
}

impl Update<'_> {
    /// Returns how many records that were stitched before it had to read again.
    pub(crate) fn regroup(&mut self, mut traces: Traces, new: Vec<Record<'_>>) -> Result<usize> {
        let snapshot = self.snapshot;
        for (_, head) in &new {
            widen(&mut traces, head.trace_id, (head.start(), head.end()));
        }
        let may_hold_guesses = self.is_removal || new.iter().any(|(_, head)| head.trace_id_guessed);
        self.add_guessed_traces(&mut traces, may_hold_guesses)?;
        // Made-up times say nothing about where a span's copies are.
        for (_, head) in new.iter().filter(|(_, head)| head.has_made_up_times()) {
            widen(&mut traces, head.trace_id, (0, LATEST));
        }
        loop {
            let (old, partly_read) = self.neighbours(&traces)?;
            let far_parents = self.far_parents(&new, &partly_read, &old)?;
            if !far_parents.is_empty() {
                far_parents.into_iter().for_each(|turn| widen_to(&mut traces, &turn));
                continue;
            }
            let old_seqs =
                Vec::from_iter(old.values().flat_map(StoredTurn::records).sorted_unstable());
            let old_heads = snapshot.heads(&old_seqs)?;
            let spans = swarm_stitcher::merge(old_heads.to_vec().iter().chain(&new).collect());
            let bodies = OnceCell::new();
            let mut groups = swarm_stitcher::group(&spans, self.rules, |needed| {
                let read = Bodies::for_stitching(snapshot, self.rules, needed.iter().copied())?;
                let bodies = bodies.get_or_init(|| read);
                Ok::<_, Error>(|span: &Merged<'_>| bodies.stitchable(span, self.rules))
            })?;
            bodies.get().map_or(Ok(()), Bodies::check)?;
            let released = old.values().map(|stored| stored.facts.natural_id());
            let displaced =
                naming::name(&mut groups, released, &OtherTurns { update: self, old: &old })?;
            if displaced.is_empty() {
                self.stale.traces.extend(traces.into_keys());
                self.replace(old, &groups)?;
                return Ok(old_seqs.len());
            }
            displaced.iter().for_each(|facts| widen_to(&mut traces, facts));
        }
    }

    /// The turns of long traces that a new span names as its parent, but that are not near it in time.
    fn far_parents(
        &self,
        new: &[Record<'_>],
        partly_read: &HashSet<TraceId>,
        old: &HashMap<TurnId, StoredTurn>,
    ) -> Result<Vec<TurnFacts>> {
        let heads =
            new.iter().map(|(_, head)| head).filter(|head| partly_read.contains(&head.trace_id));
        let parents = heads.filter_map(|head| Some((head.trace_id, head.parent_span_id?)));
        let mut turns = Vec::new();
        for (trace, parent) in parents.filter(|(_, parent)| !old.contains_key(parent)).unique() {
            let turn = self.rows.turn(parent)?.map(|stored| stored.facts);
            turns.extend(turn.filter(|facts| facts.turn.trace_id == trace));
        }
        Ok(turns)
    }

    /// A span whose trace id is a guess meets its copies and relatives by time.
    fn add_guessed_traces(&self, traces: &mut Traces, may_hold_guesses: bool) -> Result<()> {
        let guessed = Key::Marked(Mark::Guessed);
        if !may_hold_guesses && !self.rows.has(guessed, ALWAYS)? {
            return Ok(());
        }
        let join = |a: (Nanos, Nanos), b: (Nanos, Nanos)| {
            if b.0 <= a.1 + GUESS_REACH { Ok((a.0, a.1.max(b.1))) } else { Err((a, b)) }
        };
        for (start, end) in Vec::from_iter(traces.values().copied().sorted().coalesce(join)) {
            let starts = start - 6 * HOUR..end + GUESS_REACH + 1;
            let near = |row: &Row| {
                let turn = &row.turn()?.facts.turn;
                (turn.end_time >= start - GUESS_REACH).then_some(turn.trace_id)
            };
            let near = match may_hold_guesses {
                true => self
                    .rows
                    .starting(starts, |row| near(row).is_some())?
                    .iter()
                    .filter_map(near)
                    .collect(),
                false => self.rows.pick(guessed, starts, usize::MAX, near)?,
            };
            near.into_iter().for_each(|trace| widen(traces, trace, (start, end)));
        }
        Ok(())
    }

    /// The turns of a trace that a change between two instants may affect, and whether that is all.
    fn turns_near(
        &self,
        trace: TraceId,
        (start, end): (Nanos, Nanos),
    ) -> Result<(Vec<StoredTurn>, bool)> {
        let of_trace = |row: &Row| row.turn().filter(|it| it.facts.turn.trace_id == trace).cloned();
        let [compact, sprawling] = Key::in_trace(trace);
        let mut turns = self.rows.pick(sprawling, ALWAYS, usize::MAX, of_trace)?;
        if self.rows.shelves.locate(compact, &ALWAYS)?.len() < LONG_TRACE_TURNS {
            let some = self.rows.pick(compact, ALWAYS, LONG_TRACE_TURNS, of_trace)?;
            if turns.len() + some.len() < LONG_TRACE_TURNS {
                turns.extend(some);
                return Ok((turns, true));
            }
        }
        let near = start - REACH..end + REACH + 1;
        let starts = near.start - USUAL_REACH..near.end + USUAL_REACH;
        turns.extend(self.rows.pick(compact, starts, usize::MAX, of_trace)?);
        turns.retain(|stored| !stored.stands_alone() || stored.was_active(&near));
        Ok((turns, false))
    }

    /// The turns that changes may affect, and the traces that have others too.
    fn neighbours(
        &self,
        traces: &Traces,
    ) -> Result<(HashMap<TurnId, StoredTurn>, HashSet<TraceId>)> {
        let (mut turns, mut partly_read) = (HashMap::default(), HashSet::default());
        for (trace, period) in
            self.rows.shelves.in_shelf_order(traces, |(trace, _)| Key::in_trace(**trace))?
        {
            let (mut found, is_all) = self.turns_near(*trace, *period)?;
            partly_read.extend((!is_all).then_some(*trace));
            while let Some(stored) = found.pop() {
                // A nested turn is grouped with the turn around it, however far off that began.
                let outer = stored.facts.turn.cause.filter(|_| stored.is_nested());
                let outer = outer.filter(|cause| !turns.contains_key(&cause.turn_id));
                if turns.insert(stored.id(), stored).is_none()
                    && let Some(outer) = outer
                {
                    found.extend(self.rows.turn(outer.turn_id)?);
                }
            }
        }
        Ok((turns, partly_read))
    }

    fn replace(
        &mut self,
        mut old: HashMap<TurnId, StoredTurn>,
        groups: &[Group<'_, '_>],
    ) -> Result<()> {
        let mut changed = Vec::new();
        for group in groups {
            if old.get(&group.id).is_some_and(|stored| stored.was_made_from(group)) {
                old.remove(&group.id);
            } else {
                changed.push(group);
            }
        }
        old.values()
            .sorted_by_key(|stored| stored.place())
            .try_for_each(|stored| self.delete(stored))?;

        // In order of time, so that a batch reads few pages.
        changed.sort_by_key(|group| group.first.head.start());
        // Fewer batches decompress the same pages less often. Only turns with text take much memory,
        // so only they count towards the size of a batch.
        let mut with_text = 0;
        let batches = changed.into_iter().chunk_by(|group| {
            with_text += usize::from(group.members.iter().any(|it| it.span.head.has_content));
            with_text / TURNS_AT_ONCE
        });
        for (_, groups) in &batches {
            let groups = Vec::from_iter(groups);
            let members = groups.iter().flat_map(|group| &group.members).map(|member| member.span);
            let callers = groups.iter().filter_map(|group| group.caller);
            let bodies = Bodies::for_stitching(self.snapshot, self.rules, members.chain(callers))?;
            for group in groups {
                let read = |span: &Merged<'_>| bodies.stitchable(span, self.rules);
                self.insert(group, swarm_stitcher::describe(group, self.rules, &read))?;
            }
            bodies.check()?;
        }
        Ok(())
    }
}

/// The stored turns that are not being grouped again.
struct OtherTurns<'u, 'a> {
    update: &'u Update<'a>,
    old: &'u HashMap<TurnId, StoredTurn>,
}

impl Others for OtherTurns<'_, '_> {
    type Error = Error;

    fn wanting(&self, id: SpanId) -> Result<Vec<(TurnFacts, u64)>> {
        let wants = |row: &Row| {
            let stored = row
                .turn()
                .filter(|it| it.facts.natural_id() == id && !self.old.contains_key(&it.id()))?;
            Some((stored.facts.clone(), stored.records().min()?))
        };
        let turns = [Key::Turn(id), Key::Wanting(id)]
            .map(|key| self.update.rows.pick(key, ALWAYS, usize::MAX, wants));
        turns.into_iter().flatten_ok().collect()
    }

    fn holding(&self, id: TurnId) -> Result<Option<TurnFacts>> {
        if self.old.contains_key(&id) {
            return Ok(None);
        }
        Ok(self.update.rows.turn(id)?.map(|stored| stored.facts))
    }
}
