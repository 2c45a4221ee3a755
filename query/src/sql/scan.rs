//! The fast way to read `spans` and `llm_calls`: the store's own columns, with no tree put together.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Float64Array, RecordBatch, StringArray,
    TimestampNanosecondArray,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, TimestampNanosecondType, UInt64Type};
use itertools::Itertools;
use swarm_index::{Caller, Extent, ModelCalls, View};
use swarm_model::time::{Nanos, as_millis};
use swarm_stitcher::Rules;
use swarm_store::rows::{self, Rows, SCHEMA};
use swarm_store::{Seq, Snapshot};

use super::column::UTC;
use super::provider::Emit;
use super::selection::Selection;
use crate::Result;

const COPIES_AT_ONCE: usize = 8192;

/// One table's scan, which its partitions share.
pub(super) struct Scan {
    snapshot: Snapshot,
    rules: Arc<Rules>,
    period: Option<std::ops::Range<Nanos>>,
    /// The records of each span that has several, and all of those in order.
    copies: Vec<Vec<Seq>>,
    copied: Vec<Seq>,
    /// If only model calls are wanted.
    calls: Option<ModelCalls>,
}

impl Scan {
    pub fn new(view: &View, selection: &Selection, only_model_calls: bool) -> Result<Self> {
        let copies = view.copies()?;
        Ok(Self {
            snapshot: view.snapshot().clone(),
            rules: view.rules().clone(),
            period: Some(selection.period.clone())
                .filter(|period| *period != Selection::of(&[]).period),
            copied: copies.iter().flatten().copied().sorted_unstable().collect(),
            copies,
            calls: only_model_calls
                .then(|| view.model_calls(selection.period.clone()))
                .transpose()?,
        })
    }

    /// Reads one partition's share. Spans with one copy are passed on as they are stored, and only
    /// the others are merged.
    pub fn read(
        &self,
        names: &[&str],
        (partition, partitions): (usize, usize),
        emit: Emit<'_>,
    ) -> Result<()> {
        let columns = stored_columns(names);
        for part in self.snapshot.parts().iter().skip(partition).step_by(partitions) {
            if self
                .period
                .as_ref()
                .is_some_and(|period| !part.may_start_within(period.start, period.end))
            {
                continue;
            }
            for batch in part.scan(&columns)? {
                let batch = batch?;
                let seqs = rows::seqs(&batch);
                let is_single = found_in(seqs, &self.copied, |seq| *seq).map(|copy| copy.is_none());
                if !self.emit(&batch, seqs, is_single, names, emit)? {
                    return Ok(());
                }
            }
        }
        for copies in self.copies.chunks(COPIES_AT_ONCE).skip(partition).step_by(partitions) {
            let spans = swarm_index::load(
                &self.snapshot,
                &Vec::from_iter(copies.iter().map(Vec::as_slice)),
                Extent::Head,
            )?;
            let batch = rows::of_heads(spans.iter().map(|span| span.head.borrowed()));
            let firsts = Vec::from_iter(copies.iter().map(|records| records[0]));
            if !self.emit(&batch, &firsts, firsts.iter().map(|_| true), names, emit)? {
                break;
            }
        }
        Ok(())
    }

    /// Emits the wanted rows of a batch, whose records are `seqs`.
    fn emit(
        &self,
        batch: &RecordBatch,
        seqs: &[Seq],
        is_wanted: impl Iterator<Item = bool>,
        names: &[&str],
        emit: Emit<'_>,
    ) -> Result<bool> {
        let (mut is_wanted, mut callers) = (Vec::from_iter(is_wanted), Vec::new());
        if let Some(calls) = &self.calls {
            for (is_wanted, call) in
                is_wanted.iter_mut().zip(found_in(seqs, &calls.records, |(seq, _)| *seq))
            {
                *is_wanted &= call.is_some();
                callers
                    .extend(call.filter(|_| *is_wanted).map(|(_, caller)| &calls.callers[*caller]));
            }
        }
        let batch = filter_record_batch(batch, &BooleanArray::from(is_wanted))
            .map_err(swarm_store::Error::from)?;
        Ok(emit(
            names.iter().map(|name| self.column(&batch, &callers, name)).collect(),
            batch.num_rows(),
        ))
    }

    fn column(&self, batch: &RecordBatch, callers: &[&Caller], name: &str) -> ArrayRef {
        let callers = callers.iter();
        match name {
            "tree_id" => Arc::new(StringArray::from_iter_values(
                callers.map(|caller| caller.tree_id.to_string()),
            )),
            "turn_id" => Arc::new(StringArray::from_iter_values(
                callers.map(|caller| caller.turn_id.to_string()),
            )),
            "bot" if self.calls.is_some() => {
                Arc::new(StringArray::from_iter_values(callers.map(|caller| &caller.bot)))
            }
            "cost_usd" => {
                let rows = Rows::new(batch);
                Arc::new(Float64Array::from_iter(
                    (0..rows.count()).map(|row| self.rules.prices.cost_usd(&rows.head(row))),
                ))
            }
            _ => convert(batch, name),
        }
    }
}

/// The stored columns that these are made from, in order, after `seq`.
fn stored_columns(names: &[&str]) -> Vec<usize> {
    if names.contains(&"cost_usd") {
        return rows::head_columns();
    }
    let stored = names.iter().flat_map(|name| match *name {
        "end_time" => vec!["start_time", "duration_ns"],
        "duration_ms" => vec!["start_time", "duration_ns", "time_estimated"],
        name => vec![name],
    });
    stored.chain(["seq"]).filter_map(|name| SCHEMA.index_of(name).ok()).sorted().dedup().collect()
}

/// For each of `seqs`, the item that has it. Both are in order.
fn found_in<'a, T>(
    seqs: &[Seq],
    items: &'a [T],
    seq_of: fn(&T) -> Seq,
) -> impl Iterator<Item = Option<&'a T>> {
    let first = items.partition_point(|item| Some(&seq_of(item)) < seqs.first());
    let mut items = items[first..].iter().peekable();
    seqs.iter().map(move |seq| {
        while items.next_if(|item| seq_of(item) < *seq).is_some() {}
        items.next_if(|item| seq_of(item) == *seq)
    })
}

fn convert(batch: &RecordBatch, name: &str) -> ArrayRef {
    let starts = || batch["start_time"].as_primitive::<TimestampNanosecondType>();
    let times = || starts().iter().zip(batch["duration_ns"].as_primitive::<Int64Type>());
    match name {
        "trace_id" => Arc::new(StringArray::from_iter(
            batch[name].as_binary::<i32>().iter().map(|id| id.map(hex::encode)),
        )),
        "span_id" | "parent_span_id" => {
            let ids = batch[name].as_primitive::<UInt64Type>().iter();
            Arc::new(StringArray::from_iter(
                ids.map(|id| id.map(|id| hex::encode(id.to_be_bytes()))),
            ))
        }
        "start_time" => Arc::new(starts().clone().with_timezone(UTC)),
        "end_time" => {
            let ends = times().map(|(start, length)| Some(start.unwrap_or(0) + length?));
            Arc::new(TimestampNanosecondArray::from_iter(ends).with_timezone(UTC))
        }
        "duration_ms" => {
            let estimated = batch["time_estimated"].as_boolean().values();
            let measured = times().zip(estimated).map(|((start, length), is_estimated)| {
                length
                    .filter(|length| start.is_some() && !is_estimated && *length >= 0)
                    .map(as_millis)
            });
            Arc::new(Float64Array::from_iter(measured))
        }
        _ => batch[name].clone(),
    }
}
