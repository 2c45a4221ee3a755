//! A segment: a run of records as two Parquet files, `spans/<id>` and `content/<id>`.
//!
//! Pieces are shared only within a segment, which is deleted or rewritten whole.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use arrow::compute::{concat_batches, max, min};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, TimestampNanosecondType};
use parquet::arrow::arrow_reader::{
    ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::metadata::PageIndexPolicy;
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::ColumnPath;
use serde::{Deserialize, Serialize};
use swarm_model::time::Nanos;

use crate::error::At;
use crate::memtable::Memtable;
use crate::parquet_file::ParquetFile;
use crate::rows::{self, SCHEMA};
use crate::{Error, Result, Seq, files, lane};

const FOLDERS: [&str; 2] = ["spans", "content"];
const SPANS: usize = 0;
const CONTENT: usize = 1;
const BATCH_ROWS: usize = 8192;
/// Few enough that a batch of long texts stays in the processor's cache.
const TEXT_BATCH_ROWS: usize = 256;

/// What the manifest says about a segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub id: u64,
    pub start: Seq,
    pub end: Seq,
    pub rows: u64,
    /// The first and the last start time.
    pub times: (Nanos, Nanos),
    pub memory_bytes: usize,
    pub disk_bytes: u64,
    /// The CRC-32 of each file.
    pub checksums: [u32; 2],
}

pub(crate) struct Segment {
    pub entry: Entry,
    pub paths: [PathBuf; 2],
    /// Whether each file matches its checksum, found when it is first read.
    is_intact: [OnceLock<bool>; 2],
    is_retired: AtomicBool,
}

impl Segment {
    pub fn listed(store: &Path, entry: Entry) -> Arc<Self> {
        let paths = paths(store, entry.id);
        Arc::new(Self { entry, paths, is_intact: Default::default(), is_retired: false.into() })
    }

    /// Writes and syncs the files. They count for nothing until the manifest lists them.
    pub fn write(store: &Path, id: u64, memtable: &Memtable) -> Result<Arc<Self>> {
        let paths = paths(store, id);
        let batches = || memtable.chunks.iter().map(|chunk| chunk.rows.clone());
        let texts =
            memtable.chunks.iter().map(|chunk| vec![Arc::new(chunk.pieces.clone()) as ArrayRef]);
        let texts = texts.map(|text| RecordBatch::try_new(content_schema(), text));
        let texts = texts.collect::<std::result::Result<Vec<_>, _>>()?;
        let written = write_file(&paths[SPANS], SCHEMA.clone(), span_properties(), batches())
            .and_then(|spans| {
                Ok([
                    spans,
                    write_file(&paths[CONTENT], content_schema(), content_properties(), texts)?,
                ])
            });
        let written = written.inspect_err(|_| remove(&paths))?;

        let starts = Vec::from_iter(batches().filter_map(|batch| {
            let starts =
                batch.column_by_name("start_time")?.as_primitive::<TimestampNanosecondType>();
            min(starts).zip(max(starts))
        }));
        let entry = Entry {
            id,
            start: memtable
                .chunks
                .first()
                .map_or(memtable.start, |chunk| rows::seqs(&chunk.rows)[0]),
            end: memtable.end(),
            rows: batches().map(|batch| batch.num_rows() as u64).sum(),
            times: starts
                .into_iter()
                .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
                .unwrap_or_default(),
            memory_bytes: memtable.bytes,
            disk_bytes: written.iter().map(|(length, _)| length).sum(),
            checksums: written.map(|(_, checksum)| checksum),
        };
        Ok(Arc::new(Self {
            entry,
            paths,
            is_intact: [true.into(), true.into()],
            is_retired: false.into(),
        }))
    }

    /// Deletes the files once the last reader has finished with them.
    pub fn retire(&self) {
        self.is_retired.store(true, Ordering::Relaxed);
    }

    pub fn is_damaged(&self) -> bool {
        self.is_intact.iter().any(|checked| checked.get() == Some(&false))
    }

    /// Reads columns, given in order by their place in the schema, of all rows or of those listed.
    pub fn rows(
        &self,
        columns: &[usize],
        rows: Option<&[usize]>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        self.rows_as(&SCHEMA, columns, rows)
    }

