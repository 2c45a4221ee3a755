//! A table is declared as its columns: a name, a description and a way to read each.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray, StringViewArray,
    TimestampNanosecondArray,
};
use serde::{Deserialize, Serialize};
use swarm_model::time::Nanos;
use swarm_store::rows::DICTIONARY_COLUMNS;

use crate::Detail;

pub(super) const UTC: &str = "+00:00";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableInfo {
    pub name: String,
    /// What one row is.
    pub row: String,
    pub columns: Vec<ColumnInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ColumnInfo {
    pub name: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub description: String,
}

/// As Markdown.
impl std::fmt::Display for TableInfo {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "## {}\n\nA row is {}.\n\n| Column | Type | Meaning |\n|---|---|---|",
            self.name, self.row
        )?;
        self.columns.iter().try_for_each(|column| {
            write!(
                formatter,
                "\n| `{}` | {} | {} |",
                column.name, column.type_name, column.description
            )
        })
    }
}

/// A row is a position in something that holds several, such as a tree.
pub(super) type Row<'a, H> = (&'a H, usize);

pub(super) enum Cell<H> {
    Text(for<'a> fn(Row<'a, H>) -> Option<Cow<'a, str>>),
    Int(fn(Row<'_, H>) -> Option<i64>),
    Float(fn(Row<'_, H>) -> Option<f64>),
    Time(fn(Row<'_, H>) -> Option<Nanos>),
    Bool(fn(Row<'_, H>) -> bool),
    MaybeBool(fn(Row<'_, H>) -> Option<bool>),
}

pub(super) struct Column<H> {
    pub name: &'static str,
    description: &'static str,
    cell: Cell<H>,
    /// How much of a tree must be read for it.
    pub detail: Detail,
    /// Whether it is a column of a span that only the stitcher knows, and the store does not.
    pub is_concluded: bool,
}

pub(super) fn column<H>(name: &'static str, description: &'static str, cell: Cell<H>) -> Column<H> {
    Column { name, description, cell, detail: Detail::Summary, is_concluded: false }
}

impl<H> Column<H> {
    pub fn needing(self, detail: Detail) -> Self {
        Self { detail, ..self }
    }

    pub fn concluded(self) -> Self {
        Self { is_concluded: true, ..self }
    }

    pub fn read(&self, rows: &[Row<'_, H>]) -> ArrayRef {
        let rows = rows.iter().copied();
        match self.cell {
            Cell::Text(cell) if DICTIONARY_COLUMNS.contains(&self.name) => {
                Arc::new(StringViewArray::from_iter(rows.map(cell)))
            }
            Cell::Text(cell) => Arc::new(StringArray::from_iter(rows.map(cell))),
            Cell::Int(cell) => Arc::new(Int64Array::from_iter(rows.map(cell))),
            Cell::Float(cell) => Arc::new(Float64Array::from_iter(rows.map(cell))),
            Cell::Time(cell) => {
                Arc::new(TimestampNanosecondArray::from_iter(rows.map(cell)).with_timezone(UTC))
            }
            Cell::Bool(cell) => Arc::new(BooleanArray::from(Vec::from_iter(rows.map(cell)))),
            Cell::MaybeBool(cell) => Arc::new(BooleanArray::from_iter(rows.map(cell))),
        }
    }

    pub fn info(&self) -> ColumnInfo {
        let type_name = match self.cell {
            Cell::Text(_) => "text",
            Cell::Int(_) => "bigint",
            Cell::Float(_) => "double",
            Cell::Time(_) => "timestamp",
            Cell::Bool(_) | Cell::MaybeBool(_) => "boolean",
        };
        ColumnInfo {
            name: self.name.into(),
            type_name: type_name.into(),
            description: self.description.into(),
        }
    }
}

pub(super) fn text(text: &str) -> Option<Cow<'_, str>> {
    Some(text.into())
}

pub(super) fn maybe(text: &Option<String>) -> Option<Cow<'_, str>> {
    text.as_deref().map(Cow::from)
}

/// An id, or anything else that is text once displayed.
pub(super) fn shown<'a>(value: impl ToString) -> Option<Cow<'a, str>> {
    Some(value.to_string().into())
}
