//! Writes a segment's files.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, DictionaryArray, RecordBatch, new_null_array};
use arrow::compute::{max, min};
use arrow::datatypes::{DataType, Field, Int32Type, Schema, SchemaRef, TimestampNanosecondType};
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
use crate::attributes::labels::{self, Labels};
use crate::error::At;
use crate::format::{self, v2};
use crate::memtable::Memtable;
use crate::rows::{self, SCHEMA};
use crate::{Result, Seq, files};

/// The columns of a spans file.
static FILE_SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    let labels = Field::new_dictionary(labels::COLUMN, DataType::Int32, DataType::Utf8, true);
    Arc::new(Schema::new(Vec::from_iter(SCHEMA.fields().iter().cloned().chain([labels.into()]))))
});

/// What a spans file may hold beside its columns, to spare a search or a query the reading of bodies.
#[derive(Default)]
struct Aids {
    filters: Option<Filters>,
    /// The keys that are no labels.
    unlabelled: Option<Vec<String>>,
}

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
        let (content, layout) =
            encode(&CONTENT_SCHEMA, content_properties(), texts, Aids::default(), &footer)
                .at(&paths[CONTENT])?;
        // Records with no messages get no aids, since they are many, and are small enough to scan.
        let has_messages = batches.iter().any(|it| it["has_content"].as_boolean().true_count() > 0);
        let filters = has_messages.then(|| Filters::of(records, &layout)).flatten();
        let (labels, unlabelled) = has_messages
            .then(|| Labels::of(&batches))
            .flatten()
            .map(|it| (it.column, it.unlabelled_keys))
            .unzip();
        let (stored, aids) = (as_stored(&batches, labels), Aids { filters, unlabelled });
        let (spans, _) = encode(&FILE_SCHEMA, span_properties(&batches), stored, aids, &footer)
            .at(&paths[SPANS])?;
        let contents = [spans, content];
        save(&paths, &contents).inspect_err(|_| drop(remove_files(&paths)))?;
        let segment = Self::listed(store, describe::entry(footer, &contents));
        segment.trust();
        Ok(segment)
    }
}

/// The batches as the spans file has them. Each is a copy of its bodies, so one is made at a time.
fn as_stored(
    batches: &[RecordBatch],
    labels: Option<DictionaryArray<Int32Type>>,
) -> impl Iterator<Item = std::result::Result<RecordBatch, ArrowError>> {
    let mut done = 0;
    batches.iter().map(move |batch| {
        let (first, rows) = (done, batch.num_rows());
        done += rows;
        let own_labels = labels.as_ref().map(|all| Arc::new(all.slice(first, rows)) as ArrayRef);
        let no_labels = || new_null_array(FILE_SCHEMA.field(batch.num_columns()).data_type(), rows);
        let (_, mut columns, _) = holes::punched(batch)?.into_parts();
        columns.push(own_labels.unwrap_or_else(no_labels));
        RecordBatch::try_new(FILE_SCHEMA.clone(), columns)
    })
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
    Aids { filters, unlabelled }: Aids,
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
    if let Some(keys) = unlabelled {
        writer.append_key_value_metadata(KeyValue::new(
            v2::UNLABELLED_KEY.into(),
            serde_json::to_string(&keys)?,
        ));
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
        (&["tool_call_id"], Encoding::DELTA_LENGTH_BYTE_ARRAY),
        // Plain, so that zstd finds each prompt's references again in the next prompt.
        (&[rows::PIECES, "list", "item"], Encoding::PLAIN),
    ];
    let references = ColumnPath::new(vec![rows::PIECES.into(), "list".into(), "item".into()]);
    let builder = common_properties(1)
        .set_column_compression(references, zstd(6))
        .set_column_compression(rows::BODY.into(), zstd(3))
        .set_column_compression("session_id".into(), zstd(3))
        .set_column_compression("start_time".into(), zstd(3))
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
