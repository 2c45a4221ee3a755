//! The list of what the store holds. Replacing this one file commits a change.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};
use swarm_model::READING_VERSION;
use swarm_model::text::counted;
use swarm_model::time::{self, Nanos};

use crate::error::At;
use crate::format::{self, v2};
use crate::{Result, Seq, files, segment};

pub const MANIFEST_FILE: &str = "manifest.json";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "v2::Manifest", into = "v2::Manifest")]
pub struct Manifest {
    /// The format that it was found in.
    pub(crate) format: u32,
    /// The [`READING_VERSION`] of the swarm that last opened the store.
    pub(crate) reading: u32,
    /// Set from a change of reading until every segment has been read again.
    pub(crate) is_rereading: bool,
    /// Set from when recovery brings records back until past purges have been applied to them.
    pub(crate) has_restored_records: bool,
    /// Changes whenever records are removed or altered, which makes what was derived stale.
    pub epoch: u64,
    /// Rises when text was deleted so that no trace of it may remain, in any copy.
    pub(crate) purges: u64,
    /// Rises when records were altered and kept their numbers.
    pub(crate) redactions: u64,
    /// The first record that is only in the log.
    pub(crate) log_start: Seq,
    pub(crate) next_segment_id: u64,
    /// In the order of their records.
    pub(crate) segments: Vec<Entry>,
    pub(crate) losses: Vec<Loss>,
    /// In a mirror, the stores that it follows, from slot 1 on.
    pub(crate) mirrored: Vec<MirroredStore>,
}

/// What the manifest says about a segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Entry {
    pub id: u64,
    pub format: u32,
    /// The [`READING_VERSION`] that made its typed columns.
    pub reading: u32,
    /// The numbers of its records, and of those that were deleted from among them.
    pub seqs: Range<Seq>,
    pub rows: u64,
    /// The first and the last start time.
    pub times: (Nanos, Nanos),
    /// Whether any record is a log record, so that a search for those must read it.
    pub has_logs: bool,
    pub memory_bytes: usize,
    pub disk_bytes: u64,
    /// The CRC-32 of each file.
    pub checksums: [u32; 2],
    /// In a mirror, the other store's segment from which this one was read again.
    pub published: Option<Box<Entry>>,
}

/// Records that were acknowledged, and that no readable file holds now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loss {
    pub(crate) seqs: Range<Seq>,
    pub records: u64,
    /// The id of the segment that held them, if that is known.
    pub(crate) segment: Option<u64>,
}

/// A store that is mirrored, or once was, with its counters as they were last seen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct MirroredStore {
    pub name: String,
    /// After the last record that was ever mirrored from it.
    pub end: Seq,
    pub purges: u64,
    pub redactions: u64,
}

impl Manifest {
    /// `folder` is where the manifest was found.
    pub fn parse(json: &[u8], folder: &Path) -> Result<Self> {
        format::parse_manifest(json, &folder.join(MANIFEST_FILE))
    }

    pub fn to_json(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(self)?)
    }

    pub fn records(&self) -> u64 {
        self.segments.iter().map(|entry| entry.rows).sum()
    }

    /// How many of the records before the log are neither in a segment nor known to be lost.
    pub(crate) fn deleted_records(&self) -> u64 {
        let lost: u64 = self.losses.iter().map(|loss| loss.records).sum();
        self.log_start.saturating_sub(self.records() + lost)
    }

    /// The runs of numbers before the log that no segment and no loss has, in order.
    pub(crate) fn gaps(&self) -> Vec<Range<Seq>> {
        let held = self.segments.iter().map(|entry| entry.seqs.clone());
        let mut taken = Vec::from_iter(held.chain(self.losses.iter().map(|it| it.seqs.clone())));
        taken.push(self.log_start..Seq::MAX);
        taken.sort_by_key(|seqs| seqs.start);
        let (mut gaps, mut end) = (Vec::new(), 0);
        for seqs in taken {
            gaps.extend((end < seqs.start).then_some(end..seqs.start));
            end = end.max(seqs.end);
        }
        gaps
    }

    /// The paths, within the store, of the segment files that were damaged or went missing.
    pub fn lost_files(&self) -> impl Iterator<Item = String> {
        self.losses.iter().filter_map(|loss| loss.segment).flat_map(segment::names)
    }

    pub(crate) fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(MANIFEST_FILE);
        let json = files::read_if_present(&path).at(&path)?;
        json.map(|json| Self::parse(&json, folder)).transpose()
    }

    pub(crate) fn save(&self, folder: &Path) -> Result<()> {
        let path = folder.join(MANIFEST_FILE);
        files::replace(&path, &self.to_json()?).at(&path)
    }

    /// Notes that the records with these numbers are in the store again.
    pub(crate) fn cancel_losses(&mut self, found: &Range<Seq>) {
        let still_lost = |loss: Loss| {
            let Range { start, end } = loss.seqs;
            let around = [start..end.min(found.start), start.max(found.end)..end];
            // With no segment to go by, the range may take in deleted records, and only the count
            // says when all that was lost is back.
            let overlap = end.min(found.end).saturating_sub(start.max(found.start));
            let left =
                loss.records.saturating_sub(if loss.segment.is_none() { overlap } else { 0 });
            let part = move |seqs: Range<Seq>| Loss {
                records: left.min(seqs.end.saturating_sub(seqs.start)),
                segment: loss.segment,
                seqs,
            };
            around.into_iter().map(part).filter(|part| part.records > 0)
        };
        self.losses = std::mem::take(&mut self.losses).into_iter().flat_map(still_lost).collect();
    }
}

/// Raises one of the manifest's counters to a value that it never had. The clock sees to that even
/// after the manifest was lost, or replaced by an older one.
pub(crate) fn raise(counter: &mut u64) {
    let now_ms = u64::try_from(time::now() / 1_000_000).unwrap_or(0);
    *counter = now_ms.max(*counter + 1);
}

impl Entry {
    /// Whether it must be rewritten to have today's format and typed columns.
    pub fn is_stale(&self) -> bool {
        (self.format, self.reading) != (format::CURRENT, READING_VERSION)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.seqs.start < other.seqs.end && other.seqs.start < self.seqs.end
    }

    /// The segment as its own store lists it.
    pub fn as_published(&self) -> &Self {
        self.published.as_deref().unwrap_or(self)
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let records = counted(self.records.cast_signed(), "span record");
        match self.segment.map(segment::names) {
            Some([spans, content]) => {
                write!(formatter, "lost {records}: {spans} or {content} is damaged or missing")
            }
            None => write!(formatter, "lost {records}: the log or a segment is damaged or missing"),
        }
    }
}
