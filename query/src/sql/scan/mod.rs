//! The fast way to read `spans` and `llm_calls`: the store's own columns, with no tree put together.

mod columns;
mod slice;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use swarm_index::{Ruling, View};
use swarm_store::{Seq, SoughtValues};

use super::attributes;
use super::selection::Selection;
use super::table::Shortcut;
use crate::Result;

const BLENDS_AT_ONCE: usize = 8192;

/// One record of each span is passed on as it is stored. Only a span that none of its records can
/// stand for is merged.
pub(super) struct Scan {
    parts: Vec<PartRecords>,
    /// The records of each span that must be merged, in order of the first of them.
    blends: Vec<Vec<Seq>>,
    calls: Option<Calls>,
    wanted: Wanted,
}

/// The records of one part of the store.
#[derive(Clone, Serialize, Deserialize)]
struct PartRecords {
    seqs: Range<Seq>,
    /// Those that are not passed on, in no order.
    skipped: Vec<Seq>,
    /// Where attributes are wanted, each record that stands for a span, with one of its further
    /// copies. The pairs of a span are together. It must be merged if their attributes differ.
    copies: Vec<(Seq, Seq)>,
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
    Part(PartRecords),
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
        let parts = parts.map(|part| part.seqs()).filter(|seqs| !seqs.is_empty());
        let parts = parts.map(|seqs| PartRecords { seqs, skipped: Vec::new(), copies: Vec::new() });
        let (mut parts, mut blends) = (Vec::from_iter(parts), Vec::new());
        let attribute_keys =
            selection.attribute_keys.clone().filter(|_| names.contains(&attributes::COLUMN));
        view.each_copied_span(period.clone(), |records, mut is_blend| {
            // Any copy may have an attribute that the others lack, which one part can tell quickly.
            if attribute_keys.is_some() && !is_blend {
                let is_with_all =
                    |it: &&mut PartRecords| records.iter().all(|seq| it.seqs.contains(seq));
                match part_with(&mut parts, records[0]).filter(is_with_all) {
                    Some(part) => {
                        part.copies.extend(records[1..].iter().map(|it| (records[0], *it)))
                    }
                    None => is_blend = true,
                }
            }
            for &seq in &records[usize::from(!is_blend)..] {
                part_with(&mut parts, seq).into_iter().for_each(|part| part.skipped.push(seq));
            }
            blends.extend(is_blend.then(|| records.to_vec()));
        })?;
        blends.sort_unstable_by_key(|records| records[0]);
        let are_all = names.iter().any(|name| ["tree_id", "turn_id"].contains(name));
        let rulings =
            (shortcut == Shortcut::ModelCalls).then(|| view.model_calls(period.clone(), are_all));
        // A ruling may give a call another bot or model than the stored one.
        let is_as_stored = |name: &str| rulings.is_none() || !["bot", "model"].contains(&name);
        let mut column_filters = selection.column_filters.clone();
        column_filters.retain(|(name, _)| names.contains(&name.as_str()) && is_as_stored(name));
        let attribute_values = attribute_keys.as_ref().and(selection.attribute_values.clone());
        Ok(Self {
            parts,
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
            let calls = calls(&|rulings| rulings_within(rulings, &part.seqs).to_vec());
            return Slice { records: Records::Part(part.clone()), calls, wanted };
        }
        let blends = self.blends.chunks(BLENDS_AT_ONCE).nth(number - self.parts.len());
        let blends = blends.unwrap_or_default();
        let calls = calls(&|rulings| {
            let of = |records: &Vec<Seq>| rulings_within(rulings, &(records[0]..records[0] + 1));
            blends.iter().flat_map(of).cloned().collect()
        });
        Slice { records: Records::Blends(blends.to_vec()), calls, wanted }
    }
}

/// The parts are in order.
fn part_with(parts: &mut [PartRecords], seq: Seq) -> Option<&mut PartRecords> {
    let position = parts.partition_point(|part| part.seqs.end <= seq);
    parts.get_mut(position).filter(|part| part.seqs.contains(&seq))
}

/// The rulings are in order.
fn rulings_within<'a>(rulings: &'a [Ruling], seqs: &Range<Seq>) -> &'a [Ruling] {
    let place = |bound| rulings.partition_point(|(seq, _)| *seq < bound);
    &rulings[place(seqs.start)..place(seqs.end)]
}
