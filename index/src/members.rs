//! The records that a turn is made of, which is how a tree is read without a scan.

use foldhash::HashMap;
use itertools::Itertools;
use prost::encoding::{decode_varint, encode_varint};
use swarm_model::{Head, Span};
use swarm_stitcher::{Group, Merged};
use swarm_store::{Seq, Snapshot};

use crate::Result;

/// Each has a few whole spans in memory while it is described.
pub(crate) const TURNS_AT_ONCE: usize = 48;

const IS_MODEL_CALL: u64 = 1;
const IS_FURTHER_COPY: u64 = 2;

/// One span of a turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// One for each copy of the span, in order.
    pub records: Vec<Seq>,
    pub is_model_call: bool,
}

/// One varint for each record: its distance from the last, zigzagged, and two flags.
pub(crate) fn encode(group: &Group<'_, '_>) -> Vec<u8> {
    let (mut bytes, mut last) = (Vec::new(), 0);
    for (span, is_model_call) in &group.members {
        for (copy, seq) in span.records().enumerate() {
            let step = seq.wrapping_sub(last).cast_signed();
            let flags = if copy > 0 { IS_FURTHER_COPY } else { u64::from(*is_model_call) };
            encode_varint(((step << 1) ^ (step >> 63)).cast_unsigned() << 2 | flags, &mut bytes);
            last = seq;
        }
    }
    bytes
}

pub(crate) fn decode(bytes: &[u8]) -> Vec<Member> {
    let mut members = Vec::<Member>::new();
    for (seq, flags) in records(bytes) {
        match members.last_mut().filter(|_| flags & IS_FURTHER_COPY != 0) {
            Some(member) => member.records.push(seq),
            None => members
                .push(Member { records: vec![seq], is_model_call: flags & IS_MODEL_CALL != 0 }),
        }
    }
    members
}

/// The first record of each span, with whether it is a model call.
pub(crate) fn firsts(bytes: &[u8]) -> impl Iterator<Item = (Seq, bool)> {
    let firsts = records(bytes).filter(|(_, flags)| flags & IS_FURTHER_COPY == 0);
    firsts.map(|(seq, flags)| (seq, flags & IS_MODEL_CALL != 0))
}

fn records(mut bytes: &[u8]) -> impl Iterator<Item = (Seq, u64)> {
    let mut seq = 0_u64;
    std::iter::from_fn(move || {
        let word = bytes.first().and_then(|_| decode_varint(&mut bytes).ok())?;
        let zigzag = word >> 2;
        seq = seq.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        Some((seq, word))
    })
}

/// How much of a span to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Head,
    /// All but the resource and the scope.
    Bare,
    Whole,
}

/// Reads spans, each given as its records, with their copies merged.
pub fn load(snapshot: &Snapshot, wanted: &[&[Seq]], extent: Extent) -> Result<Vec<Span>> {
    let seqs = Vec::from_iter(wanted.iter().copied().flatten().copied().sorted_unstable());
    let mut copies = HashMap::from_iter(match extent {
        Extent::Whole => snapshot.spans(&seqs)?,
        Extent::Bare => snapshot.bare_spans(&seqs)?,
        Extent::Head => {
            snapshot.heads(&seqs)?.iter().map(|(seq, head)| (seq, bodiless(&head))).collect()
        }
    });
    let merged = |records: &&[Seq]| {
        Span::merge(records.iter().filter_map(|seq| copies.remove(seq)).collect())
    };
    Ok(wanted.iter().map(merged).map(Option::unwrap_or_default).collect())
}

fn bodiless(head: &Head<&str>) -> Span {
    Span { head: head.owned(), ..Span::default() }
}

/// Reads for the stitcher, which has the heads already.
pub(crate) fn loader(snapshot: &Snapshot) -> impl FnMut(&[&Merged<'_>]) -> Result<Vec<Span>> {
    move |spans| {
        let with_content = spans.iter().filter(|span| span.head.has_content);
        let records = Vec::from_iter(with_content.map(|span| Vec::from_iter(span.records())));
        let mut read =
            load(snapshot, &Vec::from_iter(records.iter().map(Vec::as_slice)), Extent::Bare)?
                .into_iter();
        let span = |span: &&Merged<'_>| {
            span.head
                .has_content
                .then(|| read.next())
                .flatten()
                .unwrap_or_else(|| bodiless(&span.head))
        };
        Ok(spans.iter().map(span).collect())
    }
}
