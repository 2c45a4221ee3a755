//! Brings the manifest into line with the files that are really there.
//!
//! A *stray* is a segment whose files are there and that the manifest does not list: a crash left
//! it, or the manifest is old or lost, or it was away for a while. A stray is listed if it fits in.
//! Otherwise those of its records that the store lacks are appended anew, and only then is it
//! deleted. Log files from before the manifest's `log_start` are treated likewise.

mod log;
mod segments;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use swarm_model::READING_VERSION;
use swarm_model::text::counted;

use crate::error::At;
use crate::manifest::raise;
use crate::memtable::Memtable;
use crate::{Batch, Loss, Manifest, Result, Store, files, segment};

/// What [`Store::check`] found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub segments: usize,
    pub records: u64,
    /// What was mended since the store was opened or last checked, for a person.
    pub repairs: Vec<String>,
    pub losses: Vec<Loss>,
}

impl Store {
    /// Runs as the store opens, before anyone else can use it.
    pub(crate) fn recover(&self) -> Result<()> {
        segment::remove_drafts(&self.folder)?;
        files::remove_abandoned_drafts(&self.folder).at(&self.folder)?;
        let ids = segment::ids_in(&self.folder)?;
        let was_unlisted = self.manifest.lock().format == 0;
        let was_old = self.manifest.lock().next_segment_id < self.high_water.next_segment_id();
        // Read before any commit replaces it.
        let deleted = self.high_water.deleted_records().or(was_unlisted.then_some(0));
        let has_log = !self.writer.lock().log.files()?.is_empty();
        if was_unlisted && (has_log || !ids.is_empty()) {
            self.note_repair("rebuilt the manifest from the files".into());
        }
        self.reserve_segment_ids(&ids);
        self.verify_presence()?;
        let displaced = self.list_strays(self.stray_ids()?, None)?;
        let log_start = self.commit(|manifest, _| {
            if was_unlisted {
                raise(&mut manifest.epoch);
            } else if manifest.reading != READING_VERSION {
                manifest.is_rereading = true;
            }
            manifest.reading = READING_VERSION;
            manifest.log_start
        })?;
        self.state.lock().live = Memtable::starting_at(log_start);

        let spare_logs = self.replay_log()?;
        displaced.iter().try_for_each(|stray| self.salvage_segment(stray))?;
        spare_logs.iter().try_for_each(|path| self.salvage_log(path))?;
        if let Some(deleted) = deleted.filter(|_| was_unlisted || was_old) {
            self.note_unlisted_losses(deleted)?;
        }
        self.high_water.note_manifest(&self.manifest.lock());
        for loss in self.losses() {
            tracing::warn!("the store has {loss}; see `swarm check`");
        }
        Ok(())
    }

    /// Tests every file, leaves out the segments that fail, and takes back those that have returned.
    pub fn check(&self) -> Result<Report> {
        self.mend_manifest()?;
        self.segments().iter().try_for_each(|segment| segment.verify().map(drop))?;
        self.set_damaged_aside()?;
        self.take_back_strays()?;
        let snapshot = self.snapshot();
        let repairs = std::mem::take(&mut *self.repairs.lock());
        Ok(Report {
            segments: self.segments().len(),
            records: snapshot.parts().iter().map(|part| part.records()).sum(),
            repairs,
            losses: self.losses(),
        })
    }

    /// Saves the manifest again if its file was removed, damaged or replaced since it was written.
    pub fn mend_manifest(&self) -> Result<()> {
        let manifest = self.manifest.lock();
        // Ids are given out ahead of the commits that save them.
        let caught_up = |saved| Manifest { next_segment_id: manifest.next_segment_id, ..saved };
        if Manifest::read(&self.folder).ok().flatten().map(caught_up).as_ref() != Some(&manifest) {
            manifest.save(&self.folder)?;
            self.note_repair("wrote the manifest again".into());
        }
        Ok(())
    }

    /// Takes back the segments whose files have returned since the store was opened. Returns
    /// whether that made up for any loss.
    pub fn take_back_strays(&self) -> Result<bool> {
        let lost = self.lost_records();
        let _rewriting = self.rewriting.lock();
        // A segment that is being flushed would look like a stray. Reading the strays takes long,
        // and must hold up no flush.
        let (ids, log_start) = {
            let _flushing = self.flushing.lock();
            self.reserve_segment_ids(&segment::ids_in(&self.folder)?);
            (self.stray_ids()?, self.manifest.lock().log_start)
        };
        let displaced = self.list_strays(ids, Some(log_start))?;
        displaced.iter().try_for_each(|stray| self.salvage_segment(stray))?;
        Ok(self.lost_records() < lost)
    }

    pub fn losses(&self) -> Vec<Loss> {
        self.manifest.lock().losses.clone()
    }

    pub fn lost_records(&self) -> u64 {
        self.losses().iter().map(|loss| loss.records).sum()
    }

    /// Stops reporting what is lost, and sets aside the files that have lost their partner.
    pub fn accept_losses(&self) -> Result<()> {
        for path in self.unlisted_files()? {
            files::set_aside(&self.folder, &path).at(&path)?;
        }
        self.commit(|manifest, _| manifest.losses.clear())
    }

    /// The segment files that are in the store's folders and that no read or removal reaches.
    pub fn unlisted_files(&self) -> Result<Vec<PathBuf>> {
        let _quiet = (self.rewriting.lock(), self.flushing.lock());
        let paths = self.stray_ids()?.into_iter().flat_map(|id| segment::paths(&self.folder, id));
        Ok(paths.filter(|path| path.exists()).collect())
    }

    /// Whether recovery has brought back records that may have been purged since they were stored.
    pub fn has_restored_records(&self) -> bool {
        self.manifest.lock().has_restored_records
    }

    pub fn note_restored_records_vetted(&self) -> Result<()> {
        self.commit(|manifest, _| manifest.has_restored_records = false)
    }

    /// Appends records that were found outside the store, under new numbers.
    fn restore(&self, batch: Batch) -> Result<usize> {
        self.commit(|manifest, _| manifest.has_restored_records = true)?;
        let records = batch.spans();
        self.append(batch).map(|()| records)
    }

    fn note_restored(&self, records: usize, from: &str) {
        if records > 0 {
            let records = counted(records as i64, "span record");
            self.note_repair(format!("took back {records} from {from}"));
        }
    }

    fn note_set_aside(&self, kept: &Path) {
        self.repairs.lock().push(format!("set a damaged file aside as {}", kept.display()));
    }

    fn note_repair(&self, repair: String) {
        tracing::warn!("{repair}");
        self.repairs.lock().push(repair);
    }
}
