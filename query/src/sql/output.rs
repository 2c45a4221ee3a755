//! An answer in each format.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::JsonArray;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use comfy_table::{Cell, CellAlignment, presets};
use parquet::arrow::ArrowWriter;
use swarm_model::named_enum;
use swarm_model::text::one_line;

use super::Answer;
use crate::{Error, Result};

/// The other formats give every cell whole.
const CELL_WIDTH: usize = 100;

named_enum! {
    #[derive(Default)]
    Format {
        #[default]
        Table = "table",
        Json = "json",
        Csv = "csv",
        Parquet = "parquet",
    }
}

type Written = std::result::Result<Vec<u8>, ArrowError>;

impl Answer {
    pub fn write(&self, format: Format) -> Result<Vec<u8>> {
        let written = match format {
            Format::Table => self.table(),
            Format::Json => self.json(),
            Format::Csv => self.csv(),
            Format::Parquet => self.parquet(),
        };
        written.map_err(|cause| {
            Error::BadQuery(format!("the result cannot be written as {format}: {cause}"))
        })
    }

    fn table(&self) -> Written {
        let mut table = comfy_table::Table::new();
        table.load_preset(presets::UTF8_FULL_CONDENSED);
        table.set_header(
            self.schema.fields().iter().map(|field| one_line(field.name(), CELL_WIDTH)),
        );
        for batch in &self.batches {
            let columns = texts(batch, "NULL")?;
            for row in 0..batch.num_rows() {
                table.add_row(
                    columns.iter().map(|column| {
                        Cell::new(one_line(&column.value(row).to_string(), CELL_WIDTH))
                    }),
                );
            }
        }
        let columns = table.column_iter_mut().zip(self.schema.fields());
        for (column, _) in columns.filter(|(_, field)| field.data_type().is_numeric()) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        Ok(format!("{table}\n").into())
    }

    fn json(&self) -> Written {
        let mut writer = arrow::json::WriterBuilder::new()
            .with_explicit_nulls(true)
            .build::<_, JsonArray>(Vec::new());
        self.batches.iter().try_for_each(|batch| writer.write(batch))?;
        writer.finish()?;
        Ok([writer.into_inner(), b"\n".into()].concat())
    }

    /// Text that a spreadsheet would run as a formula starts with an apostrophe.
    fn csv(&self) -> Written {
        let fields = self
            .schema
            .fields()
            .iter()
            .map(|field| Field::new(defused(field.name()), DataType::Utf8, true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let mut writer = arrow::csv::Writer::new(Vec::new());
        writer.write(&RecordBatch::new_empty(schema.clone()))?;
        for batch in &self.batches {
            let columns =
                texts(batch, "")?.into_iter().zip(batch.columns()).map(|(texts, column)| {
                    let cells = (0..batch.num_rows()).map(|row| texts.value(row).to_string());
                    let cells = cells.map(|cell| {
                        if column.data_type().is_numeric() { cell } else { defused(&cell) }
                    });
                    Arc::new(StringArray::from_iter_values(cells)) as ArrayRef
                });
            writer.write(&RecordBatch::try_new(schema.clone(), columns.collect())?)?;
        }
        Ok(writer.into_inner())
    }

    fn parquet(&self) -> Written {
        let mut writer = ArrowWriter::try_new(Vec::new(), self.schema.clone(), None)?;
        self.batches.iter().try_for_each(|batch| writer.write(batch))?;
        Ok(writer.into_inner()?)
    }
}

fn texts<'a>(
    batch: &'a RecordBatch,
    null: &'a str,
) -> std::result::Result<Vec<ArrayFormatter<'a>>, ArrowError> {
    let options = FormatOptions::new().with_null(null);
    batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options)).collect()
}

fn defused(cell: &str) -> String {
    let is_formula =
        cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{cell}") } else { cell.to_owned() }
}