    pub fn rows_as(
        &self,
        schema: &SchemaRef,
        columns: &[usize],
        rows: Option<&[usize]>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let base =
            if columns.first() == Some(&0) { lane::start(lane::of(self.entry.id)) } else { 0 };
        Ok(self
            .read(SPANS, schema.clone(), columns, rows)?
            .map(move |batch| rows::renumbered(batch?, base)))
    }

    pub fn seqs(&self) -> Result<Vec<Seq>> {
        let mut seqs = Vec::new();
        for batch in self.rows(&[0], None)? {
            seqs.extend(rows::seqs(&batch?));
        }
        Ok(seqs)
    }

    /// The positions of those of `seqs`, which are in order, that this segment holds.
    pub fn positions(&self, seqs: &[Seq]) -> Result<Vec<usize>> {
        let Entry { start, end, rows, .. } = self.entry;
        if rows == end - start {
            return Ok(seqs.iter().map(|seq| (seq - start) as usize).collect());
        }
        let held = self.seqs()?;
        Ok(seqs.iter().filter_map(|seq| held.binary_search(seq).ok()).collect())
    }

    /// All pieces, or those whose numbers are listed in order.
    pub fn pieces(&self, numbers: Option<&[usize]>) -> Result<StringArray> {
        let batches = self.piece_batches(numbers)?.collect::<std::result::Result<Vec<_>, _>>()?;
        Ok(concat_batches(&content_schema(), &batches)?.column(0).as_string().clone())
    }

    pub fn piece_batches(&self, numbers: Option<&[usize]>) -> Result<ParquetRecordBatchReader> {
        self.read(CONTENT, content_schema(), &[0], numbers)
    }

    pub fn contents(&self) -> Result<Vec<Vec<u8>>> {
        let read = |(file, path)| self.check(file).and_then(|()| fs::read(path).at(path));
        self.paths.iter().map(PathBuf::as_path).enumerate().map(read).collect()
    }

    fn read(
        &self,
        file: usize,
        schema: SchemaRef,
        columns: &[usize],
        rows: Option<&[usize]>,
    ) -> Result<ParquetRecordBatchReader> {
        let path = &self.paths[file];
        self.check(file)?;
        let options = ArrowReaderOptions::new()
            .with_schema(schema)
            .with_offset_index_policy(PageIndexPolicy::Required);
        let opened = ParquetFile(File::open(path).at(path)?);
        let mut builder =
            ParquetRecordBatchReaderBuilder::try_new_with_options(opened, options).at(path)?;
        if let Some(rows) = rows {
            let total = builder.metadata().file_metadata().num_rows() as usize;
            let ranges = rows.iter().map(|row| *row..row + 1);
            builder =
                builder.with_row_selection(RowSelection::from_consecutive_ranges(ranges, total));
        }
        let mask = ProjectionMask::roots(builder.parquet_schema(), columns.iter().copied());
        let has_text =
            file == CONTENT || columns.iter().any(|at| SCHEMA.field(*at).name() == rows::BODY);
        builder
            .with_projection(mask)
            .with_batch_size(if has_text { TEXT_BATCH_ROWS } else { BATCH_ROWS })
            .build()
            .at(path)
    }

    /// Parquet would read some damage as data, so each file is checked whole, once.
    fn check(&self, file: usize) -> Result<()> {
        let path = &self.paths[file];
        if self.is_intact[file].get().is_none() {
            let found = match checksum(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                other => Some(other.at(path)?),
            };
            self.is_intact[file].get_or_init(|| found == Some(self.entry.checksums[file]));
        }
        if self.is_damaged() { Err(Error::Damaged(path.clone())) } else { Ok(()) }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if *self.is_retired.get_mut() {
            remove(&self.paths);
        }
    }
}

/// Every segment file in a store, with its segment's id.
pub(crate) fn files_in(store: &Path) -> Result<Vec<(u64, PathBuf)>> {
    let list = |name| files::numbered(&store.join(name), "parquet").at(store);
    Ok([list(FOLDERS[SPANS])?, list(FOLDERS[CONTENT])?].concat())
}

