//! Makes the columns of `spans` and `llm_calls` from the stored ones.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, RecordBatch, StringArray, StringViewArray,
    TimestampNanosecondArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::datatypes::{Int64Type, TimestampNanosecondType, UInt64Type};
use itertools::Itertools;
use swarm_index::CallOwner;
use swarm_model::time::as_millis;
use swarm_model::{Head, text};
use swarm_stitcher::Rules;
use swarm_store::rows::{self, Rows, SCHEMA};

use crate::Result;
use crate::sql::attributes;
use crate::sql::column::UTC;
use crate::sql::table::as_views;

/// The stored columns that these are made from, in order, after `seq`.
pub(super) fn stored_columns(names: &[&str]) -> Vec<usize> {
    if names.contains(&"cost_usd") {
        return rows::head_columns();
    }
    let stored = names.iter().flat_map(|name| match *name {
        "end_time" => vec!["start_time", "duration_ns"],
        "duration_ms" => vec!["duration_ns", "time_estimated"],
        name => vec![name],
    });
    stored.chain(["seq"]).filter_map(|name| SCHEMA.index_of(name).ok()).sorted().dedup().collect()
}

/// Drops the columns that were read only to choose rows, which would be slow to filter too.
pub(super) fn without_unused(mut batch: RecordBatch, names: &[&str]) -> RecordBatch {
    // A price is found from the whole head, and long attributes by their records' numbers.
    if names.contains(&"cost_usd") || names.contains(&attributes::COLUMN) {
        return batch;
    }
    for unused in ["seq", "kind"].into_iter().filter(|name| !names.contains(name)) {
        if let Ok(position) = batch.schema_ref().index_of(unused) {
            batch.remove_column(position);
        }
    }
    batch
}

/// `callers` are those of the first rows, as far as rulings name any.
pub(super) fn column(
    batch: &RecordBatch,
    callers: &[Option<&CallOwner>],
    rules: &Rules,
    name: &str,
) -> Result<ArrayRef> {
    let ids =
        |id: fn(&CallOwner) -> String| StringArray::from_iter(callers.iter().map(|it| it.map(id)));
    let agents_model = |row: usize| callers.get(row).copied().flatten()?.model.as_deref();
    Ok(match name {
        "tree_id" => Arc::new(ids(|caller| caller.tree_id.to_string())),
        "turn_id" => Arc::new(ids(|caller| caller.turn_id.to_string())),
        "bot" if callers.iter().any(Option::is_some) => {
            let own = as_views(&batch[name])?;
            let bots = own.as_string_view().iter().zip(callers);
            Arc::new(StringViewArray::from_iter(
                bots.map(|(own, caller)| caller.map(|it| &*it.bot).or(own)),
            ))
        }
        "model" if callers.iter().any(Option::is_some) => {
            let own = as_views(&batch[name])?;
            let models = own.as_string_view().iter().enumerate();
            Arc::new(StringViewArray::from_iter(models.map(|(row, own)| own.or(agents_model(row)))))
        }
        "cost_usd" => {
            let rows = Rows::new(batch);
            let costs = (0..rows.count()).map(|row| {
                let head = rows.head(row);
                rules.prices.cost_usd(&Head { model: head.model.or(agents_model(row)), ..head })
            });
            Arc::new(Float64Array::from_iter(costs))
        }
        _ => convert(batch, name),
    })
}

fn convert(batch: &RecordBatch, name: &str) -> ArrayRef {
    let starts = || batch["start_time"].as_primitive::<TimestampNanosecondType>();
    let times = || starts().iter().zip(batch["duration_ns"].as_primitive::<Int64Type>());
    match name {
        "trace_id" => Arc::new(StringArray::from_iter(
            batch[name].as_binary::<i32>().iter().map(|id| id.map(text::hex)),
        )),
        "span_id" | "parent_span_id" => {
            let ids = batch[name].as_primitive::<UInt64Type>().iter();
            Arc::new(StringArray::from_iter(
                ids.map(|id| id.map(|id| text::hex(&id.to_be_bytes()))),
            ))
        }
        "start_time" => Arc::new(starts().clone().with_timezone(UTC)),
        "end_time" => {
            let ends = times().map(|(start, length)| Some(start.unwrap_or(0) + length?));
            Arc::new(TimestampNanosecondArray::from_iter(ends).with_timezone(UTC))
        }
        "duration_ms" => {
            let lengths = batch["duration_ns"].as_primitive::<Int64Type>();
            let is_possible =
                BooleanBuffer::collect_bool(lengths.len(), |row| lengths.value(row) >= 0);
            let is_measured = &is_possible & &!batch["time_estimated"].as_boolean().values();
            // The scan reads the starts only where some may be missing.
            let start_nulls = batch.column_by_name("start_time").and_then(|starts| starts.nulls());
            let known = NullBuffer::union(start_nulls, lengths.nulls());
            let known = NullBuffer::union(known.as_ref(), Some(&is_measured.into()));
            Arc::new(Float64Array::new(
                lengths.values().iter().copied().map(as_millis).collect(),
                known,
            ))
        }
        _ => batch[name].clone(),
    }
}
