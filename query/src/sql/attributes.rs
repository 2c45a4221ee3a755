//! The `attributes` column with only the keys that a query looks up. Most values are short, and are
//! taken from the stored bodies as they are. A span with a long one is put back together.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayBuilder, ArrayRef, StringArray, StringBuilder};
use itertools::Itertools;
use swarm_index::spans::Bodies;
use swarm_store::{Part, Seq, Snapshot, SoughtValues};

use super::internal;
use super::work::BATCH_BYTES;
use crate::Result;

pub(super) const COLUMN: &str = "attributes";

pub(super) struct Attributes<'a> {
    pub snapshot: &'a Snapshot,
    pub keys: &'a [String],
}

impl Attributes<'_> {
    /// The spans whose first record may not have all that their copies do, each as its records, and in
    /// order. `copies` are of one part: pairs of those records, with a span's together.
    pub fn differing(&self, part: &Part, copies: &[(Seq, Seq)]) -> Result<Vec<Vec<Seq>>> {
        if copies.is_empty() {
            return Ok(Vec::new());
        }
        let adds_nothing = part.adds_no_attribute(self.keys)?;
        let spans = copies.chunk_by(|left, right| left.0 == right.0);
        let differing =
            spans.filter(|pairs| !pairs.iter().all(|(first, copy)| adds_nothing(*first, *copy)));
        let records = |pairs: &[(Seq, Seq)]| {
            Vec::from_iter([pairs[0].0].into_iter().chain(pairs.iter().map(|(_, copy)| *copy)))
        };
        Ok(differing.map(records).sorted_unstable_by_key(|records| records[0]).collect())
    }

    /// Keeps the spans, each given as its records, in which an attribute may have one of the values.
    pub fn keep_holding(&self, spans: &mut Vec<&[Seq]>, values: &SoughtValues) -> Result<()> {
        let holding =
            self.snapshot.short_attributes(&records_in(spans), self.keys, Some(values))?;
        spans.retain(|records| records.iter().any(|seq| holding.contains_key(seq)));
        Ok(())
    }

    /// The objects of spans that each have several records. One is null unless its records' short
    /// attributes settle it, because those that have any agree.
    pub fn of_copies(&self, spans: &[&[Seq]]) -> Result<StringArray> {
        let objects = self.snapshot.short_attributes(&records_in(spans), self.keys, None)?;
        let agreed = |records: &&[Seq]| {
            let copies = records.iter().map(|seq| objects.get(seq)?.as_deref());
            match copies.filter(|object| *object != Some("{}")).all_equal_value() {
                Ok(object) => object,
                Err(None) => Some("{}"),
                Err(Some(_)) => None,
            }
        };
        Ok(spans.iter().map(agreed).collect())
    }

    /// Fills in the nulls of `short`, and emits it in runs of rows that are of a bounded size.
    /// Returns whether more rows are wanted.
    pub fn emit_whole<'r>(
        &self,
        short: StringArray,
        records_of: impl Fn(usize) -> &'r [Seq],
        mut emit: impl FnMut(Range<usize>, ArrayRef) -> Result<bool>,
    ) -> Result<bool> {
        if short.null_count() == 0 {
            return emit(0..short.len(), Arc::new(short));
        }
        let long = (0..short.len()).filter(|row| short.is_null(*row));
        let bodies = Bodies::expecting(self.snapshot, long.flat_map(&records_of).copied())?;
        let mut run = StringBuilder::new();
        for (row, object) in short.iter().enumerate() {
            if let Some(object) = object {
                run.append_value(object);
            } else {
                let mut attributes = bodies.bare(records_of(row)).body.attributes;
                bodies.check()?;
                attributes.retain(|key, _| self.keys.contains(key));
                run.append_value(serde_json::to_string(&attributes).map_err(internal)?);
            }
            let (rows, is_last) = (row + 1 - run.len()..row + 1, row + 1 == short.len());
            let is_full = run.values_slice().len() >= BATCH_BYTES;
            if (is_full || is_last) && !emit(rows, Arc::new(run.finish()))? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// In order.
fn records_in(spans: &[&[Seq]]) -> Vec<Seq> {
    spans.concat().into_iter().sorted_unstable().collect()
}
