//! The fast way to read `spans` and `llm_calls`: the store's own columns, with no tree put together.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Float64Array, RecordBatch, StringArray,
    TimestampNanosecondArray,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, TimestampNanosecondType, UInt64Type};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::{Caller, Extent, Ruling, View};
use swarm_model::Kind;
use swarm_model::time::{Nanos, as_millis};
use swarm_stitcher::Rules;
use swarm_store::rows::{self, Rows, SCHEMA};
use swarm_store::{Seq, Snapshot};

use super::column::UTC;
use super::table::Shortcut;
use crate::Result;

const COPIES_AT_ONCE: usize = 8192;

/// Takes columns and their length, and says whether more are wanted.
type Emit<'a> = &'a mut dyn FnMut(Vec<ArrayRef>, usize) -> Result<bool>;

/// Spans with one copy are passed on as they are stored, and only the others are merged.
pub(super) struct Scan {
    parts: Vec<Range<Seq>>,
    /// The records of each span that has several, and all of those in order.
    copies: Vec<Vec<Seq>>,
    copied: Vec<Seq>,
    calls: Option<Calls>,
}

/// Which spans are model calls, where only those are wanted.
#[derive(Serialize, Deserialize)]
struct Calls {
    rulings: Vec<Ruling>,
    /// Otherwise a span with no ruling is a model call if its kind is `llm`.
    are_all: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Slice {
    records: Records,
    calls: Option<Calls>,
}

#[derive(Serialize, Deserialize)]
enum Records {
    Part { first: Seq, copied: Vec<Seq> },
    Copies(Vec<Vec<Seq>>),
}

impl Scan {
    pub fn new(
        view: &View,
        period: &Range<Nanos>,
        wanted: Shortcut,
        names: &[&str],
    ) -> Result<Self> {
        let parts = view.snapshot().parts().iter();
        let parts = parts.filter(|part| part.may_start_within(period.start, period.end));
        let copies = view.copies()?;
        let are_all = names.iter().any(|name| ["tree_id", "turn_id"].contains(name));
        let rulings =
            (wanted == Shortcut::ModelCalls).then(|| view.model_calls(period.clone(), are_all));
        Ok(Self {
            parts: parts.map(|part| part.seqs()).filter(|seqs| !seqs.is_empty()).collect(),
            copied: copies.iter().flatten().copied().sorted_unstable().collect(),
            copies,
            calls: rulings.transpose()?.map(|rulings| Calls { rulings, are_all }),
        })
    }

    pub fn slices(&self) -> usize {
        self.parts.len() + self.copies.len().div_ceil(COPIES_AT_ONCE)
    }

    pub fn slice(&self, number: usize) -> Slice {
        let calls = |choose: &dyn Fn(&[Ruling]) -> Vec<Ruling>| {
            self.calls.as_ref().map(|calls| Calls { rulings: choose(&calls.rulings), ..*calls })
        };
        if let Some(part) = self.parts.get(number) {
            let copied = within(&self.copied, part, |seq| *seq).to_vec();
            let calls = calls(&|rulings| within(rulings, part, |(seq, _)| *seq).to_vec());
            return Slice { records: Records::Part { first: part.start, copied }, calls };
        }
        let copies = self.copies.chunks(COPIES_AT_ONCE).nth(number - self.parts.len());
        let copies = copies.unwrap_or_default();
        let calls = calls(&|rulings| {
            let of = |records: &Vec<Seq>| {
                within(rulings, &(records[0]..records[0] + 1), |(seq, _)| *seq)
            };
            copies.iter().flat_map(of).cloned().collect()
        });
        Slice { records: Records::Copies(copies.to_vec()), calls }
    }
}

impl Slice {
    /// A record from each part that it reads.
    #[cfg(feature = "cluster")]
    pub fn landmarks(&self) -> Vec<Seq> {
        match &self.records {
            Records::Part { first, .. } => vec![*first],
            Records::Copies(copies) => copies.concat(),
        }
    }

