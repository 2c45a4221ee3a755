//! Forgets what the store has deleted, and counts the trees that were never sent.

use std::collections::hash_map::Entry;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use rusqlite::Params;
use swarm_model::TraceId;
use swarm_model::time::Nanos;
use swarm_query::{StoredTurn, View};
use swarm_stitcher::TurnId;

use super::{Ledger, first, signed, unsigned};
use crate::Result;

const PAGE_TURNS: i64 = 1000;

/// A row of `turns`.
struct SeenTurn {
    row: i64,
    id: TurnId,
    trace: TraceId,
    active: RangeInclusive<Nanos>,
}

impl SeenTurn {
    /// A turn gets another id when its own span arrives late or is deleted, but its other spans
    /// keep their times.
    fn may_live_on_in(&self, stored: &StoredTurn) -> bool {
        let (own, other) = (&self.active, stored.active());
        stored.id() == self.id || own.start() <= other.end() && other.start() <= own.end()
    }
}

impl Ledger {
    /// Notes a turn, so that what was sent of it can be forgotten once all of it is deleted.
    pub(super) fn note_turn(&self, stored: &StoredTurn) -> Result<()> {
        let statement = "INSERT INTO turns VALUES (?, ?, ?, ?, ?) ON CONFLICT
                         DO UPDATE SET trace = ?3, start = min(start, ?4), end_time = max(end_time, ?5)";
        let (trace, (start, end)) = (stored.facts.turn.trace_id, stored.active().into_inner());
        self.run(statement, (self.target, signed(stored.id()), trace.to_bytes(), start, end))
    }

    /// Does nothing unless the store has deleted something since the last call.
    pub(super) fn prune(&self, view: &View) -> Result<()> {
        let epoch = view.snapshot().epoch().cast_signed();
        if self.row("SELECT epoch FROM targets WHERE id = ?", first::<Option<i64>>)? == Some(epoch)
        {
            return Ok(());
        }
        let of_queued_trees = "AND id IN (SELECT tree FROM queue WHERE target = ?1)";
        let mut forgotten =
            self.forget_deleted(view, &self.seen(of_queued_trees, [self.target])?)?;
        // Retention deletes the earliest, so the search ends at a page that has lost nothing. If its
        // turns only live on in others, what lies behind it waits until those are deleted too.
        let (page, mut after) = ("AND rowid > ?2 ORDER BY rowid LIMIT ?3", 0);
        loop {
            let turns = self.seen(page, [self.target, after, PAGE_TURNS])?;
            match self.forget_deleted(view, &turns)? {
                0 => break,
                count => forgotten += count,
            }
            after = turns.last().map_or(after, |turn| turn.row);
        }
        if forgotten > 0 {
            self.drop_rows_of_forgotten_turns()?;
        }
        self.run("UPDATE targets SET epoch = ? WHERE id = ?", [epoch, self.target])
    }

    fn seen(&self, condition: &str, values: impl Params) -> Result<Vec<SeenTurn>> {
        // The plus keeps SQLite from using the index on `target`, which is not in order of row.
        let query = format!(
            "SELECT rowid, id, trace, start, end_time FROM turns WHERE +target = ?1 {condition}"
        );
        self.rows(&query, values, |row| {
            let (row, id, trace, start, end) = row.try_into()?;
            Ok(SeenTurn {
                row,
                id: unsigned(id),
                trace: TraceId(u128::from_be_bytes(trace)),
                active: start..=end,
            })
        })
    }

    /// Returns how many of these were deleted.
    fn forget_deleted(&self, view: &View, turns: &[SeenTurn]) -> Result<usize> {
        let (mut by_trace, mut forgotten) = (HashMap::default(), 0);
        for seen in turns {
            let stored = match by_trace.entry(seen.trace) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    new.insert(view.turns_of_trace(seen.trace).map_err(swarm_query::Error::from)?)
                }
            };
            if !stored.iter().any(|stored| seen.may_live_on_in(stored)) {
                self.run(
                    "DELETE FROM turns WHERE target = ? AND id = ?",
                    [self.target, signed(seen.id)],
                )?;
                forgotten += 1;
            }
        }
        Ok(forgotten)
    }

    fn drop_rows_of_forgotten_turns(&self) -> Result<()> {
        let forgotten = "NOT IN (SELECT id FROM turns WHERE target = ?1)";
        // A tree that was sent is queued again by any change, such as the deletion of a part of it.
        let sent = "SELECT turn FROM delivered WHERE target = ?1 AND turn IS NOT NULL";
        let unsent: i64 = self.row(
            &format!("SELECT count(*) FROM queue WHERE target = ?1 AND tree {forgotten} AND tree NOT IN ({sent})"),
            first,
        )?;
        if unsent > 0 {
            tracing::warn!(
                trees = unsent,
                "deleted before they were sent to {}",
                self.status()?.target
            );
            let count = "UPDATE targets SET deleted_unsent = deleted_unsent + ? WHERE id = ?";
            self.run(count, [unsent, self.target])?;
        }
        let rows = |turn| format!("target = ?1 AND {turn} IS NOT NULL AND {turn} {forgotten}");
        for (table, turn) in [("queue", "tree"), ("unconfirmed", "tree"), ("traces", "turn")] {
            self.run(&format!("DELETE FROM {table} WHERE {}", rows(turn)), [self.target])?;
        }
        let drop_spans = format!("DELETE FROM spans WHERE {} RETURNING id", rows("turn"));
        for id in self.rows(&drop_spans, [self.target], first)? {
            self.run("DELETE FROM undelivered WHERE target = ? AND id = ?", [self.target, id])?;
            self.stop_watching(unsigned(id))?;
        }
        Ok(())
    }
}
