//! Finds the shelves that hold some rows, and reads them.

mod key_filter;
mod reading;
mod saving;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use itertools::Itertools;
use rusqlite::{Connection, Params};
use swarm_model::time::Nanos;
use swarm_stitcher::findings::Rhythm;

pub(crate) use self::key_filter::KeyFilter;
use crate::key::{Key, Mark};
use crate::row::{Family, Place, Row};
use crate::shelf::{self, Shelf};
use crate::{Error, Result, sql};

pub(crate) const ALWAYS: Range<Nanos> = Nanos::MIN..Nanos::MAX;

/// A condition on a shelf, in which `?3` is a key's code.
const HAS_KEY: &str = "EXISTS (SELECT 1 FROM keys WHERE entry = ?3 | id)";
const CONTENT: &str = "SELECT rows FROM contents WHERE shelf = ?";
const SHELVES_KEPT_OPEN: usize = 32;
const KEYS_REMEMBERED: usize = 1 << 16;

pub(crate) type ShelfId = i64;

/// Set by whoever finds a damaged shelf, so that the next update rebuilds the index.
pub(crate) type DamageFlag = Arc<AtomicBool>;

/// A shelf, with its first and its last start.
type Located = (ShelfId, Nanos, Nanos);

/// What each place is to hold.
pub(crate) type Changes = BTreeMap<Place, Option<Row>>;

/// The shelves as one transaction sees them.
pub(crate) struct Shelves<Db> {
    pub db: Db,
    pub key_filter: Arc<KeyFilter>,
    found_damage: DamageFlag,
    /// The last one used comes first.
    open: RefCell<VecDeque<(ShelfId, Shelf)>>,
    /// By a key's code, the shelves that may have it.
    located: RefCell<HashMap<i64, Vec<Located>>>,
}

impl<Db: Deref<Target = Connection>> Shelves<Db> {
    pub fn new(db: Db, found_damage: DamageFlag) -> Self {
        let (key_filter, open, located) = Default::default();
        Self { db, key_filter, found_damage, open, located }
    }

    /// Lends a shelf, and keeps it unpacked for a while.
    pub fn with_open<T>(&self, id: ShelfId, read: impl FnOnce(&Shelf) -> T) -> Result<T> {
        let mut open = self.open.borrow_mut();
        let known = open.iter().position(|(other, _)| *other == id).and_then(|at| open.remove(at));
        let shelf = known.map_or_else(|| self.read(id), |(_, shelf)| Ok(shelf))?;
        open.truncate(SHELVES_KEPT_OPEN - 1);
        open.push_front((id, shelf));
        Ok(read(&open[0].1))
    }

    /// What `pick` makes of the rows that start in a period. Shelves are read as they are reached.
    pub fn oldest_first<T: Send>(
        &self,
        family: Family,
        period: Range<Nanos>,
        pick: impl Fn(&Row) -> Option<T> + Sync,
    ) -> impl DoubleEndedIterator<Item = Result<T>> {
        let shelves = self.starting(family, &period);
        self.pick_from(shelves, move |row| {
            period.contains(&row.place().start).then(|| pick(row))?
        })
    }

    /// In order, the shelves that may have a key on a row that starts in a period.
    pub fn locate(&self, key: Key, starts: &Range<Nanos>) -> Result<Vec<ShelfId>> {
        let code = key.code();
        if !self.key_filter.may_have(code) {
            return Ok(Vec::new());
        }
        // A mark can be on shelves from all times, which a period then narrows down the most.
        if matches!(key, Key::Marked(_)) && *starts != ALWAYS {
            return self.starting_if(Family::Turns, starts, HAS_KEY, code);
        }
        let mut located = self.located.borrow_mut();
        if !located.contains_key(&code) {
            if located.len() == KEYS_REMEMBERED {
                located.clear();
            }
            let query =
                "SELECT id, start, last_start FROM keys CROSS JOIN shelves ON id = entry - ?1
                 WHERE entry BETWEEN ?1 AND ?2";
            let mut found: Vec<_> = sql::select(&self.db, query, key.entries().into_inner())?;
            found.sort_unstable_by_key(|(_, first, last)| (*first, *last));
            located.insert(code, found);
        }
        let near = located[&code]
            .iter()
            .filter(|(_, first, last)| *first < starts.end && starts.start <= *last);
        Ok(near.map(|(id, ..)| *id).collect())
    }

    /// Orders items so that looking up their keys unpacks each shelf about once.
    pub fn in_shelf_order<T, const N: usize>(
        &self,
        items: impl IntoIterator<Item = T>,
        keys: impl Fn(&T) -> [Key; N],
    ) -> Result<impl Iterator<Item = T>> {
        let mut placed = Vec::new();
        for item in items {
            let shelves = keys(&item).into_iter().map(|key| self.locate(key, &ALWAYS)).flatten_ok();
            placed.push((shelves.process_results(|shelves| shelves.min())?, item));
        }
        placed.sort_by_key(|(shelf, _)| *shelf);
        Ok(placed.into_iter().map(|(_, item)| item))
    }

