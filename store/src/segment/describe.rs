//! Works out a segment's entry in the manifest from its files alone.

use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use memchr::memmem;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

use super::{CONTENT, SPANS, Segment, paths, write};
use crate::error::At;
use crate::format::{self, v1, v2};
use crate::manifest::Entry;
use crate::{Error, Result, rows};

impl Segment {
    /// The segments that this one was made from.
    pub fn replaces(&self) -> Result<Vec<u64>> {
        let path = &self.paths[SPANS];
        let metadata =
            ParquetMetaDataReader::new().parse_and_finish(&self.open(SPANS)?).at(path)?;
        Ok(footer_in(&metadata, path)?.map(|footer| footer.replaces).unwrap_or_default())
    }
}

/// Describes a segment both of whose files are there. [`Error::Damaged`] names one that is no good.
pub(crate) fn from_files(store: &Path, id: u64) -> Result<Entry> {
    let paths = paths(store, id);
    let read = |file: usize| fs::read(&paths[file]).map(Bytes::from).at(&paths[file]);
    let contents = [read(SPANS)?, read(CONTENT)?];
    let footer_of = |file: usize| checked_footer(&contents[file], &paths[file]);
    let footer = match (footer_of(SPANS)?, footer_of(CONTENT)?) {
        (Some(footer), Some(partner)) if footer == partner => footer,
        (None, None) => footer_for_format_1(&contents, &paths)?,
        (None, Some(_)) => return Err(Error::Damaged(paths[SPANS].clone())),
        (Some(_), _) => return Err(Error::Damaged(paths[CONTENT].clone())),
    };
    Ok(Entry { id, ..entry(footer, &contents) })
}

/// What is left to say which records a segment had, when only one of its files is any good.
pub(crate) fn surviving_footer(store: &Path, id: u64) -> Option<v2::Footer> {
    let footer = |path: &PathBuf| checked_footer(&fs::read(path).ok()?.into(), path).ok()?;
    paths(store, id).iter().find_map(footer)
}

pub(super) fn entry(footer: v2::Footer, contents: &[impl AsRef<[u8]>; 2]) -> Entry {
    Entry {
        id: footer.id,
        format: footer.format,
        reading: footer.reading,
        seqs: footer.seqs,
        rows: footer.rows,
        times: footer.times,
        has_logs: footer.has_logs,
        memory_bytes: footer.memory_bytes,
        disk_bytes: contents.iter().map(|bytes| bytes.as_ref().len() as u64).sum(),
        checksums: contents.each_ref().map(|bytes| crc32fast::hash(bytes.as_ref())),
        published: None,
    }
}

/// Where a file has its own checksum, and what should stand there.
pub(super) fn seal_for(bytes: &[u8]) -> Option<(Range<usize>, String)> {
    let start = memmem::rfind(bytes, v2::SEAL_PREFIX.as_bytes())? + v2::SEAL_PREFIX.len();
    let end = start + v2::BLANK_SEAL.len();
    let mut hasher = crc32fast::Hasher::new();
    for part in [&bytes[..start], v2::BLANK_SEAL.as_bytes(), bytes.get(end..)?] {
        hasher.update(part);
    }
    Some((start..end, format!("{:08x}", hasher.finalize())))
}

/// The footer of a file that matches its own checksum. A file of format 1 has neither.
fn checked_footer(bytes: &Bytes, path: &Path) -> Result<Option<v2::Footer>> {
    let damaged = || Error::Damaged(path.to_owned());
    let metadata = ParquetMetaDataReader::new().parse_and_finish(bytes).map_err(|_| damaged())?;
    if metadata.file_metadata().key_value_metadata().is_none_or(Vec::is_empty) {
        return Ok(None);
    }
    if seal_for(bytes).is_none_or(|(place, seal)| bytes[place] != *seal.as_bytes()) {
        return Err(damaged());
    }
    footer_in(&metadata, path)
}

fn footer_in(metadata: &ParquetMetaData, path: &Path) -> Result<Option<v2::Footer>> {
    let json = value_in(metadata, v2::FOOTER_KEY);
    json.map(|json| format::parse_footer(json.as_bytes(), path)).transpose()
}

pub(super) fn value_in<'m>(metadata: &'m ParquetMetaData, key: &str) -> Option<&'m str> {
    let pairs = metadata.file_metadata().key_value_metadata()?;
    pairs.iter().find(|pair| pair.key == key)?.value.as_deref()
}

/// With no checksum to go by, such files are believed if all of them can be decoded.
fn footer_for_format_1(contents: &[Bytes; 2], paths: &[PathBuf; 2]) -> Result<v2::Footer> {
    let damaged = |file: usize| Error::Damaged(paths[file].clone());
    let decode = |file: usize| {
        let builder = ParquetRecordBatchReaderBuilder::try_new(contents[file].clone()).ok();
        let reader = builder.and_then(|builder| builder.build().ok());
        let batches = reader.and_then(|reader| reader.collect::<std::result::Result<_, _>>().ok());
        batches.ok_or_else(|| damaged(file))
    };
    let (spans, content): (Vec<_>, Vec<_>) = (decode(SPANS)?, decode(CONTENT)?);
    if spans.iter().any(|batch| batch.schema().index_of("seq").ok() != Some(0)) {
        return Err(damaged(SPANS));
    }
    let seqs = Vec::from_iter(spans.iter().flat_map(rows::seqs).copied());
    let (first, last) = seqs.first().zip(seqs.last()).ok_or_else(|| damaged(SPANS))?;
    Ok(v2::Footer {
        format: 1,
        reading: v1::READING,
        id: 0,
        seqs: *first..last + 1,
        rows: seqs.len() as u64,
        times: write::start_times(&spans),
        has_logs: false,
        memory_bytes: spans.iter().chain(&content).map(|it| it.get_array_memory_size()).sum(),
        replaces: Vec::new(),
    })
}
