//! Reads a segment's columns. They are found by name, so a file of any age is ordinary input.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StringArray, new_null_array,
};
use arrow::compute::{cast, concat_batches};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use itertools::Itertools;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};

use super::layout::Layout;
use super::pages::Pages;
use super::{CONTENT, CONTENT_SCHEMA, SPANS, Segment, describe, holes};
use crate::error::At;
use crate::format::v2;
use crate::rows::{self, BODY, SCHEMA};
use crate::{Result, Seq, slot};

/// Each batch that goes to SQL's process costs a switch of threads at both ends.
const BATCH_ROWS: usize = 32_768;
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
        let has_seqs = columns.first() == Some(&0);
        // To count the records of a scan is much quicker than to read their numbers.
        let are_counted = has_seqs && rows.is_none() && !self.has_gaps();
        let wanted = Arc::new(schema.project(&columns[usize::from(are_counted)..])?);
        let has_texts = [BODY, rows::PIECES].iter().any(|it| wanted.index_of(it).is_ok());
        let batch_rows = if has_texts { TEXT_BATCH_ROWS } else { BATCH_ROWS };
        let batches = self.read(SPANS, wanted, rows, batch_rows)?;

        let base = if has_seqs { slot::start(slot::of(self.entry.id)) } else { 0 };
        let mut next = self.entry.seqs.start;
        Ok(batches.map(move |batch| match are_counted {
            true => rows::with_counted_seqs(batch?, &mut next),
            false => rows::renumbered(batch?, base),
        }))
    }

    /// A whole column of text, if it is stored as one dictionary. Bodies keep their [`holes`].
    pub fn as_dictionary(&self, column: &str) -> Result<Option<ArrayRef>> {
        if !self.layout()?.is_one_dictionary(column) {
            return Ok(None);
        }
        let field = Field::new_dictionary(column, DataType::Int32, DataType::Utf8, true);
        let mut batches = self.read(SPANS, Arc::new(Schema::new(vec![field])), None, usize::MAX)?;
        Ok(batches.next().transpose()?.map(|all| all[column].clone()))
    }

    /// The keys of its attributes that are no labels, if it has a column of those.
    pub fn unlabelled_keys(&self) -> Result<Option<Vec<String>>> {
        let layout = self.layout()?;
        let json = describe::value_in(&layout.metadata, v2::UNLABELLED_KEY);
        json.map(serde_json::from_str).transpose().map_err(|_| self.fault(SPANS))
    }

    pub fn may_have_nulls(&self, column: &str) -> Result<bool> {
        Ok(!self.layout()?.has_no_nulls(column))
    }

    /// That of the spans file.
    pub(super) fn layout(&self) -> Result<Arc<Layout>> {
        Layout::of(self.file_ids[SPANS], &self.open(SPANS)?).at(&self.paths[SPANS])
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
        if !self.has_gaps() {
            return Ok(seqs.iter().map(|seq| (seq - self.entry.seqs.start) as usize).collect());
        }
        let held = self.seqs()?;
        Ok(seqs.iter().filter_map(|seq| held.binary_search(seq).ok()).collect())
    }

    /// Whether some of the records that it accounts for were deleted or lost.
    fn has_gaps(&self) -> bool {
        self.entry.rows != self.entry.seqs.end - self.entry.seqs.start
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
        self.read(CONTENT, CONTENT_SCHEMA.clone(), numbers, TEXT_BATCH_ROWS)
    }

    fn read(
        &self,
        file: usize,
        wanted: SchemaRef,
        rows: Option<&[usize]>,
        batch_rows: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<>> {
        let (path, opened) = (&self.paths[file], self.open(file)?);
        let layout = Layout::of(self.file_ids[file], &opened).at(path)?;
        let has_bodies = wanted.fields().iter().any(is_whole_body);
        let is_needed = |(field, is_empty): (&FieldRef, &bool)| {
            wanted.column_with_name(field.name()).is_some() && !is_empty
                || has_bodies && holes::COLUMNS.contains(&field.name().as_str())
        };
        let needed = layout.fields.iter().zip(&layout.are_empty).positions(is_needed);
        let schema = layout.metadata.file_metadata().schema_descr();
        let mask = ProjectionMask::roots(schema, needed);
        let types = with_dictionaries(&layout.fields, &wanted);
        let levels = parquet_to_arrow_field_levels(schema, mask, types.as_ref()).at(path)?;

        let (id, metadata) = (self.file_ids[file], layout.metadata.clone());
        let pages = Pages { id, file: opened, metadata, are_kept: rows.is_some() };
        let selection = rows.map(|rows| {
            let ranges = rows.iter().map(|row| *row..row + 1);
            RowSelection::from_consecutive_ranges(ranges, pages.num_rows())
        });
        let batch_rows = batch_rows.min(rows.map_or(pages.num_rows(), <[_]>::len));
        let batches = ParquetRecordBatchReader::try_new_with_row_groups(
            &levels, &pages, batch_rows, selection,
        );
        Ok(batches.at(path)?.map(move |batch| conform(&batch?, &wanted)))
    }
}

/// A file's fields with the text columns that are wanted as dictionaries, if there are any.
fn with_dictionaries(stored: &Fields, wanted: &Schema) -> Option<Fields> {
    let as_dictionary = |field: &FieldRef| {
        let (_, wanted) = wanted.fields().find(field.name())?;
        let types = (field.data_type(), wanted.data_type());
        matches!(types, (DataType::Utf8, DataType::Dictionary(..))).then(|| wanted.clone())
    };
    stored.iter().find_map(as_dictionary)?;
    Some(stored.iter().map(|field| as_dictionary(field).unwrap_or(field.clone())).collect())
}

fn is_whole_body(wanted: &FieldRef) -> bool {
    wanted.name() == BODY && *wanted.data_type() == DataType::Utf8
}

/// Gives what was read the wanted columns. Those that its file lacks are null.
fn conform(read: &RecordBatch, wanted: &SchemaRef) -> Result<RecordBatch> {
    let column = |field: &FieldRef| match read.column_by_name(field.name()) {
        Some(_) if is_whole_body(field) => holes::filled_bodies(read),
        Some(column) if column.data_type() == field.data_type() => Ok(column.clone()),
        Some(column) => cast(column, field.data_type()),
        None => Ok(new_null_array(field.data_type(), read.num_rows())),
    };
    let columns: Vec<ArrayRef> = wanted.fields().iter().map(column).try_collect()?;
    let options = RecordBatchOptions::new().with_row_count(Some(read.num_rows()));
    Ok(RecordBatch::try_new_with_options(wanted.clone(), columns, &options)?)
}
