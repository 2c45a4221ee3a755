//! Writes a query's rows in each format, as they come.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{concat_batches, take};
use arrow::datatypes::{DataType, Field, Schema};
use arrow::error::ArrowError;
use arrow::json::writer::{JsonArray, JsonFormat, LineDelimited};
use arrow::util::display::{ArrayFormatter, FormatOptions};
use comfy_table::{CellAlignment, presets};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream as Batches;
use futures::TryStreamExt;
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use swarm_model::text::{clip, inert_json, one_line};

use crate::sql::protocol::{self, Output};
use crate::sql::{Format, PREVIEW_CELL_BYTES, PREVIEW_ROWS, table};

/// The key, in the metadata of a preview's schema, of how many rows the whole result has.
pub(in crate::sql) const TOTAL_ROWS: &str = "total_rows";
/// The other formats give every cell whole.
const CELL_WIDTH: usize = 100;
/// A table's columns are as wide as their widest cell, so it is held whole. After this many cells
/// it is written, and another begins.
const TABLE_CELLS: usize = 100_000;
const ROW_GROUP_BYTES: usize = 16 << 20;

pub(super) async fn write(rows: Batches, output: Output, mut out: impl Write + Send) -> Result<()> {
    match output {
        Output::Whole(Format::Table) => tables(rows, out).await,
        Output::Whole(Format::Json) => {
            json::<JsonArray>(rows, &mut out).await?;
            Ok(writeln!(out)?)
        }
        Output::Whole(Format::JsonLines) => json::<LineDelimited>(rows, out).await,
        Output::Whole(Format::Csv) => csv(rows, out).await,
        Output::Whole(Format::Parquet) => parquet(rows, out).await,
        Output::Preview => preview(rows, out).await,
    }
}

async fn tables(mut rows: Batches, mut out: impl Write) -> Result<()> {
    let schema = rows.schema();
    let mut table = empty_table(&schema);
    while let Some(batch) = rows.try_next().await? {
        let columns = formatters(&batch, "NULL")?;
        for row in 0..batch.num_rows() {
            if table.row_count() * columns.len() >= TABLE_CELLS {
                writeln!(out, "{}", std::mem::replace(&mut table, empty_table(&schema)))?;
            }
            let cell = |column: &ArrayFormatter<'_>| {
                column.value(row).try_to_string().map(|text| one_line(&text, CELL_WIDTH))
            };
            table.add_row(columns.iter().map(cell).try_collect::<_, Vec<_>, _>()?);
        }
    }
    Ok(writeln!(out, "{table}")?)
}

fn empty_table(schema: &Schema) -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_preset(presets::UTF8_FULL_CONDENSED);
    table.set_header(schema.fields().iter().map(|field| one_line(field.name(), CELL_WIDTH)));
    let columns = table.column_iter_mut().zip(schema.fields());
    for (column, _) in columns.filter(|(_, field)| field.data_type().is_numeric()) {
        column.set_cell_alignment(CellAlignment::Right);
    }
    table
}

async fn json<F: JsonFormat>(mut rows: Batches, mut out: impl Write) -> Result<()> {
    let builder = arrow::json::WriterBuilder::new().with_explicit_nulls(true);
    let mut writer = builder.build::<_, F>(Vec::new());
    let mut pass_on =
        |json: Vec<u8>| out.write_all(inert_json(&String::from_utf8_lossy(&json)).as_bytes());
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch)?;
        pass_on(std::mem::take(writer.get_mut()))?;
    }
    writer.finish()?;
    Ok(pass_on(writer.into_inner())?)
}

/// Text that a spreadsheet would run as a formula starts with an apostrophe.
async fn csv(mut rows: Batches, out: impl Write) -> Result<()> {
    let as_text =
        |field: &Arc<Field>| Field::new(defused(field.name().clone()), DataType::Utf8, true);
    let schema = Arc::new(Schema::new(Vec::from_iter(rows.schema().fields().iter().map(as_text))));
    let mut writer = arrow::csv::Writer::new(out);
    writer.write(&RecordBatch::new_empty(schema.clone()))?;
    while let Some(batch) = rows.try_next().await? {
        let columns = batch.columns().iter().map(|column| match column.data_type().is_numeric() {
            true => texts(column, |number| number),
            false => texts(column, defused),
        });
        writer.write(&RecordBatch::try_new(schema.clone(), columns.try_collect()?)?)?;
    }
    Ok(())
}

async fn parquet(mut rows: Batches, out: impl Write + Send) -> Result<()> {
    let mut writer = ArrowWriter::try_new(out, rows.schema(), None).map_err(ArrowError::from)?;
    while let Some(batch) = rows.try_next().await? {
        writer.write(&batch).map_err(ArrowError::from)?;
        if writer.memory_size() >= ROW_GROUP_BYTES {
            writer.flush().map_err(ArrowError::from)?;
        }
    }
    Ok(writer.close().map(drop).map_err(ArrowError::from)?)
}

/// Numbers, times and booleans keep their types. Any other cell becomes the start of its text.
async fn preview(mut rows: Batches, mut out: impl Write) -> Result<()> {
    let is_small = |sort: &DataType| sort.is_primitive() || *sort == DataType::Boolean;
    let field = |field: &Arc<Field>| {
        let sort = Some(field.data_type().clone()).filter(is_small).unwrap_or(DataType::Utf8);
        Field::new(field.name(), sort, true)
    };
    let schema = Arc::new(Schema::new(Vec::from_iter(rows.schema().fields().iter().map(field))));
    let (mut kept, mut total) = (Vec::new(), 0);
    while let Some(batch) = rows.try_next().await? {
        let wanted = batch.num_rows().min(PREVIEW_ROWS.saturating_sub(total));
        total += batch.num_rows();
        if wanted == 0 {
            continue;
        }
        let columns = batch.columns().iter().map(|column| match is_small(column.data_type()) {
            // A copy, since a slice would keep the whole batch alive.
            true => Ok(take(column, &UInt32Array::from_iter_values(0..wanted as u32), None)?),
            false => texts(&column.slice(0, wanted), |text| clip(&text, PREVIEW_CELL_BYTES).into()),
        });
        kept.push(table::batch(schema.clone(), columns.try_collect()?, wanted)?);
    }
    let metadata = [(TOTAL_ROWS.to_owned(), total.to_string())].into();
    let with_total = Arc::new(Schema::clone(&schema).with_metadata(metadata));
    let preview = concat_batches(&schema, &kept)?.with_schema(with_total)?;
    let mut payload = Vec::new();
    protocol::pack(&preview, &mut payload)?;
    Ok(out.write_all(&payload)?)
}

fn formatters<'a>(batch: &'a RecordBatch, null: &'a str) -> Result<Vec<ArrayFormatter<'a>>> {
    let options = FormatOptions::new().with_null(null);
    Ok(batch.columns().iter().map(|it| ArrayFormatter::try_new(it, &options)).try_collect()?)
}

/// A column as text, with each cell that is not NULL changed by `change`.
fn texts(column: &ArrayRef, change: impl Fn(String) -> String) -> Result<ArrayRef> {
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new())?;
    let nulls = column.logical_nulls();
    let cells = (0..column.len()).map(|row| {
        let is_known = nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        is_known.then(|| formatter.value(row).try_to_string().map(&change)).transpose()
    });
    Ok(Arc::new(cells.try_collect::<_, StringArray, _>()?))
}

fn defused(cell: String) -> String {
    let is_formula =
        cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{cell}") } else { cell }
}
