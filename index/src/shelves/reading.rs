//! Reads many shelves in order. Nearly all of that work is to unpack them, which every core shares.

use std::ops::Deref;

use itertools::Itertools;
use rayon::prelude::*;
use rusqlite::Connection;

use super::{ShelfId, Shelves, damage};
use crate::Result;
use crate::row::Row;
use crate::shelf::Shelf;

/// A listing usually stops within this many shelves of its first or its last.
const SHELVES_READ_SINGLY: usize = 4;
const SHELVES_AT_ONCE: usize = 32;

impl<Db: Deref<Target = Connection>> Shelves<Db> {
    /// What `pick` makes of the rows of some shelves. They are read as they are reached, from either end.
    pub fn pick_from<T: Send>(
        &self,
        ids: Result<Vec<ShelfId>>,
        pick: impl Fn(&Row) -> Option<T> + Sync,
    ) -> impl DoubleEndedIterator<Item = Result<T>> {
        let picked = move |shelf: &Shelf| Vec::from_iter(shelf.rows.iter().filter_map(&pick));
        let read = move |ids: Result<Vec<ShelfId>>| match ids?[..] {
            [only] => Ok(vec![self.with_open(only, &picked)?]),
            ref several => self.map_each(several, |shelf| picked(&shelf)),
        };
        let batches = [ids.map(|ids| in_batches(&ids))].into_iter().flatten_ok();
        batches.map(read).flatten_ok().flatten_ok()
    }

    /// Visits the rows of some shelves that pass a test, in order. The others are dropped by the core
    /// that unpacked them.
    pub fn visit(
        &self,
        ids: &[ShelfId],
        test: impl Fn(&Row) -> bool + Sync,
        mut visit: impl FnMut(&Row),
    ) -> Result<()> {
        for ids in ids.chunks(SHELVES_AT_ONCE) {
            let passing = |shelf: Shelf| Vec::from_iter(shelf.rows.into_iter().filter(&test));
            self.map_each(ids, passing)?.into_iter().flatten().for_each(|row| visit(&row));
        }
        Ok(())
    }

    fn map_each<T: Send>(
        &self,
        ids: &[ShelfId],
        work: impl Fn(Shelf) -> T + Sync,
    ) -> Result<Vec<T>> {
        let packed = self.copy(ids)?.contents;
        let work = |packed: &Vec<u8>| Shelf::unpack(packed).map(&work);
        let done: Option<Vec<T>> = match ids.len() {
            ..=SHELVES_READ_SINGLY => packed.iter().map(work).collect(),
            _ => packed.par_iter().map(work).collect(),
        };
        done.ok_or_else(|| damage(&self.found_damage))
    }
}

fn in_batches(ids: &[ShelfId]) -> Vec<Vec<ShelfId>> {
    let (first, rest) = ids.split_at(SHELVES_READ_SINGLY.min(ids.len()));
    let (middle, last) = rest.split_at(rest.len().saturating_sub(SHELVES_READ_SINGLY));
    let batches = first.chunks(1).chain(middle.chunks(SHELVES_AT_ONCE)).chain(last.chunks(1));
    batches.map(<[_]>::to_vec).collect()
}
