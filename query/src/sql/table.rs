//! The kinds of table.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parking_lot::Mutex;
use swarm_index::View;
use swarm_model::time::Nanos;
use swarm_stitcher::Tree;

use super::column::{Column, TableInfo};
use super::selection::Selection;
use super::tables::logs::LogScan;
use super::work::{Projection, Work};
use crate::{Detail, Result};

/// What one query reads. All its tables see the same moment.
pub(super) struct Source {
    pub reader: crate::Reader,
    pub view: Mutex<View>,
    pub now: Nanos,
}

pub(super) trait Table: Send + Sync {
    fn name(&self) -> &'static str;
    fn info(&self) -> TableInfo;
    fn schema(&self) -> SchemaRef;
    /// Some columns, by their positions, of at least the selected rows.
    fn rows(
        &'static self,
        source: &Source,
        columns: Vec<usize>,
        selection: &Selection,
    ) -> Result<Rows>;
}

pub(super) enum Rows {
    Listed(RecordBatch),
    ToRead(Work),
    Logged(LogScan),
}

/// A table whose rows are parts of trees.
pub(super) struct TreeTable {
    pub name: &'static str,
    pub row: &'static str,
    pub columns: Vec<Column<Tree>>,
    /// How much of a tree must be read to list its rows.
    pub detail: Detail,
    pub rows: fn(&Tree) -> Vec<usize>,
    pub shortcut: Shortcut,
    /// Whether it also has rows for the traces that have no agent, model call or tool.
    pub has_plumbing: bool,
}

/// What a table's rows are stored as, if they can be read without putting trees together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Shortcut {
    None,
    EverySpan,
    ModelCalls,
    /// The rows that the index keeps for trees.
    TreeRows,
    /// The handoffs in brief that those rows hold.
    Passages,
}

/// A table that is small enough to list whole, from an instant on.
pub(super) struct ListTable<T> {
    pub name: &'static str,
    pub row: &'static str,
    pub columns: Vec<Column<Vec<T>>>,
    pub list: fn(&Source, Nanos) -> Result<Vec<T>>,
}

macro_rules! described_by_columns {
    () => {
        fn name(&self) -> &'static str {
            self.name
        }

        fn info(&self) -> TableInfo {
            TableInfo {
                name: self.name.into(),
                row: self.row.into(),
                columns: self.columns.iter().map(Column::info).collect(),
            }
        }

        fn schema(&self) -> SchemaRef {
            schema_of(&self.columns)
        }
    };
}

pub(super) use described_by_columns;

impl<T> Table for ListTable<T> {
    described_by_columns!();

    fn rows(&self, source: &Source, columns: Vec<usize>, selection: &Selection) -> Result<Rows> {
        let list = (self.list)(source, selection.period.start)?;
        let rows = Vec::from_iter((0..list.len()).map(|at| (&list, at)));
        let columns = || columns.iter().map(|column| &self.columns[*column]);
        let values = columns().map(|column| column.read(&rows)).collect();
        batch(schema_of(columns()), values, rows.len()).map(Rows::Listed)
    }
}

impl Table for TreeTable {
    described_by_columns!();

    fn rows(
        &'static self,
        source: &Source,
        columns: Vec<usize>,
        selection: &Selection,
    ) -> Result<Rows> {
        Work::new(Projection::new(self, columns), &source.view.lock(), selection, source.now)
            .map(Rows::ToRead)
    }
}

pub(super) fn schema_of<'a, H: 'a>(columns: impl IntoIterator<Item = &'a Column<H>>) -> SchemaRef {
    let field = |it: &Column<H>| Field::new(it.name, it.read(&[]).data_type().clone(), true);
    Arc::new(Schema::new(Vec::from_iter(columns.into_iter().map(field))))
}

/// A batch has a length even if it has no column, as for `count(*)`.
pub(super) fn batch(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

/// A batch whose dictionary columns may still be as they are stored. Those are quicker to pass to
/// another process, which has [`expanded`] give them the schema's type.
pub(super) fn compact_batch(
    schema: &Schema,
    columns: Vec<ArrayRef>,
    rows: usize,
) -> Result<RecordBatch> {
    let fields = schema.fields().iter().zip(&columns);
    let fields =
        fields.map(|(field, values)| Field::new(field.name(), values.data_type().clone(), true));
    batch(Arc::new(Schema::new(Vec::from_iter(fields))), columns, rows)
}

pub(super) fn expanded(compact: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns = compact.columns().iter().zip(schema.fields()).map(|(values, field)| {
        if *field.data_type() == DataType::Utf8View { as_views(values) } else { Ok(values.clone()) }
    });
    batch(schema.clone(), columns.collect::<Result<_>>()?, compact.num_rows())
}

pub(super) fn as_views(texts: &ArrayRef) -> Result<ArrayRef> {
    Ok(match texts.as_any_dictionary_opt() {
        // This makes a view of each distinct text once, where a cast would for each row.
        Some(dictionary) => take(&as_views(dictionary.values())?, dictionary.keys(), None)?,
        None => cast(texts, &DataType::Utf8View)?,
    })
}
