//! Finds the tree that holds a turn, a trace or a span.

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use itertools::Itertools;
use swarm_index::View;
use swarm_model::{SpanId, TraceId};
use swarm_stitcher::TurnId;
use swarm_store::rows::{self, SCHEMA};
use swarm_store::{Part, Seq};

use crate::{Error, Result};

pub(crate) fn tree_of(view: &View, id: &str) -> Result<TurnId> {
    let digits = id.trim().replace('-', "");
    let found = if let Ok(trace) = digits.parse::<TraceId>() {
        let turns = view.turns_of_trace(trace)?;
        let work = turns.iter().find(|stored| !stored.facts.is_plumbing());
        work.or(turns.first()).map(|latest| latest.tree_id)
    } else if let Ok(span) = digits.parse() {
        tree_of_short_id(view, span)?
    } else {
        None
    };
    found.ok_or_else(|| Error::NotFound(swarm_model::text::one_line(id, 64)))
}

/// An id that was ever shown keeps finding its tree, even if its turn has another now.
fn tree_of_short_id(view: &View, id: SpanId) -> Result<Option<TurnId>> {
    if let Some(stored) = view.turn(id)?.or(view.turn_that_lost(id)?) {
        return Ok(Some(stored.tree_id));
    }
    match tree_of_span(view, id)? {
        None => Ok(view.tree_once_holding(id)?),
        found => Ok(found),
    }
}

/// Spans have no index, so their ids are scanned, the newest first. A tree may once have been
/// named after a parent that never came.
fn tree_of_span(view: &View, span: SpanId) -> Result<Option<TurnId>> {
    for column in ["span_id", "parent_span_id"] {
        for part in view.snapshot().parts().iter().rev() {
            if let Some(tree) = trees_of_records(view, &records_with(part, column, &[span])?)?.pop()
            {
                return Ok(Some(tree));
            }
        }
    }
    Ok(None)
}

/// The records that have one of these ids in a column.
pub(crate) fn records_with(part: &Part, column: &str, ids: &[SpanId]) -> Result<Vec<Seq>> {
    let column = SCHEMA.index_of(column)?;
    let mut found = Vec::new();
    for batch in part.scan(&[0, column])? {
        let batch = batch?;
        let held = batch.column(1).as_primitive::<UInt64Type>().iter();
        let rows = held.positions(|id| id.is_some_and(|id| ids.contains(&SpanId(id))));
        found.extend(rows.map(|row| rows::seqs(&batch)[row]));
    }
    Ok(found)
}

/// The trees that hold some records, which are in order.
pub(crate) fn trees_of_records(view: &View, seqs: &[Seq]) -> Result<Vec<TurnId>> {
    let heads = view.snapshot().heads(seqs)?;
    let mut turns = Vec::new();
    for trace in heads.iter().map(|(_, head)| head.trace_id).unique() {
        turns.extend(view.turns_of_trace(trace)?);
    }
    // The stitcher may have moved these to their true trace.
    for (_, head) in heads.iter().filter(|(_, head)| head.trace_id_guessed) {
        turns.extend(view.turns_running(
            head.bot,
            head.start(),
            head.start() - swarm_model::time::DAY,
        )?);
    }
    turns.retain(|stored| stored.records().any(|seq| seqs.binary_search(&seq).is_ok()));
    Ok(turns.iter().map(|stored| stored.tree_id).unique().collect())
}
