//! Reads the spans of stored turns, with their copies merged.

use std::cell::Cell;

use foldhash::HashMap;
use itertools::Itertools;
use swarm_model::{Head, Span};
use swarm_stitcher::{Copies, Group, Member, Merged, Rules, TurnFacts, TurnSpan};
use swarm_store::{PackedSpans, Seq, Snapshot};

use crate::{Result, StoredMember};

/// The merged head of each span, which is given as its records.
pub fn heads<'m>(
    snapshot: &Snapshot,
    spans: impl Iterator<Item = &'m [Seq]> + Clone,
) -> Result<Vec<Head>> {
    let stored =
        snapshot.heads(&Vec::from_iter(spans.clone().flatten().copied().sorted_unstable()))?;
    let mut copies = HashMap::from_iter(stored.iter());
    let merged =
        spans.map(|records| Head::merge(records.iter().filter_map(|seq| copies.remove(seq))));
    Ok(merged.map(|head| head.unwrap_or_default().owned()).collect())
}

/// The spans of each of some turns, which are given as their members.
pub fn turn_spans(
    snapshot: &Snapshot,
    turns: Vec<Vec<StoredMember>>,
) -> Result<Vec<Vec<TurnSpan>>> {
    let needed = turns
        .iter()
        .flatten()
        .map(|it| if it.is_blend { &it.records[..] } else { &it.records[..1] });
    let mut heads = heads(snapshot, needed)?.into_iter();
    let spans = turns.into_iter().map(|members| {
        let with_heads = members.into_iter().zip(&mut heads);
        with_heads.map(|(it, head)| TurnSpan { head, part: it.part, records: it.records }).collect()
    });
    Ok(spans.collect())
}

/// Lends `work` the group that a turn was described from.
pub fn with_group<T>(
    facts: &TurnFacts,
    spans: &[TurnSpan],
    work: impl FnOnce(&Group<'_, '_>) -> T,
) -> Option<T> {
    let merged = Vec::from_iter(spans.iter().map(|span| {
        let (other_records, start) = (span.records[1..].to_vec(), span.head.start());
        let copies = Copies { other_records, is_blend: false, starts: (start, start) };
        let copies = (span.records.len() > 1).then(|| copies.into());
        Merged { head: span.head.borrowed(), record: span.records[0], copies }
    }));
    let members = merged.iter().zip(spans).map(|(span, listed)| Member { span, part: listed.part });
    Group::of(facts, members.collect()).as_ref().map(work)
}

/// Gives bodies one at a time. It holds them as small as they are stored, since the prompts of a
/// long turn repeat each other and would not fit in memory together.
///
/// The stitcher does no I/O and so expects no failure. One that happens is kept for [`Self::check`].
pub struct Bodies<'s> {
    snapshot: &'s Snapshot,
    expected: PackedSpans,
    failure: Cell<Option<swarm_store::Error>>,
}

impl<'s> Bodies<'s> {
    /// Reads some records ahead. Any other can be asked for too, at the cost of a read for each.
    pub fn expecting(snapshot: &'s Snapshot, records: impl Iterator<Item = Seq>) -> Result<Self> {
        let expected = snapshot.packed(&Vec::from_iter(records.sorted_unstable().dedup()))?;
        Ok(Self { snapshot, expected, failure: Cell::default() })
    }

    /// Reads ahead those of some spans that have something to say to the stitcher.
    pub(crate) fn for_stitching<'m, 'a: 'm>(
        snapshot: &'s Snapshot,
        rules: &Rules,
        spans: impl Iterator<Item = &'m Merged<'a>>,
    ) -> Result<Self> {
        Self::expecting(
            snapshot,
            spans.filter(|span| rules.needs_body(&span.head)).flat_map(Merged::records),
        )
    }

    pub fn whole(&self, records: &[Seq]) -> Span {
        self.merge(records.iter().copied(), PackedSpans::span)
    }

    /// With an empty resource and scope.
    pub fn bare(&self, records: &[Seq]) -> Span {
        self.merge(records.iter().copied(), PackedSpans::bare_span)
    }

    /// As much of a span as the stitcher needs.
    pub fn stitchable(&self, span: &Merged<'_>, rules: &Rules) -> Span {
        let records = span.records().filter(|_| rules.needs_body(&span.head));
        Span { head: span.head.owned(), body: self.merge(records, PackedSpans::bare_span).body }
    }

    /// Fails if a read has, and so gave an empty body.
    pub fn check(&self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |cause| Err(cause.into()))
    }

    fn merge(
        &self,
        records: impl Iterator<Item = Seq>,
        unpack: fn(&PackedSpans, Seq) -> Option<Span>,
    ) -> Span {
        let read_now = |seq| {
            let packed =
                self.snapshot.packed(&[seq]).map_err(|cause| self.failure.set(Some(cause)));
            unpack(&packed.ok()?, seq)
        };
        let copies =
            records.filter_map(|seq| unpack(&self.expected, seq).or_else(|| read_now(seq)));
        Span::merge(copies.collect()).unwrap_or_default()
    }
}
