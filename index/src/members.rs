//! The records that a turn is made of, which is how a tree is read without a scan.

use itertools::Itertools;
use prost::encoding::{decode_varint, encode_varint};
use swarm_stitcher::{Group, Part};
use swarm_store::Seq;

const PARTS: [Part; 5] = [Part::Plain, Part::ModelCall, Part::Caller, Part::Repeat, Part::Wrapper];
/// A record's low bits are the position of its span's part among [`PARTS`], or one of these two.
const FURTHER_COPY: u64 = 6;
const FURTHER_COPY_OF_BLEND: u64 = 7;
const TAG_BITS: u32 = 3;

/// One span of a turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredMember {
    /// One for each copy of the span. The first stands for the span.
    pub records: Vec<Seq>,
    pub part: Part,
    /// Whether its head has fields from several records, so that even the first lacks some.
    pub is_blend: bool,
}

pub(crate) struct Record {
    pub seq: Seq,
    tag: u64,
}

impl Record {
    /// The span's part, if this is the record that stands for it.
    pub fn part(&self) -> Option<Part> {
        PARTS.get(self.tag as usize).copied()
    }
}

/// One varint for each record: its distance from the last, zigzagged, and a tag.
pub(crate) fn encode(group: &Group<'_, '_>) -> Vec<u8> {
    let (mut bytes, mut last) = (Vec::new(), 0);
    for member in &group.members {
        let is_blend = member.span.copies.as_ref().is_some_and(|copies| copies.is_blend);
        let mut tag = PARTS.iter().take_while(|part| **part != member.part).count() as u64;
        for seq in member.span.records() {
            let step = seq.wrapping_sub(last).cast_signed();
            let zigzag = ((step << 1) ^ (step >> 63)).cast_unsigned();
            encode_varint(zigzag << TAG_BITS | tag, &mut bytes);
            (last, tag) = (seq, if is_blend { FURTHER_COPY_OF_BLEND } else { FURTHER_COPY });
        }
    }
    bytes
}

pub(crate) fn decode(bytes: &[u8]) -> Vec<StoredMember> {
    let members = records(bytes).peekable().batching(|records| {
        let first = records.next()?;
        let mut member =
            StoredMember { records: vec![first.seq], part: first.part()?, is_blend: false };
        for copy in records.peeking_take_while(|record| record.part().is_none()) {
            member.records.push(copy.seq);
            member.is_blend = copy.tag == FURTHER_COPY_OF_BLEND;
        }
        Some(member)
    });
    members.collect()
}

pub(crate) fn has_copies(bytes: &[u8]) -> bool {
    records(bytes).any(|record| record.part().is_none())
}

/// Visits the records of each span that has several, with whether it is a blend.
pub(crate) fn each_copied(bytes: &[u8], mut visit: impl FnMut(&[Seq], bool)) {
    let (mut records, mut of_span) = (records(bytes).peekable(), Vec::new());
    while let Some(record) = records.next() {
        of_span.push(record.seq);
        if records.peek().is_none_or(|next| next.part().is_some()) {
            if of_span.len() > 1 {
                visit(&of_span, record.tag == FURTHER_COPY_OF_BLEND);
            }
            of_span.clear();
        }
    }
}

pub(crate) fn records(mut bytes: &[u8]) -> impl Iterator<Item = Record> {
    let mut seq = 0_u64;
    std::iter::from_fn(move || {
        let word = bytes.first().and_then(|_| decode_varint(&mut bytes).ok())?;
        let zigzag = word >> TAG_BITS;
        seq = seq.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        Some(Record { seq, tag: word % (1 << TAG_BITS) })
    })
}
