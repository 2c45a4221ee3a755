//! Reads many shelves in order. Nearly all of that work is to unpack them, which every core shares.

use std::ops::Deref;
use std::slice;

use itertools::Itertools;
use rayon::prelude::*;
use rusqlite::Connection;

use super::{ShelfId, Shelves, damage};
use crate::Result;
use crate::row::Row;
use crate::shelf::Shelf;

/// One core unpacks this many shelves together.
const SHELVES_IN_CHUNK: usize = 4;
/// At most this many packed shelves are copied into memory for the cores to share.
const SHELVES_AT_ONCE: usize = 128;

impl<Db: Deref<Target = Connection>> Shelves<Db> {
    /// What `pick` makes of the rows of some shelves. They are read as they are reached, from either end.
    pub fn pick_from<T: Send>(
        &self,
        ids: Result<Vec<ShelfId>>,
        pick: impl Fn(&Row) -> Option<T> + Sync,
    ) -> impl DoubleEndedIterator<Item = Result<T>> {
        let picked = move |shelves: &[Shelf]| {
            Vec::from_iter(shelves.iter().flat_map(|shelf| &shelf.rows).filter_map(&pick))
        };
        let read = move |ids: Result<Vec<ShelfId>>| match ids?[..] {
            [only] => Ok(vec![self.with_open(only, |shelf| picked(slice::from_ref(shelf)))?]),
            ref several => self.map_chunks(several, &picked),
        };
        let batches = [ids.map(|ids| in_batches(&ids))].into_iter().flatten_ok();
        batches.map(read).flatten_ok().flatten_ok()
    }

    /// What `work` makes of each chunk of a few of these shelves, in order.
    pub fn map_chunks<T: Send>(
        &self,
        ids: &[ShelfId],
        work: impl Fn(&[Shelf]) -> T + Sync,
    ) -> Result<Vec<T>> {
        let work = |packed: &[Vec<u8>]| {
            let shelves: Option<Vec<_>> = packed.iter().map(|it| Shelf::unpack(it)).collect();
            Some(work(&shelves?))
        };
        let mut results = Vec::new();
        for ids in ids.chunks(SHELVES_AT_ONCE) {
            let packed = self.copy(ids)?.contents;
            let done: Option<Vec<T>> = match ids.len() {
                ..=SHELVES_IN_CHUNK => work(&packed).map(|only| vec![only]),
                _ => packed.par_chunks(SHELVES_IN_CHUNK).map(work).collect(),
            };
            results.extend(done.ok_or_else(|| damage(&self.found_damage))?);
        }
        Ok(results)
    }
}

/// A listing usually stops near its first shelf or its last, so batches grow towards the middle.
fn in_batches(ids: &[ShelfId]) -> Vec<Vec<ShelfId>> {
    let (mut rest, mut batches) = (ids, Vec::new());
    while !rest.is_empty() {
        let from_an_end = (ids.len() - rest.len()).min(rest.len());
        let (batch, later) = rest.split_at((from_an_end / 2).clamp(1, SHELVES_AT_ONCE));
        batches.push(batch.to_vec());
        rest = later;
    }
    batches
}
