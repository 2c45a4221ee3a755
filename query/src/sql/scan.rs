//! The fast way to read `spans`: the store's own columns, with no span ever put together.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Float64Array, RecordBatch, StringArray,
    TimestampNanosecondArray,
};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Int64Type, TimestampNanosecondType, UInt64Type};
use itertools::Itertools;
use swarm_model::time::as_millis;
use swarm_store::rows::{self, SCHEMA};
use swarm_store::{Part, Seq, Snapshot};

use super::column::UTC;
use crate::Result;

/// Reads columns of `spans` that come from heads, leaving out the records in `copied`.
pub(super) fn scan(
    part: &Part,
    names: &[&str],
    copied: &[Seq],
    mut emit: impl FnMut(Vec<ArrayRef>, usize) -> bool,
) -> Result<()> {
    let stored = names.iter().flat_map(|name| match *name {
        "end_time" => vec!["start_time", "duration_ns"],
        "duration_ms" => vec!["start_time", "duration_ns", "time_estimated"],
        name => vec![name],
    });
    let seqs = part.seqs();
    let has_copies = copied
        .get(copied.partition_point(|seq| *seq < seqs.start))
        .is_some_and(|seq| *seq < seqs.end);
    let stored = stored.chain((has_copies || names.is_empty()).then_some("seq"));
    let columns = stored.filter_map(|name| SCHEMA.index_of(name).ok()).sorted().dedup();
    for batch in part.scan(&Vec::from_iter(columns))? {
        let mut batch = batch?;
        if has_copies {
            let is_single = rows::seqs(&batch).iter().map(|seq| copied.binary_search(seq).is_err());
            batch = filter_record_batch(&batch, &BooleanArray::from(Vec::from_iter(is_single)))
                .map_err(swarm_store::Error::from)?;
        }
        if !emit(names.iter().map(|name| convert(&batch, name)).collect(), batch.num_rows()) {
            break;
        }
    }
    Ok(())
}

/// The same columns of spans that have several records each.
pub(super) fn merged(
    snapshot: &Snapshot,
    names: &[&str],
    copies: &[Vec<Seq>],
) -> Result<Vec<ArrayRef>> {
    let wanted = Vec::from_iter(copies.iter().map(|records| (&records[..], false)));
    let spans = swarm_index::load(snapshot, &wanted)?;
    let batch = rows::of_heads(spans.iter().map(|span| span.head.borrowed()));
    Ok(names.iter().map(|name| convert(&batch, name)).collect())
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
