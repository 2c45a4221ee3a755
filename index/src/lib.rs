//! Keeps the stitcher's results up to date on disk, in SQLite.
//!
//! Invariants:
//! - Everything here is derived. The file can be deleted, and is then rebuilt to the same result.
//! - It is committed with the number of the next record to stitch, so a restart resumes there.
//! - A [`View`] first stitches whatever is new, and so always agrees with the store.
//! - New records are stitched with their neighbourhood only: their traces, and the handoffs near
//!   them in time. The result is what [`swarm_stitcher::stitch`] gives for all the records at once,
//!   unless spans that belong together lie further apart than the limits in `regroup`.

mod changes;
mod claims;
mod file;
mod inference;
mod key;
mod members;
mod readers;
mod regroup;
mod row;
mod rows;
mod shelf;
mod shelves;
pub mod spans;
mod sql;
#[cfg(test)]
mod tests;
mod trees;
mod unsaved;
mod update;
mod view;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode};
use swarm_model::error::{Diagnosis, ErrorKind};
use swarm_stitcher::Rules;
use swarm_store::{Manifest, Seq, Snapshot, Store, files};

pub use members::StoredMember;
pub use row::StoredTurn;
pub use view::{CallOwner, PackedTrees, Revision, Ruling, View};

use crate::file::Progress;
use crate::readers::{Reader, Readers};
use crate::shelves::{DamageFlag, KeyFilter};
use crate::update::Update;

const FILE_NAME: &str = "index.sqlite";
/// How long a purge waits for the reads that still see what it deleted.
const READERS_PATIENCE: Duration = Duration::from_secs(120);

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Store(#[from] swarm_store::Error),
    #[error("{FILE_NAME}: {0}")]
    Sqlite(rusqlite::Error),
    #[error("{FILE_NAME} is damaged")]
    Damaged,
    #[error("{FILE_NAME}: {0}")]
    Io(io::Error),
    #[error("a long read still holds the deleted text in {FILE_NAME}")]
    StillRead,
}

impl Diagnosis for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Store(cause) => cause.kind(),
            Self::StillRead => ErrorKind::Unavailable,
            _ => ErrorKind::Storage,
        }
    }

    fn hints(&self) -> Vec<String> {
        let hint = match self {
            Self::Store(cause) => return cause.hints(),
            Self::Sqlite(cause) if cause.sqlite_error_code() == Some(ErrorCode::DiskFull) => {
                "free some space on the store's disk"
            }
            Self::Sqlite(_) => "if it is damaged, stop swarm and delete it; it is rebuilt",
            Self::Damaged => "try again; it will be rebuilt",
            Self::StillRead => "run the purge again when that read has ended",
            Self::Io(_) => return Vec::new(),
        };
        vec![hint.into()]
    }
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        Self::Sqlite(cause)
    }
}

pub struct Index {
    /// They are closed first, since only the writer can remove the journal, and only if it is last.
    readers: Readers,
    writer: Mutex<Writer>,
    path: PathBuf,
    found_damage: DamageFlag,
    key_filter: Arc<KeyFilter>,
    rebuilds: AtomicU64,
    rules: Arc<Rules>,
    store: Store,
}

struct Writer {
    db: Connection,
    /// How many old records the last batch had to read again, as those of one huge trace are. The
    /// next batch is at least as large, so that to stitch such a trace takes linear time.
    records_reread: usize,
}

