//! The fast way to read `spans` and `llm_calls`: the store's own columns, with no tree put together.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, Float64Array, RecordBatch,
    StringArray, StringViewArray, TimestampNanosecondArray,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp::eq;
use arrow::datatypes::{Int64Type, TimestampNanosecondType, UInt64Type};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::{CallOwner, Ruling, View, spans};
use swarm_model::time::as_millis;
use swarm_model::{Head, Kind, Role, text};
use swarm_stitcher::Rules;
use swarm_store::rows::{self, Rows, SCHEMA};
use swarm_store::{Seq, Snapshot, SoughtValues, short_attributes};

use super::attributes::{self, Attributes};
use super::column::UTC;
use super::selection::Selection;
use super::table::{Shortcut, as_views};
use crate::Result;

const BLENDS_AT_ONCE: usize = 8192;

/// Takes columns and their length, and says whether more are wanted.
type Emit<'a> = &'a mut dyn FnMut(Vec<ArrayRef>, usize) -> Result<bool>;

/// One record of each span is passed on as it is stored. Only a span that none of its records can
/// stand for is merged.
pub(super) struct Scan {
    parts: Vec<Range<Seq>>,
    /// The records that are not passed on, in order.
    skipped: Vec<Seq>,
    /// The records of each span that must be merged, in order of the first of them.
    blends: Vec<Vec<Seq>>,
    calls: Option<Calls>,
    /// The keys to give in `attributes`, if that column is wanted.
    attribute_keys: Option<Vec<String>>,
    attribute_values: Option<SoughtValues>,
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
    attribute_keys: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
enum Records {
    Part { first: Seq, skipped: Vec<Seq>, attribute_values: Option<SoughtValues> },
    Blends(Vec<Vec<Seq>>),
}

impl Scan {
    pub fn new(
        view: &View,
        selection: &Selection,
        wanted: Shortcut,
        names: &[&str],
    ) -> Result<Self> {
        let (period, parts) = (&selection.period, view.snapshot().parts().iter());
        let parts = parts.filter(|part| part.may_start_within(period.start, period.end));
        let (mut skipped, mut blends) = (Vec::new(), Vec::new());
        let attribute_keys =
            selection.attribute_keys.clone().filter(|_| names.contains(&attributes::COLUMN));
        view.each_copied_span(period.clone(), |span| {
            // Any copy may have an attribute that the others lack.
            let is_blend = span.is_blend || attribute_keys.is_some();
            skipped.extend(&span.records[usize::from(!is_blend)..]);
            blends.extend(is_blend.then_some(span.records));
        })?;
        skipped.sort_unstable();
        blends.sort_unstable();
        let are_all = names.iter().any(|name| ["tree_id", "turn_id"].contains(name));
        let rulings =
            (wanted == Shortcut::ModelCalls).then(|| view.model_calls(period.clone(), are_all));
        Ok(Self {
            parts: parts.map(|part| part.seqs()).filter(|seqs| !seqs.is_empty()).collect(),
            skipped,
            blends,
            calls: rulings.transpose()?.map(|rulings| Calls { rulings, are_all }),
            attribute_values: attribute_keys.as_ref().and(selection.attribute_values.clone()),
            attribute_keys,
        })
    }

    pub fn slices(&self) -> usize {
        self.parts.len() + self.blends.len().div_ceil(BLENDS_AT_ONCE)
    }

