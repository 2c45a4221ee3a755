//! Reads the index and the store as they were at one moment.

mod overview;

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use swarm_model::TraceId;
use swarm_model::time::Nanos;
use swarm_stitcher::{Call, Rules, TurnId};
use swarm_store::{Seq, Snapshot};

use crate::key::{Key, Mark};
use crate::row::{Row, StoredTurn};
use crate::rows::Rows;
use crate::shelves::{ALWAYS, Alarm, ShelfId};
use crate::update::Progress;
use crate::{Result, members, sql};

/// Rises with every change to a turn.
pub type Revision = i64;

/// The first record of a span, with who made it if it is a model call that counts.
pub type Ruling = (Seq, Option<Arc<Caller>>);

#[derive(Serialize, Deserialize)]
pub struct Caller {
    pub tree_id: TurnId,
    pub turn_id: TurnId,
    pub bot: String,
}

pub struct View {
    rows: Rows<Box<Connection>>,
    snapshot: Snapshot,
    rules: Arc<Rules>,
    revision: Revision,
}

impl View {
    pub(crate) fn begin(
        db: Connection,
        alarm: Alarm,
        snapshot: Snapshot,
        rules: Arc<Rules>,
    ) -> Result<Self> {
        db.execute_batch("PRAGMA temp_store = MEMORY; BEGIN")?;
        // The first read fixes what the transaction sees.
        let revision = Progress::read(&db)?.revision;
        Ok(Self { rows: Rows::new(Box::new(db), alarm), snapshot, rules, revision })
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn turn(&self, id: TurnId) -> Result<Option<StoredTurn>> {
        self.rows.turn(id)
    }

    /// Those of `ids` that are roots, with their starts, newest first.
    pub fn roots_among(
        &self,
        ids: impl IntoIterator<Item = TurnId>,
    ) -> Result<Vec<(Nanos, TurnId)>> {
        let mut roots = Vec::new();
        for id in self.rows.shelves.in_shelf_order(ids, |id| [Key::Turn(*id)])? {
            roots.extend(self.rows.pick(Key::Turn(id), ALWAYS, 1, as_root)?);
        }
        roots.sort_unstable_by_key(|root| Reverse(*root));
        Ok(roots)
    }

    /// The newest first.
    pub fn turns_of_trace(&self, trace: TraceId) -> Result<Vec<StoredTurn>> {
        Ok(newest_first(self.rows.turns_of_trace(trace)?))
    }

    pub fn incomplete_turns(&self) -> Result<Vec<StoredTurn>> {
        self.rows.turns(Key::Marked(Mark::Incomplete), ALWAYS)
    }

    pub fn denials_between(&self, period: Range<Nanos>) -> Result<Vec<StoredTurn>> {
        self.rows.turns(Key::Marked(Mark::Denial), period)
    }

    /// The turns of a bot that were running at an instant and began after `since`, newest first.
    pub fn turns_running(
        &self,
        bot: &str,
        instant: Nanos,
        since: Nanos,
    ) -> Result<Vec<StoredTurn>> {
        let starts = since..instant + 1;
        let mut running = self.rows.turns(Key::Marked(Mark::Incomplete), starts.clone())?;
        for shelf in self.rows.shelves.starting_if(&starts, "active_to >= ?3", instant)? {
            self.rows.shelves.with_open(shelf, |shelf| {
                let turns = shelf.rows.iter().filter_map(Row::turn);
                let ended_later = turns.filter(|StoredTurn { turn, .. }| {
                    turn.is_complete()
                        && starts.contains(&turn.start_time)
                        && turn.end_time >= instant
                });
                running.extend(ended_later.cloned());
            })?;
        }
        running.retain(|stored| stored.turn.bot == bot && !stored.is_denial());
        Ok(newest_first(running))
    }

    /// The root, then the others in order of start. Empty if `id` is not a root's.
    pub fn turns_of_tree(&self, id: TurnId) -> Result<Vec<StoredTurn>> {
        let root = self.turn(id)?.filter(|stored| stored.tree_id == id);
        Ok(root.into_iter().chain(self.rows.turns(Key::Below(id), ALWAYS)?).collect())
    }

    pub fn calls_of(&self, turn: TurnId) -> Result<Vec<Call>> {
        let calls = self.rows.calls(Key::CallsOf(turn), ALWAYS)?;
        Ok(calls.into_iter().map(|stored| stored.call).collect())
    }

    /// The trees that began in a period, newest first.
    pub fn roots(&self, period: Range<Nanos>) -> impl Iterator<Item = Result<TurnId>> {
        let is_listed = |row: &Row| row.turn().is_some_and(|stored| !stored.is_denial());
        self.rows
            .shelves
            .oldest_first(period, move |row| Some(as_root(row).filter(|_| is_listed(row))?.1))
            .rev()
    }

    /// Every tree with a span in a period, roughly in the order of its records; and every denial
    /// there, if asked.
    pub fn trees_active(&self, period: Range<Nanos>, with_denials: bool) -> Result<Vec<TurnId>> {
        let mut trees = Vec::new();
        self.each_turn(self.shelves_active(&period)?, |stored| {
            if stored.was_active(&period) && (with_denials || !stored.is_denial()) {
                trees.push((stored.revision, stored.tree_id));
            }
        })?;
        Ok(trees.into_iter().sorted_unstable().map(|(_, tree)| tree).unique().collect())
    }

    /// The trees in which something went wrong since an instant, some more than once.
    pub fn trees_with_failure(&self, since: Nanos) -> Result<Vec<TurnId>> {
        let tree = |row: &Row| Some(row.turn()?.tree_id);
        self.rows.pick(Key::Marked(Mark::Failed), since..Nanos::MAX, usize::MAX, tree)
    }

    /// The trees that have changed since a revision, each with its latest, in that order.
    pub fn trees_changed_since(&self, revision: Revision) -> Result<Vec<(TurnId, Revision)>> {
        let mut changes = Vec::new();
        self.each_turn(self.rows.shelves.labelled("revision > ?", [revision])?, |stored| {
            if stored.revision > revision && !stored.is_denial() {
                changes.push((stored.tree_id, stored.revision));
            }
        })?;
        let latest = changes.into_iter().into_grouping_map().max();
        Ok(latest.into_iter().sorted_unstable_by_key(|(_, revision)| *revision).collect())
    }

    /// Rules, in order, on the spans of the turns that were active in a period.
    ///
    /// Usually a turn's model calls are just its `llm` spans. Such turns are left out, unless `all`.
    pub fn model_calls(&self, period: Range<Nanos>, all: bool) -> Result<Vec<Ruling>> {
        let shelves = match all {
            true => self.shelves_active(&period)?,
            false => self.rows.shelves.locate(Key::Marked(Mark::Unusual), &ALWAYS)?,
        };
        let mut rulings = Vec::new();
        self.each_turn(shelves, |stored| {
            let StoredTurn { turn, tree_id, .. } = stored;
            if (all || stored.is_unusual) && stored.was_active(&period) {
                let caller =
                    Caller { tree_id: *tree_id, turn_id: turn.turn_id, bot: turn.bot.clone() };
                let (caller, spans) = (Arc::new(caller), members::firsts(&stored.packed_members));
                let telling = spans.filter(|(_, is_call)| *is_call || !all);
                rulings
                    .extend(telling.map(|(seq, is_call)| (seq, is_call.then(|| caller.clone()))));
            }
        })?;
        rulings.sort_unstable_by_key(|(seq, _)| *seq);
        Ok(rulings)
    }

    /// The records of each span that has several.
    pub fn copies(&self) -> Result<Vec<Vec<Seq>>> {
        let query = "SELECT first_seq, seq FROM copies ORDER BY 1, 2";
        let pairs: Vec<(i64, i64)> = sql::select(self.rows.db(), query, [])?;
        let spans = pairs.chunk_by(|left, right| left.0 == right.0);
        Ok(spans
            .map(|copies| copies.iter().map(|(_, seq)| seq.cast_unsigned()).collect_vec())
            .collect())
    }

    fn shelves_active(&self, period: &Range<Nanos>) -> Result<Vec<ShelfId>> {
        self.rows.shelves.labelled("active_to >= ? AND active_from < ?", [period.start, period.end])
    }

    fn each_turn(&self, shelves: Vec<ShelfId>, mut visit: impl FnMut(&StoredTurn)) -> Result<()> {
        for shelf in shelves {
            self.rows.shelves.read(shelf)?.rows.iter().filter_map(Row::turn).for_each(&mut visit);
        }
        Ok(())
    }
}

fn as_root(row: &Row) -> Option<(Nanos, TurnId)> {
    let StoredTurn { turn, tree_id, .. } = row.turn()?;
    (*tree_id == turn.turn_id).then_some((turn.start_time, turn.turn_id))
}

fn newest_first(mut turns: Vec<StoredTurn>) -> Vec<StoredTurn> {
    turns.sort_by_key(|stored| (Reverse(stored.turn.start_time), stored.place()));
    turns
}
