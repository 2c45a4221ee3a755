//! A segment's filters of [`grams`]: one for each page of its pieces, and one for each block of its
//! rows. They lie in the spans file, between the columns and the footer, where other readers of
//! Parquet do not look. So a search opens the content file only if the text may be there.

use std::ops::Range;

use arrow::array::{Array, AsArray, RecordBatch};
use bytes::Bytes;
use itertools::Itertools;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::reader::ChunkReader;

use super::{SPANS, Segment, describe};
use crate::error::At;
use crate::format::v2::{self, FilteredBlock};
use crate::grams::{self, Grams};
use crate::memtable::Memtable;
use crate::{Result, rows};

const BLOCK_ROWS: usize = 512;

/// The filters of a segment that is being written.
pub(super) struct Filters {
    pub bytes: Vec<u8>,
    pub pieces: Vec<FilteredBlock>,
    pub rows: Vec<FilteredBlock>,
}

/// Where in a segment a phrase may be. Both lists are in order.
pub(crate) struct Candidates {
    pub pieces: Vec<usize>,
    pub rows: Vec<usize>,
}

impl Filters {
    pub fn of(records: &Memtable, content: &ParquetMetaData) -> Option<Self> {
        let batches = || records.chunks.iter().map(|chunk| &chunk.rows);
        let mut bytes = Vec::new();
        let pieces = records.chunks.iter().flat_map(|chunk| &chunk.pieces).map(|piece| [piece]);
        let pieces = filter_blocks(pieces, page_lengths(content)?, &mut bytes);
        let count = batches().map(RecordBatch::num_rows).sum();
        let lengths = (0..count).step_by(BLOCK_ROWS).map(|first| BLOCK_ROWS.min(count - first));
        let rows = filter_blocks(batches().flat_map(texts_of_rows), lengths, &mut bytes);
        Some(Self { bytes, pieces, rows })
    }
}

fn texts_of_rows(batch: &RecordBatch) -> impl Iterator<Item = [Option<&str>; 3]> {
    let columns = rows::TEXT_COLUMNS.map(|name| batch[name].as_string::<i32>());
    (0..batch.num_rows())
        .map(move |row| columns.map(|texts| texts.is_valid(row).then(|| texts.value(row))))
}

/// How many rows each page of a file's first column has.
fn page_lengths(file: &ParquetMetaData) -> Option<Vec<usize>> {
    let groups = file.row_groups().iter().zip(file.offset_index()?);
    let lengths = groups.flat_map(|(group, columns)| {
        let starts = columns[0].page_locations().iter().map(|page| page.first_row_index);
        starts.chain([group.num_rows()]).tuple_windows().map(|(start, end)| (end - start) as usize)
    });
    Some(lengths.collect())
}

/// Divides items into blocks of the given lengths, and appends the filter of each to `bytes`.
fn filter_blocks<'t, const TEXTS: usize>(
    mut items: impl Iterator<Item = [Option<&'t str>; TEXTS]>,
    lengths: impl IntoIterator<Item = usize>,
    bytes: &mut Vec<u8>,
) -> Vec<FilteredBlock> {
    let block = |length| {
        let start = bytes.len();
        bytes.extend(grams::filter(items.by_ref().take(length).flatten().flatten()));
        FilteredBlock { length, filter_start: start, filter_end: bytes.len() }
    };
    lengths.into_iter().map(block).collect()
}

impl Segment {
    /// Gives nothing if the segment has no filters, so that all of it must be searched.
    pub fn candidates(&self, grams: &Grams) -> Result<Option<Candidates>> {
        let (path, file) = (&self.paths[SPANS], self.open(SPANS)?);
        let layout = self.layout()?;
        let Some(json) = describe::value_in(&layout.metadata, v2::FILTERS_KEY) else {
            return Ok(None);
        };
        let listed: v2::Filters = serde_json::from_str(json).map_err(|_| self.fault(SPANS))?;
        let Range { start, end } = listed.place;
        let filters = file.get_bytes(start as u64, end - start).at(path)?;
        Ok(Some(Candidates {
            pieces: passing(&listed.pieces, &filters, grams),
            rows: passing(&listed.rows, &filters, grams),
        }))
    }
}

/// The positions of the items in those blocks that may hold the grams.
fn passing(blocks: &[FilteredBlock], filters: &Bytes, grams: &Grams) -> Vec<usize> {
    let (mut positions, mut first) = (Vec::new(), 0);
    for block in blocks {
        if grams.may_be_in(&filters[block.filter_start..block.filter_end]) {
            positions.extend(first..first + block.length);
        }
        first += block.length;
    }
    positions
}
