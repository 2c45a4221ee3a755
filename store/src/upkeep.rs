//! Writes, merges and rewrites segments. Each change is one commit of the manifest.

use std::ops::Range;
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use swarm_model::text::counted;

use crate::manifest::raise;
use crate::memtable::{Interner, Memtable};
use crate::rewrite::{Edit, Redact};
use crate::segment::Segment;
use crate::snapshot::within;
use crate::{Error, Manifest, Result, Seq, Snapshot, Store, format};

/// Merging waits for this many segments, so that a record is rewritten only a few times.
const FAN_IN: usize = 4;
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

impl Store {
    /// Moves every record from the log into a segment.
    ///
    /// The snapshot that it returns still reads those records from memory, which is faster.
    pub fn flush(&self) -> Result<Snapshot> {
        self.flush_holding(&self.flushing.lock())
    }

    pub(crate) fn flush_holding(&self, _flushing: &MutexGuard<'_, ()>) -> Result<Snapshot> {
        // An earlier flush may have failed.
        self.write_frozen()?;
        self.freeze();
        let snapshot = self.snapshot();
        self.write_frozen()?;
        Ok(snapshot)
    }

    /// Merges small segments, until no run of them is worth merging. It leaves that for another
    /// time if some other rewrite is under way.
    pub fn compact(&self) -> Result<()> {
        while let Some(_rewriting) = self.rewriting.try_lock() {
            let (segments, losses) = (self.segments(), self.losses());
            // A segment's range must never take in lost records, or it would seem to hold them.
            let has_no_loss_between = |earlier: &Arc<Segment>, later: &Arc<Segment>| {
                let between = earlier.entry.seqs.end..later.entry.seqs.start;
                !losses.iter().any(|loss| between.contains(&loss.seqs.start))
            };
            let run = segments.chunk_by(has_no_loss_between).find_map(|neighbours| {
                let sizes = Vec::from_iter(neighbours.iter().map(|it| it.entry.memory_bytes));
                run_to_merge(&sizes, self.options.segment_bytes).map(|run| &neighbours[run])
            });
            let Some(run) = run else { break };
            self.rewrite(run, &Edit::None, |_| {})?;
        }
        Ok(())
    }

    /// Deletes records, given in order, from every file. Their pieces go too, unless still in use.
    pub fn remove(&self, seqs: &[Seq]) -> Result<()> {
        self.for_segments_holding(seqs, |segment, doomed| {
            let (own, old) = (&segment.entry.seqs, slice::from_ref(segment));
            let amend = |manifest: &mut Manifest| raise(&mut manifest.epoch);
            match doomed.len() as u64 == own.end - own.start {
                true => self.replace(old, None, amend),
                false => self.rewrite(old, &Edit::Remove(doomed), amend),
            }
        })
    }

    /// Alters records, given in order, in every file. They keep their numbers.
    pub fn redact(&self, seqs: &[Seq], redact: Redact<'_>) -> Result<()> {
        self.for_segments_holding(seqs, |segment, chosen| {
            self.rewrite(slice::from_ref(segment), &Edit::Redact(chosen, redact), |manifest| {
                raise(&mut manifest.epoch);
                raise(&mut manifest.redactions);
            })
        })
    }

    /// Brings every segment to today's format and reading, and logs its progress. Appends and reads
    /// go on meanwhile, and a later call resumes one that was killed.
    pub fn upgrade(&self) -> Result<()> {
        let mut last_report: Option<Instant> = None;
        loop {
            let left = self.stale_records();
            if left > 0 && last_report.is_none_or(|last| last.elapsed() > REPORT_INTERVAL) {
                let left = counted(left.cast_signed(), "span record");
                tracing::info!("upgrading the store: {left} to read again");
                last_report = Some(Instant::now());
            }
            match self.reread_next() {
                Ok(true) => {}
                Err(Error::Damaged(_)) => drop(self.set_damaged_aside()?),
                other => return other.map(drop),
            }
        }
    }

    /// How many records have typed columns that another version of swarm made.
    pub fn stale_records(&self) -> u64 {
        let manifest = self.manifest.lock();
        manifest.segments.iter().filter(|entry| entry.is_stale()).map(|entry| entry.rows).sum()
    }