    pub fn slice(&self, number: usize) -> Slice {
        let calls = |choose: &dyn Fn(&[Ruling]) -> Vec<Ruling>| {
            self.calls.as_ref().map(|calls| Calls { rulings: choose(&calls.rulings), ..*calls })
        };
        let attribute_keys = self.attribute_keys.clone();
        if let Some(part) = self.parts.get(number) {
            let skipped = within(&self.skipped, part, |seq| *seq).to_vec();
            let calls = calls(&|rulings| within(rulings, part, |(seq, _)| *seq).to_vec());
            let attribute_values = self.attribute_values.clone();
            return Slice {
                records: Records::Part { first: part.start, skipped, attribute_values },
                calls,
                attribute_keys,
            };
        }
        let blends = self.blends.chunks(BLENDS_AT_ONCE).nth(number - self.parts.len());
        let blends = blends.unwrap_or_default();
        let calls = calls(&|rulings| {
            let of = |records: &Vec<Seq>| {
                within(rulings, &(records[0]..records[0] + 1), |(seq, _)| *seq)
            };
            blends.iter().flat_map(of).cloned().collect()
        });
        Slice { records: Records::Blends(blends.to_vec()), calls, attribute_keys }
    }
}

impl Slice {
    /// A record from each part that it reads.
    #[cfg(feature = "cluster")]
    pub fn landmarks(&self) -> Vec<Seq> {
        match &self.records {
            Records::Part { first, .. } => vec![*first],
            Records::Blends(blends) => blends.concat(),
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
        let attributes = self.attribute_keys.as_deref().map(|keys| Attributes { snapshot, keys });
        let mut emit_rows =
            |batch: &RecordBatch, callers: &[Option<&CallOwner>], objects: Option<ArrayRef>| {
                let columns = names.iter().map(|name| match &objects {
                    Some(objects) if *name == attributes::COLUMN => Ok(objects.clone()),
                    _ => column(batch, callers, rules, name),
                });
                emit(columns.try_collect()?, batch.num_rows())
            };
        match &self.records {
            Records::Part { first, skipped, attribute_values } => {
                let choosing = match &self.calls {
                    Some(calls) => (!calls.are_all).then_some("kind"),
                    None => Some("role"),
                };
                let columns =
                    stored_columns(&Vec::from_iter(names.iter().copied().chain(choosing)));
                for part in snapshot.parts_with(&[*first]) {
                    // Prices are found from whole heads, which borrow plain strings.
                    let batches = match names.contains(&"cost_usd") {
                        true => part.scan(&columns)?,
                        false => part.scan_with_dictionaries(&columns)?,
                    };
                    for batch in batches {
                        let batch = batch?;
                        let seqs = rows::seqs(&batch);
                        let mut is_kept = all_set(seqs.len());
                        for (row, _) in found_among(seqs, skipped, |seq| *seq) {
                            is_kept.set_bit(row, false);
                        }
                        if self.calls.is_none() {
                            only_logged(&batch).for_each(|row| is_kept.set_bit(row, false));
                        }
                        let mut is_kept = is_kept.finish();
                        if let Some(values) = attribute_values {
                            is_kept = &is_kept & &values.may_be_in(&batch);
                        }
                        let (batch, callers) = self.choose(&batch, seqs, is_kept)?;
                        let wants_more = match &attributes {
                            None => emit_rows(&batch, &callers, None),
                            Some(attributes) => attributes.emit_whole(
                                short_attributes(&batch, attributes.keys),
                                |row| &rows::seqs(&batch)[row..=row],
                                |run, objects| emit_rows(&part_of(&batch, run), &[], Some(objects)),
                            ),
                        };
                        if !wants_more? {
                            return Ok(false);
                        }
                    }
                }
                Ok(true)
            }
            Records::Blends(blends) => {
                let heads = spans::heads(snapshot, blends.iter().map(Vec::as_slice))?;
                let batch = rows::of_heads(heads.iter().map(Head::borrowed));
                let firsts = Vec::from_iter(blends.iter().map(|records| records[0]));
                let all = BooleanBuffer::new_set(firsts.len());
                let (batch, callers) = self.choose(&batch, &firsts, all)?;
                match &attributes {
                    None => emit_rows(&batch, &callers, None),
                    Some(attributes) => attributes.emit_whole(
                        attributes.of_copies(blends)?,
                        |row| &blends[row],
                        |run, objects| emit_rows(&part_of(&batch, run), &[], Some(objects)),
                    ),
                }
            }
        }
    }

    /// The wanted rows of a batch whose records are `seqs`, with their callers if rulings name any.
    fn choose(
        &self,
        batch: &RecordBatch,
        seqs: &[Seq],
        mut is_wanted: BooleanBuffer,
    ) -> Result<(RecordBatch, Vec<Option<&CallOwner>>)> {
        let mut callers = Vec::new();
        if let Some(Calls { rulings, are_all }) = &self.calls {
            let mut is_call = BooleanBufferBuilder::new(seqs.len());
            match are_all {
                true => is_call.append_n(seqs.len(), false),
                false => {
                    let llm = StringArray::new_scalar(Kind::Llm.name());
                    is_call.append_buffer(eq(&batch["kind"], &llm)?.values());
                }
            }
            let mut by_row = Vec::new();
            for (row, (_, caller)) in found_among(seqs, rulings, |(seq, _)| *seq) {
                is_call.set_bit(row, caller.is_some());
                by_row.resize(seqs.len(), None);
                by_row[row] = caller.as_deref();
            }
            is_wanted = &is_wanted & &is_call.finish();
            callers.extend(is_wanted.set_indices().map_while(|row| by_row.get(row).copied()));
        }
        Ok((filter_record_batch(batch, &BooleanArray::new(is_wanted, None))?, callers))
    }
}

fn part_of(batch: &RecordBatch, rows: Range<usize>) -> RecordBatch {
    batch.slice(rows.start, rows.len())
}

/// The rows that are log records and no spans. Few rows have any role.
fn only_logged(batch: &RecordBatch) -> impl Iterator<Item = usize> {
    let roles = batch["role"].as_string::<i32>();
    let rows = if roles.null_count() < roles.len() { 0..roles.len() } else { 0..0 };
    rows.filter(move |row| roles.value(*row) == Role::Log.name())
}

fn all_set(length: usize) -> BooleanBufferBuilder {
    let mut bits = BooleanBufferBuilder::new(length);
    bits.append_n(length, true);
    bits
}

fn column(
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
        attributes::COLUMN => vec![rows::BODY],
        name => vec![name],
    });
    stored.chain(["seq"]).filter_map(|name| SCHEMA.index_of(name).ok()).sorted().dedup().collect()
}

/// The items whose records are among `seqs`, each with that record's place. Both are in order.
fn found_among<'a, T>(
    seqs: &[Seq],
    items: &'a [T],
    seq_of: fn(&T) -> Seq,
) -> impl Iterator<Item = (usize, &'a T)> {
    let all = seqs.first().zip(seqs.last()).map_or(0..0, |(first, last)| *first..last + 1);
    let mut row = 0;
    within(items, &all, seq_of).iter().filter_map(move |item| {
        row += seqs[row..].iter().take_while(|seq| **seq < seq_of(item)).count();
        (seqs[row] == seq_of(item)).then_some((row, item))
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
            let known = NullBuffer::union(starts().nulls(), lengths.nulls());
            let known = NullBuffer::union(known.as_ref(), Some(&is_measured.into()));
            Arc::new(Float64Array::new(
                lengths.values().iter().copied().map(as_millis).collect(),
                known,
            ))
        }
        _ => batch[name].clone(),
    }
}
