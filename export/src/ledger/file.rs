//! The ledger's file: opening it, upgrading it, and setting it aside if it is damaged.

use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, TransactionBehavior};
use swarm_store::files;

use super::first;
use crate::{Error, Result};

pub(crate) const FILE_NAME: &str = "exports.sqlite";
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
/// Room for the pages that one step visits, which are spread over the file.
const CACHE_KIB: i64 = 32 << 10;
/// A file's `user_version` says how many of these it has had. The first can be run twice.
const SCHEMAS: [&str; 2] = [include_str!("schema-1.sql"), include_str!("schema-2.sql")];

pub(super) fn exists(folder: &Path) -> bool {
    folder.join(FILE_NAME).exists()
}

pub(super) fn connect(folder: &Path) -> Result<Connection> {
    let path = folder.join(FILE_NAME);
    // Closing any handle of a file ends the process's locks on it, so one that exists is left alone.
    if !path.exists() {
        files::private().create(true).append(true).open(&path).map_err(Error::ledger)?;
    }
    let mut db = Connection::open(path)?;
    db.busy_timeout(BUSY_TIMEOUT)?;
    // Or SQLite plans some statements again for each value that is bound to them.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    db.pragma_update(None, "cache_size", -CACHE_KIB)?;
    if version(&db)? != SCHEMAS.len() {
        upgrade(&mut db)?;
    }
    Ok(db)
}

fn upgrade(db: &mut Connection) -> Result<()> {
    // So that the file shrinks with its rows. The setting takes effect at a vacuum.
    db.execute_batch("PRAGMA auto_vacuum = FULL; VACUUM")?;
    let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let missing = SCHEMAS.get(version(&change)?..);
    for schema in missing.ok_or_else(|| Error::ledger("it is from a newer swarm"))? {
        change.execute_batch(schema)?;
    }
    change.pragma_update(None, "user_version", SCHEMAS.len() as u32)?;
    Ok(change.commit()?)
}

fn version(db: &Connection) -> Result<usize> {
    Ok(db.query_row("PRAGMA user_version", [], first::<u32>)? as usize)
}

/// Each target is then sent the whole store again, with the same ids.
pub(crate) fn set_aside_if_damaged(folder: &Path) -> Result<()> {
    // Several threads may have met the same damage, and only the first may move a file.
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let check =
        |db: Connection| Ok(db.query_row("PRAGMA integrity_check(1)", [], first::<String>)?);
    match connect(folder).and_then(check) {
        Ok(verdict) if verdict == "ok" => Ok(()),
        Ok(_) | Err(Error::DamagedLedger) => {
            files::set_aside(folder, &folder.join(FILE_NAME)).map(drop).map_err(Error::ledger)
        }
        Err(other) => Err(other),
    }
}
