//! The rows on the shelves, with the changes that are not yet saved laid over them.

use std::collections::BTreeSet;
use std::mem::take;
use std::ops::{Deref, Range};

use itertools::Itertools;
use rusqlite::Connection;
use swarm_model::TraceId;
use swarm_model::time::Nanos;
use swarm_stitcher::TurnId;

use crate::Result;
use crate::key::Key;
use crate::row::{Place, Row, StoredCall, StoredTurn};
use crate::shelves::{ALWAYS, Alarm, Changes, Shelves};

pub(crate) struct Rows<Db> {
    pub shelves: Shelves<Db>,
    changes: Changes,
    /// Every key that a changed row has, and some that it had.
    keys: BTreeSet<(Key, Place)>,
}

impl<Db: Deref<Target = Connection>> Rows<Db> {
    pub fn new(db: Db, alarm: Alarm) -> Self {
        Self { shelves: Shelves::new(db, alarm), changes: Changes::new(), keys: BTreeSet::new() }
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
        let places = places(&starts);
        let changed = self.keys.range((key, places.start)..(key, places.end));
        let changed = changed.filter_map(|(_, place)| self.changes[place].as_ref());
        let changed = changed.filter(|row| row.keys().any(|other| other == key));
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

    /// Takes the rows that start in a period and pass a test, in order.
    pub fn starting(&self, period: Range<Nanos>, test: impl Fn(&Row) -> bool) -> Result<Vec<Row>> {
        let changed = self.changes.range(places(&period)).filter_map(|(_, row)| row.as_ref());
        let mut found = Vec::from_iter(changed.filter(|row| test(row)).cloned());
        for id in self.shelves.starting(&period)? {
            let rows = self.shelves.read(id)?.rows.into_iter();
            found.extend(rows.filter(|row| test(row) && self.stands(row, &period)));
        }
        found.sort_by_key(Row::place);
        Ok(found)
    }

    /// Whether a shelved row starts in a period, and has not been changed.
    fn stands(&self, row: &Row, starts: &Range<Nanos>) -> bool {
        starts.contains(&row.place().0) && !self.changes.contains_key(&row.place())
    }

    pub fn turn(&self, id: TurnId) -> Result<Option<StoredTurn>> {
        Ok(self.pick(Key::Turn(id), ALWAYS, 1, |row| row.turn().cloned())?.pop())
    }

    /// In order.
    pub fn turns(&self, key: Key, starts: Range<Nanos>) -> Result<Vec<StoredTurn>> {
        let mut turns = self.pick(key, starts, usize::MAX, |row| row.turn().cloned())?;
        turns.sort_by_key(StoredTurn::place);
        Ok(turns)
    }

    pub fn turn_ids(&self, key: Key, starts: Range<Nanos>) -> Result<Vec<TurnId>> {
        self.pick(key, starts, usize::MAX, |row| Some(row.turn()?.turn.turn_id))
    }

    /// In order.
    pub fn turns_of_trace(&self, trace: TraceId) -> Result<Vec<StoredTurn>> {
        let [compact, sprawling] = Key::in_trace(trace).map(|key| self.turns(key, ALWAYS));
        let turns = compact?.into_iter().merge_by(sprawling?, |a, b| a.place() < b.place());
        Ok(turns.filter(|stored| stored.turn.trace_id == trace).collect())
    }

    /// In order.
    pub fn calls(&self, key: Key, starts: Range<Nanos>) -> Result<Vec<StoredCall>> {
        let mut calls = self.pick(key, starts, usize::MAX, |row| row.call().cloned())?;
        calls.sort_by_key(StoredCall::place);
        Ok(calls)
    }

    /// Adds a row, or replaces the one in its place.
    pub fn put(&mut self, row: impl Into<Row>) {
        let row = row.into();
        self.keys.extend(row.keys().map(|key| (key, row.place())));
        self.changes.insert(row.place(), Some(row));
    }

    pub fn remove(&mut self, place: Place) {
        self.changes.insert(place, None);
    }

    pub fn save(&mut self) -> Result<()> {
        self.keys.clear();
        self.shelves.save(take(&mut self.changes))
    }
}

fn places(starts: &Range<Nanos>) -> Range<Place> {
    (starts.start, i64::MIN, i64::MIN)..(starts.end.max(starts.start), i64::MIN, i64::MIN)
}
