//! Reads one task of a scan: a part of the store, or some spans that must be merged.

use std::ops::Range;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, RecordBatch, StringArray,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::kernels::cmp::eq;
use arrow::compute::{concat_batches, filter_record_batch};
use itertools::Itertools;
use swarm_index::{CallOwner, Ruling, spans};
use swarm_model::{Head, Kind, Role};
use swarm_stitcher::Rules;
use swarm_store::rows::{self, BODY};
use swarm_store::{Batches, Part, Seq, Snapshot};

use super::columns::{column, stored_columns, without_unused};
use super::{BLENDS_AT_ONCE, Calls, PartRecords, Records, Slice, Wanted, rulings_within};
use crate::Result;
use crate::sql::attributes::{self, Attributes};

/// Each batch has a fixed cost in both processes, so smaller ones are joined.
const FEWEST_ROWS: usize = 4096;

/// Takes columns and their length, and says whether more are wanted.
type Emit<'a> = &'a mut dyn FnMut(Vec<ArrayRef>, usize) -> Result<bool>;

/// A slice that is being read. Each way of reading returns whether more rows are wanted.
struct Reading<'a> {
    calls: Option<&'a Calls>,
    wanted: &'a Wanted,
    snapshot: &'a Snapshot,
    rules: &'a Rules,
    names: &'a [&'a str],
    emit: Emit<'a>,
}

impl Slice {
    /// A record from each part that it reads.
    #[cfg(feature = "cluster")]
    pub fn landmarks(&self) -> Vec<Seq> {
        match &self.records {
            Records::Part(part) => vec![part.seqs.start],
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
        let (calls, wanted) = (self.calls.as_ref(), &self.wanted);
        let mut reading = Reading { calls, wanted, snapshot, rules, names, emit };
        match &self.records {
            Records::Part(records) => reading.part(records),
            Records::Blends(blends) => reading.blends(blends),
        }
    }
}

impl<'a> Reading<'a> {
    fn part(&mut self, PartRecords { seqs, skipped, copies }: &PartRecords) -> Result<bool> {
        let first = [seqs.start];
        let Some(part) = self.snapshot.parts_with(&first).next() else { return Ok(true) };
        let blends = self.attributes().map(|it| it.differing(part, copies)).transpose()?;
        let blends = blends.unwrap_or_default();
        let skipped = skipped.iter().chain(blends.iter().map(|records| &records[0]));
        let skipped = Skipped::among(seqs, skipped);
        for batch in joined(self.scan(part)?) {
            let batch = batch?;
            let is_kept = self.kept_rows(&batch, &skipped)?;
            let (is_kept, callers) = self.choose(&batch, rows::seqs(&batch), is_kept)?;
            let batch = filter_record_batch(&without_unused(batch, self.names), &is_kept)?;
            let wants_more = match self.attributes() {
                None => self.emit_rows(&batch, &callers, None),
                Some(attributes) => attributes.emit_whole(
                    batch[BODY].as_string().clone(),
                    |row| &rows::seqs(&batch)[row..=row],
                    |run, objects| self.emit_rows(&rows_of(&batch, run), &[], Some(objects)),
                ),
            };
            if !wants_more? {
                return Ok(false);
            }
        }
        let wants_more = blends.chunks(BLENDS_AT_ONCE).map(|blends| self.blends(blends));
        wants_more.process_results(|mut wants_more| wants_more.all(|is_so| is_so))
    }

    /// They are in order of their first records.
    fn blends(&mut self, blends: &[Vec<Seq>]) -> Result<bool> {
        let mut blends = Vec::from_iter(blends.iter().map(Vec::as_slice));
        if let (Some(attributes), Some(values)) = (self.attributes(), &self.wanted.attribute_values)
        {
            attributes.keep_holding(&mut blends, values)?;
        }
        let heads = spans::heads(self.snapshot, blends.iter().copied())?;
        let batch = rows::of_heads(heads.iter().map(Head::borrowed));
        let firsts = Vec::from_iter(blends.iter().map(|records| records[0]));
        let all = BooleanBuffer::new_set(firsts.len());
        let (is_kept, callers) = self.choose(&batch, &firsts, all)?;
        // Only `spans` has attributes, and it keeps every row, so those still match `blends`.
        let batch = filter_record_batch(&batch, &is_kept)?;
        match self.attributes() {
            None => self.emit_rows(&batch, &callers, None),
            Some(attributes) => attributes.emit_whole(
                attributes.of_copies(&blends)?,
                |row| blends[row],
                |run, objects| self.emit_rows(&rows_of(&batch, run), &[], Some(objects)),
            ),
        }
    }