    /// In order, the shelves that may have a row that starts in a period.
    pub fn starting(&self, family: Family, period: &Range<Nanos>) -> Result<Vec<ShelfId>> {
        self.starting_if(family, period, "?3", 1)
    }

    /// Those of them that meet a condition, in which `?3` is `value`.
    pub fn starting_if(
        &self,
        family: Family,
        period: &Range<Nanos>,
        condition: &str,
        value: i64,
    ) -> Result<Vec<ShelfId>> {
        let last_before = format!(
            "SELECT max(start) FROM shelves WHERE family = {} AND start < ?1",
            family as u8
        );
        let condition = format!(
            "({condition}) AND start < ?2 AND last_start >= ?1
             AND start >= coalesce(({last_before}), ?1)"
        );
        self.meeting(family, &condition, [period.start, period.end, value])
    }

    /// In order, the shelves that may have a row with a span in a period.
    pub fn active(&self, family: Family, period: &Range<Nanos>) -> Result<Vec<ShelfId>> {
        self.meeting(family, "active_to >= ? AND active_from < ?", [period.start, period.end])
    }

    /// Those of them that may have a mark.
    pub fn active_with(&self, mark: Mark, period: &Range<Nanos>) -> Result<Vec<ShelfId>> {
        // Few shelves have any mark, so the search starts from its entries.
        let query = "SELECT id FROM keys CROSS JOIN shelves ON id = entry - ?1
                     WHERE entry BETWEEN ?1 AND ?2 AND active_to >= ?3 AND active_from < ?4
                     ORDER BY start, span, call";
        let entries = Key::Marked(mark).entries();
        sql::numbers(&self.db, query, [*entries.start(), *entries.end(), period.start, period.end])
    }

    /// In order, the shelves whose row in the table `shelves` meets a condition.
    pub fn meeting(
        &self,
        family: Family,
        condition: &str,
        values: impl Params,
    ) -> Result<Vec<ShelfId>> {
        let query = format!(
            "SELECT id FROM shelves WHERE family = {} AND {condition} ORDER BY start, span, call",
            family as u8
        );
        sql::numbers(&self.db, &query, values)
    }

    /// How each bot worked in the turns of a shelf.
    pub fn rhythms(&self, id: ShelfId) -> Result<Vec<Rhythm>> {
        self.read_blob("SELECT bots FROM rhythms WHERE shelf = ?", id, |bytes| {
            bitcode::decode(bytes).ok()
        })
    }

    /// The packed members of each turn with a copied span, at least if it was active in a period.
    pub fn members_with_copies(&self, period: &Range<Nanos>) -> Result<Vec<Vec<u8>>> {
        let query = "SELECT members FROM copies JOIN shelves ON id = shelf
                     WHERE active_to >= ? AND active_from < ?";
        let mut turns = Vec::new();
        for (packed,) in sql::select::<(Vec<u8>,)>(&self.db, query, [period.start, period.end])? {
            let of_shelf: Option<Vec<Vec<u8>>> = shelf::decode(&packed);
            turns.extend(of_shelf.ok_or_else(|| damage(&self.found_damage))?);
        }
        Ok(turns)
    }

    pub fn read(&self, id: ShelfId) -> Result<Shelf> {
        self.read_blob(CONTENT, id, Shelf::unpack)
    }

    pub fn copy(&self, ids: &[ShelfId]) -> Result<PackedShelves> {
        let contents = ids.iter().map(|id| self.read_blob(CONTENT, *id, |it| Some(it.to_vec())));
        Ok(PackedShelves {
            contents: contents.try_collect()?,
            found_damage: self.found_damage.clone(),
        })
    }

    /// `decode` gives nothing if the bytes are damaged.
    fn read_blob<T>(
        &self,
        query: &str,
        id: ShelfId,
        decode: impl FnOnce(&[u8]) -> Option<T>,
    ) -> Result<T> {
        let mut query = self.db.prepare_cached(query)?;
        let decoded = query.query_one([id], |row| Ok(decode(row.get_ref(0)?.as_blob()?)))?;
        decoded.ok_or_else(|| damage(&self.found_damage))
    }
}

/// Shelves that no longer need their connection.
pub(crate) struct PackedShelves {
    contents: Vec<Vec<u8>>,
    found_damage: DamageFlag,
}

impl PackedShelves {
    pub fn unpack(self) -> impl DoubleEndedIterator<Item = Result<Shelf>> {
        let unpack =
            move |it: Vec<u8>| Shelf::unpack(&it).ok_or_else(|| damage(&self.found_damage));
        self.contents.into_iter().map(unpack)
    }
}

fn damage(flag: &DamageFlag) -> Error {
    flag.store(true, Ordering::Relaxed);
    Error::Damaged
}
