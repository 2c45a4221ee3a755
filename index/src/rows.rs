//! The rows on the shelves, with the changes that are not yet saved laid over them.

use std::ops::{Deref, Range};

use itertools::Itertools;
use rusqlite::Connection;
use swarm_model::TraceId;
use swarm_model::time::Nanos;
use swarm_stitcher::{CallFacts, TurnId};

use crate::Result;
use crate::key::Key;
use crate::row::{Family, Place, Row, StoredTurn, overlaps};
use crate::shelves::{ALWAYS, DamageFlag, ShelfId, Shelves};
use crate::unsaved::Unsaved;

pub(crate) struct Rows<Db> {
    pub shelves: Shelves<Db>,
    unsaved: Unsaved,
    /// The furthest that a changed sketch lies from the start of its turn.
    sketch_reach: Nanos,
}

impl<Db: Deref<Target = Connection>> Rows<Db> {
    pub fn new(db: Db, found_damage: DamageFlag) -> Self {
        Self {
            shelves: Shelves::new(db, found_damage),
            unsaved: Unsaved::default(),
            sketch_reach: 0,
        }
    }

    pub fn db(&self) -> &Connection {
        &self.shelves.db
    }

    /// What `pick` makes of the rows that have a key and start in a period. It stops at `limit`
    /// results, which may be any of them.
    pub fn pick<T>(
        &self,
        key: Key,
        starts: Range<Nanos>,
        limit: usize,
        mut pick: impl FnMut(&Row) -> Option<T>,
    ) -> Result<Vec<T>> {
        let changed = self.unsaved.rows_with(key, places(Family::Turns, &starts));
        let mut found = Vec::from_iter(changed.filter_map(&mut pick).take(limit));
        if found.len() == limit {
            return Ok(found);
        }
        for id in self.shelves.locate(key, &starts)? {
            self.shelves.with_open(id, |shelf| {
                let rows = shelf.with(key).filter(|row| self.stands(row, &starts));
                found.extend(rows.filter_map(&mut pick).take(limit - found.len()));
            })?;
            if found.len() == limit {
                break;
            }
        }
        Ok(found)
    }

    pub fn has(&self, key: Key, starts: Range<Nanos>) -> Result<bool> {
        Ok(!self.pick(key, starts, 1, |_| Some(()))?.is_empty())
    }

    /// The turns and calls that start in a period and pass a test, in order.
    pub fn starting(&self, period: Range<Nanos>, test: impl Fn(&Row) -> bool) -> Result<Vec<Row>> {
        let shelves = self.shelves.starting(Family::Turns, &period)?;
        let test = |row: &Row| period.contains(&row.place().start) && test(row);
        self.gather(places(Family::Turns, &period), shelves, test)
    }

    /// The sketches of each turn that has one in a period.
    pub fn sketches(&self, period: &Range<Nanos>) -> Result<Vec<Row>> {
        let shelves = self.shelves.active(Family::Sketches, period)?;
        let starts = period.start - self.sketch_reach..period.end.saturating_add(self.sketch_reach);
        self.gather(places(Family::Sketches, &starts), shelves, |row| {
            overlaps(&row.active(), period)
        })
    }

    /// The rows that pass a test, of those that were changed in some places and those on some shelves.
    fn gather(
        &self,
        changed: Range<Place>,
        shelves: Vec<ShelfId>,
        test: impl Fn(&Row) -> bool,
    ) -> Result<Vec<Row>> {
        let changed = self.unsaved.rows_in(changed);
        let mut found = Vec::from_iter(changed.filter(|row| test(row)).cloned());
        for id in shelves {
            // Neighbouring windows share their shelves.
            self.shelves.with_open(id, |shelf| {
                let rows = shelf.rows.iter().filter(|row| test(row) && self.stands(row, &ALWAYS));
                found.extend(rows.cloned());
            })?;
        }
        found.sort_by_key(Row::place);
        Ok(found)
    }

    /// Whether a shelved row starts in a period, and has not been changed.
    fn stands(&self, row: &Row, starts: &Range<Nanos>) -> bool {
        starts.contains(&row.place().start) && !self.unsaved.covers(row.place())
    }

    pub fn turn(&self, id: TurnId) -> Result<Option<StoredTurn>> {
        self.turn_if(id, |_| true)
    }

    /// A turn is large, so this copies it only if it passes a test.
    pub fn turn_if(
        &self,
        id: TurnId,
        test: impl Fn(&StoredTurn) -> bool,
    ) -> Result<Option<StoredTurn>> {
        let copy = |row: &Row| Some(row.turn().filter(|it| test(it)).cloned());
        Ok(self.pick(Key::Turn(id), ALWAYS, 1, copy)?.pop().flatten())
    }

    /// In order.
    pub fn turns(&self, key: Key, starts: Range<Nanos>) -> Result<Vec<StoredTurn>> {
        let mut turns = self.pick(key, starts, usize::MAX, |row| row.turn().cloned())?;
        turns.sort_by_key(StoredTurn::place);
        Ok(turns)
    }

    pub fn turn_ids(&self, key: Key, starts: Range<Nanos>) -> Result<Vec<TurnId>> {
        self.pick(key, starts, usize::MAX, |row| Some(row.turn()?.id()))
    }

    /// In order.
    pub fn turns_of_trace(&self, trace: TraceId) -> Result<Vec<StoredTurn>> {
        let [compact, sprawling] = Key::in_trace(trace).map(|key| self.turns(key, ALWAYS));
        let turns = compact?.into_iter().merge_by(sprawling?, |a, b| a.place() < b.place());
        Ok(turns.filter(|stored| stored.facts.turn.trace_id == trace).collect())
    }

    /// In order.
    pub fn calls(&self, key: Key, starts: Range<Nanos>) -> Result<Vec<CallFacts>> {
        let mut calls = self.pick(key, starts, usize::MAX, |row| row.call().cloned())?;
        calls.sort_by_key(Place::of_call);
        Ok(calls)
    }

    /// The root, then the others in order of start. Empty if `id` is not a root's.
    pub fn turns_of_tree(&self, id: TurnId) -> Result<Vec<StoredTurn>> {
        let Some(root) = self.turn(id)?.filter(StoredTurn::is_root) else { return Ok(Vec::new()) };
        let mut turns = self.turns(Key::Below(id), ALWAYS)?;
        turns.sort_by_key(|stored| (stored.facts.turn.start_time, stored.id()));
        turns.insert(0, root);
        Ok(turns)
    }

    /// Adds a row, or replaces the one in its place.
    pub fn put(&mut self, row: impl Into<Row>) {
        let row = row.into();
        let place = row.place();
        for sketch in row.sketches() {
            self.sketch_reach = self.sketch_reach.max((sketch.start_time() - place.start).abs());
        }
        self.unsaved.set(place, Some(row));
    }

    pub fn remove(&mut self, place: Place) {
        self.unsaved.set(place, None);
    }

    pub fn save(&mut self) -> Result<()> {
        self.sketch_reach = 0;
        self.shelves.save(self.unsaved.take())
    }
}

fn places(family: Family, starts: &Range<Nanos>) -> Range<Place> {
    let first_at = |start| Place { family, start, span: i64::MIN, call: i64::MIN };
    first_at(starts.start)..first_at(starts.end.max(starts.start))
}
