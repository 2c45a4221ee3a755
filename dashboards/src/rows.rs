//! The start of a query's answer, as texts to show.

use arrow::datatypes::DataType;
use arrow::error::ArrowError;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use chrono::{DateTime, Utc};
use maud::{Markup, html};
use swarm_model::SpanId;
use swarm_model::text::{count, dollars, one_line};
use swarm_model::time::{self, Nanos};
use swarm_query::sql::Answer;

use crate::parts::{self, NAME_WIDTH};

/// The CSV has every row, and every cell whole.
const CELL_WIDTH: usize = 400;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Number,
    Time,
    Text,
}

pub struct Column {
    pub name: String,
    pub kind: Kind,
    cells: Vec<Option<String>>,
}

pub struct Rows {
    pub columns: Vec<Column>,
    pub shown: usize,
    pub total: usize,
}

impl Rows {
    pub fn new(answer: &Answer) -> Result<Self, ArrowError> {
        let Answer { first_rows, total_rows } = answer;
        let mut columns = Vec::new();
        for (field, array) in first_rows.schema_ref().fields().iter().zip(first_rows.columns()) {
            let kind = match field.data_type() {
                DataType::Timestamp(..) | DataType::Date32 => Kind::Time,
                other if other.is_numeric() => Kind::Number,
                _ => Kind::Text,
            };
            let texts = ArrayFormatter::try_new(array, &FormatOptions::new())?;
            let cell =
                |row| array.is_valid(row).then(|| texts.value(row).try_to_string()).transpose();
            let cells = (0..array.len()).map(cell).collect::<Result<_, _>>()?;
            columns.push(Column { name: field.name().clone(), kind, cells });
        }
        Ok(Self { columns, shown: first_rows.num_rows(), total: *total_rows })
    }

    pub fn table(&self) -> Markup {
        html! {
            table.answer {
                thead { tr { @for column in &self.columns {
                    th.number[column.kind == Kind::Number] { (one_line(&column.name, NAME_WIDTH)) }
                } } }
                tbody { @for row in 0..self.shown { tr { @for column in &self.columns {
                    td.number[column.kind == Kind::Number] { (column.cell(row)) }
                } } } }
            }
        }
    }
}

/// For the columns of our own queries.
impl std::ops::Index<&str> for Rows {
    type Output = Column;

    fn index(&self, name: &str) -> &Column {
        self.columns.iter().find(|column| column.name == name).expect("the query has this column")
    }
}

impl Column {
    pub fn text(&self, row: usize) -> Option<&str> {
        self.cells[row].as_deref()
    }

    pub fn number(&self, row: usize) -> Option<f64> {
        self.text(row)?.parse().ok().filter(|number: &f64| number.is_finite())
    }

    pub fn numbers(&self) -> impl Iterator<Item = f64> {
        (0..self.cells.len()).filter_map(|row| self.number(row))
    }

    pub fn time(&self, row: usize) -> Option<Nanos> {
        let text = self.text(row)?;
        let parse = |rest| format!("{text}{rest}").parse::<DateTime<Utc>>().ok();
        ["", "Z", "T00:00:00Z"].into_iter().find_map(parse)?.timestamp_nanos_opt()
    }

    /// A number as a person would say it, in the unit that the column's name ends with.
    pub fn quantity(&self, number: f64) -> String {
        match self.name.rsplit('_').next() {
            Some("ms") => time::duration(parts::from_millis(number)),
            Some("usd") => dollars(number),
            _ if number.fract() == 0.0 && number.abs() < 1e18 => count(number as i64),
            _ => rounded(number),
        }
    }

    fn cell(&self, row: usize) -> Markup {
        let Some(text) = self.text(row) else { return html! { span.faint { "NULL" } } };
        let is_id = self.name.ends_with("_id") && text.parse::<SpanId>().is_ok();
        html! {
            @if is_id || self.name == "trace_id" && text.parse::<swarm_model::TraceId>().is_ok() {
                a.id href={ "/trees/" (text) } { (text) }
            } @else if let Some(instant) = self.time(row).filter(|_| self.kind == Kind::Time) {
                time title=(text) { (parts::clock(instant, "%Y-%m-%d %H:%M:%S")) }
            } @else if let Some(number) = self.number(row).filter(|_| self.kind == Kind::Number && text.contains('.')) {
                span title=(text) { (rounded(number)) }
            } @else {
                (parts::prose(&one_line(text, CELL_WIDTH)))
            }
        }
    }
}

/// To one decimal, or to three figures if that is more.
fn rounded(number: f64) -> String {
    let decimals = if number == 0.0 { 1.0 } else { 2.0 - number.abs().log10().floor() };
    format!("{number:.*}", decimals.clamp(1.0, 20.0) as usize)
}
