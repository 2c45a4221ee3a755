//! The fast way to read `spans` and `llm_calls`: the store's own columns, with no tree put together.

mod columns;

use std::ops::Range;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, StringArray,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{concat_batches, filter_record_batch};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::{CallOwner, Ruling, View, spans};
use swarm_model::{Head, Kind, Role};
use swarm_stitcher::Rules;
use swarm_store::rows::{self, BODY};
use swarm_store::{Batches, Part, Seq, Snapshot, SoughtValues};

use self::columns::{column, stored_columns, without_unused};
use super::attributes::{self, Attributes};
use super::selection::Selection;
use super::table::Shortcut;
use crate::Result;

const BLENDS_AT_ONCE: usize = 8192;
/// Each batch costs a switch of threads in both processes, so smaller ones are joined.
const FEWEST_ROWS: usize = 4096;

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
    wanted: Wanted,
}

/// What a query wants of the rows, beyond their columns.
#[derive(Clone, Serialize, Deserialize)]
struct Wanted {
    /// Stored columns, each with the only values that it may have.
    column_filters: Vec<(String, Vec<String>)>,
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
    wanted: Wanted,
}

#[derive(Serialize, Deserialize)]
enum Records {
    Part { first: Seq, skipped: Vec<Seq> },
    Blends(Vec<Vec<Seq>>),
}

impl Scan {
    pub fn new(
        view: &View,
        selection: &Selection,
        shortcut: Shortcut,
        names: &[&str],
    ) -> Result<Self> {
        let (period, parts) = (&selection.period, view.snapshot().parts().iter());
        let parts = parts.filter(|part| part.may_start_within(period.start, period.end));
        let (mut skipped, mut blends) = (Vec::new(), Vec::new());
        let attribute_keys =
            selection.attribute_keys.clone().filter(|_| names.contains(&attributes::COLUMN));
        view.each_copied_span(period.clone(), |records, is_blend| {
            // Any copy may have an attribute that the others lack.
            let is_blend = is_blend || attribute_keys.is_some();
            skipped.extend(&records[usize::from(!is_blend)..]);
            blends.extend(is_blend.then(|| records.to_vec()));
        })?;
        skipped.sort_unstable();
        blends.sort_unstable();
        let are_all = names.iter().any(|name| ["tree_id", "turn_id"].contains(name));
        let rulings =
            (shortcut == Shortcut::ModelCalls).then(|| view.model_calls(period.clone(), are_all));
        // A ruling may give a call another bot or model than the stored one.
        let is_as_stored = |name: &str| rulings.is_none() || !["bot", "model"].contains(&name);
        let mut column_filters = selection.column_filters.clone();
        column_filters.retain(|(name, _)| names.contains(&name.as_str()) && is_as_stored(name));
        let attribute_values = attribute_keys.as_ref().and(selection.attribute_values.clone());
        Ok(Self {
            parts: parts.map(|part| part.seqs()).filter(|seqs| !seqs.is_empty()).collect(),
            skipped,
            blends,
            calls: rulings.transpose()?.map(|rulings| Calls { rulings, are_all }),
            wanted: Wanted { column_filters, attribute_keys, attribute_values },
        })
    }

    pub fn slices(&self) -> usize {
        self.parts.len() + self.blends.len().div_ceil(BLENDS_AT_ONCE)
    }

    pub fn slice(&self, number: usize) -> Slice {
        let calls = |choose: &dyn Fn(&[Ruling]) -> Vec<Ruling>| {
            self.calls.as_ref().map(|calls| Calls { rulings: choose(&calls.rulings), ..*calls })
        };
        let wanted = self.wanted.clone();
        if let Some(part) = self.parts.get(number) {
            let skipped = within(&self.skipped, part, |seq| *seq).to_vec();
            let calls = calls(&|rulings| within(rulings, part, |(seq, _)| *seq).to_vec());
            return Slice { records: Records::Part { first: part.start, skipped }, calls, wanted };
        }
        let blends = self.blends.chunks(BLENDS_AT_ONCE).nth(number - self.parts.len());
        let blends = blends.unwrap_or_default();
        let calls = calls(&|rulings| {
            let of = |records: &Vec<Seq>| {
                within(rulings, &(records[0]..records[0] + 1), |(seq, _)| *seq)
            };
            blends.iter().flat_map(of).cloned().collect()
        });
        Slice { records: Records::Blends(blends.to_vec()), calls, wanted }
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
        let attributes =
            self.wanted.attribute_keys.as_deref().map(|keys| Attributes { snapshot, keys });
        let mut emit_rows =
            |batch: &RecordBatch, callers: &[Option<&CallOwner>], objects: Option<ArrayRef>| {
                let columns = names.iter().map(|name| match &objects {
                    Some(objects) if *name == attributes::COLUMN => Ok(objects.clone()),
                    _ => column(batch, callers, rules, name),
                });
                emit(columns.try_collect()?, batch.num_rows())
            };
        match &self.records {
            Records::Part { first, skipped } => {
                let batches = snapshot.parts_with(&[*first]).next().map(|it| self.scan(it, names));
                for batch in joined(batches.transpose()?.into_iter().flatten()) {
                    let batch = batch?;
                    let is_kept = self.kept_rows(&batch, skipped)?;
                    let (is_kept, callers) = self.choose(&batch, rows::seqs(&batch), is_kept)?;
                    let batch = filter_record_batch(&without_unused(batch, names), &is_kept)?;
                    let wants_more = match &attributes {
                        None => emit_rows(&batch, &callers, None),
                        Some(attributes) => attributes.emit_whole(
                            batch[BODY].as_string().clone(),
                            |row| &rows::seqs(&batch)[row..=row],
                            |run, objects| emit_rows(&part_of(&batch, run), &[], Some(objects)),
                        ),
                    };
                    if !wants_more? {
                        return Ok(false);
                    }
                }
                Ok(true)
            }
            Records::Blends(blends) => {
                let mut blends = Vec::from_iter(blends.iter().map(Vec::as_slice));
                if let (Some(attributes), Some(values)) =
                    (&attributes, &self.wanted.attribute_values)
                {
                    attributes.keep_holding(&mut blends, values)?;
                }
                let heads = spans::heads(snapshot, blends.iter().copied())?;
                let batch = rows::of_heads(heads.iter().map(Head::borrowed));
                let firsts = Vec::from_iter(blends.iter().map(|records| records[0]));
                let all = BooleanBuffer::new_set(firsts.len());
                let (is_kept, callers) = self.choose(&batch, &firsts, all)?;
                let batch = filter_record_batch(&batch, &is_kept)?;
                match &attributes {
                    None => emit_rows(&batch, &callers, None),
                    Some(attributes) => attributes.emit_whole(
                        attributes.of_copies(&blends)?,
                        |row| blends[row],
                        |run, objects| emit_rows(&part_of(&batch, run), &[], Some(objects)),
                    ),
                }
            }
        }
    }

