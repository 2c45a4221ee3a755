//! One transaction that brings the index forward.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use indexmap::{IndexMap, IndexSet};
use rusqlite::{Connection, Transaction};
use swarm_model::time::Nanos;
use swarm_stitcher::{Rules, TurnId};
use swarm_store::{Bookmark, Snapshot, files};

use crate::key::{Key, SHELF_BITS, Token};
use crate::regroup::Traces;
use crate::row::{Row, StoredTurn};
use crate::rows::Rows;
use crate::shelves::ALWAYS;
use crate::{Error, Index, Result, Revision, sql};

pub(crate) const SCHEMA: &str = include_str!("schema.sql");
/// Few enough that their heads stay in the processor's cache.
const RECORDS_AT_ONCE: u64 = 8192;
const RECORDS_PER_COMMIT: u64 = 16 * RECORDS_AT_ONCE;
const TRACES_AT_ONCE: usize = 2048;

/// How far the index has come.
pub(crate) struct Progress {
    pub epoch: u64,
    pub bookmark: Bookmark,
    pub revision: Revision,
}

impl Progress {
    pub fn read(db: &Connection) -> Result<Self> {
        let mut query = db.prepare_cached("SELECT epoch, revision FROM progress")?;
        let (epoch, revision): (i64, _) = query.query_one([], |row| row.try_into())?;
        let mut bookmark = Bookmark::default();
        for next in sql::numbers(db, "SELECT next_seq FROM bookmark", [])? {
            bookmark.move_to(next.cast_unsigned());
        }
        Ok(Self { epoch: epoch.cast_unsigned(), bookmark, revision })
    }

    fn write(&self, db: &Connection) -> Result<()> {
        let values = (self.epoch.cast_signed(), self.revision);
        sql::run(db, "UPDATE progress SET epoch = ?, revision = ?", values)?;
        sql::run(db, "DELETE FROM bookmark", [])?;
        for next in self.bookmark.places() {
            sql::run(db, "INSERT INTO bookmark VALUES (?)", [next.cast_signed()])?;
        }
        Ok(())
    }
}

/// Opens the index, and empties it if it was made by other rules or from other records.
pub(crate) fn connect(path: &Path, rules: &Rules, snapshot: &Snapshot) -> Result<Connection> {
    let mut db = Connection::open(path)?;
    db.set_prepared_statement_cache_capacity(32);
    // A commit that power loss undoes is only stitched again, so commits are not synced.
    db.execute_batch(
        "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA secure_delete = ON;
         PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY;
         PRAGMA cache_size = -8192; PRAGMA journal_size_limit = 4194304",
    )?;
    let is_new = !db.table_exists(None, "progress")?;
    let is_usable = !is_new
        && db.query_one("SELECT fingerprint = ? FROM progress", [fingerprint(rules)], |row| {
            row.get(0)
        })?
        && !Progress::read(&db)?.bookmark.is_beyond(snapshot)
        // Ids only rise. Half of them last for hundreds of billions of spans.
        && sql::numbers(&db, "SELECT id FROM shelves WHERE id > ?", [1 << (SHELF_BITS - 1)])?.is_empty();
    if !is_usable {
        let revision = match is_new {
            true => first_revision(path)?,
            false => db.query_one("SELECT revision FROM progress", [], |row| row.get(0))?,
        };
        reset(&mut db, rules, 0, revision)?;
    }
    Ok(db)
}

/// Those who follow revisions must see them go on rising even if the index was deleted. So a file
/// beside it counts the indexes that there have been.
fn first_revision(index: &Path) -> Result<Revision> {
    let path = index.with_extension("count");
    let text = files::read_if_present(&path).map_err(Error::Io)?.unwrap_or_default();
    let earlier: Revision = String::from_utf8_lossy(&text).trim().parse().unwrap_or(0);
    files::replace(&path, (earlier + 1).to_string().as_bytes()).map_err(Error::Io)?;
    Ok(earlier << 40)
}

/// Empties the index, to be stitched again from the first record.
pub(crate) fn reset(
    db: &mut Connection,
    rules: &Rules,
    epoch: u64,
    revision: Revision,
) -> Result<()> {
    let db = db.transaction()?;
    let tables = "SELECT name FROM sqlite_schema WHERE type = 'table'";
    for (table,) in sql::select::<(String,)>(&db, tables, [])? {
        db.execute(&format!("DROP TABLE \"{table}\""), [])?;
    }
    db.execute_batch(SCHEMA)?;
    db.execute(
        "INSERT INTO progress VALUES (?, ?, ?)",
        (fingerprint(rules), epoch.cast_signed(), revision),
    )?;
    free_pages(&db)?;
    Ok(db.commit()?)
}

/// Gives the pages that are not in use back to the file system.
pub(crate) fn free_pages(db: &Connection) -> Result<()> {
    // Each step of this pragma frees one page.
    sql::select::<()>(db, "PRAGMA incremental_vacuum", []).map(drop)
}

