//! Format 1. Its Parquet files do not describe themselves, and its bodies have holes where a value
//! equalled one of six typed columns.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringBuilder};
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use itertools::Itertools;
use serde::Deserialize;

use crate::json;
use crate::manifest::{self, MirroredStore};
use crate::rows::BODY;

/// The version of the reading that made every typed column of this format.
pub(crate) const READING: u32 = 1;

/// The columns that fill the holes `\x02` to `\x07`, in that order.
pub(crate) const HOLE_COLUMNS: [&str; 6] = [
    "session_id",
    "tool_call_id",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "turn_key",
];
const FIRST_HOLE: u8 = 2;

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
            memory_bytes: stored.memory_bytes,
            disk_bytes: stored.disk_bytes,
            checksums: stored.checksums,
            published: None,
        }
    }
}

/// The bodies of a batch that also has the [`HOLE_COLUMNS`], as later formats store them.
pub(crate) fn whole_bodies(batch: &RecordBatch) -> Result<ArrayRef, ArrowError> {
    let column = |name| batch.schema().index_of(name).map(|position| batch.column(position));
    let options = FormatOptions::default();
    let filler = |name| ArrayFormatter::try_new(column(name)?, &options);
    let fillers: Vec<_> = HOLE_COLUMNS.into_iter().map(filler).try_collect()?;
    let is_hole = |byte: u8| usize::from(byte.wrapping_sub(FIRST_HOLE)) < HOLE_COLUMNS.len();

    let (mut bodies, mut body) = (StringBuilder::new(), String::new());
    for (row, stored) in column(BODY)?.as_string::<i32>().iter().enumerate() {
        let mut rest = stored.unwrap_or_default();
        body.clear();
        while let Some(position) = rest.bytes().position(is_hole) {
            let filler = &fillers[usize::from(rest.as_bytes()[position] - FIRST_HOLE)];
            body.push_str(&rest[..position]);
            json::escape(&filler.value(row).try_to_string()?, &mut body);
            rest = &rest[position + 1..];
        }
        body.push_str(rest);
        bodies.append_value(&body);
    }
    Ok(Arc::new(bodies.finish()))
}
