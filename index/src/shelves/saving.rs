//! Writes changed rows to their shelves.

use std::ops::Deref;

use itertools::Itertools;
use rusqlite::Connection;
use swarm_model::time::Nanos;

use super::{Changes, ShelfId, Shelves};
use crate::row::{Family, Place, Row};
use crate::shelf::Packer;
use crate::view::rhythms_of;
use crate::{Error, Result, members, sql};

/// A shelf is split when it holds twice the weight of this many small rows. More would pack smaller,
/// and be slower to read.
const ROWS_PER_SHELF: usize = 192;

impl<Db: Deref<Target = Connection>> Shelves<Db> {
    /// Writes each shelf that changes, once.
    pub fn save(&mut self, changes: Changes) -> Result<()> {
        self.open.get_mut().clear();
        self.located.get_mut().clear();
        let mut packer = Packer::new().map_err(Error::Io)?;
        let (mut old_entries, mut new_entries) = (Vec::new(), Vec::new());
        let mut changes = changes.into_iter().peekable();
        while let Some(&(first, _)) = changes.peek() {
            let (mut id, limit) = self.shelf_for(first)?;
            let mut old = Vec::new();
            if let Some(id) = id {
                old = self.read(id)?.rows;
                old_entries.extend(entries(id, &old));
                sql::run(&self.db, "DELETE FROM shelves WHERE id = ?", [id])?;
                sql::run(&self.db, "DELETE FROM contents WHERE shelf = ?", [id])?;
                sql::run(&self.db, "DELETE FROM rhythms WHERE shelf = ?", [id])?;
                sql::run(&self.db, "DELETE FROM copies WHERE shelf = ?", [id])?;
            }
            let own = changes.peeking_take_while(|(place, _)| {
                place.family == first.family && limit.is_none_or(|limit| *place < limit)
            });
            let merged =
                old.into_iter().merge_join_by(own, |row, (place, _)| row.place().cmp(place));
            let rows =
                merged.filter_map(|row| row.map_any(Some, |(_, new)| new).reduce(|_, new| new));
            for rows in split(rows.collect()) {
                let id = self.list(id.take(), &rows)?;
                new_entries.extend(entries(id, &rows));
                if first.family == Family::Turns {
                    self.summarise_turns(id, &rows, &mut packer)?;
                }
                let packed = packer.pack(rows).map_err(Error::Io)?;
                sql::run(&self.db, "INSERT INTO contents VALUES (?, ?)", (id, packed))?;
            }
        }
        self.replace_entries(old_entries, new_entries)
    }

    /// Writes what spares some reads the unpacking of a whole shelf.
    fn summarise_turns(&self, id: ShelfId, rows: &[Row], packer: &mut Packer) -> Result<()> {
        let rhythms = bitcode::encode(&rhythms_of(rows));
        sql::run(&self.db, "INSERT INTO rhythms VALUES (?, ?)", (id, rhythms))?;
        let turns = rows.iter().filter_map(Row::turn).map(|stored| &stored.packed_members);
        let copied = Vec::from_iter(turns.filter(|it| members::has_copies(it)).cloned());
        if !copied.is_empty() {
            let packed = packer.encode(&copied).map_err(Error::Io)?;
            sql::run(&self.db, "INSERT INTO copies VALUES (?, ?)", (id, packed))?;
        }
        Ok(())
    }

    /// The shelf that a place belongs on, if there is any, and the first place of the next one.
    fn shelf_for(&self, place: Place) -> Result<(Option<ShelfId>, Option<Place>)> {
        let before = "SELECT id FROM shelves WHERE family = ? AND (start, span, call) <= (?, ?, ?)
                      ORDER BY start DESC, span DESC, call DESC LIMIT 1";
        let after = "SELECT id, start, span, call FROM shelves
                     WHERE family = ? AND (start, span, call) > (?, ?, ?)
                     ORDER BY start, span, call LIMIT 2";
        let values = (place.family as u8, place.start, place.span, place.call);
        let after: Vec<(ShelfId, Nanos, i64, i64)> = sql::select(&self.db, after, values)?;
        let mut after = after.into_iter();
        let id = sql::numbers(&self.db, before, values)?.pop().or_else(|| Some(after.next()?.0));
        Ok((id, after.next().map(|(_, start, span, call)| Place { start, span, call, ..place })))
    }

    /// Enters a shelf in the table `shelves`, under a new id unless one is given.
    fn list(&self, id: Option<ShelfId>, rows: &[Row]) -> Result<ShelfId> {
        let (first, last) = (rows[0].place(), rows[rows.len() - 1].place());
        let active = || rows.iter().map(Row::active);
        let values = (
            id,
            first.family as u8,
            first.start,
            first.span,
            first.call,
            last.start,
            active().map(|active| *active.start()).fold(first.start, Nanos::min),
            active().map(|active| *active.end()).fold(last.start, Nanos::max),
            rows.iter().filter_map(Row::turn).map(|stored| stored.revision).fold(0, i64::max),
        );
        sql::run(&self.db, "INSERT INTO shelves VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values)?;
        Ok(self.db.last_insert_rowid())
    }

    /// In order, so that each page of `keys` is visited once.
    fn replace_entries(&self, old: Vec<i64>, new: Vec<i64>) -> Result<()> {
        let mut delete = self.db.prepare_cached("DELETE FROM keys WHERE entry = ?")?;
        let mut insert = self.db.prepare_cached("INSERT INTO keys VALUES (?)")?;
        let [old, new] = [old, new].map(|entries| entries.into_iter().sorted_unstable().dedup());
        for entry in old.merge_join_by(new, i64::cmp) {
            match entry.left_and_right() {
                (Some(old), None) => delete.execute([old])?,
                (None, Some(new)) => {
                    self.key_filter.add(new);
                    insert.execute([new])?
                }
                _ => 0,
            };
        }
        Ok(())
    }
}

fn entries(id: ShelfId, rows: &[Row]) -> impl Iterator<Item = i64> {
    rows.iter().flat_map(Row::keys).map(move |key| key.code() | id)
}

/// Cuts rows into shelves of about one weight.
fn split(rows: Vec<Row>) -> impl Iterator<Item = Vec<Row>> {
    let total: usize = rows.iter().map(Row::weight).sum();
    let share = total.div_ceil((total / ROWS_PER_SHELF).max(1));
    rows.into_iter().batching(move |rows| {
        let mut weight = 0;
        let shelf = Vec::from_iter(rows.take_while_inclusive(|row| {
            weight += row.weight();
            weight < share
        }));
        (!shelf.is_empty()).then_some(shelf)
    })
}