fn fingerprint(rules: &Rules) -> String {
    format!("{:x} {}", swarm_model::hermes::digest(SCHEMA), rules.fingerprint())
}

pub(crate) struct Update<'a> {
    pub rows: Rows<Transaction<'a>>,
    pub snapshot: &'a Snapshot,
    pub rules: &'a Rules,
    pub stale: Stale,
    /// The turns that this update has written whole.
    pub written: HashSet<TurnId>,
    /// How many turns each bot has gained.
    turns_gained: HashMap<String, i64>,
    /// The last revision before this update.
    base: Revision,
    progress: Progress,
}

/// What the changes so far oblige the later stages to work out again. Turns stay in the
/// order in which they were noted, which keeps those on one shelf together.
#[derive(Default)]
pub(crate) struct Stale {
    /// The tokens that name a changed call, each with the starts at which a turn may bear it.
    pub tokens: IndexMap<Token, Vec<Range<Nanos>>, RandomState>,
    /// Turns whose token or span link must be looked up.
    pub claims: TurnIds,
    /// Turns whose calls may have been claimed, or let go.
    pub senders: TurnIds,
    /// Periods whose links must be inferred.
    pub periods: BTreeSet<Nanos>,
    /// Turns that may have gained or lost an inferred cause.
    pub inferred: TurnIds,
    /// Turns that may be in another tree.
    pub moved: Vec<TurnId>,
}

type TurnIds = IndexSet<TurnId, RandomState>;

impl<'a> Update<'a> {
    pub fn begin(db: &'a mut Connection, snapshot: &'a Snapshot, index: &'a Index) -> Result<Self> {
        let db = db.transaction()?;
        let progress = Progress::read(&db)?;
        Ok(Self {
            rows: Rows::new(db, index.alarm.clone()),
            snapshot,
            rules: &index.rules,
            stale: Stale::default(),
            written: HashSet::default(),
            turns_gained: HashMap::default(),
            base: progress.revision,
            progress,
        })
    }

    pub fn take_new_records(&mut self) -> Result<()> {
        let snapshot = self.snapshot;
        let seqs = Vec::from_iter(
            self.progress.bookmark.unread(snapshot).take(RECORDS_PER_COMMIT as usize),
        );
        for seqs in seqs.chunks(RECORDS_AT_ONCE as usize) {
            let heads = snapshot.heads(seqs)?;
            self.regroup(Traces::default(), heads.iter().collect())?;
        }
        for run in seqs.chunk_by(|seq, next| seq + 1 == *next) {
            self.progress.bookmark.move_to(run[run.len() - 1] + 1);
        }
        Ok(())
    }

    /// Stitches traces again, from the records that they still have.
    pub fn restitch(&mut self, traces: Traces) -> Result<()> {
        let mut traces = Vec::from_iter(traces);
        traces.sort_by_key(|(_, period)| *period);
        for traces in traces.chunks(TRACES_AT_ONCE) {
            self.regroup(traces.iter().copied().collect(), Vec::new())?;
            self.link_and_save()?;
        }
        Ok(())
    }

    pub fn commit(mut self) -> Result<()> {
        self.link_and_save()?;
        let count = "INSERT INTO bots VALUES (?1, ?2) ON CONFLICT DO UPDATE SET turns = turns + ?2";
        for gain in self.turns_gained {
            sql::run(self.rows.db(), count, gain)?;
        }
        sql::run(self.rows.db(), "DELETE FROM bots WHERE turns = 0", [])?;
        Progress { epoch: self.snapshot.epoch(), ..self.progress }.write(self.rows.db())?;
        Ok(self.rows.shelves.db.commit()?)
    }

    fn link_and_save(&mut self) -> Result<()> {
        self.resolve_claims()?;
        self.infer_links()?;
        self.settle_trees()?;
        self.written.clear();
        self.rows.save()
    }

    pub fn count_turn(&mut self, stored: &StoredTurn, gain: i64) {
        if !stored.is_denial() {
            *self.turns_gained.entry(stored.turn.bot.clone()).or_default() += gain;
        }
    }

    pub fn next_revision(&mut self) -> Revision {
        self.progress.revision += 1;
        self.progress.revision
    }

    /// Changes a turn, and so its tree.
    pub fn revise(&mut self, mut stored: StoredTurn, change: impl FnOnce(&mut StoredTurn)) {
        change(&mut stored);
        if stored.revision <= self.base {
            stored.revision = self.next_revision();
        }
        self.rows.put(stored);
    }

    /// Marks a turn as changed, unless this update already has.
    pub fn touch(&mut self, turn_id: TurnId) -> Result<()> {
        let base = self.base;
        let untouched =
            |row: &Row| Some(row.turn().filter(|stored| stored.revision <= base).cloned());
        if let Some(stored) =
            self.rows.pick(Key::Turn(turn_id), ALWAYS, 1, untouched)?.pop().flatten()
        {
            self.revise(stored, |_| {});
        }
        Ok(())
    }
}
