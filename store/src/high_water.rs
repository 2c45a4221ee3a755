//! How many record numbers and segment ids the store has given out, and how many records it deleted.
//!
//! The log cannot tell that it was removed or cut short, nor the manifest that it was replaced by
//! an older one. This small file can. It is never synced, so power loss may leave it behind, but
//! it is never ahead. The store works without it.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::error::At;
use crate::{Manifest, Result, Seq, files};

pub(crate) const FILE_NAME: &str = "high-water";
/// The offsets of the counts. Each is followed by its complement, which shows up damage.
const SEQ: u64 = 0;
const SEGMENT_ID: u64 = 16;
const DELETED: u64 = 32;

pub(crate) struct HighWater(File);

impl HighWater {
    pub fn open(store: &Path) -> Result<Self> {
        let path = store.join(FILE_NAME);
        files::private().create(true).read(true).write(true).open(&path).map(Self).at(&path)
    }

    /// Every record before this one was acknowledged.
    pub fn next_seq(&self) -> Seq {
        self.read(SEQ).unwrap_or(0)
    }

    pub fn next_segment_id(&self) -> u64 {
        self.read(SEGMENT_ID).unwrap_or(0)
    }

    /// What [`Manifest::deleted_records`] last was. It tells a gap that a purge left from a loss.
    pub fn deleted_records(&self) -> Option<u64> {
        self.read(DELETED)
    }

    /// Call it before the manifest is saved, so that no crash makes a deletion look like a loss.
    pub fn note_deletions(&self, manifest: &Manifest) {
        self.write(DELETED, manifest.deleted_records());
    }

    /// Notes all that a manifest says, for a store that nothing is being appended to.
    pub fn note_manifest(&self, manifest: &Manifest) {
        self.note_seq(manifest.log_start.max(self.next_seq()));
        self.note_segment_id(manifest.next_segment_id);
        self.note_deletions(manifest);
    }

    /// Call it once the records before `next` are synced.
    pub fn note_seq(&self, next: Seq) {
        self.write(SEQ, next);
    }

    pub fn note_segment_id(&self, next: u64) {
        self.write(SEGMENT_ID, next);
    }

    fn read(&self, offset: u64) -> Option<u64> {
        let mut pair = [[0; 8]; 2];
        self.0.read_exact_at(pair.as_flattened_mut(), offset).ok()?;
        let [count, complement] = pair.map(u64::from_le_bytes);
        (count == !complement).then_some(count)
    }

    fn write(&self, offset: u64, count: u64) {
        // A failure only leaves the count behind, which is no reason to refuse spans.
        let _ = self.0.write_all_at([count, !count].map(u64::to_le_bytes).as_flattened(), offset);
    }
}
