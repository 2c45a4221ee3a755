//! Finds the tree that holds a turn, a trace or a span, from its id or the start of it.

use std::ops::RangeInclusive;

use arrow::array::AsArray;
use arrow::datatypes::UInt64Type;
use itertools::Itertools;
use swarm_index::View;
use swarm_model::error::Problem;
use swarm_model::time::LATEST;
use swarm_model::{SpanId, TraceId};
use swarm_stitcher::TurnId;
use swarm_store::rows::{self, SCHEMA};
use swarm_store::{Part, Seq};

use crate::{Error, Result};

const MIN_PREFIX_DIGITS: usize = 4;
/// How many of the trees that an ambiguous prefix could mean are named.
const TREES_NAMED: usize = 5;

/// The ids that begin with some digits. Ids of both lengths are compared as a trace's is.
struct Prefix(RangeInclusive<u128>);

impl Prefix {
    fn parse(digits: &str) -> Option<Self> {
        let padded = |digits: String| digits.parse::<TraceId>().ok();
        let (first, last) = (padded(format!("{digits:0<32}"))?, padded(format!("{digits:f<32}"))?);
        Some(Self(first.0..=last.0))
    }

    fn begins_span_id(&self, id: u64) -> bool {
        self.0.contains(&(u128::from(id) << 64))
    }

    fn begins_trace_id(&self, id: &[u8]) -> bool {
        TraceId::from_bytes(id).is_some_and(|id| self.0.contains(&id.0))
    }
}

pub(crate) fn tree_of(view: &View, id: &str) -> Result<TurnId> {
    let digits = id.trim().replace('-', "");
    let found = if let Ok(trace) = digits.parse::<TraceId>() {
        let turns = view.turns_of_trace(trace)?;
        let work = turns.iter().find(|stored| !stored.facts.is_plumbing());
        work.or(turns.first()).map(|latest| latest.tree_id)
    } else if let Ok(span) = digits.parse() {
        tree_of_short_id(view, span)?
    } else if let Some(prefix) = Prefix::parse(&digits) {
        if digits.len() < MIN_PREFIX_DIGITS {
            let problem = format!("give at least {MIN_PREFIX_DIGITS} digits of an id");
            return Err(Problem::input(problem).into());
        }
        trees_with_prefix(view, &prefix)?.into_iter().at_most_one().map_err(|trees| {
            Problem::input(format!("more than one id begins with {digits}")).hint(format!(
                "give more digits; it fits the trees {}",
                trees.take(TREES_NAMED).join(", ")
            ))
        })?
    } else {
        None
    };
    found.ok_or_else(|| Error::NotFound(swarm_model::text::one_line(id, 64)))
}

/// Trees' own ids are the ones that people see most, so other ids count only if none of those fits.
fn trees_with_prefix(view: &View, prefix: &Prefix) -> Result<Vec<TurnId>> {
    let roots = view.trees(0..LATEST + 1, |tree| {
        Some(tree.summary.tree_id).filter(|id| prefix.begins_span_id(id.0))
    });
    let mut trees: Vec<_> = roots.take(TREES_NAMED).try_collect()?;
    if !trees.is_empty() {
        return Ok(trees);
    }
    let columns = [0, SCHEMA.index_of("trace_id")?, SCHEMA.index_of("span_id")?];
    for part in view.snapshot().parts() {
        for batch in part.scan(&columns)? {
            let batch = batch?;
            let traces = batch.column(1).as_binary::<i32>().iter();
            let spans = batch.column(2).as_primitive::<UInt64Type>().iter();
            let fitting = traces.zip(spans).positions(|(trace, span)| {
                trace.is_some_and(|id| prefix.begins_trace_id(id))
                    || span.is_some_and(|id| prefix.begins_span_id(id))
            });
            let seqs = Vec::from_iter(fitting.map(|row| rows::seqs(&batch)[row]));
            trees = trees.into_iter().chain(trees_of_records(view, &seqs)?).unique().collect();
            if trees.len() > 1 {
                return Ok(trees);
            }
        }
    }
    Ok(trees)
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
