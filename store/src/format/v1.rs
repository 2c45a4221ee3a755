//! Format 1. Its Parquet files do not describe themselves.

use serde::Deserialize;

use crate::manifest::{self, MirroredStore};

/// The version of the reading that made every typed column of this format.
pub(crate) const READING: u32 = 1;

#[derive(Deserialize)]
pub(crate) struct Manifest {
    epoch: u64,
    purges: u64,
    log_start: u64,
    next_segment_id: u64,
    segments: Vec<Entry>,
    origins: Vec<Origin>,
}

#[derive(Deserialize)]
struct Entry {
    id: u64,
    start: u64,
    end: u64,
    rows: u64,
    times: (i64, i64),
    memory_bytes: usize,
    disk_bytes: u64,
    checksums: [u32; 2],
}

#[derive(Deserialize)]
struct Origin {
    name: String,
    end: u64,
    purges: u64,
}

impl From<Manifest> for manifest::Manifest {
    fn from(stored: Manifest) -> Self {
        let mirrored =
            |Origin { name, end, purges }| MirroredStore { name, end, purges, redactions: 0 };
        Self {
            format: 1,
            reading: READING,
            epoch: stored.epoch,
            purges: stored.purges,
            log_start: stored.log_start,
            next_segment_id: stored.next_segment_id,
            segments: stored.segments.into_iter().map(Into::into).collect(),
            mirrored: stored.origins.into_iter().map(mirrored).collect(),
            ..Self::default()
        }
    }
}

impl From<Entry> for manifest::Entry {
    fn from(stored: Entry) -> Self {
        Self {
            id: stored.id,
            format: 1,
            reading: READING,
            seqs: stored.start..stored.end,
            rows: stored.rows,
            times: stored.times,
            has_logs: false,
            memory_bytes: stored.memory_bytes,
            disk_bytes: stored.disk_bytes,
            checksums: stored.checksums,
            published: None,
        }
    }
}
