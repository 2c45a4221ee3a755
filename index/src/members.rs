//! The records that a turn is made of, which is how a tree is read without a scan.

use foldhash::HashMap;
use itertools::Itertools;
use prost::encoding::{decode_varint, encode_varint};
use swarm_model::{Head, Span};
use swarm_stitcher::{Call, Group, Merged, Rules, Text};
use swarm_store::{Seq, Snapshot};

use crate::{Result, StoredTurn};

/// Each has a few whole spans in memory while it is described.
pub(crate) const TURNS_AT_ONCE: usize = 128;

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

/// Replaces the excerpts in turns and their calls by the whole texts, which only their spans have.
pub fn restore_texts(
    snapshot: &Snapshot,
    rules: &Rules,
    turns: &mut [(StoredTurn, Vec<Call>)],
) -> Result<()> {
    let has_excerpt = |(stored, calls): &&mut (StoredTurn, Vec<Call>)| {
        let of_calls = calls.iter().flat_map(|call| [&call.message, &call.reply]);
        [&stored.turn.message, &stored.turn.reply]
            .into_iter()
            .chain(of_calls)
            .flatten()
            .any(Text::may_be_cut)
    };
    for turns in Vec::from_iter(turns.iter_mut().filter(has_excerpt)).chunks_mut(TURNS_AT_ONCE) {
        let members = Vec::from_iter(turns.iter().map(|(stored, _)| stored.members()));
        let seqs =
            members.iter().flatten().flat_map(|member| &member.records).copied().sorted_unstable();
        let heads = snapshot.heads(&Vec::from_iter(seqs))?;
        let mut heads = HashMap::from_iter(heads.iter());
        let mut merge = |Member { records, is_model_call }: &Member| {
            let head = Head::merge(records.iter().filter_map(|seq| heads.remove(seq)))?;
            Some((
                Merged { head, first_record: records[0], other_records: records[1..].to_vec() },
                *is_model_call,
            ))
        };
        let spans = Vec::from_iter(
            members.iter().map(|members| Vec::from_iter(members.iter().filter_map(&mut merge))),
        );
        let regrouped = turns.iter_mut().zip(&spans).filter_map(|(stored, spans)| {
            Some((
                Group::of(
                    &stored.0.turn,
                    spans.iter().map(|(span, counts)| (span, *counts)).collect(),
                )?,
                stored,
            ))
        });
        let (groups, turns): (Vec<_>, Vec<_>) = regrouped.unzip();
        let described =
            swarm_stitcher::describe(&Vec::from_iter(&groups), rules, loader(snapshot))?;
        for ((stored, calls), (turn, whole_calls)) in turns.into_iter().zip(described) {
            (stored.turn.message, stored.turn.reply) = (turn.message, turn.reply);
            let mut whole_calls =
                HashMap::from_iter(whole_calls.into_iter().map(|call| (call.call_span_id, call)));
            for call in calls {
                if let Some(whole) = whole_calls.remove(&call.call_span_id) {
                    (call.message, call.reply) = (whole.message, whole.reply);
                }
            }
        }
    }
    Ok(())
}
