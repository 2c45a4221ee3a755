//! The SQLite file: how it is opened and emptied, and how far it has come.

use std::path::Path;

use rusqlite::Connection;
use swarm_stitcher::Rules;
use swarm_store::{Bookmark, Snapshot, files};

use crate::key::SHELF_BITS;
use crate::{Error, Result, Revision, sql};

pub(crate) const SCHEMA: &str = include_str!("schema.sql");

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

    /// Whether it has stitched just the records that a snapshot has.
    pub fn matches(&self, snapshot: &Snapshot) -> bool {
        self.epoch == snapshot.epoch() && self.bookmark.unread(snapshot).next().is_none()
    }

    pub fn write(&self, db: &Connection) -> Result<()> {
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
    db.set_prepared_statement_cache_capacity(48);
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

/// Moves the journal into the file, and says whether it could: a reader may still need it.
pub(crate) fn empty_journal(db: &Connection) -> Result<bool> {
    Ok(db.query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, i64>(0))? == 0)
}

fn fingerprint(rules: &Rules) -> String {
    let schema = swarm_model::text::digest(SCHEMA);
    format!("{schema:x} {} {}", swarm_model::READING_VERSION, rules.fingerprint())
}
