//! Sorts new records, with the stored spans around them, into turns.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_model::time::{HOUR, LATEST, MINUTE, Nanos};
use swarm_model::{Head, TraceId};
use swarm_stitcher::{Call, Form, Group, Turn, TurnId};
use swarm_store::{Seq, Snapshot};

use crate::key::{Key, Mark};
use crate::members::{TURNS_AT_ONCE, loader};
use crate::row::{Row, StoredCall, StoredTurn, USUAL_REACH};
use crate::shelves::ALWAYS;
use crate::update::Update;
use crate::{Result, members, sql};

/// Hermes keeps one trace for a session or longer, but its turns stand alone. Those further than
/// this from every new span are left as they are, once the trace is long.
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

pub(crate) fn traces_of(snapshot: &Snapshot, seqs: &[Seq]) -> Result<Traces> {
    let mut traces = Traces::default();
    for seqs in seqs.chunks(1 << 16) {
        for (_, head) in snapshot.heads(seqs)?.iter() {
            widen(&mut traces, head.trace_id, (head.start(), head.end()));
        }
    }
    Ok(traces)
}

impl Update<'_> {
    pub(crate) fn regroup(&mut self, mut traces: Traces, new: Vec<Record<'_>>) -> Result<()> {
        let (snapshot, is_removal) = (self.snapshot, new.is_empty());
        for (_, head) in &new {
            widen(&mut traces, head.trace_id, (head.start(), head.end()));
        }
        self.add_guessed_traces(
            &mut traces,
            is_removal || new.iter().any(|(_, head)| head.trace_id_guessed),
        )?;
        // Made-up times say nothing about where a span's copies are.
        for (_, head) in new.iter().filter(|(_, head)| head.time_estimated) {
            widen(&mut traces, head.trace_id, (0, LATEST));
        }
        loop {
            let old = self.neighbours(&traces)?;
            let old_seqs =
                old.values().flat_map(StoredTurn::members).flat_map(|member| member.records);
            let old_heads = snapshot.heads(&Vec::from_iter(old_seqs.sorted_unstable()))?;
            let spans =
                swarm_stitcher::merge(old_heads.iter().chain(new.iter().cloned()).collect());
            let mut groups = swarm_stitcher::group(&spans, loader(snapshot))?;
            let displaced = self.name(&mut groups, &old)?;
            if displaced.is_empty() {
                self.wake_links_to(&traces)?;
                return self.replace(old, &groups);
            }
            for Turn { trace_id, start_time, end_time, .. } in displaced {
                widen(&mut traces, trace_id, (start_time, end_time));
            }
        }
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
                let turn = &row.turn()?.turn;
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

    /// The turns of a trace that a change between two instants may affect.
    fn turns_near(&self, trace: TraceId, (start, end): (Nanos, Nanos)) -> Result<Vec<StoredTurn>> {
        let of_trace = |row: &Row| row.turn().filter(|it| it.turn.trace_id == trace).cloned();
        let [compact, sprawling] = Key::in_trace(trace);
        let mut turns = self.rows.pick(sprawling, ALWAYS, usize::MAX, of_trace)?;
        if self.rows.shelves.locate(compact, &ALWAYS)?.len() < LONG_TRACE_TURNS {
            let some = self.rows.pick(compact, ALWAYS, LONG_TRACE_TURNS, of_trace)?;
            if turns.len() + some.len() < LONG_TRACE_TURNS {
                turns.extend(some);
                return Ok(turns);
            }
        }
        let near = start - REACH..end + REACH + 1;
        let starts = near.start - USUAL_REACH..near.end + USUAL_REACH;
        turns.extend(self.rows.pick(compact, starts, usize::MAX, of_trace)?);
        turns.retain(|stored| !stored.stands_alone() || stored.was_active(&near));
        Ok(turns)
    }

    fn neighbours(&self, traces: &Traces) -> Result<HashMap<TurnId, StoredTurn>> {
        let mut turns = HashMap::default();
        for (trace, period) in
            self.rows.shelves.in_shelf_order(traces, |(trace, _)| Key::in_trace(**trace))?
        {
            let mut found = self.turns_near(*trace, *period)?;
            while let Some(stored) = found.pop() {
                // A nested turn is grouped with the turn around it, however far off that began.
                let outer = stored
                    .turn
                    .cause
                    .filter(|cause| stored.is_nested && !turns.contains_key(&cause.turn_id));
                if turns.insert(stored.turn.turn_id, stored).is_none()
                    && let Some(outer) = outer
                {
                    found.extend(self.rows.turn(outer.turn_id)?);
                }
            }
        }
        Ok(turns)
    }

    /// Gives each group an id that no other turn has. Returns the stored turns that must give
    /// theirs up first, so that the result does not depend on which came first.
    fn name(
        &self,
        groups: &mut [Group<'_, '_>],
        old: &HashMap<TurnId, StoredTurn>,
    ) -> Result<Vec<Turn>> {
        let holder = |id| if old.contains_key(&id) { Ok(None) } else { self.rows.turn(id) };
        // An awaited turn only borrows its id, and so gives way without a lasting contest.
        let has_right = |form| form != Form::Awaited;
        let wanted = groups.iter().map(|group| group.id).counts();
        let rightful =
            groups.iter().filter(|group| has_right(group.form)).map(|group| group.id).counts();
        let mut displaced = Vec::new();
        let mut losers = Vec::new();
        let had_contests =
            !sql::numbers(self.rows.db(), "SELECT id FROM contested LIMIT 1", [])?.is_empty();
        for (position, group) in groups.iter().enumerate() {
            displaced.extend(holder(group.id)?.map(|stored| stored.turn));
            let id = [group.id.0.cast_signed()];
            let is_new_contest = rightful.get(&group.id) > Some(&1);
            if is_new_contest {
                sql::run(self.rows.db(), "INSERT OR IGNORE INTO contested VALUES (?)", id)?;
            }
            let is_contested = is_new_contest
                || had_contests
                    && !sql::numbers(self.rows.db(), "SELECT id FROM contested WHERE id = ?", id)?
                        .is_empty();
            if is_contested || !has_right(group.form) && wanted[&group.id] > 1 {
                losers.push(position);
            }
        }
        let mut taken = HashSet::from_iter(wanted.into_keys());
        for loser in losers {
            for spare in groups[loser].spare_ids() {
                if holder(spare)?.is_none() && taken.insert(spare) {
                    groups[loser].id = spare;
                    break;
                }
            }
        }
        let ids = Vec::from_iter(groups.iter().map(|group| group.id));
        for (turn, cause) in groups.iter_mut().filter_map(|group| group.cause.as_mut()) {
            cause.turn_id = ids[*turn];
        }
        Ok(displaced)
    }

    fn replace(
        &mut self,
        mut old: HashMap<TurnId, StoredTurn>,
        groups: &[Group<'_, '_>],
    ) -> Result<()> {
        let mut changed = Vec::new();
        for group in groups {
            let packed = members::encode(group);
            let is_same = old.get(&group.id).is_some_and(|stored| {
                let cause = stored.turn.cause.filter(|_| stored.is_nested);
                (&stored.packed_members, stored.turn.form, stored.turn.trace_id, cause)
                    == (
                        &packed,
                        group.form,
                        group.first.head.trace_id,
                        group.cause.map(|(_, cause)| cause),
                    )
            });
            if is_same {
                old.remove(&group.id);
            } else {
                changed.push((group, packed));
            }
        }
        old.values()
            .sorted_by_key(|stored| stored.place())
            .try_for_each(|stored| self.delete(stored))?;

        // In order of time, so that a batch reads few pages.
        changed.sort_by_key(|(group, _)| group.first.head.start());
        for changed in changed.chunks_mut(TURNS_AT_ONCE) {
            let groups = Vec::from_iter(changed.iter().map(|(group, _)| *group));
            let described = swarm_stitcher::describe(&groups, self.rules, loader(self.snapshot))?;
            for ((group, packed), (turn, calls)) in changed.iter_mut().zip(described) {
                let stored =
                    StoredTurn::new(turn, group, std::mem::take(packed), self.next_revision());
                self.insert(group, stored, calls)?;
            }
        }
        Ok(())
    }

    fn insert(
        &mut self,
        group: &Group<'_, '_>,
        stored: StoredTurn,
        calls: Vec<Call>,
    ) -> Result<()> {
        for (span, _) in group.members.iter().filter(|(span, _)| !span.other_records.is_empty()) {
            for seq in span.records() {
                let values = (seq.cast_signed(), span.first_record.cast_signed());
                sql::run(self.rows.db(), "INSERT INTO copies VALUES (?, ?)", values)?;
            }
        }
        self.count_turn(&stored, 1);
        self.written.insert(stored.turn.turn_id);
        self.turn_changed(&stored.turn)?;
        self.rows.put(stored);
        for call in calls {
            self.call_changed(&call);
            self.rows.put(StoredCall::new(call));
        }
        Ok(())
    }

    fn delete(&mut self, stored: &StoredTurn) -> Result<()> {
        let id = stored.turn.turn_id;
        for stored in self.rows.calls(Key::CallsOf(id), ALWAYS)? {
            self.stale.inferred.extend(stored.inferred_turn);
            self.call_changed(&stored.call);
            self.rows.remove(stored.place());
        }
        self.rows.remove(stored.place());
        self.count_turn(stored, -1);
        let copied = stored.members().into_iter().filter(|member| member.records.len() > 1);
        for seq in copied.flat_map(|member| member.records) {
            sql::run(self.rows.db(), "DELETE FROM copies WHERE seq = ?", [seq.cast_signed()])?;
        }
        self.stale.moved.extend(self.rows.turn_ids(Key::CausedBy(id), ALWAYS)?);
        self.turn_changed(&stored.turn)
    }
}
