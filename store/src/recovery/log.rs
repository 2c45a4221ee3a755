//! Replays the log, and notices what is missing from it.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::segments::identity;
use crate::error::At;
use crate::log::{self, Condition};
use crate::manifest::raise;
use crate::memtable::Memtable;
use crate::{Batch, Loss, Result, Seq, Store, files, pack};

impl Store {
    /// Makes the records from `log_start` on readable. Returns the files from before it.
    pub(super) fn replay_log(&self) -> Result<Vec<PathBuf>> {
        let end = || self.state.lock().live.end();
        let (mut writer, log_start) = (self.writer.lock(), end());
        let mut files = writer.log.files()?;
        let spare = Vec::from_iter(files.extract_if(.., |(first_seq, _)| *first_seq < log_start));
        let (mut gaps, mut damaged, mut is_renumbered) = (Vec::new(), Vec::new(), false);
        for (position, (_, path)) in files.iter().enumerate() {
            // A write that was reported as failed may still have reached the disk. Its numbers
            // were then used again in the next file.
            let next_file = files.get(position + 1).map_or(Seq::MAX, |(first_seq, _)| *first_seq);
            let mut is_all_read = true;
            let condition = log::read(path, |frame| {
                match pack::pack_stored(&frame.request, &frame.envelope) {
                    _ if frame.first_seq >= next_file => {}
                    Ok(packed) => {
                        gaps.push(end()..frame.first_seq);
                        // This version may accept a span that the one before it rejected.
                        is_renumbered |= frame.first_seq < end();
                        self.admit(&mut writer, &packed, frame.first_seq.max(end()));
                    }
                    Err(_) => is_all_read = false,
                }
                Ok(())
            })?;
            match condition {
                Condition::Whole if is_all_read => {}
                Condition::Torn(length) if is_all_read => {
                    let file = path.display();
                    if end() < next_file.min(self.high_water.next_seq()) {
                        tracing::warn!(%file, "the log ends before spans that were acknowledged");
                    } else {
                        tracing::info!(%file, "cutting off a write that was left unfinished");
                    }
                    log::cut(path, length).at(path)?;
                }
                _ => damaged.push(path),
            }
        }
        drop(writer);
        let next_seq = end().max(self.high_water.next_seq());
        gaps.push(end()..next_seq);
        gaps.retain(|gap| !gap.is_empty());
        if is_renumbered || !gaps.is_empty() || !damaged.is_empty() {
            for path in damaged {
                // The file itself must stay until its intact records are in a segment.
                self.note_set_aside(&files::copy_aside(&self.folder, path).at(path)?);
            }
            self.start_log_afresh(next_seq, gaps)?;
        }
        Ok(spare.into_iter().map(|(_, path)| path).collect())
    }

    /// Moves what was replayed to a segment, and goes on from `next_seq`. The numbers of lost
    /// records are not used again, so that their file can be recognised if it comes back.
    fn start_log_afresh(&self, next_seq: Seq, gaps: Vec<Range<Seq>>) -> Result<()> {
        let log_start = self.commit(|manifest, _| {
            for seqs in gaps {
                manifest.cancel_losses(&seqs);
                manifest.losses.push(Loss { records: seqs.end - seqs.start, seqs, segment: None });
            }
            raise(&mut manifest.epoch);
            manifest.log_start
        })?;
        self.flush()?;
        self.commit(|manifest, _| manifest.log_start = next_seq)?;
        self.state.lock().live = Memtable::starting_at(next_seq);
        self.writer.lock().log.remove(log_start..)
    }

    /// Appends the requests of a spare log file that the store lacks, and then deletes it.
    pub(super) fn salvage_log(&self, path: &Path) -> Result<()> {
        let mut firsts = Vec::new();
        let condition = log::read(path, |frame| {
            firsts.push(frame.first_seq);
            Ok(())
        })?;
        let seqs = firsts.first().zip(firsts.last()).map_or(0..0, |(first, last)| *first..last + 1);
        let held = self.identities(&seqs)?;
        let (mut restored, mut is_all_read) = (0, condition != Condition::Damaged);
        log::read(path, |frame| {
            let Some(batch) = Batch::stored(frame.request, frame.envelope) else {
                is_all_read = false;
                return Ok(());
            };
            let (rows, seqs) =
                (batch.rows(), frame.first_seq..frame.first_seq + batch.spans() as u64);
            if !seqs.clone().enumerate().all(|(row, seq)| held.contains(&identity(&rows, row, seq)))
            {
                restored += self.restore(batch)?;
                self.commit(|manifest, _| manifest.cancel_losses(&seqs))?;
            }
            Ok(())
        })?;
        self.note_restored(restored, &path.display().to_string());
        if is_all_read { files::remove(path).at(path) } else { self.set_aside(path) }
    }
}
