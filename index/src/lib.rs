//! Keeps the stitcher's results up to date on disk, in SQLite.
//!
//! Invariants:
//! - Everything here is derived. The file can be deleted, and is then rebuilt to the same result.
//! - It is committed with the number of the next record to stitch, so a restart resumes there.
//! - A [`View`] first stitches whatever is new, and so always agrees with the store.
//! - New records are stitched with their neighbourhood only: their traces, and the handoffs near
//!   them in time.

mod causes;
mod key;
mod members;
mod regroup;
mod row;
mod rows;
mod shelf;
mod shelves;
mod sql;
#[cfg(test)]
mod tests;
mod texts;
mod trees;
mod update;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::{fs, io};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use swarm_stitcher::Rules;
use swarm_store::{Manifest, Seq, Snapshot, Store, files};

pub use members::{Extent, Member, load};
pub use row::StoredTurn;
pub use texts::{has_excerpt, restore_texts};
pub use view::{Caller, Revision, Ruling, View};

use crate::shelves::Alarm;
use crate::update::{Progress, Update};

const FILE_NAME: &str = "index.sqlite";

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] swarm_store::Error),
    #[error("{FILE_NAME}: {0}\nhint: if it is damaged, stop swarm and delete it; it is rebuilt")]
    Sqlite(rusqlite::Error),
    #[error("{FILE_NAME} is damaged\nhint: try again; it will be rebuilt")]
    Damaged,
    #[error("{FILE_NAME}: {0}")]
    Io(io::Error),
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        Self::Sqlite(cause)
    }
}

pub struct Index {
    writer: Mutex<Connection>,
    path: PathBuf,
    alarm: Alarm,
    rules: Arc<Rules>,
    store: Store,
}

impl Index {
    /// Takes charge of a store that nothing was appended to since it was opened.
    pub fn open(store: Store, rules: Rules) -> Result<Self> {
        let path = store.folder().join(FILE_NAME);
        let connect = || {
            files::private().create(true).append(true).open(&path).map_err(Error::Io)?;
            update::connect(&path, &rules, &store.snapshot())
        };
        let writer = match connect() {
            Err(Error::Sqlite(cause)) if is_corruption(&cause) => {
                tracing::warn!(%cause, "rebuilding the damaged index");
                fs::remove_file(&path).map_err(Error::Io)?;
                connect()?
            }
            other => other?,
        };
        Ok(Self {
            writer: Mutex::new(writer),
            path,
            alarm: Alarm::default(),
            rules: Arc::new(rules),
            store,
        })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Every acknowledged span, stitched.
    pub fn view(&self) -> Result<View> {
        let mut writer = self.writer.lock();
        let snapshot = match self.catch_up(&mut writer) {
            // Reading what was stitched before is better than no reading at all.
            Err(Error::Sqlite(cause)) if cause.sqlite_error_code() == Some(ErrorCode::DiskFull) => {
                tracing::warn!("the disk is full, so the newest spans are in no tree yet");
                self.store.snapshot()
            }
            other => other?,
        };
        let reader = Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        View::begin(reader, self.alarm.clone(), snapshot, self.rules.clone())
    }

    /// Writes the newest records to Parquet, and stitches them while they are still in memory.
    pub fn flush(&self) -> Result<()> {
        let snapshot = self.store.flush()?;
        let mut writer = self.writer.lock();
        if Progress::read(&writer)?.epoch == snapshot.epoch() {
            match self.stitch(&mut writer, &snapshot) {
                Err(Error::Store(swarm_store::Error::Damaged(_)) | Error::Damaged) => {}
                other => return other,
            }
        }
        self.catch_up(&mut writer).map(drop)
    }

    /// Deletes records, given in order, from the store and from every turn.
    pub fn remove(&self, seqs: &[Seq]) -> Result<()> {
        self.forget(seqs, || self.store.remove(seqs))
    }

    /// Makes a mirror hold what `next` lists. The files that it lacks are in `incoming`.
    pub fn mirror(&self, next: Manifest, incoming: &Path) -> Result<()> {
        match self.store.prepare(next, incoming)? {
            None => {}
            // One that reaches back leaves the epochs unequal, and the index is rebuilt.
            Some(change) if change.removed.is_empty() || change.reaches_back => {
                self.store.apply(&change)?
            }
            Some(change) => self.forget(&change.removed, || self.store.apply(&change))?,
        }
        if self.store.owes_purge() { self.vacuum() } else { Ok(()) }
    }

    fn forget(&self, seqs: &[Seq], remove: impl FnOnce() -> swarm_store::Result<()>) -> Result<()> {
        let mut writer = self.writer.lock();
        let traces = regroup::traces_of(&self.catch_up(&mut writer)?, seqs)?;
        // A crash from here on leaves the epochs unequal, and the index is rebuilt.
        remove()?;
        let snapshot = self.store.snapshot();
        let mut update = Update::begin(&mut writer, &snapshot, self)?;
        update.restitch(traces)?;
        update.commit()?;
        update::free_pages(&writer)?;
        Ok(writer.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }

    /// Rewrites the file, in memory, so that no corner of a page can keep deleted text.
    pub fn vacuum(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        self.catch_up(&mut writer)?;
        writer.execute_batch("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")?;
        Ok(self.store.note_purge()?)
    }

    fn catch_up(&self, writer: &mut Connection) -> Result<Snapshot> {
        let mut was_rebuilt = false;
        loop {
            self.store.set_damaged_aside()?;
            let snapshot = self.store.snapshot();
            let progress = Progress::read(writer)?;
            let is_damaged = self.alarm.swap(false, Ordering::Relaxed);
            if is_damaged {
                tracing::warn!("rebuilding the damaged index");
            }
            if is_damaged || progress.epoch != snapshot.epoch() {
                was_rebuilt = true;
                update::reset(writer, &self.rules, snapshot.epoch(), progress.revision)?;
            }
            match self.stitch(writer, &snapshot) {
                Err(Error::Store(swarm_store::Error::Damaged(_))) => {}
                Err(Error::Damaged) if !was_rebuilt => {}
                other => return other.map(|()| snapshot),
            }
        }
    }

    fn stitch(&self, writer: &mut Connection, snapshot: &Snapshot) -> Result<()> {
        while Progress::read(writer)?.bookmark.unread(snapshot).next().is_some() {
            let mut update = Update::begin(writer, snapshot, self)?;
            update.take_new_records()?;
            update.commit()?;
        }
        Ok(())
    }
}

/// So that a command which found damage, and then ended, leaves the next one to rebuild.
impl Drop for Index {
    fn drop(&mut self) {
        if self.alarm.load(Ordering::Relaxed) {
            // If this fails, the next read only finds the damage again.
            let _ = self.writer.get_mut().execute("UPDATE progress SET fingerprint = ''", []);
        }
    }
}

fn is_corruption(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}
