//! Keeps spans durably, in a write-ahead log and Parquet.
//!
//! Invariants:
//! - Every stored copy of a span has a [`Seq`], given in arrival order, that never changes.
//! - A record is readable only once it is synced to disk.
//! - The manifest names every segment and the first record that only the log holds. Replacing it
//!   is the one commit point, so a crash at any moment leaves each record there exactly once.
//! - No file of records is deleted unless its records are in another, or a caller removed them. The
//!   manifest can be rebuilt from the files, and records that no file holds are reported as lost.
//! - An append waits for the log alone, never for a rewrite or a read.
//! - One process has a store open at a time.

mod append;
mod attributes;
mod backup;
mod body;
mod cache;
mod column;
mod error;
pub mod files;
mod format;
mod grams;
mod heartbeats;
mod high_water;
mod inbox;
mod json;
mod log;
mod logs;
mod manifest;
mod memtable;
mod mirror;
mod pack;
mod packed_spans;
mod parquet_file;
mod pieces;
mod record;
mod recovery;
mod rewrite;
pub mod rows;
mod search;
mod segment;
mod slot;
mod snapshot;
#[cfg(test)]
mod tests;
mod upkeep;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::append::{Pending, Writer};
use crate::error::At;
use crate::high_water::HighWater;
use crate::log::{Log, Repeats};
use crate::memtable::{Interner, Memtable};
use crate::mirror::Following;
use crate::segment::Segment;

pub use append::Batch;
pub use attributes::SoughtValues;
pub use backup::{copy_segments, is_own_name};
pub use error::{Error, Result};
pub use heartbeats::Heartbeats;
pub use inbox::Inbox;
pub use logs::StoredLog;
pub use manifest::{Loss, MANIFEST_FILE, Manifest};
pub use mirror::{Change, Wanted};
pub use pack::{Envelope, MAX_SPANS, PackError, Rejected, Run};
pub use packed_spans::PackedSpans;
pub use recovery::Report;
pub use rewrite::Redact;
pub use search::Needle;
pub use segment::fetch::Fetch;
pub use slot::Bookmark;
pub use snapshot::{Batches, Heads, Part, Snapshot};

/// A record's place in the order of arrival.
pub type Seq = u64;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// How much memory the newest records may fill before they are written as a segment.
    pub segment_bytes: usize,
    /// Spans are refused when less disk is free, so that flushing and reading have room to work.
    pub reserve_bytes: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { segment_bytes: 32 << 20, reserve_bytes: 128 << 20 }
    }
}

impl Options {
    fn ensure_room(&self, folder: &Path) -> Result<()> {
        match disk_space(folder)? {
            (free_bytes, _) if free_bytes >= self.reserve_bytes => Ok(()),
            (free_bytes, _) => Err(Error::DiskFull { free_mib: free_bytes >> 20 }),
        }
    }
}

/// Its locks are always taken in the order in which they are listed.
pub struct Store {
    folder: PathBuf,
    options: Options,
    /// Held while segments are replaced, which can take long.
    rewriting: Mutex<()>,
    /// Held while the newest records are written as a segment.
    flushing: Mutex<()>,
    /// Held while a change is committed.
    manifest: Mutex<Manifest>,
    writer: Mutex<Writer>,
    /// The log's, which can be reached here while the writer is held.
    repeats: Arc<Repeats>,
    pending: Mutex<Vec<Pending>>,
    state: Mutex<State>,
    /// What recovery has done since the last [`check`](Self::check), for a person.
    repairs: Mutex<Vec<String>>,
    high_water: HighWater,
    /// Set in a mirror.
    following: Option<Following>,
    heartbeats: Heartbeats,
    _lock: File,
}

/// What readers see.
struct State {
    epoch: u64,
    segments: Vec<Arc<Segment>>,
    /// Takes no more records, and is on its way to becoming a segment.
    frozen: Option<Memtable>,
    live: Memtable,
}

impl Store {
    /// Opens or creates the store in `folder`, and recovers from whatever happened to its files.
    pub fn open(folder: &Path, options: Options) -> Result<Self> {
        // Before anything is touched.
        if let Err(newer @ Error::Newer { .. }) = Manifest::read(folder) {
            return Err(newer);
        }
        let lock = files::try_lock(&folder.join(files::LOCK)).at(folder)?;
        let lock = lock.ok_or_else(|| Error::InUse(folder.to_owned()))?;
        let manifest = match Manifest::read(folder) {
            Err(Error::Unreadable { path, .. }) => {
                files::set_aside(folder, &path).at(&path)?;
                Manifest::default()
            }
            other => other?.unwrap_or_default(),
        };
        let segments = manifest.segments.iter().map(|entry| Segment::listed(folder, entry.clone()));
        let state = State {
            epoch: manifest.epoch,
            segments: segments.collect(),
            frozen: None,
            live: Memtable::starting_at(manifest.log_start),
        };
        let log = Log::new(folder.join(log::FOLDER));
        let store = Self {
            folder: folder.to_owned(),
            options,
            rewriting: Mutex::default(),
            flushing: Mutex::default(),
            manifest: Mutex::new(manifest),
            repeats: log.repeats.clone(),
            writer: Mutex::new(Writer { log, interner: Interner::default() }),
            pending: Mutex::default(),
            state: Mutex::new(state),
            repairs: Mutex::default(),
            high_water: HighWater::open(folder)?,
            following: None,
            heartbeats: Heartbeats::new(folder),
            _lock: lock,
        };
        store.recover()?;
        Ok(store)
    }

    pub fn exists(folder: &Path) -> bool {
        folder.join(MANIFEST_FILE).exists()
            || folder.join(inbox::FOLDER).join(files::LOCK).exists()
            || segment::FOLDERS.iter().all(|name| folder.join(name).is_dir())
    }

    /// Whether the store in `folder` has any file of records. It need not be open.
    pub fn has_records(folder: &Path) -> bool {
        let has_files = |name: &&str| folder.join(name).read_dir().is_ok_and(|it| it.count() > 0);
        segment::FOLDERS.iter().chain([&log::FOLDER]).any(has_files)
    }

    /// Whether some process has the store open.
    pub fn is_in_use(folder: &Path) -> bool {
        files::is_locked(&folder.join(files::LOCK))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn heartbeats(&self) -> &Heartbeats {
        &self.heartbeats
    }

    /// Every record acknowledged so far. Later changes to the store do not affect it.
    pub fn snapshot(&self) -> Snapshot {
        let state = self.state.lock();
        let on_disk = state.segments.iter().cloned().map(Part::from);
        let in_memory = state.frozen.iter().chain([&state.live]).cloned().map(Part::from);
        Snapshot::new(on_disk.chain(in_memory).collect(), state.live.end(), state.epoch)
    }

    /// The free and the total bytes of the store's file system.
    pub fn disk_space(&self) -> Result<(u64, u64)> {
        disk_space(&self.folder)
    }

    fn segments(&self) -> Vec<Arc<Segment>> {
        self.state.lock().segments.clone()
    }
}

/// The free and the total bytes of a folder's file system.
pub fn disk_space(folder: &Path) -> Result<(u64, u64)> {
    let disk = rustix::fs::statvfs(folder).map_err(std::io::Error::from).at(folder)?;
    Ok((disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize))
}