    fn attributes(&self) -> Option<Attributes<'a>> {
        Some(Attributes { snapshot: self.snapshot, keys: self.wanted.attribute_keys.as_ref()? })
    }

    fn emit_rows(
        &mut self,
        batch: &RecordBatch,
        callers: &[Option<&CallOwner>],
        objects: Option<ArrayRef>,
    ) -> Result<bool> {
        let columns = self.names.iter().map(|name| match &objects {
            Some(objects) if *name == attributes::COLUMN => Ok(objects.clone()),
            _ => column(batch, callers, self.rules, name),
        });
        (self.emit)(columns.try_collect()?, batch.num_rows())
    }

    fn scan(&self, part: &Part) -> Result<Batches> {
        let (names, mut needed) = (self.names, self.names.to_vec());
        needed.extend(match self.calls {
            Some(calls) => (!calls.are_all).then_some("kind"),
            None => part.may_have_logs().then_some("role"),
        });
        // A span with no start has no duration. Starts are slow to unpack, and hardly ever missing.
        if names.contains(&"duration_ms") && part.may_have_nulls("start_time")? {
            needed.push("start_time");
        }
        let columns = stored_columns(&needed);
        let Wanted { attribute_keys, attribute_values, .. } = self.wanted;
        Ok(match attribute_keys {
            Some(keys) => part.scan_with_attributes(&columns, keys, attribute_values.as_ref())?,
            // Prices are found from whole heads, which borrow plain strings.
            None if names.contains(&"cost_usd") => part.scan(&columns)?,
            None => part.scan_with_dictionaries(&columns)?,
        })
    }

    /// The rows of a stored batch that stand for a span, and may pass the query's filters.
    fn kept_rows(&self, batch: &RecordBatch, skipped: &Skipped) -> Result<BooleanBuffer> {
        let mut is_kept = skipped.kept_among(rows::seqs(batch));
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
    ) -> Result<(BooleanArray, Vec<Option<&'a CallOwner>>)> {
        let mut callers = Vec::new();
        if let Some(Calls { rulings, are_all }) = self.calls {
            let mut is_call = BooleanBufferBuilder::new(seqs.len());
            match are_all {
                true => is_call.append_n(seqs.len(), false),
                false => is_call.append_buffer(&may_equal(&batch["kind"], Kind::Llm.name())?),
            }
            let mut by_row = Vec::new();
            for (row, (_, caller)) in rulings_among(seqs, rulings) {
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

/// The records of a part that are not passed on.
struct Skipped {
    first: Seq,
    /// A bit for each of its records. There are none if no record is skipped.
    are_kept: Option<BooleanBuffer>,
}

impl Skipped {
    fn among<'s>(all: &Range<Seq>, skipped: impl Iterator<Item = &'s Seq>) -> Self {
        let mut are_kept = None;
        for seq in skipped {
            let bits = are_kept.get_or_insert_with(|| all_set((all.end - all.start) as usize));
            bits.set_bit((seq - all.start) as usize, false);
        }
        Self { first: all.start, are_kept: are_kept.map(BooleanBufferBuilder::build) }
    }

    /// For each of some records, whether it is not skipped.
    fn kept_among(&self, seqs: &[Seq]) -> BooleanBufferBuilder {
        let Some(are_kept) = &self.are_kept else { return all_set(seqs.len()) };
        let is_kept = |row: usize| are_kept.value((seqs[row] - self.first) as usize);
        let mut bits = BooleanBufferBuilder::new(seqs.len());
        bits.append_buffer(&BooleanBuffer::collect_bool(seqs.len(), is_kept));
        bits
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

fn rows_of(batch: &RecordBatch, rows: Range<usize>) -> RecordBatch {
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

/// The rulings whose records are among `seqs`, each with that record's place. Both are in order.
fn rulings_among<'a>(
    seqs: &[Seq],
    rulings: &'a [Ruling],
) -> impl Iterator<Item = (usize, &'a Ruling)> {
    let all = seqs.first().zip(seqs.last()).map_or(0..0, |(first, last)| *first..last + 1);
    let mut row = 0;
    rulings_within(rulings, &all).iter().filter_map(move |ruling @ (wanted, _)| {
        row += seqs[row..].iter().take_while(|seq| *seq < wanted).count();
        (seqs[row] == *wanted).then_some((row, ruling))
    })
}