/// Deletes what a crash left: files that were never committed, or were replaced.
pub(crate) fn remove_unlisted(store: &Path, listed: &[Entry]) -> Result<()> {
    let listed = foldhash::HashSet::from_iter(listed.iter().map(|entry| entry.id));
    let mut unlisted = files_in(store)?.into_iter().filter(|(id, _)| !listed.contains(id));
    unlisted.try_for_each(|(_, path)| fs::remove_file(&path).at(&path))
}

pub(crate) fn names(id: u64) -> [String; 2] {
    FOLDERS.map(|folder| format!("{folder}/{id:08}.parquet"))
}

pub(crate) fn paths(store: &Path, id: u64) -> [PathBuf; 2] {
    names(id).map(|name| store.join(name))
}

/// A file that stays is unlisted, so the next start deletes it.
fn remove(paths: &[PathBuf]) {
    for path in paths {
        let _ = fs::remove_file(path);
    }
}

fn checksum(path: &Path) -> io::Result<u32> {
    let (mut file, mut hasher) = (File::open(path)?, crc32fast::Hasher::new());
    let mut block = vec![0; 128 << 10];
    loop {
        match file.read(&mut block)? {
            0 => return Ok(hasher.finalize()),
            length => hasher.update(&block[..length]),
        }
    }
}

/// Returns the file's length and checksum.
fn write_file(
    path: &Path,
    schema: SchemaRef,
    properties: WriterProperties,
    batches: impl IntoIterator<Item = RecordBatch>,
) -> Result<(u64, u32)> {
    let options =
        ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), schema, options).at(path)?;
    for batch in batches {
        writer.write(&batch).at(path)?;
    }
    let bytes = writer.into_inner().at(path)?;
    let mut file = files::private().create(true).write(true).truncate(true).open(path).at(path)?;
    file.write_all(&bytes).and_then(|()| file.sync_data()).at(path)?;
    files::sync_name(path).at(path)?;
    Ok((bytes.len() as u64, crc32fast::hash(&bytes)))
}

fn content_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("text", DataType::Utf8, false)]))
}

fn zstd(level: i32) -> Compression {
    Compression::ZSTD(ZstdLevel::try_new(level).unwrap_or_default())
}

fn common_properties(level: i32) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(zstd(level))
        .set_statistics_enabled(EnabledStatistics::None)
}

/// A page is the least that can be read, so its size trades disk against the time to read a tree.
fn content_properties() -> WriterProperties {
    common_properties(5)
        .set_dictionary_enabled(false)
        .set_encoding(Encoding::DELTA_LENGTH_BYTE_ARRAY)
        .set_write_batch_size(64)
        .set_data_page_size_limit(512 << 10)
        .build()
}

fn span_properties() -> WriterProperties {
    let encodings: [(&[&str], _); 9] = [
        (&["seq"], Encoding::DELTA_BINARY_PACKED),
        (&["start_time"], Encoding::DELTA_BINARY_PACKED),
        (&["duration_ns"], Encoding::BYTE_STREAM_SPLIT),
        (&["input_tokens"], Encoding::BYTE_STREAM_SPLIT),
        (&["trace_id"], Encoding::DELTA_LENGTH_BYTE_ARRAY),
        (&["span_id"], Encoding::PLAIN),
        (&["parent_span_id"], Encoding::PLAIN),
        (&["tool_call_id"], Encoding::DELTA_BYTE_ARRAY),
        // Plain, so that zstd finds each prompt's references again in the next prompt.
        (&[rows::PIECES, "list", "item"], Encoding::PLAIN),
    ];
    let references = ColumnPath::new(vec![rows::PIECES.into(), "list".into(), "item".into()]);
    let builder = common_properties(1)
        .set_column_compression(references, zstd(6))
        .set_data_page_row_count_limit(8192)
        .set_data_page_size_limit(256 << 10)
        .set_dictionary_page_size_limit(256 << 10)
        .set_column_statistics_enabled("start_time".into(), EnabledStatistics::Chunk);
    let encode = |builder: WriterPropertiesBuilder, (path, encoding): (&[&str], _)| {
        let path = ColumnPath::new(path.iter().map(|part| (*part).to_owned()).collect());
        builder
            .set_column_dictionary_enabled(path.clone(), false)
            .set_column_encoding(path, encoding)
    };
    encodings.into_iter().fold(builder, encode).build()
}