    /// Returns whether more rows are wanted.
    pub fn read(
        &self,
        snapshot: &Snapshot,
        rules: &Rules,
        names: &[&str],
        emit: Emit<'_>,
    ) -> Result<bool> {
        let mut emit_chosen = |batch: &RecordBatch, seqs: &[Seq], is_wanted| {
            let (batch, callers) = self.choose(batch, seqs, is_wanted)?;
            let columns = names.iter().map(|name| column(&batch, &callers, rules, name));
            emit(columns.collect(), batch.num_rows())
        };
        match &self.records {
            Records::Part { first, copied } => {
                let kind = self.calls.as_ref().filter(|calls| !calls.are_all).map(|_| "kind");
                let columns = stored_columns(&Vec::from_iter(names.iter().copied().chain(kind)));
                for part in snapshot.parts_with(&[*first]) {
                    for batch in part.scan(&columns)? {
                        let batch = batch?;
                        let seqs = rows::seqs(&batch);
                        let is_single = found_in(seqs, copied, |seq| *seq).map(|it| it.is_none());
                        if !emit_chosen(&batch, seqs, is_single.collect())? {
                            return Ok(false);
                        }
                    }
                }
                Ok(true)
            }
            Records::Copies(copies) => {
                let wanted = Vec::from_iter(copies.iter().map(Vec::as_slice));
                let spans = swarm_index::load(snapshot, &wanted, Extent::Head)?;
                let batch = rows::of_heads(spans.iter().map(|span| span.head.borrowed()));
                let firsts = Vec::from_iter(copies.iter().map(|records| records[0]));
                emit_chosen(&batch, &firsts, vec![true; firsts.len()])
            }
        }
    }

    /// The wanted rows of a batch whose records are `seqs`, with the callers that rulings name.
    fn choose(
        &self,
        batch: &RecordBatch,
        seqs: &[Seq],
        mut is_wanted: Vec<bool>,
    ) -> Result<(RecordBatch, Vec<Option<&Caller>>)> {
        let mut callers = Vec::new();
        if let Some(Calls { rulings, are_all }) = &self.calls {
            let kinds = (!are_all).then(|| batch["kind"].as_string::<i32>());
            for (row, ruling) in found_in(seqs, rulings, |(seq, _)| *seq).enumerate() {
                is_wanted[row] &= match ruling {
                    Some((_, caller)) => caller.is_some(),
                    None => kinds.is_some_and(|kinds| kinds.value(row) == Kind::Llm.name()),
                };
                if is_wanted[row] {
                    callers.push(ruling.and_then(|(_, caller)| caller.as_deref()));
                }
            }
        }
        let chosen = filter_record_batch(batch, &BooleanArray::from(is_wanted));
        Ok((chosen.map_err(swarm_store::Error::from)?, callers))
    }
}

fn column(batch: &RecordBatch, callers: &[Option<&Caller>], rules: &Rules, name: &str) -> ArrayRef {
    let ids =
        |id: fn(&Caller) -> String| StringArray::from_iter(callers.iter().map(|it| it.map(id)));
    match name {
        "tree_id" => Arc::new(ids(|caller| caller.tree_id.to_string())),
        "turn_id" => Arc::new(ids(|caller| caller.turn_id.to_string())),
        "bot" if callers.iter().any(Option::is_some) => {
            let bots = batch[name].as_string::<i32>().iter().zip(callers);
            Arc::new(StringArray::from_iter(
                bots.map(|(own, caller)| caller.map(|it| &*it.bot).or(own)),
            ))
        }
        "cost_usd" => {
            let rows = Rows::new(batch);
            let costs = (0..rows.count()).map(|row| rules.prices.cost_usd(&rows.head(row)));
            Arc::new(Float64Array::from_iter(costs))
        }
        _ => convert(batch, name),
    }
}

/// The items, which are in order, whose records lie in a range.
fn within<'a, T>(items: &'a [T], seqs: &Range<Seq>, seq_of: fn(&T) -> Seq) -> &'a [T] {
    let place = |bound| items.partition_point(|item| seq_of(item) < bound);
    &items[place(seqs.start)..place(seqs.end)]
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
