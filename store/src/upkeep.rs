//! Writes, merges and rewrites segments. Each change is one commit of the manifest.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::compute::filter_record_batch;

use crate::error::At;
use crate::memtable::{Interner, Memtable};
use crate::rows::{self, SCHEMA};
use crate::segment::Segment;
use crate::snapshot::within;
use crate::{Manifest, Result, Seq, Snapshot, State, Store, files};

/// Merging waits for this many segments, so that a record is rewritten only a few times.
const FAN_IN: usize = 4;

impl Store {
    /// Moves every record from the log into a segment.
    ///
    /// The snapshot that it returns still reads those records from memory, which is faster.
    pub fn flush(&self) -> Result<Snapshot> {
        self.flush_into(&mut self.manifest.lock())
    }

    pub(crate) fn flush_into(&self, manifest: &mut Manifest) -> Result<Snapshot> {
        // An earlier flush may have failed.
        self.write_frozen(manifest)?;
        self.freeze();
        let snapshot = self.snapshot();
        self.write_frozen(manifest)?;
        Ok(snapshot)
    }

    /// Merges small segments, until no run of them is worth merging.
    pub fn compact(&self) -> Result<()> {
        loop {
            let mut manifest = self.manifest.lock();
            let sizes = Vec::from_iter(manifest.segments.iter().map(|entry| entry.memory_bytes));
            let Some(run) = run_to_merge(&sizes, self.options.segment_bytes) else { return Ok(()) };
            self.rewrite(&mut manifest, run, &[])?;
        }
    }

    /// Deletes records, given in order, from every file. Their pieces go too, unless still in use.
    /// The space is free once the snapshots that hold them are dropped.
    pub fn remove(&self, seqs: &[Seq]) -> Result<()> {
        let mut manifest = self.manifest.lock();
        if seqs.last().is_some_and(|last| *last >= manifest.log_start) {
            self.flush_into(&mut manifest)?;
        }
        for position in (0..manifest.segments.len()).rev() {
            let entry = &manifest.segments[position];
            let doomed = within(seqs, entry.start..entry.end);
            if doomed.len() as u64 == entry.end - entry.start {
                self.replace(&mut manifest, position..position + 1, None, |manifest| {
                    manifest.epoch += 1
                })?;
            } else if !doomed.is_empty() {
                self.rewrite(&mut manifest, position..position + 1, doomed)?;
            }
        }
        Ok(())
    }

    /// Records that what was removed has left no trace here, which mirrors must then match.
    pub fn note_purge(&self) -> Result<()> {
        self.replace(&mut self.manifest.lock(), 0..0, None, |manifest| {
            manifest.purges = manifest.purges_followed().max(manifest.purges + 1)
        })
    }

    /// Moves the segments that reads have found damaged to the `damaged` folder.
    /// Returns whether there were any.
    pub fn set_damaged_aside(&self) -> Result<bool> {
        let find = || self.state.lock().segments.iter().position(|segment| segment.is_damaged());
        if find().is_none() {
            return Ok(false);
        }
        let mut manifest = self.manifest.lock();
        while let Some(position) = find() {
            let paths = self.state.lock().segments[position].paths.clone();
            paths.iter().try_for_each(|path| files::keep_damaged(&self.folder, path).at(path))?;
            self.replace(&mut manifest, position..position + 1, None, |manifest| {
                manifest.epoch += 1
            })?;
        }
        Ok(true)
    }

    fn freeze(&self) {
        let mut writer = self.writer.lock();
        let mut state = self.state.lock();
        if !state.live.chunks.is_empty() {
            let next = Memtable::starting_at(state.live.end());
            state.frozen = Some(std::mem::replace(&mut state.live, next));
            writer.log.roll();
            writer.interner = Interner::default();
        }
    }

    fn write_frozen(&self, manifest: &mut Manifest) -> Result<()> {
        let Some(frozen) = self.state.lock().frozen.clone() else { return Ok(()) };
        let segment = self.write(manifest, &frozen)?;
        let end = manifest.segments.len();
        // Commit first: a crash between these lines leaves a spare log file, whereas the opposite
        // order would lose spans.
        self.replace(manifest, end..end, Some(segment), |manifest| {
            manifest.log_start = frozen.end()
        })?;
        self.writer.lock().log.remove_before(frozen.end())
    }

    /// Replaces a run of segments by one that holds their records, apart from `doomed`.
    fn rewrite(&self, manifest: &mut Manifest, run: Range<usize>, doomed: &[Seq]) -> Result<()> {
        let old = self.state.lock().segments[run.clone()].to_vec();
        let columns = Vec::from_iter(0..SCHEMA.fields().len());
        let (mut interner, mut merged) = (Interner::default(), Memtable::starting_at(0));
        for segment in old {
            let content = segment.pieces(None)?;
            for batch in segment.rows(&columns, None)? {
                let batch = batch?;
                let is_kept =
                    rows::seqs(&batch).iter().map(|seq| doomed.binary_search(seq).is_err());
                let kept =
                    filter_record_batch(&batch, &BooleanArray::from(Vec::from_iter(is_kept)))?;
                merged.push(interner.adopt(&kept, &content));
            }
        }
        let new = (!merged.chunks.is_empty()).then(|| self.write(manifest, &merged)).transpose()?;
        self.replace(manifest, run, new, |manifest| manifest.epoch += u64::from(!doomed.is_empty()))
    }

    fn write(&self, manifest: &mut Manifest, memtable: &Memtable) -> Result<Arc<Segment>> {
        // An id is never used again, since a commit that reported failure may have named it.
        manifest.next_segment_id += 1;
        Segment::write(&self.folder, manifest.next_segment_id - 1, memtable)
    }

    /// Commits a change, and only then shows it to readers.
    fn replace(
        &self,
        manifest: &mut Manifest,
        run: Range<usize>,
        new: Option<Arc<Segment>>,
        amend: impl FnOnce(&mut Manifest),
    ) -> Result<()> {
        let mut next = manifest.clone();
        next.segments.splice(run.clone(), new.iter().map(|segment| segment.entry.clone()));
        amend(&mut next);
        next.commit(&self.folder)?;
        *manifest = next;

        let mut state = self.state.lock();
        let State { epoch, segments, frozen, .. } = &mut *state;
        *epoch = manifest.epoch;
        frozen.take_if(|frozen| frozen.end() <= manifest.log_start);
        segments.splice(run, new).for_each(|old| old.retire());
        Ok(())
    }
}

/// The first run of neighbouring segments that is worth merging into one of at most `limit` bytes.
fn run_to_merge(sizes: &[usize], limit: usize) -> Option<Range<usize>> {
    (0..sizes.len()).find_map(|start| {
        let totals = sizes[start..].iter().scan(0, |total, size| {
            *total += size;
            (*total <= limit).then_some(*total)
        });
        let (last, total) = totals.enumerate().last()?;
        let run = start..start + last + 1;
        let cannot_grow = run.end < sizes.len();
        let is_balanced = run.len() >= FAN_IN && 3 * sizes[start] <= total;
        (run.len() > 1 && (cannot_grow || is_balanced)).then_some(run)
    })
}
