//! Recovers from segment files that are damaged, missing or not listed.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;
use prost::Message;
use swarm_model::SpanId;
use swarm_model::time::Nanos;

use crate::error::At;
use crate::manifest::raise;
use crate::rows::{self, Rows};
use crate::segment::{self, Segment, describe};
use crate::{Batch, Error, Loss, Result, Seq, Store, files, record, rewrite, slot};

/// Tells a record from another that got its number after the store had gone back in time.
pub(super) type Identity = (Seq, SpanId, Nanos);

pub(super) fn identity(rows: &Rows, row: usize, seq: Seq) -> Identity {
    (seq, rows.head(row).span_id, rows.received(row))
}

impl Store {
    /// Leaves out the segments that reads have found faulty, and notes their records as lost. A
    /// damaged file goes to the `damaged` folder. Its partner stays, in case a good copy comes back.
    /// Returns whether there were any.
    pub fn set_damaged_aside(&self) -> Result<bool> {
        let mut faulty = Vec::new();
        for segment in self.segments().into_iter().filter(|segment| segment.is_faulty()) {
            for path in segment.verify()? {
                self.set_aside(path)?;
            }
            faulty.extend(segment.is_faulty().then_some(segment));
        }
        if faulty.is_empty() {
            return Ok(false);
        }
        self.commit(|manifest, segments| {
            let is_faulty = |it: &mut Arc<Segment>| faulty.iter().any(|bad| Arc::ptr_eq(bad, it));
            for segment in segments.extract_if(.., is_faulty) {
                let entry = &segment.entry;
                // A mirror loses nothing, since it fetches the segment again.
                if slot::of(entry.seqs.start) == 0 {
                    let (seqs, records) = (entry.seqs.clone(), entry.rows);
                    manifest.losses.push(Loss { seqs, records, segment: Some(entry.id) });
                }
                raise(&mut manifest.epoch);
            }
            true
        })
    }

    pub(super) fn set_aside(&self, path: &Path) -> Result<()> {
        if let Some(kept) = files::if_present(files::set_aside(&self.folder, path)).at(path)? {
            self.note_set_aside(&kept);
        }
        Ok(())
    }

    /// Makes sure that no new segment is written over a file, or takes the name of an absent one.
    pub(super) fn reserve_segment_ids(&self, ids_on_disk: &BTreeSet<u64>) {
        let after_last = ids_on_disk.range(..slot::start(1)).last().map_or(0, |id| id + 1);
        let next = &mut self.manifest.lock().next_segment_id;
        *next = after_last.max(self.high_water.next_segment_id()).max(*next);
    }

    /// Leaves out the segments that lack a file. Checksums wait until a file is read.
    pub(super) fn verify_presence(&self) -> Result<()> {
        for segment in self.segments() {
            if !segment.paths.iter().all(|path| path.exists()) {
                segment.verify()?;
            }
        }
        self.set_damaged_aside().map(drop)
    }

    pub(super) fn stray_ids(&self) -> Result<BTreeSet<u64>> {
        let listed = BTreeSet::from_iter(self.segments().iter().map(|segment| segment.entry.id));
        Ok(&segment::ids_in(&self.folder)? - &listed)
    }

    /// Lists each stray that overlaps no other segment, and returns the rest. Once the log has been
    /// replayed, a stray must also end by `log_start`.
    pub(super) fn list_strays(&self, log_start: Option<Seq>) -> Result<Vec<Arc<Segment>>> {
        let (strays, damaged) = self.describe_strays()?;
        // In a running store, such a file may be one that is still being copied back.
        if log_start.is_none() {
            damaged.iter().try_for_each(|path| self.set_aside(path))?;
        }
        // A stray may be the only good copy of a listed segment's records.
        for listed in self.segments() {
            if strays.iter().any(|stray| stray.entry.overlaps(&listed.entry)) {
                listed.verify()?;
            }
        }
        self.set_damaged_aside()?;
        if strays.is_empty() {
            return Ok(strays);
        }

        let mut taken_back = Vec::new();
        let displaced = self.commit(|manifest, segments| {
            let (mut displaced, flushed_end) = (Vec::new(), manifest.log_start);
            for stray in strays {
                let seqs = &stray.entry.seqs;
                if log_start.is_some_and(|log_start| seqs.end > log_start)
                    || segments.iter().any(|listed| listed.entry.overlaps(&stray.entry))
                {
                    displaced.push(stray);
                    continue;
                }
                // A flush that was about to be committed changes no record that anyone has seen.
                if seqs.start != flushed_end {
                    manifest.has_restored_records = true;
                    raise(&mut manifest.epoch);
                }
                manifest.cancel_losses(seqs);
                manifest.log_start = manifest.log_start.max(seqs.end);
                taken_back.push(stray.entry.clone());
                segments.push(stray);
            }
            displaced
        })?;
        if let Some(entry) = taken_back.first() {
            let [name, _] = segment::names(entry.id);
            let from = match taken_back.len() {
                1 => name,
                count => format!("{count} segments that the manifest did not list"),
            };
            self.note_restored(taken_back.iter().map(|entry| entry.rows as usize).sum(), &from);
        }
        Ok(displaced)
    }