impl Index {
    /// Takes charge of a store that nothing was appended to since it was opened.
    pub fn open(store: Store, rules: Rules) -> Result<Self> {
        let path = store.folder().join(FILE_NAME);
        let connect = || {
            files::private().create(true).append(true).open(&path).map_err(Error::Io)?;
            file::connect(&path, &rules, &store.snapshot())
        };
        let db = match connect() {
            Err(Error::Sqlite(cause)) if is_corruption(&cause) => {
                tracing::warn!(%cause, "rebuilding the damaged index");
                fs::remove_file(&path).map_err(Error::Io)?;
                connect()?
            }
            other => other?,
        };
        Ok(Self {
            readers: Readers::default(),
            writer: Mutex::new(Writer { db, records_reread: 0 }),
            path,
            found_damage: DamageFlag::default(),
            key_filter: Arc::default(),
            rebuilds: AtomicU64::new(0),
            rules: Arc::new(rules),
            store,
        })
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// How many times it has been begun afresh since it was opened.
    pub fn rebuilds(&self) -> u64 {
        self.rebuilds.load(Ordering::Relaxed)
    }

    /// Every acknowledged span, stitched. It waits for the writer only if some are not stitched yet.
    pub fn view(&self) -> Result<View> {
        if !self.store.set_damaged_aside()? && !self.found_damage.load(Ordering::Relaxed) {
            let (reader, progress) = self.begin_reading()?;
            // Taken after the reader's moment, so that it holds every record that the index names.
            let snapshot = self.store.snapshot();
            if progress.matches(&snapshot) {
                return Ok(View::new(reader, snapshot, progress.revision, self));
            }
        }
        let mut writer = self.writer.lock();
        let snapshot = self.catch_up(&mut writer)?;
        let (reader, progress) = self.begin_reading()?;
        Ok(View::new(reader, snapshot, progress.revision, self))
    }

    fn begin_reading(&self) -> Result<(Reader, Progress)> {
        let reader = self.readers.begin(&self.path)?;
        let progress = Progress::read(&reader)?;
        Ok((reader, progress))
    }

    /// Writes the newest records to Parquet, and stitches them while they are still in memory.
    pub fn flush(&self) -> Result<()> {
        let snapshot = self.store.flush()?;
        let mut writer = self.writer.lock();
        let progress = Progress::read(&writer.db)?;
        if progress.epoch == snapshot.epoch() {
            // A few more records of a huge trace are left for the next flush, or the next read.
            if progress.bookmark.unread(&snapshot).nth(writer.records_reread / 4).is_none()
                && writer.records_reread > update::RECORDS_PER_COMMIT
            {
                return Ok(());
            }
            match self.stitch(&mut writer, &snapshot) {
                Err(Error::Store(swarm_store::Error::Damaged(_)) | Error::Damaged) => {}
                other => return other,
            }
        }
        self.catch_up(&mut writer).map(drop)
    }

    /// Deletes records, given in order, from the store and from every turn.
    pub fn remove(&self, seqs: &[Seq]) -> Result<()> {
        self.catch_up(&mut self.writer.lock())?;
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

    /// It reads no text before the removal, since a mirror may no longer be able to fetch it.
    fn forget(&self, seqs: &[Seq], remove: impl FnOnce() -> swarm_store::Result<()>) -> Result<()> {
        let mut writer = self.writer.lock();
        let before = self.store.snapshot();
        if Progress::read(&writer.db)?.epoch != before.epoch() {
            // It is to be rebuilt in any case.
            return Ok(remove()?);
        }
        let traces = regroup::traces_of(&before, seqs)?;
        drop(before);
        // A crash from here on leaves the epochs unequal, and the index is rebuilt.
        remove()?;
        let snapshot = self.store.snapshot();
        let mut update = Update::begin(&mut writer.db, &snapshot, self)?;
        update.restitch(traces)?;
        update.commit()?;
        file::free_pages(&writer.db)?;
        file::empty_journal(&writer.db).map(drop)
    }

    /// Rewrites the file, in memory, so that no corner of a page can keep deleted text.
    pub fn vacuum(&self) -> Result<()> {
        let mut writer = self.writer.lock();
        self.catch_up(&mut writer)?;
        writer.db.execute_batch("VACUUM")?;
        drop(writer);
        let deadline = Instant::now() + READERS_PATIENCE;
        if !file::empty_journal(&self.writer.lock().db)? {
            tracing::info!("the purge is waiting for running reads to let go of the index");
        }
        while !file::empty_journal(&self.writer.lock().db)? {
            if Instant::now() > deadline {
                return Err(Error::StillRead);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(self.store.note_purge()?)
    }

    fn catch_up(&self, writer: &mut Writer) -> Result<Snapshot> {
        let mut was_rebuilt = false;
        loop {
            self.store.set_damaged_aside()?;
            let snapshot = self.store.snapshot();
            let progress = Progress::read(&writer.db)?;
            let is_damaged = self.found_damage.swap(false, Ordering::Relaxed);
            if is_damaged {
                tracing::warn!("rebuilding the damaged index");
            }
            if is_damaged || progress.epoch != snapshot.epoch() {
                was_rebuilt = true;
                self.rebuilds.fetch_add(1, Ordering::Relaxed);
                file::reset(&mut writer.db, &self.rules, snapshot.epoch(), progress.revision)?;
            }
            match self.stitch(writer, &snapshot) {
                Err(Error::Store(swarm_store::Error::Damaged(_))) => {}
                Err(Error::Damaged) if !was_rebuilt => {}
                other => return other.map(|()| snapshot),
            }
        }
    }

    fn stitch(&self, writer: &mut Writer, snapshot: &Snapshot) -> Result<()> {
        let mut reported = Instant::now();
        loop {
            let bookmark = Progress::read(&writer.db)?.bookmark;
            if bookmark.unread(snapshot).next().is_none() {
                return Ok(());
            }
            if reported.elapsed() > Duration::from_secs(5) {
                tracing::info!(records_left = bookmark.unread(snapshot).count(), "stitching");
                reported = Instant::now();
            }
            let mut update = Update::begin(&mut writer.db, snapshot, self)?;
            update.take_new_records(&mut writer.records_reread)?;
            update.commit()?;
        }
    }
}

/// So that a command which found damage, and then ended, leaves the next one to rebuild.
impl Drop for Index {
    fn drop(&mut self) {
        if self.found_damage.load(Ordering::Relaxed) {
            // If this fails, the next read only finds the damage again.
            let _ = self.writer.get_mut().db.execute("UPDATE progress SET fingerprint = ''", []);
        }
    }
}

fn is_corruption(error: &rusqlite::Error) -> bool {
    matches!(error.sqlite_error_code(), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}
