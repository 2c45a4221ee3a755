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
use crate::format::v2::Footer;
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
        })?;
        // No purge would reach the text that a mirror has cached for a segment that it does not list.
        let mut mirrored = faulty.iter().filter(|segment| slot::of(segment.entry.seqs.start) > 0);
        mirrored.try_for_each(|segment| segment.delete()).map(|()| true)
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
            if !segment.required_paths().iter().all(|path| path.exists()) {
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
    pub(super) fn list_strays(
        &self,
        ids: BTreeSet<u64>,
        log_start: Option<Seq>,
    ) -> Result<Vec<Arc<Segment>>> {
        let (strays, damaged) = self.describe_strays(ids)?;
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
    fn describe_strays(&self, ids: BTreeSet<u64>) -> Result<(Vec<Arc<Segment>>, Vec<PathBuf>)> {
        let is_mirror = !self.manifest.lock().mirrored.is_empty();
        let (mut strays, mut damaged) = (Vec::new(), Vec::new());
        for id in ids.into_iter().rev() {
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
        let (held, mut is_all_read) = (self.identities(&stray.entry.seqs)?, true);
        if !self.is_replaced(stray, &held)? {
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

    /// Whether a listed segment was made from a stray, so that any record it lacks was deleted.
    fn is_replaced(&self, stray: &Segment, held: &HashSet<Identity>) -> Result<bool> {
        let (mut is_named, seqs) = (false, &stray.entry.seqs);
        for listed in self.segments() {
            let is_around =
                listed.entry.seqs.start <= seqs.start && seqs.end <= listed.entry.seqs.end;
            is_named |= is_around && listed.replaces()?.contains(&stray.entry.id);
        }
        // A store that is restored from a backup gives the same ids and numbers to other records.
        let held_seqs = HashSet::from_iter(held.iter().map(|(seq, ..)| *seq));
        for batch in stray.rows(&rows::head_columns(), None)? {
            let rows = Rows::new(&batch?);
            let mut own = (0..rows.count()).map(|row| identity(&rows, row, rows.seq(row)));
            if own.any(|record| held_seqs.contains(&record.0) && !held.contains(&record)) {
                return Ok(false);
            }
        }
        Ok(is_named)
    }

    /// Works out what is lost when the manifest was itself lost or old, and so cannot say. Only
    /// `deleted` of the records that no file holds were removed on purpose.
    pub(super) fn note_unlisted_losses(&self, deleted: u64) -> Result<()> {
        let footer = |id| describe::surviving_footer(&self.folder, id);
        let halves = Vec::from_iter(self.stray_ids()?.into_iter().rev().filter_map(footer));
        self.commit(|manifest, _| {
            for Footer { id, seqs, rows, .. } in halves {
                let overlaps =
                    |other: &Range<Seq>| seqs.start < other.end && other.start < seqs.end;
                let is_accounted_for = seqs.end > manifest.log_start
                    || manifest.segments.iter().any(|entry| overlaps(&entry.seqs))
                    || manifest.losses.iter().any(|it| it.segment.is_some() && overlaps(&it.seqs));
                if !is_accounted_for {
                    manifest.cancel_losses(&seqs);
                    manifest.losses.push(Loss { seqs, records: rows, segment: Some(id) });
                }
            }
            let mut missing = manifest.deleted_records().saturating_sub(deleted);
            // Retention deletes the oldest records, so the newest gaps are likeliest to be losses.
            for seqs in manifest.gaps().into_iter().rev() {
                let records = missing.min(seqs.end - seqs.start);
                manifest.losses.extend((records > 0).then_some(Loss {
                    seqs,
                    records,
                    segment: None,
                }));
                missing -= records;
            }
        })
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