    /// Reads the typed columns of one stale segment again from its records, the newest first.
    /// Returns false once none is left. Only then does the epoch change, so that what is derived
    /// from the records is rebuilt once.
    pub(crate) fn reread_next(&self) -> Result<bool> {
        let _rewriting = self.rewriting.lock();
        if let Some(stale) = self.segments().into_iter().rfind(|it| it.entry.is_stale()) {
            self.rewrite(&[stale], &Edit::None, |manifest| manifest.is_rereading = true)?;
            return Ok(true);
        }
        self.commit(|manifest, _| {
            if std::mem::take(&mut manifest.is_rereading) {
                raise(&mut manifest.epoch);
            }
            false
        })
    }

    /// Records that what was deleted has left no trace here, which mirrors must then match.
    pub fn note_purge(&self) -> Result<()> {
        self.commit(|manifest, _| match manifest.mirrored.is_empty() {
            true => raise(&mut manifest.purges),
            false => manifest.purges = manifest.purges_followed(),
        })
    }

    fn for_segments_holding(
        &self,
        seqs: &[Seq],
        change: impl Fn(&Arc<Segment>, &[Seq]) -> Result<()>,
    ) -> Result<()> {
        let _rewriting = self.rewriting.lock();
        // Under its lock, so that no log file which a flush is about to delete is left either.
        let flushing = self.flushing.lock();
        if seqs.last().is_some_and(|last| *last >= self.manifest.lock().log_start) {
            self.flush_holding(&flushing)?;
        }
        drop(flushing);
        for segment in self.segments() {
            let chosen = within(seqs, segment.entry.seqs.clone());
            if !chosen.is_empty() {
                change(&segment, chosen)?;
            }
        }
        Ok(())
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

    fn write_frozen(&self) -> Result<()> {
        let Some(frozen) = self.state.lock().frozen.clone() else { return Ok(()) };
        let (id, seqs) = (self.new_segment_id(), frozen.start..frozen.end());
        let segment = Segment::write(&self.folder, id, seqs.clone(), &frozen, Vec::new())?;
        // Commit first: a crash between these lines leaves a spare log file, whereas the opposite
        // order would lose spans.
        self.replace(&[], Some(segment), |manifest| manifest.log_start = seqs.end)?;
        self.writer.lock().log.remove(seqs)
    }

    /// An id is never used again, since a commit that reported failure may have named it.
    pub(crate) fn new_segment_id(&self) -> u64 {
        let mut manifest = self.manifest.lock();
        manifest.next_segment_id += 1;
        self.high_water.note_segment_id(manifest.next_segment_id);
        manifest.next_segment_id - 1
    }

    /// Commits `new` in place of `old`, and then deletes the old files.
    pub(crate) fn replace(
        &self,
        old: &[Arc<Segment>],
        new: Option<Arc<Segment>>,
        amend: impl FnOnce(&mut Manifest),
    ) -> Result<()> {
        let committed = self.commit(|manifest, segments| {
            segments.retain(|listed| !old.iter().any(|old| Arc::ptr_eq(old, listed)));
            segments.extend(new.clone());
            amend(manifest);
        });
        if let Err(cause) = committed {
            // Its records are still where they were, and a full disk needs the room.
            let _ = new.map(|new| new.delete());
            return Err(cause);
        }
        old.iter().try_for_each(|old| old.delete())
    }

    /// Saves a change to the manifest and its segments, and only then shows it to readers.
    pub(crate) fn commit<T>(
        &self,
        change: impl FnOnce(&mut Manifest, &mut Vec<Arc<Segment>>) -> T,
    ) -> Result<T> {
        let mut manifest = self.manifest.lock();
        let (mut next, mut segments) = (manifest.clone(), self.segments());
        let outcome = change(&mut next, &mut segments);
        segments.sort_by_key(|segment| segment.entry.seqs.start);
        next.segments = segments.iter().map(|segment| segment.entry.clone()).collect();
        next.format = format::CURRENT;
        if next != *manifest {
            self.high_water.note_deletions(&next);
            next.save(&self.folder)?;
            *manifest = next;
        }

        let mut state = self.state.lock();
        (state.epoch, state.segments) = (manifest.epoch, segments);
        state.frozen.take_if(|frozen| frozen.end() <= manifest.log_start);
        Ok(outcome)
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
