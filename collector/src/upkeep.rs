//! Flushing, compaction and retention, each when it is due.

use std::path::Path;
use std::time::Duration;

use swarm_model::time::{HOUR, MINUTE, Nanos};
use swarm_store::Seq;
use swarm_store::rows::Rows;

use crate::{Collector, Result};

/// Spans are safe in the log. This only bounds how far the Parquet files lag behind.
const FLUSH_INTERVAL: Nanos = 5 * MINUTE;
const RETENTION_INTERVAL: Nanos = HOUR;
/// Well within the three seconds for which Relay waits.
const UPKEEP_PATIENCE: Duration = Duration::from_secs(1);
const LOW_DISK_BYTES: u64 = 2 << 30;

/// The folder, in a store's, for the views of shared stores. They are no part of it.
pub const VIEWS: &str = "views";

/// With neither limit, nothing is ever deleted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Retention {
    pub max_age: Option<Nanos>,
    pub max_bytes: Option<u64>,
}

/// When each job last ran.
#[derive(Default)]
pub(crate) struct Schedule {
    flushed: Nanos,
    aged: Nanos,
}

impl Collector {
    /// Does whatever is due. Call it every few seconds, and when `upkeep_due` is signalled.
    pub fn upkeep(&self, now: Nanos) -> Result<()> {
        let mut schedule = self.schedule.lock();
        // A clock that was set back must not put the jobs off.
        let is_due = |last: Nanos, interval| !(0..interval).contains(&(now - last));
        if is_due(schedule.aged, RETENTION_INTERVAL) {
            schedule.aged = now;
            self.warn_of_full_disk()?;
            self.retention
                .max_age
                .map_or(Ok(()), |age| self.delete_before(now.saturating_sub(age)))?;
        }
        if self.index.store().is_full() || is_due(schedule.flushed, FLUSH_INTERVAL) {
            schedule.flushed = now;
            self.flush()?;
            self.retention.max_bytes.map_or(Ok(()), |bytes| self.shrink_to(bytes))?;
        }
        Ok(())
    }

    /// Holds a sender back for a moment while the last segment is stitched. Otherwise segments would
    /// pile up in memory, or be read back from disk to be stitched.
    pub(crate) fn let_upkeep_catch_up(&self) {
        if self.index.store().fullness() >= 0.5 {
            drop(self.schedule.try_lock_for(UPKEEP_PATIENCE));
        }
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
            let real_start = head.start_time.filter(|_| !head.time_estimated);
            real_start.unwrap_or(rows.received(row)) < cutoff
        };
        let mut old = Vec::new();
        for part in self.index.store().snapshot().parts() {
            if part.may_start_within(0, cutoff) {
                old.extend(part.matching(is_old)?);
            }
        }
        self.delete(&old)
    }

    /// Deletes the earliest segments, each with its share of the index, but never the newest.
    fn shrink_to(&self, max_bytes: u64) -> Result<()> {
        let used = bytes_in(self.index.store().folder());
        let snapshot = self.index.store().snapshot();
        let segments = Vec::from_iter(snapshot.parts().iter().filter(|part| part.disk_bytes() > 0));
        let in_segments: u64 = segments.iter().map(|part| part.disk_bytes()).sum();
        let mut excess = in_segments as f64 * (1.0 - max_bytes as f64 / used.max(1) as f64);
        let mut oldest = Vec::new();
        for part in segments.iter().take(segments.len().saturating_sub(1)) {
            if excess > 0.0 {
                excess -= part.disk_bytes() as f64;
                oldest.extend(part.seqs());
            }
        }
        // Its files are deleted only once nothing holds them.
        drop(snapshot);
        self.delete(&oldest)
    }

    fn delete(&self, seqs: &[Seq]) -> Result<()> {
        if !seqs.is_empty() {
            self.index.remove(seqs)?;
            tracing::info!(records = seqs.len(), "deleted what retention does not keep");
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
    let views = folder.join(VIEWS);
    let own = walkdir::WalkDir::new(folder).into_iter().filter_entry(|it| it.path() != views);
    let files = own.filter_map(|entry| entry.ok()?.metadata().ok());
    files.filter(|file| file.is_file()).map(|file| file.len()).sum()
}
