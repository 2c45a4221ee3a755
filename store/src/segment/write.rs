//! Writes a segment's files.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch};
use arrow::compute::{max, min};
use arrow::datatypes::{SchemaRef, TimestampNanosecondType};
use arrow::error::ArrowError;
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::{KeyValue, ParquetMetaData};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::ColumnPath;
use swarm_model::time::Nanos;
use swarm_model::{READING_VERSION, Source};

use super::filters::Filters;
use super::{
    CONTENT, CONTENT_SCHEMA, SPANS, Segment, describe, draft_path, holes, paths, remove_files,
};
use crate::error::At;
use crate::format::{self, v2};
use crate::memtable::Memtable;
use crate::rows::{self, SCHEMA};
use crate::{Result, Seq, files};

impl Segment {
    /// Writes and syncs the files of a segment that accounts for `seqs`.
    pub fn write(
        store: &Path,
        id: u64,
        seqs: Range<Seq>,
        records: &Memtable,
        replaces: Vec<u64>,
    ) -> Result<Arc<Self>> {
        let batches = Vec::from_iter(records.chunks.iter().map(|chunk| chunk.rows.clone()));
        let texts = records.chunks.iter().map(|chunk| {
            let pieces: ArrayRef = Arc::new(chunk.pieces.clone());
            RecordBatch::try_new(CONTENT_SCHEMA.clone(), vec![pieces])
        });
        let footer = v2::Footer {
            format: format::CURRENT,
            reading: READING_VERSION,
            id,
            seqs,
            rows: batches.iter().map(|batch| batch.num_rows() as u64).sum(),
            times: start_times(&batches),
            has_logs: batches.iter().any(has_logs),
            memory_bytes: records.bytes,
            replaces,
        };
        let paths = paths(store, id);
        let (content, layout) = encode(&CONTENT_SCHEMA, content_properties(), texts, None, &footer)
            .at(&paths[CONTENT])?;
        let filters = Filters::of(records, &layout);
        // One batch at a time, since each is a copy of its bodies.
        let punched = batches.iter().map(holes::punched);
        let (spans, _) = encode(&SCHEMA, span_properties(&batches), punched, filters, &footer)
            .at(&paths[SPANS])?;
        let contents = [spans, content];
        save(&paths, &contents).inspect_err(|_| drop(remove_files(&paths)))?;
        let segment = Self::listed(store, describe::entry(footer, &contents));
        segment.trust();
        Ok(segment)
    }
}

/// The spans file gets its name last, so a segment that a crash cut short is known by its draft.
fn save(paths: &[PathBuf; 2], contents: &[Vec<u8>; 2]) -> Result<()> {
    let draft = draft_path(paths);
    for (path, bytes) in [&draft, &paths[CONTENT]].into_iter().zip(contents) {
        let mut file =
            files::private().create(true).write(true).truncate(true).open(path).at(path)?;
        file.write_all(bytes).and_then(|()| file.sync_data()).at(path)?;
    }
    files::sync_name(&paths[CONTENT]).at(&paths[CONTENT])?;
    fs::rename(&draft, &paths[SPANS]).and_then(|()| files::sync_name(&draft)).at(&draft)
}

/// The first and the last.
pub(super) fn start_times(batches: &[RecordBatch]) -> (Nanos, Nanos) {
    let of_batch = |batch: &RecordBatch| {
        let starts = batch.column_by_name("start_time")?.as_primitive::<TimestampNanosecondType>();
        min(starts).zip(max(starts))
    };
    let widest = |a: (Nanos, Nanos), b: (Nanos, Nanos)| (a.0.min(b.0), a.1.max(b.1));
    batches.iter().filter_map(of_batch).reduce(widest).unwrap_or_default()
}

fn has_logs(batch: &RecordBatch) -> bool {
    batch["source"].as_string::<i32>().iter().contains(&Some(Source::Log.name()))
}

fn encode(
    schema: &SchemaRef,
    properties: WriterProperties,
    batches: impl Iterator<Item = std::result::Result<RecordBatch, ArrowError>>,
    filters: Option<Filters>,
    footer: &v2::Footer,
) -> std::io::Result<(Vec<u8>, ParquetMetaData)> {
    let options =
        ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut bytes = Vec::new();
    let mut writer = ArrowWriter::try_new_with_options(&mut bytes, schema.clone(), options)?;
    for batch in batches {
        writer.write(&batch.map_err(ParquetError::from)?)?;
    }
    if let Some(Filters { bytes: filters, pieces, rows }) = filters {
        writer.flush()?;
        let place = writer.bytes_written()..writer.bytes_written() + filters.len();
        writer.write_all(&filters)?;
        let listed = serde_json::to_string(&v2::Filters { place, pieces, rows })?;
        writer.append_key_value_metadata(KeyValue::new(v2::FILTERS_KEY.into(), listed));
    }
    let blank_seal = [v2::SEAL_PREFIX, v2::BLANK_SEAL].concat();
    for (key, value) in
        [(v2::FOOTER_KEY, serde_json::to_string(footer)?), (v2::SEAL_KEY, blank_seal)]
    {
        writer.append_key_value_metadata(KeyValue::new(key.into(), value));
    }
    let metadata = writer.close()?;
    if let Some((place, seal)) = describe::seal_for(&bytes) {
        bytes[place].copy_from_slice(seal.as_bytes());
    }
    Ok((bytes, metadata))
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

fn span_properties(batches: &[RecordBatch]) -> WriterProperties {
    let encodings: [(&[&str], _); 11] = [
        (&["seq"], Encoding::DELTA_BINARY_PACKED),
        (&["start_time"], Encoding::BYTE_STREAM_SPLIT),
        (&["duration_ns"], Encoding::BYTE_STREAM_SPLIT),
        (&["input_tokens"], Encoding::BYTE_STREAM_SPLIT),
        (&["output_tokens"], Encoding::BYTE_STREAM_SPLIT),
        (&["cache_read_tokens"], Encoding::BYTE_STREAM_SPLIT),
        (&["trace_id"], Encoding::DELTA_LENGTH_BYTE_ARRAY),
        (&["span_id"], Encoding::PLAIN),
        (&["parent_span_id"], Encoding::PLAIN),
        (&["tool_call_id"], Encoding::PLAIN),
        // Plain, so that zstd finds each prompt's references again in the next prompt.
        (&[rows::PIECES, "list", "item"], Encoding::PLAIN),
    ];
    let references = ColumnPath::new(vec![rows::PIECES.into(), "list".into(), "item".into()]);
    let builder = common_properties(1)
        .set_column_compression(references, zstd(6))
        .set_column_compression(rows::BODY.into(), zstd(3))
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
    let builder = encodings.into_iter().fold(builder, encode);

    // A count of its nulls lets a reader skip a column that has no value.
    let names = SCHEMA.fields().iter().map(|field| field.name().as_str());
    let is_empty = |name: &&str| batches.iter().all(|it| it[*name].null_count() == it.num_rows());
    let count_nulls = |builder: WriterPropertiesBuilder, name: &str| {
        builder.set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk)
    };
    names.filter(is_empty).fold(builder, count_nulls).build()
}
