//! Finds and stores rows, a shelf at a time.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashMap;
use itertools::Itertools;
use rusqlite::{Connection, Params};
use swarm_model::time::Nanos;

use crate::key::{Key, SHELF_BITS};
use crate::row::{Place, Row, StoredTurn};
use crate::shelf::{Packer, Shelf, Unpacker};
use crate::{Error, Result, sql};

pub(crate) const ALWAYS: Range<Nanos> = Nanos::MIN..Nanos::MAX;

/// A shelf is split when it has twice as many. More would pack smaller, and be slower to read.
const ROWS_PER_SHELF: usize = 192;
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

impl<Db: std::ops::Deref<Target = Connection>> Shelves<Db> {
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

    /// Writes each shelf that changes, once.
    pub fn save(&mut self, changes: Changes) -> Result<()> {
        self.open.get_mut().clear();
        self.located.get_mut().clear();
        let mut packer = Packer::new().map_err(Error::Io)?;
        let (mut old_entries, mut new_entries) = (Vec::new(), Vec::new());
        let mut changes = changes.into_iter().peekable();
        while let Some((place, _)) = changes.peek() {
            let (mut id, limit) = self.shelf_for(*place)?;
            let mut old = Vec::new();
            if let Some(id) = id {
                old = self.read(id)?.rows;
                old_entries.extend(entries(id, &old));
                sql::run(&self.db, "DELETE FROM shelves WHERE id = ?", [id])?;
                sql::run(&self.db, "DELETE FROM contents WHERE shelf = ?", [id])?;
            }
            let own =
                changes.peeking_take_while(|(place, _)| limit.is_none_or(|limit| *place < limit));
            let merged =
                old.into_iter().merge_join_by(own, |row, (place, _)| row.place().cmp(place));
            let rows =
                merged.filter_map(|row| row.map_any(Some, |(_, new)| new).reduce(|_, new| new));
            for rows in split(rows.collect()) {
                let id = self.label(id.take(), &rows)?;
                new_entries.extend(entries(id, &rows));
                let packed = packer.pack(rows).map_err(Error::Io)?;
                sql::run(&self.db, "INSERT INTO contents VALUES (?, ?)", (id, packed))?;
            }
        }
        self.replace_entries(old_entries, new_entries)
    }

    /// The shelf that a place belongs on, if there is any, and the first place of the next one.
    fn shelf_for(&self, place: Place) -> Result<(Option<ShelfId>, Option<Place>)> {
        let before = "SELECT id FROM shelves WHERE (start, span, sender) <= (?, ?, ?)
                      ORDER BY start DESC, span DESC, sender DESC LIMIT 1";
        let after =
            "SELECT id, start, span, sender FROM shelves WHERE (start, span, sender) > (?, ?, ?)
                     ORDER BY start, span, sender LIMIT 2";
        let after: Vec<(ShelfId, Nanos, i64, i64)> = sql::select(&self.db, after, place)?;
        let mut after = after.into_iter();
        let id = sql::numbers(&self.db, before, place)?.pop().or_else(|| Some(after.next()?.0));
        Ok((id, after.next().map(|(_, start, span, sender)| (start, span, sender))))
    }

    /// Lists a shelf, under a new id unless one is given.
    fn label(&self, id: Option<ShelfId>, rows: &[Row]) -> Result<ShelfId> {
        let ((start, span, sender), (last_start, ..)) =
            (rows[0].place(), rows[rows.len() - 1].place());
        let turns = || rows.iter().filter_map(Row::turn);
        let active = || turns().map(StoredTurn::active);
        let values = (
            id,
            start,
            span,
            sender,
            last_start,
            active().map(|active| *active.start()).fold(start, Nanos::min),
            active().map(|active| *active.end()).fold(last_start, Nanos::max),
            turns().map(|stored| stored.revision).fold(0, i64::max),
        );
        sql::run(&self.db, "INSERT INTO shelves VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)?;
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
                (None, Some(new)) => insert.execute([new])?,
                _ => 0,
            };
        }
        Ok(())
    }
}

fn entries(id: ShelfId, rows: &[Row]) -> impl Iterator<Item = i64> {
    rows.iter().flat_map(Row::keys).map(move |key| key.code() | id)
}

/// Cuts rows into shelves of about one size.
fn split(rows: Vec<Row>) -> impl Iterator<Item = Vec<Row>> {
    let size = rows.len().div_ceil((rows.len() / ROWS_PER_SHELF).max(1));
    rows.into_iter()
        .batching(move |rows| Some(Vec::from_iter(rows.take(size))).filter(|it| !it.is_empty()))
}
