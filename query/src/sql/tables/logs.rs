//! The `logs` table, which is read from the store one part at a time.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use arrow::datatypes::SchemaRef;
use swarm_model::SpanId;
use swarm_model::json::plain;
use swarm_model::log::LogRecord;
use swarm_model::time::Nanos;
use swarm_store::Snapshot;

use super::{item, json};
use crate::sql::column::Cell::{self, Int, Time};
use crate::sql::column::{Column, TableInfo, column, maybe, shown, text};
use crate::sql::selection::Selection;
use crate::sql::table::{self, Rows, Source, Table, described_by_columns, schema_of};
use crate::sql::work::Emit;
use crate::{Result, logs};

/// A record may hold a whole prompt.
const RECORDS_PER_BATCH: usize = 256;

pub(super) struct LogTable {
    name: &'static str,
    row: &'static str,
    columns: Vec<Column<Vec<LogRecord>>>,
}

/// Some columns of the records that a query may want.
pub(in crate::sql) struct LogScan {
    columns: Vec<&'static Column<Vec<LogRecord>>>,
    snapshot: Snapshot,
    period: Range<Nanos>,
    /// The only spans whose records are wanted.
    spans: Option<Vec<SpanId>>,
}

#[rustfmt::skip]
pub(super) static LOGS: LazyLock<LogTable> = LazyLock::new(|| LogTable {
    name: "logs", row: "one OTLP log record",
    columns: vec![
        column("time", "When it happened, else when it was observed.", Time(|row| item(row).time)),
        column("observed_time", "As sent.", Time(|row| item(row).observed_time)),
        column("bot", "The token's owner, else `agent.name`, else the record's agent, else `service.name`.", Cell::Text(|row| text(&item(row).bot))),
        column("sender", "The owner of the ingest token. NULL means that `bot` is unverified.", Cell::Text(|row| maybe(&item(row).sender))),
        column("trace_id", "As sent.", Cell::Text(|row| shown(item(row).trace_id?))),
        column("span_id", "The span that it names, which may never arrive.", Cell::Text(|row| shown(item(row).span_id?))),
        column("event_name", "As sent, else the attribute `event.name`.", Cell::Text(|row| maybe(&item(row).event_name))),
        column("severity_text", "As sent.", Cell::Text(|row| maybe(&item(row).severity_text))),
        column("severity_number", "From 1 to 24. Warnings start at 13, and errors at 17.", Int(|row| item(row).severity_number)),
        column("body", "A string as it is, and any other value as JSON.", Cell::Text(|row| body(item(row)).map(plain).map(Cow::from))),
        column("body_json", "Always JSON, so that its type shows.", Cell::Text(|row| json(body(item(row))?))),
        column("attributes", "A JSON object.", Cell::Text(|row| json(&item(row).attributes))),
        column("resource", "A JSON object.", Cell::Text(|row| json(&item(row).resource))),
        column("scope", "The instrumentation scope, as a JSON object.", Cell::Text(|row| json(&item(row).scope))),
        column("flags", "As sent. 1 means that its trace was sampled.", Int(|row| Some(item(row).flags.cast_signed()))),
        column("dropped_attributes", "How many the sender left out.", Int(|row| Some(item(row).dropped_attributes.cast_signed()))),
    ],
});

fn body(record: &LogRecord) -> Option<&serde_json::Value> {
    Some(&record.body).filter(|body| !body.is_null())
}

impl Table for LogTable {
    described_by_columns!();

    fn rows(
        &'static self,
        source: &Source,
        columns: Vec<usize>,
        selection: &Selection,
    ) -> Result<Rows> {
        let (snapshot, spans) = (source.view.lock().snapshot().clone(), selection.span_ids());
        let columns = columns.into_iter().map(|at| &self.columns[at]).collect();
        Ok(Rows::Logged(LogScan { columns, snapshot, period: selection.period.clone(), spans }))
    }
}

impl LogScan {
    pub fn tasks(&self) -> usize {
        self.snapshot.parts().len()
    }

    pub fn run(&self, task: usize, emit: Emit<'_>) -> Result<()> {
        let schema = schema_of(self.columns.iter().copied());
        let found = self.snapshot.distinct_logs(task, &self.period, |named| {
            self.spans.as_ref().is_none_or(|spans| named.is_some_and(|id| spans.contains(&id)))
        })?;
        for found in found.chunks(RECORDS_PER_BATCH) {
            let is_only_counted = self.columns.is_empty();
            let records = logs::read(&self.snapshot, if is_only_counted { &[] } else { found })?;
            let rows = Vec::from_iter((0..records.len()).map(|at| (&records, at)));
            let values = self.columns.iter().map(|column| column.read(&rows)).collect();
            if !emit(table::batch(schema.clone(), values, found.len())?) {
                break;
            }
        }
        Ok(())
    }
}
