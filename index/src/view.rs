//! Reads the index and the store as they were at one moment.

mod listing;
mod overview;
mod records;

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use swarm_model::time::Nanos;
use swarm_model::{SpanId, TraceId};
use swarm_stitcher::{CallFacts, Denial, Rules, TreeFacts, TurnId, naming};
use swarm_store::{Heartbeats, Snapshot};

pub(crate) use self::overview::rhythms_of;
pub use self::records::{CallOwner, Ruling};
use crate::key::{Key, Mark};
use crate::readers::Reader;
use crate::row::{Family, Row, StoredTurn, overlaps};
use crate::rows::Rows;
use crate::shelves::{ALWAYS, PackedShelves, ShelfId};
use crate::{Index, Result, sql};

/// Rises with every change to a turn.
pub type Revision = i64;

pub struct View {
    rows: Rows<Reader>,
    snapshot: Snapshot,
    rules: Arc<Rules>,
    revision: Revision,
    heartbeats: Heartbeats,
}

impl View {
    pub(crate) fn new(db: Reader, snapshot: Snapshot, revision: Revision, index: &Index) -> Self {
        let rows = Rows::new(db, index.found_damage.clone());
        let heartbeats = index.store().heartbeats().clone();
        Self { rows, snapshot, rules: index.rules.clone(), revision, heartbeats }
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    /// Unlike the rest, these are read as they are at the time.
    pub fn heartbeats(&self) -> &Heartbeats {
        &self.heartbeats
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

    /// The turn that had an id until another turn wanted it too: the first of them to be stored.
    pub fn turn_that_lost(&self, id: SpanId) -> Result<Option<StoredTurn>> {
        let turns = self.rows.turns(Key::Wanting(id), ALWAYS)?;
        Ok(turns.into_iter().min_by_key(|stored| stored.records().min()))
    }

    /// The tree of the turn that had this spare id while its own was contested. It reads every turn.
    pub fn tree_once_holding(&self, spare: TurnId) -> Result<Option<TurnId>> {
        let mut tree = None;
        self.each_turn(self.rows.shelves.starting(Family::Turns, &ALWAYS)?, |stored| {
            tree =
                tree.or((naming::spare_id(&stored.facts) == Some(spare)).then_some(stored.tree_id));
        })?;
        Ok(tree)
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

    /// The turns that began since an instant, have not ended, and have a span that is still open.
    pub fn open_turns_since(&self, since: Nanos) -> Result<Vec<StoredTurn>> {
        let mut turns = self.rows.turns(Key::Marked(Mark::Incomplete), since..ALWAYS.end)?;
        turns.retain(|stored| stored.facts.is_open);
        Ok(turns)
    }

    /// The oldest first. They are not yet placed beside what their bots were doing.
    pub fn denials_between(&self, period: Range<Nanos>) -> Result<Vec<Denial>> {
        let mut denials = Vec::new();
        self.each_turn(self.rows.shelves.active_with(Mark::Refused, &period)?, |stored| {
            denials.extend(stored.denials.iter().filter(|it| period.contains(&it.time)).cloned());
        })?;
        denials.sort_by_key(|denial| (denial.time, denial.span_id));
        Ok(denials)
    }

    /// The turns of a bot that were running at an instant and began after `since`, newest first.
    pub fn turns_running(
        &self,
        bot: &str,
        instant: Nanos,
        since: Nanos,
    ) -> Result<Vec<StoredTurn>> {
        let (starts, shelves) = (since..instant + 1, &self.rows.shelves);
        let mut running = self.rows.turns(Key::Marked(Mark::Incomplete), starts.clone())?;
        running.retain(|stored| stored.facts.turn.bot == bot);
        for shelf in shelves.starting_if(Family::Turns, &starts, "active_to >= ?3", instant)? {
            shelves.with_open(shelf, |shelf| {
                let turns =
                    shelf.rows.iter().filter_map(Row::turn).filter(|it| !it.facts.is_plumbing());
                let ended_later = turns.filter(|stored| {
                    let turn = &stored.facts.turn;
                    turn.bot == bot
                        && turn.is_complete()
                        && starts.contains(&turn.start_time)
                        && turn.end_time >= instant
                });
                running.extend(ended_later.cloned());
            })?;
        }
        Ok(newest_first(running))
    }

    /// The root, then the others in order of start. Empty if `id` is not a root's.
    pub fn turns_of_tree(&self, id: TurnId) -> Result<Vec<StoredTurn>> {
        self.rows.turns_of_tree(id)
    }

    pub fn calls_of(&self, turn: TurnId) -> Result<Vec<CallFacts>> {
        self.rows.calls(Key::CallsOf(turn), ALWAYS)
    }

    /// What `pick` makes of the trees that began in a period, newest first. Plumbing is left out.
    pub fn trees<T: Send>(
        &self,
        period: Range<Nanos>,
        pick: impl Fn(&TreeFacts) -> Option<T> + Sync,
    ) -> impl DoubleEndedIterator<Item = Result<T>> {
        self.rows.shelves.oldest_first(Family::Trees, period, move |row| pick(row.tree()?)).rev()
    }

    /// The same trees, still packed, so that they can be unpacked with the view free for others.
    pub fn packed_trees(&self, period: Range<Nanos>) -> Result<PackedTrees> {
        let shelves = self.rows.shelves.starting(Family::Trees, &period)?;
        Ok(PackedTrees { shelves: self.rows.shelves.copy(&shelves)?, period })
    }

    /// Periods that split one into pages of so many shelves of trees, newest first.
    pub fn pages_of_trees(
        &self,
        period: Range<Nanos>,
        shelves: usize,
    ) -> Result<Vec<Range<Nanos>>> {
        let query =
            "SELECT DISTINCT start FROM shelves WHERE family = ? AND start > ? AND start < ?
                     ORDER BY start DESC";
        let values = (Family::Trees as u8, period.start, period.end);
        let starts = sql::numbers(self.rows.db(), query, values)?;
        let cuts = starts.into_iter().skip(shelves - 1).step_by(shelves);
        let bounds = [period.end].into_iter().chain(cuts).chain([period.start]);
        Ok(bounds.tuple_windows().map(|(end, start)| start..end).collect())
    }

    /// A period that holds the start of every tree that was at work in another.
    pub fn starts_of_trees_active(&self, period: Range<Nanos>) -> Result<Range<Nanos>> {
        let query = "SELECT coalesce(min(start), 0), coalesce(max(last_start) + 1, 0) FROM shelves
                     WHERE family = ? AND active_to >= ? AND active_from < ?";
        let values = (Family::Trees as u8, period.start, period.end);
        let (start, end) = sql::select(self.rows.db(), query, values)?.pop().unwrap_or_default();
        Ok(start..end)
    }

    /// What `work` makes of the trees that were at work in a period, some hundreds at a time and on
    /// every core. The oldest come first.
    pub fn map_trees<T: Send>(
        &self,
        period: Range<Nanos>,
        work: impl Fn(Vec<&TreeFacts>) -> T + Sync,
    ) -> Result<Vec<T>> {
        let shelves = &self.rows.shelves;
        shelves.map_chunks(&shelves.active(Family::Trees, &period)?, |chunk| {
            let trees = chunk.iter().flat_map(|shelf| &shelf.rows).filter_map(Row::tree);
            work(trees.filter(|tree| overlaps(&tree.active(), &period)).collect())
        })
    }

    /// The roots that began in a period, with those of plumbing, newest first.
    pub fn roots(&self, period: Range<Nanos>) -> impl DoubleEndedIterator<Item = Result<TurnId>> {
        self.rows.shelves.oldest_first(Family::Turns, period, |row| Some(as_root(row)?.1)).rev()
    }

    /// Every tree with a span in a period, roughly in the order of its records.
    pub fn trees_active(&self, period: Range<Nanos>, with_plumbing: bool) -> Result<Vec<TurnId>> {
        let mut trees = Vec::new();
        self.each_turn(self.rows.shelves.active(Family::Turns, &period)?, |stored| {
            if stored.was_active(&period) && (with_plumbing || !stored.facts.is_plumbing()) {
                trees.push((stored.revision, stored.tree_id));
            }
        })?;
        Ok(trees.into_iter().sorted_unstable().map(|(_, tree)| tree).unique().collect())
    }

    /// The trees that have changed since a revision, each with its latest, in that order.
    pub fn trees_changed_since(&self, revision: Revision) -> Result<Vec<(TurnId, Revision)>> {
        let mut changes = Vec::new();
        let shelves = self.rows.shelves.meeting(Family::Turns, "revision > ?", [revision])?;
        self.each_turn(shelves, |stored| {
            if stored.revision > revision && !stored.facts.is_plumbing() {
                changes.push((stored.tree_id, stored.revision));
            }
        })?;
        let latest = changes.into_iter().into_grouping_map().max();
        Ok(latest.into_iter().sorted_unstable_by_key(|(_, revision)| *revision).collect())
    }

    fn each_turn(&self, shelves: Vec<ShelfId>, mut visit: impl FnMut(&StoredTurn)) -> Result<()> {
        for shelf in shelves {
            self.rows.shelves.read(shelf)?.rows.iter().filter_map(Row::turn).for_each(&mut visit);
        }
        Ok(())
    }
}

pub struct PackedTrees {
    shelves: PackedShelves,
    period: Range<Nanos>,
}

impl PackedTrees {
    /// The newest first. A shelf is unpacked when it is reached.
    pub fn unpack(self) -> impl Iterator<Item = Result<TreeFacts>> {
        let rows = self.shelves.unpack().rev().map_ok(|shelf| shelf.rows.into_iter().rev());
        rows.flatten_ok().filter_map_ok(move |row| match row {
            Row::Tree(facts) if self.period.contains(&facts.summary.start_time) => Some(*facts),
            _ => None,
        })
    }
}

fn as_root(row: &Row) -> Option<(Nanos, TurnId)> {
    let root = row.turn().filter(|stored| stored.is_root())?;
    Some((root.facts.turn.start_time, root.id()))
}

fn newest_first(mut turns: Vec<StoredTurn>) -> Vec<StoredTurn> {
    turns.sort_by_key(|stored| (Reverse(stored.facts.turn.start_time), stored.place()));
    turns
}
