//! Sorts new records, with the stored spans around them, into turns.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_model::time::{HOUR, LATEST, MINUTE, Nanos};
use swarm_model::{Head, TraceId};
use swarm_stitcher::{Call, Form, Group, Turn, TurnId};
use swarm_store::{Seq, Snapshot};

use crate::members::{TURNS_AT_ONCE, loader};
use crate::rows::{self, StoredTurn, sql};
use crate::update::Update;
use crate::{Result, members};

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
        let any = "SELECT id FROM turns WHERE guessed LIMIT 1";
        let condition = match may_hold_guesses {
            true => "start BETWEEN ?1 AND ?3 AND start + length >= ?2",
            false if rows::ids(&self.db, any, [])?.is_empty() => return Ok(()),
            false => "guessed AND start BETWEEN ?1 AND ?3 AND start + length >= ?2",
        };
        let join = |a: (Nanos, Nanos), b: (Nanos, Nanos)| {
            if b.0 <= a.1 + GUESS_REACH { Ok((a.0, a.1.max(b.1))) } else { Err((a, b)) }
        };
        for (start, end) in Vec::from_iter(traces.values().copied().sorted().coalesce(join)) {
            for near in rows::turns(
                &self.db,
                condition,
                (start - 6 * HOUR, start - GUESS_REACH, end + GUESS_REACH),
            )? {
                widen(traces, near.turn.trace_id, (start, end));
            }
        }
        Ok(())
    }

    fn neighbours(&self, traces: &Traces) -> Result<HashMap<TurnId, StoredTurn>> {
        let condition =
            "trace_tail = ? AND trace_head = ? AND (form NOT IN ('hermes', 'derived') OR estimated
                         OR start + length + after >= ? AND start - before <= ?)";
        let some = format!("trace_tail = ? AND trace_head = ? LIMIT {LONG_TRACE_TURNS}");
        let mut turns = HashMap::default();
        for (trace, (start, end)) in traces {
            let (head, tail) = rows::halves(*trace);
            let mut found = rows::turns(&self.db, &some, (tail, head))?;
            if found.len() == LONG_TRACE_TURNS {
                found = rows::turns(&self.db, condition, (tail, head, start - REACH, end + REACH))?;
            }
            while let Some(stored) = found.pop() {
                // A nested turn is grouped with the turn around it, however far off that began.
                let outer = stored
                    .turn
                    .cause
                    .filter(|cause| stored.is_nested && !turns.contains_key(&cause.turn_id));
                if turns.insert(stored.turn.turn_id, stored).is_none()
                    && let Some(outer) = outer
                {
                    found.extend(rows::turn(&self.db, outer.turn_id)?);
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
        let holder = |id| if old.contains_key(&id) { Ok(None) } else { rows::turn(&self.db, id) };
        // An awaited turn only borrows its id, and so gives way without a lasting contest.
        let has_right = |form| form != Form::Awaited;
        let wanted = groups.iter().map(|group| group.id).counts();
        let rightful =
            groups.iter().filter(|group| has_right(group.form)).map(|group| group.id).counts();
        let mut displaced = Vec::new();
        let mut losers = Vec::new();
        let had_contests = !rows::ids(&self.db, "SELECT id FROM contested LIMIT 1", [])?.is_empty();
        for (position, group) in groups.iter().enumerate() {
            displaced.extend(holder(group.id)?.map(|stored| stored.turn));
            let id = [sql(group.id)];
            let is_new_contest = rightful.get(&group.id) > Some(&1);
            if is_new_contest {
                rows::run(&self.db, "INSERT OR IGNORE INTO contested VALUES (?)", id)?;
            }
            let is_contested = is_new_contest
                || had_contests
                    && !rows::ids(&self.db, "SELECT id FROM contested WHERE id = ?", id)?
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
        old.values().try_for_each(|stored| self.delete(stored))?;

        // In order of time, so that a batch reads few pages and rows fill SQLite's in order.
        changed.sort_by_key(|(group, _)| group.first.head.start());
        for changed in changed.chunks(TURNS_AT_ONCE) {
            let groups = Vec::from_iter(changed.iter().map(|(group, _)| *group));
            let described = swarm_stitcher::describe(&groups, self.rules, loader(self.snapshot))?;
            for ((group, packed), (turn, calls)) in changed.iter().zip(described) {
                self.insert(group, packed, &turn, &calls)?;
            }
        }
        Ok(())
    }

    fn insert(
        &mut self,
        group: &Group<'_, '_>,
        packed: &[u8],
        turn: &Turn,
        calls: &[Call],
    ) -> Result<()> {
        let revision = self.next_revision();
        self.written.insert(turn.turn_id);
        rows::insert_turn(&self.db, revision, turn, group, packed)?;
        for (span, _) in group.members.iter().filter(|(span, _)| !span.other_records.is_empty()) {
            for seq in span.records() {
                let values = (seq.cast_signed(), span.first_record.cast_signed());
                rows::run(&self.db, "INSERT INTO copies VALUES (?, ?)", values)?;
            }
        }
        for call in calls {
            rows::insert_call(&self.db, call)?;
            self.call_changed(call)?;
        }
        self.turn_changed(turn)
    }

    fn delete(&mut self, stored: &StoredTurn) -> Result<()> {
        let id = [sql(stored.turn.turn_id)];
        for (call, inferred_turn) in rows::calls(&self.db, "from_turn = ?", id)? {
            self.stale.inferred.extend(inferred_turn);
            self.call_changed(&call)?;
        }
        rows::run(&self.db, "DELETE FROM calls WHERE from_turn = ?", id)?;
        rows::run(&self.db, "DELETE FROM turns WHERE id = ?", id)?;
        let copied = stored.members().into_iter().filter(|member| member.records.len() > 1);
        for seq in copied.flat_map(|member| member.records) {
            rows::run(&self.db, "DELETE FROM copies WHERE seq = ?", [seq.cast_signed()])?;
        }
        self.stale.moved.extend(rows::ids(
            &self.db,
            "SELECT id FROM turns WHERE cause_turn = ?",
            id,
        )?);
        self.turn_changed(&stored.turn)
    }
}