    fn scan(&self, part: &Part, names: &[&str]) -> Result<Batches> {
        let mut needed = names.to_vec();
        needed.extend(match &self.calls {
            Some(calls) => (!calls.are_all).then_some("kind"),
            None => part.may_have_logs().then_some("role"),
        });
        // A span with no start has no duration. Starts are slow to unpack, and hardly ever missing.
        if names.contains(&"duration_ms") && part.may_have_nulls("start_time")? {
            needed.push("start_time");
        }
        let columns = stored_columns(&needed);
        let Wanted { attribute_keys, attribute_values, .. } = &self.wanted;
        Ok(match attribute_keys {
            Some(keys) => part.scan_with_attributes(&columns, keys, attribute_values.as_ref())?,
            // Prices are found from whole heads, which borrow plain strings.
            None if names.contains(&"cost_usd") => part.scan(&columns)?,
            None => part.scan_with_dictionaries(&columns)?,
        })
    }

    /// The rows of a stored batch that stand for a span, and may pass the query's filters.
    fn kept_rows(&self, batch: &RecordBatch, skipped: &[Seq]) -> Result<BooleanBuffer> {
        let mut is_kept = all_set(batch.num_rows());
        for (row, _) in found_among(rows::seqs(batch), skipped, |seq| *seq) {
            is_kept.set_bit(row, false);
        }
        if self.calls.is_none() {
            only_logged(batch).for_each(|row| is_kept.set_bit(row, false));
        }
        let mut is_kept = is_kept.finish();
        for (name, values) in &self.wanted.column_filters {
            let mut has_any = BooleanBuffer::new_unset(batch.num_rows());
            for value in values {
                has_any = &has_any | &may_equal(&batch[name.as_str()], value)?;
            }
            is_kept = &is_kept & &has_any;
        }
        Ok(is_kept)
    }

    /// The wanted rows of a batch whose records are `seqs`, with their callers if rulings name any.
    fn choose(
        &self,
        batch: &RecordBatch,
        seqs: &[Seq],
        mut is_wanted: BooleanBuffer,
    ) -> Result<(BooleanArray, Vec<Option<&CallOwner>>)> {
        let mut callers = Vec::new();
        if let Some(Calls { rulings, are_all }) = &self.calls {
            let mut is_call = BooleanBufferBuilder::new(seqs.len());
            match are_all {
                true => is_call.append_n(seqs.len(), false),
                false => is_call.append_buffer(&may_equal(&batch["kind"], Kind::Llm.name())?),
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
        Ok((BooleanArray::new(is_wanted, None), callers))
    }
}

fn joined(
    batches: impl Iterator<Item = swarm_store::Result<RecordBatch>>,
) -> impl Iterator<Item = Result<RecordBatch>> {
    batches.batching(|batches| {
        let (mut run, mut rows) = (Vec::new(), 0);
        while rows < FEWEST_ROWS
            && let Some(batch) = batches.next()
        {
            match batch {
                Ok(batch) => {
                    rows += batch.num_rows();
                    run.push(batch);
                }
                Err(cause) => return Some(Err(cause.into())),
            }
        }
        Some(concat_batches(run.first()?.schema_ref(), &run).map_err(Into::into))
    })
}

/// False only for the rows of a column that do not have this text.
fn may_equal(column: &ArrayRef, text: &str) -> Result<BooleanBuffer> {
    Ok(eq(column, &StringArray::new_scalar(text))?.values().clone())
}

fn part_of(batch: &RecordBatch, rows: Range<usize>) -> RecordBatch {
    batch.slice(rows.start, rows.len())
}

/// The rows that are log records and no spans. Roles are read only where there may be any.
fn only_logged(batch: &RecordBatch) -> impl Iterator<Item = usize> {
    let roles = batch.column_by_name("role").map(|roles| roles.as_string::<i32>());
    roles.into_iter().flatten().positions(|role| role == Some(Role::Log.name()))
}

fn all_set(length: usize) -> BooleanBufferBuilder {
    let mut bits = BooleanBufferBuilder::new(length);
    bits.append_n(length, true);
    bits
}

/// The items, which are in order, whose records lie in a range.
fn within<'a, T>(items: &'a [T], seqs: &Range<Seq>, seq_of: fn(&T) -> Seq) -> &'a [T] {
    let place = |bound| items.partition_point(|item| seq_of(item) < bound);
    &items[place(seqs.start)..place(seqs.end)]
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
