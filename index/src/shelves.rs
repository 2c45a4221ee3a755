//! Finds the shelves that hold some rows, and reads them.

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

use crate::key::{Key, SHELF_BITS};
use crate::row::{Place, Row};
use crate::shelf::{Shelf, Unpacker};
use crate::{Error, Result, sql};

pub(crate) const ALWAYS: Range<Nanos> = Nanos::MIN..Nanos::MAX;

const SHELVES_KEPT_OPEN: usize = 32;
const KEYS_REMEMBERED: usize = 1 << 16;

pub(crate) type ShelfId = i64;

/// Set by whoever finds a damaged shelf.
pub(crate) type Alarm = Arc<AtomicBool>;

/// A shelf, with its first and its last start.
type Located = (ShelfId, Nanos, Nanos);

/// What each place is to hold.
pub(crate) type Changes = BTreeMap<Place, Option<Row>>;

/// The shelves as one transaction sees them.
pub(crate) struct Shelves<Db> {
    pub db: Db,
    alarm: Alarm,
    unpacker: RefCell<Unpacker>,
    /// The last one used comes first.
    open: RefCell<VecDeque<(ShelfId, Shelf)>>,
    /// By a key's code, the shelves that may have it.
    located: RefCell<HashMap<i64, Vec<Located>>>,
}

impl<Db: Deref<Target = Connection>> Shelves<Db> {
    pub fn new(db: Db, alarm: Alarm) -> Self {
        Self {
            db,
            alarm,
            unpacker: RefCell::default(),
            open: RefCell::default(),
            located: RefCell::default(),
        }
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
    pub fn oldest_first<T>(
        &self,
        period: Range<Nanos>,
        pick: impl Fn(&Row) -> Option<T>,
    ) -> impl DoubleEndedIterator<Item = Result<T>> {
        let shelves = [self.starting(&period)].into_iter().flatten_ok();
        let picked = move |shelf: &Shelf| {
            let rows = shelf.rows.iter().filter(|row| period.contains(&row.place().0));
            Vec::from_iter(rows.filter_map(&pick))
        };
        shelves.map(move |id| self.with_open(id?, &picked)).flatten_ok()
    }

    /// In order, the shelves that may have a key on a row that starts in a period.
    pub fn locate(&self, key: Key, starts: &Range<Nanos>) -> Result<Vec<ShelfId>> {
        // A mark can be on shelves from all times, which a period then narrows down the most.
        if matches!(key, Key::Marked(_)) && *starts != ALWAYS {
            return self.starting_if(
                starts,
                "EXISTS (SELECT 1 FROM keys WHERE entry = ?3 | id)",
                key.code(),
            );
        }
        let (mut located, code) = (self.located.borrow_mut(), key.code());
        if !located.contains_key(&code) {
            if located.len() == KEYS_REMEMBERED {
                located.clear();
            }
            let query =
                "SELECT id, start, last_start FROM keys CROSS JOIN shelves ON id = entry - ?1
                 WHERE entry BETWEEN ?1 AND ?2";
            let mut found: Vec<_> =
                sql::select(&self.db, query, [code, code | ((1 << SHELF_BITS) - 1)])?;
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
    pub fn starting(&self, period: &Range<Nanos>) -> Result<Vec<ShelfId>> {
        self.starting_if(period, "?3", 1)
    }

    /// Those of them that meet a condition, in which `?3` is `value`.
    pub fn starting_if(
        &self,
        period: &Range<Nanos>,
        condition: &str,
        value: i64,
    ) -> Result<Vec<ShelfId>> {
        let condition = format!(
            "({condition}) AND start < ?2 AND last_start >= ?1
             AND start >= coalesce((SELECT max(start) FROM shelves WHERE start < ?1), ?1)"
        );
        self.labelled(&condition, [period.start, period.end, value])
    }

    /// In order, the shelves that meet a condition.
    pub fn labelled(&self, condition: &str, values: impl Params) -> Result<Vec<ShelfId>> {
        let query =
            format!("SELECT id FROM shelves WHERE {condition} ORDER BY start, span, sender");
        sql::numbers(&self.db, &query, values)
    }

    pub fn read(&self, id: ShelfId) -> Result<Shelf> {
        let mut query = self.db.prepare_cached("SELECT rows FROM contents WHERE shelf = ?")?;
        let unpack = |row: &rusqlite::Row<'_>| {
            Ok(self.unpacker.borrow_mut().unpack(row.get_ref(0)?.as_blob()?))
        };
        query.query_one([id], unpack)?.ok_or_else(|| {
            self.alarm.store(true, Ordering::Relaxed);
            Error::Damaged
        })
    }
}
