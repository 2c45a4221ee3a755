//! Keeps spans durably, in a write-ahead log and Parquet.
//!
//! Invariants:
//! - Every stored copy of a span has a [`Seq`], given in arrival order, that never changes.
//! - A record is readable only once it is synced to disk.
//! - The manifest names every segment and the first record that only the log holds. Replacing it
//!   is the one commit point, so a crash at any moment leaves each record there exactly once.
//! - One process has a store open at a time.

mod append;
mod body;
mod error;
pub mod files;
mod json;
mod lane;
mod log;
mod manifest;
mod memtable;
mod mirror;
mod pack;
mod parquet_file;
mod pieces;
pub mod rows;
mod search;
mod segment;
mod snapshot;
#[cfg(test)]
mod tests;
mod upkeep;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::append::{Pending, Writer};
use crate::error::At;
use crate::log::Log;
use crate::memtable::{Interner, Memtable};
use crate::segment::Segment;

pub use append::Batch;
pub use error::{Error, Result};
pub use lane::Bookmark;
pub use manifest::{MANIFEST_FILE, Manifest};
pub use mirror::{Change, Wanted};
pub use pack::{Envelope, MAX_SPANS, PackError, Rejected, Run};
pub use search::Needle;
pub use snapshot::{Heads, Part, Snapshot};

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

/// Its locks are always taken in the order in which they are listed.
pub struct Store {
    folder: PathBuf,
    options: Options,
    /// Held while segments are written or replaced.
    manifest: Mutex<Manifest>,
    writer: Mutex<Writer>,
    pending: Mutex<Vec<Pending>>,
    state: Mutex<State>,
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
    /// Opens or creates the store in `folder`, and recovers whatever a crash left behind.
    pub fn open(folder: &Path, options: Options) -> Result<Self> {
        // Before anything is touched, in case a newer version wrote the store.
        Manifest::read(folder)?;
        let lock = lock(folder)?;
        let mut manifest = Manifest::read_or_create(folder)?;
        segment::remove_unlisted(folder, &manifest.segments)?;

        let mut interner = Interner::default();
        let mut live = Memtable::starting_at(manifest.log_start);
        let (log, was_damaged) = Log::recover(folder, manifest.log_start, |record| {
            let packed = pack::pack(&record.request, &record.envelope).ok()?;
            live.push(interner.admit(&packed, record.first_seq));
            Some(())
        })?;
        if was_damaged {
            manifest.epoch += 1;
            manifest.commit(folder)?;
        }

        let segments = manifest.segments.iter().map(|entry| Segment::listed(folder, entry.clone()));
        let state =
            State { epoch: manifest.epoch, segments: segments.collect(), frozen: None, live };
        let store = Self {
            folder: folder.to_owned(),
            options,
            manifest: Mutex::new(manifest),
            writer: Mutex::new(Writer { log, interner }),
            pending: Mutex::default(),
            state: Mutex::new(state),
            _lock: lock,
        };
        if was_damaged {
            store.flush()?;
        }
        Ok(store)
    }

    pub fn exists(folder: &Path) -> bool {
        folder.join(MANIFEST_FILE).exists()
            || folder.join("log").is_dir() && folder.join("spans").is_dir()
    }

    pub fn folder(&self) -> &Path {
        &self.folder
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
        let disk =
            rustix::fs::statvfs(&self.folder).map_err(std::io::Error::from).at(&self.folder)?;
        Ok((disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize))
    }
}

fn lock(folder: &Path) -> Result<File> {
    files::create_folder(folder).at(folder)?;
    let path = folder.join("lock");
    let file = files::private().create(true).write(true).open(&path).at(&path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(Error::InUse(folder.to_owned())),
        Err(TryLockError::Error(source)) => Err(source).at(&path),
    }
}
