//! Reads a segment's columns. They are found by name, so a file of any age is ordinary input.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, new_null_array,
};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::file::metadata::{ColumnChunkMetaData, PageIndexPolicy, ParquetMetaData};

use super::{CONTENT, CONTENT_SCHEMA, SPANS, Segment, holes};
use crate::error::At;
use crate::rows::{self, BODY, SCHEMA};
use crate::{Result, Seq, slot};

const BATCH_ROWS: usize = 8192;
/// Few enough that a batch of long texts stays in the processor's cache.
const TEXT_BATCH_ROWS: usize = 256;

impl Segment {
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
            if columns.first() == Some(&0) { slot::start(slot::of(self.entry.id)) } else { 0 };
        let batches = self.read(SPANS, Arc::new(schema.project(columns)?), rows)?;
        Ok(batches.map(move |batch| rows::renumbered(batch?, base)))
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
        let own = &self.entry.seqs;
        if self.entry.rows == own.end - own.start {
            return Ok(seqs.iter().map(|seq| (seq - own.start) as usize).collect());
        }
        let held = self.seqs()?;
        Ok(seqs.iter().filter_map(|seq| held.binary_search(seq).ok()).collect())
    }

    /// All pieces, or those whose numbers are listed in order.
    pub fn pieces(&self, numbers: Option<&[usize]>) -> Result<StringArray> {
        let batches: Vec<_> = self.piece_batches(numbers)?.try_collect()?;
        Ok(concat_batches(&CONTENT_SCHEMA, &batches)?.column(0).as_string().clone())
    }

    pub fn piece_batches(
        &self,
        numbers: Option<&[usize]>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        self.read(CONTENT, CONTENT_SCHEMA.clone(), numbers)
    }

    fn read(
        &self,
        file: usize,
        wanted: SchemaRef,
        rows: Option<&[usize]>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let (path, opened) = (&self.paths[file], self.open(file)?);
        let options = ArrowReaderOptions::new().with_offset_index_policy(PageIndexPolicy::Required);
        let mut metadata = ArrowReaderMetadata::load(&opened, options.clone()).at(path)?;
        if let Some(schema) = with_dictionaries(metadata.schema(), &wanted) {
            let parquet = metadata.metadata().clone();
            metadata =
                ArrowReaderMetadata::try_new(parquet, options.with_schema(schema)).at(path)?;
        }
        let has_bodies = wanted.column_with_name(BODY).is_some();
        let empty = empty_columns(metadata.metadata());
        let is_needed = |field: &FieldRef| {
            wanted.column_with_name(field.name()).is_some() && !empty.contains(field.name())
                || has_bodies && holes::COLUMNS.contains(&field.name().as_str())
        };
        let needed = metadata.schema().fields().iter().positions(is_needed);
        let mask = ProjectionMask::roots(metadata.parquet_schema(), needed);

        let has_texts = file == CONTENT || wanted.column_with_name(rows::PIECES).is_some();
        let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(opened, metadata)
            .with_projection(mask)
            .with_batch_size(if has_texts { TEXT_BATCH_ROWS } else { BATCH_ROWS });
        if let Some(rows) = rows {
            let total = builder.metadata().file_metadata().num_rows() as usize;
            let ranges = rows.iter().map(|row| *row..row + 1);
            builder =
                builder.with_row_selection(RowSelection::from_consecutive_ranges(ranges, total));
        }
        Ok(builder.build().at(path)?.map(move |batch| conform(&batch?, &wanted)))
    }
}

/// The names of the columns that are known to hold only nulls. Producers leave many empty, and to
/// open a column has a fixed cost, which a read of a few rows would feel.
fn empty_columns(file: &ParquetMetaData) -> Vec<String> {
    let is_empty = |chunk: &ColumnChunkMetaData| {
        let nulls = chunk.statistics().and_then(|statistics| statistics.null_count_opt());
        nulls == Some(chunk.num_values().cast_unsigned())
    };
    let columns = file.file_metadata().schema_descr().columns().iter().enumerate();
    let empty =
        columns.filter(|(at, _)| file.row_groups().iter().all(|group| is_empty(group.column(*at))));
    empty.map(|(_, column)| column.name().to_owned()).collect()
}

/// A file's schema with the text columns that are wanted as dictionaries, if there are any.
fn with_dictionaries(stored: &Schema, wanted: &Schema) -> Option<SchemaRef> {
    let as_dictionary = |field: &FieldRef| {
        let (_, wanted) = wanted.fields().find(field.name())?;
        let types = (field.data_type(), wanted.data_type());
        matches!(types, (DataType::Utf8, DataType::Dictionary(..))).then(|| wanted.clone())
    };
    stored.fields().iter().find_map(as_dictionary)?;
    let fields = stored.fields().iter().map(|field| as_dictionary(field).unwrap_or(field.clone()));
    Some(Arc::new(Schema::new(Vec::from_iter(fields))))
}

/// Gives what was read the wanted columns. Those that its file lacks are null.
fn conform(read: &RecordBatch, wanted: &SchemaRef) -> Result<RecordBatch> {
    let column = |field: &FieldRef| match read.column_by_name(field.name()) {
        Some(_) if field.name() == BODY => holes::filled_bodies(read),
        Some(column) if column.data_type() == field.data_type() => Ok(column.clone()),
        Some(column) => cast(column, field.data_type()),
        None => Ok(new_null_array(field.data_type(), read.num_rows())),
    };
    let columns: Vec<ArrayRef> = wanted.fields().iter().map(column).try_collect()?;
    let options = RecordBatchOptions::new().with_row_count(Some(read.num_rows()));
    Ok(RecordBatch::try_new_with_options(wanted.clone(), columns, &options)?)
}
