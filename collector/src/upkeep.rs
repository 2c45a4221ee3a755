//! Flushing, compaction and retention, each when it is due.

use std::path::Path;

use swarm_model::time::{HOUR, MINUTE, Nanos};
use swarm_store::rows::Rows;
use swarm_store::{Seq, files};

use crate::{Collector, Error, Result, ballast};

/// Spans are safe in the log. This only bounds how far the Parquet files lag behind.
const FLUSH_INTERVAL: Nanos = 5 * MINUTE;
const RETENTION_INTERVAL: Nanos = HOUR;
const LOW_DISK_BYTES: u64 = 2 << 30;

/// The folder, in a store's, for the views of shared stores. They are no part of it.
pub const VIEWS: &str = "views";

/// With neither limit, nothing is ever deleted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub max_age: Option<Nanos>,
    pub max_bytes: Option<u64>,
}

impl Retention {
    pub fn deletes_anything(&self) -> bool {
        self.max_age.is_some() || self.max_bytes.is_some()
    }
}

/// When each job last ran.
#[derive(Default)]
pub(crate) struct Schedule {
    flushed: Nanos,
    aged: Nanos,
    /// The store's epoch and the start of its log, when its segments were last seen to.
    tended: (u64, Option<Seq>),
}

impl Collector {
    /// Does whatever is due. Call it every few seconds, and when `upkeep_due` is signalled.
    ///
    /// It may take long, and no sender waits for it.
    pub fn upkeep(&self, now: Nanos) -> Result<()> {
        let (store, mut schedule) = (self.index.store(), self.schedule.lock());
        if self.is_disk_low()? {
            ballast::make_if_absent(store.folder())?;
        }
        let has_made_up_for_loss = store.lost_records() > 0 && store.take_back_strays()?;
        if has_made_up_for_loss || store.has_restored_records() {
            store.upgrade()?;
            self.vet_restored_records()?;
        }
        // A clock that was set back must not put the jobs off.
        let is_due = |last: Nanos, interval| !(0..interval).contains(&(now - last));
        if is_due(schedule.aged, RETENTION_INTERVAL) {
            schedule.aged = now;
            self.warn_of_full_disk()?;
            store.heartbeats().forget_expired(now).map_err(Error::at(store.folder()))?;
            self.retention
                .max_age
                .map_or(Ok(()), |age| self.delete_before(now.saturating_sub(age)))?;
        }
        if store.is_full() || is_due(schedule.flushed, FLUSH_INTERVAL) {
            schedule.flushed = now;
            self.flush()?;
        } else if schedule.tended != self.segments_state() {
            // Something else flushed or rewrote, and left the stitching to this.
            self.index.view()?;
            store.compact()?;
        } else {
            return Ok(());
        }
        schedule.tended = self.segments_state();
        self.retention.max_bytes.map_or(Ok(()), |bytes| self.shrink_to(bytes))
    }

    fn segments_state(&self) -> (u64, Option<Seq>) {
        let snapshot = self.index.store().snapshot();
        (snapshot.epoch(), snapshot.parts().last().map(|live| live.seqs().start))
    }

    /// Leaves every span in Parquet, and stitched.
    pub fn flush(&self) -> Result<()> {
        // Or a damaged segment that only compaction has read would fail it for ever.
        self.index.store().set_damaged_aside()?;
        self.index.flush()?;
        Ok(self.index.store().compact()?)
    }

    /// A span's age is that of its start; or of its arrival, if its times were made up.
    fn delete_before(&self, cutoff: Nanos) -> Result<()> {
        let is_old = |rows: &Rows, row: usize| {
            let head = rows.head(row);
            let real_start = head.start_time.filter(|_| !head.has_made_up_times());
            real_start.unwrap_or(rows.received(row)) < cutoff
        };
        let mut old = Vec::new();
        for part in self.index.store().snapshot().parts() {
            if part.may_start_within(0, cutoff) {
                old.extend(part.matching(is_old)?);
            }
        }
        self.delete(&old, old.len() as u64)
    }

    /// Deletes the earliest segments, each with its share of the index, but never the newest.
    fn shrink_to(&self, max_bytes: u64) -> Result<()> {
        let folder = self.index.store().folder();
        // Deleting spans would never make these smaller.
        let used = bytes_in(folder).saturating_sub(bytes_in(&folder.join(files::DAMAGED)));
        let snapshot = self.index.store().snapshot();
        let segments = Vec::from_iter(snapshot.parts().iter().filter(|part| part.disk_bytes() > 0));
        let in_segments: u64 = segments.iter().map(|part| part.disk_bytes()).sum();
        let mut excess = in_segments as f64 * (1.0 - max_bytes as f64 / used.max(1) as f64);
        let (mut oldest, mut records) = (Vec::new(), 0);
        for part in segments.iter().take(segments.len().saturating_sub(1)) {
            if excess > 0.0 {
                excess -= part.disk_bytes() as f64;
                oldest.extend(part.seqs());
                records += part.records();
            }
        }
        // The space is free only once nothing is reading the files.
        drop(snapshot);
        self.delete(&oldest, records)
    }

    /// `records` is how many of `seqs` are stored.
    fn delete(&self, seqs: &[Seq], records: u64) -> Result<()> {
        if records > 0 {
            ballast::release_if_needed(self.index.store().folder())?;
            self.index.remove(seqs)?;
            self.intake.metrics.records_expired.inc_by(records);
            tracing::info!(records, "deleted what retention does not keep");
        }
        Ok(())
    }

    /// Whether the disk is close enough to full that its owner should act.
    pub fn is_disk_low(&self) -> Result<bool> {
        let (free, total) = self.index.store().disk_space()?;
        Ok(free < LOW_DISK_BYTES.max(total / 20))
    }

    fn warn_of_full_disk(&self) -> Result<()> {
        if self.is_disk_low()? {
            tracing::warn!(
                "the disk is filling up; free some, or set SWARM_RETAIN or SWARM_RETAIN_SIZE"
            );
        }
        Ok(())
    }
}

/// The size of the files in a folder and below it. One that is deleted meanwhile counts as empty.
pub fn bytes_in(folder: &Path) -> u64 {
    let apart = [VIEWS, ballast::FILE_NAME].map(|name| folder.join(name));
    let is_own = |entry: &walkdir::DirEntry| !apart.iter().any(|path| path == entry.path());
    let own = walkdir::WalkDir::new(folder).into_iter().filter_entry(is_own);
    let files = own.filter_map(|entry| entry.ok()?.metadata().ok());
    files.filter(|file| file.is_file()).map(|file| file.len()).sum()
}