    /// The intact strays, and the damaged files. The newest come first, since a newer segment was
    /// made from those that it overlaps.
    fn describe_strays(&self) -> Result<(Vec<Arc<Segment>>, Vec<PathBuf>)> {
        let is_mirror = !self.manifest.lock().mirrored.is_empty();
        let (mut strays, mut damaged) = (Vec::new(), Vec::new());
        for id in self.stray_ids()?.into_iter().rev() {
            let paths = segment::paths(&self.folder, id);
            // A mirror's files are copies of those in the shared store.
            if is_mirror || slot::of(id) > 0 {
                segment::remove_files(&paths)?;
            } else if paths.iter().all(|path| path.exists()) {
                match describe::from_files(&self.folder, id) {
                    Ok(entry) if slot::of(entry.seqs.start) > 0 => segment::remove_files(&paths)?,
                    Ok(entry) => strays.push(Segment::listed(&self.folder, entry)),
                    Err(Error::Damaged(path)) => damaged.push(path),
                    Err(other) => return Err(other),
                }
            }
        }
        Ok((strays, damaged))
    }

    /// Appends the records of a stray that the store lacks, and then deletes it.
    pub(super) fn salvage_segment(&self, stray: &Segment) -> Result<()> {
        let mut is_replaced = false;
        for listed in self.segments().iter().filter(|it| it.entry.overlaps(&stray.entry)) {
            is_replaced |= listed.replaces()?.contains(&stray.entry.id);
        }
        let mut is_all_read = true;
        if !is_replaced {
            let held = self.identities(&stray.entry.seqs)?;
            let (content, mut restored) = (stray.pieces(None)?, 0);
            for batch in stray.rows(&rows::all_columns(), None)? {
                let batch = batch?;
                let rows = Rows::new(&batch);
                let is_lacking = |row| !held.contains(&identity(&rows, row, rows.seq(row)));
                for records in rewrite::requests_in(&rewrite::filtered(&batch, is_lacking)?) {
                    let envelope = record::envelope(&Rows::new(&records), 0);
                    let batch = record::request(&records, &content)
                        .ok()
                        .and_then(|it| Batch::stored(it.encode_to_vec().into(), envelope));
                    let count = batch.map_or(Ok(0), |batch| self.restore(batch))?;
                    is_all_read &= count == records.num_rows();
                    restored += count;
                }
            }
            let [name, _] = segment::names(stray.entry.id);
            self.note_restored(restored, &name);
        }
        if !is_all_read {
            return stray.paths.iter().try_for_each(|path| self.set_aside(path));
        }
        self.commit(|manifest, _| manifest.cancel_losses(&stray.entry.seqs))?;
        stray.delete()
    }

    /// Those of the records in every part that overlaps `seqs`, unless its files are faulty.
    pub(super) fn identities(&self, seqs: &Range<Seq>) -> Result<HashSet<Identity>> {
        let mut held = HashSet::default();
        for part in self.snapshot().parts() {
            let overlaps = part.seqs().start < seqs.end && seqs.start < part.seqs().end;
            if overlaps && part.segment().map_or(Ok(Vec::new()), Segment::verify)?.is_empty() {
                for batch in part.scan(&rows::head_columns())? {
                    let rows = Rows::new(&batch?);
                    held.extend((0..rows.count()).map(|row| identity(&rows, row, rows.seq(row))));
                }
            }
        }
        self.set_damaged_aside()?;
        Ok(held)
    }
}
