//! Finds the records that are copies of one span.

use foldhash::HashMap;
use itertools::Itertools;
use swarm_model::time::Nanos;
use swarm_model::{Head, Source, SpanId, TraceId};

/// A span, and the numbers of the records that it was merged from.
#[derive(Clone, Debug)]
pub struct Merged<'a> {
    pub head: Head<&'a str>,
    /// The record that stands for the span: one whose head is the merged head, if any is.
    pub record: u64,
    /// Absent for a span with one record.
    pub copies: Option<Box<Copies>>,
}

#[derive(Clone, Debug)]
pub struct Copies {
    pub other_records: Vec<u64>,
    /// Whether the head has fields from several records, so that none of them can stand for it.
    pub is_blend: bool,
    /// The first and the last start of any record.
    pub starts: (Nanos, Nanos),
}

impl Merged<'_> {
    pub fn records(&self) -> impl Iterator<Item = u64> {
        let others = self.copies.iter().flat_map(|copies| copies.other_records.iter().copied());
        [self.record].into_iter().chain(others)
    }
}

/// Merges numbered records. The spans come in order of trace id, then span id.
pub fn merge<'a>(records: Vec<&(u64, Head<&'a str>)>) -> Vec<Merged<'a>> {
    // Heads are large, so they are copied only if some may need other ids.
    if !records.iter().any(|(_, head)| head.source == Source::Log || head.trace_id_guessed) {
        return merge_by_ids(records);
    }
    let mut records = Vec::from_iter(records.into_iter().cloned());
    crate::logged::match_with_calls(&mut records);
    if records.iter().any(|(_, head)| head.trace_id_guessed) {
        correct_guesses(&mut records);
    }
    merge_by_ids(records.iter().collect())
}

fn merge_by_ids<'a>(records: Vec<&(u64, Head<&'a str>)>) -> Vec<Merged<'a>> {
    let keys = records.iter().enumerate().map(|(at, (_, head))| (head.trace_id, head.span_id, at));
    let mut keys = Vec::from_iter(keys);
    keys.sort_unstable();

    let mut spans = Vec::with_capacity(records.len());
    for same_ids in keys.chunk_by(|left, right| (left.0, left.1) == (right.0, right.1)) {
        if let [(.., only)] = same_ids {
            let (record, head) = records[*only];
            spans.push(Merged { head: head.clone(), record: *record, copies: None });
        } else {
            spans.extend(merge_by_sender(same_ids.iter().map(|(.., at)| records[*at]).collect()));
        }
    }
    spans
}

/// Copies from different authenticated senders stay apart. One that came with no token, as an
/// import does, joins those of the bot that it names.
fn merge_by_sender<'a>(mut copies: Vec<&(u64, Head<&'a str>)>) -> Vec<Merged<'a>> {
    let senders = foldhash::HashSet::from_iter(copies.iter().filter_map(|(_, head)| head.sender));
    let owner = |head: &Head<&'a str>| head.sender.or(senders.get(head.service).copied());
    copies.sort_by_key(|(record, head)| (owner(head), *record));
    let of_one_owner = copies.chunk_by(|left, right| owner(&left.1) == owner(&right.1));
    of_one_owner.filter_map(merged).collect()
}

fn merged<'a>(copies: &[&(u64, Head<&'a str>)]) -> Option<Merged<'a>> {
    let head = Head::merge(copies.iter().map(|(_, head)| head.clone()))?;
    // A guessed trace id may have been corrected since its record was read.
    let equal = copies.iter().find(|(_, copy)| *copy == head && !head.trace_id_guessed);
    let (record, _) = equal.unwrap_or(&copies[0]);
    let others = copies.iter().map(|(other, _)| *other).filter(|other| other != record);
    let starts = copies.iter().map(|(_, copy)| copy.start()).minmax().into_option()?;
    let rest = Copies { other_records: others.collect(), is_blend: equal.is_none(), starts };
    Some(Merged { head, record: *record, copies: (copies.len() > 1).then(|| rest.into()) })
}

/// Moves each record whose trace id is a guess to the trace of its other copy, its parent, its
/// child or its sibling.
fn correct_guesses(records: &mut [(u64, Head<&str>)]) {
    let mut heads = Vec::from_iter(records.iter_mut().map(|(_, head)| head));
    heads.sort_by_key(|head| (head.trace_id_guessed, head.start(), head.trace_id, head.span_id));
    let mut trace_of = HashMap::<(Option<&str>, SpanId), TraceId>::default();
    for head in heads {
        let ids = [Some(head.span_id), head.parent_span_id].into_iter().flatten();
        if head.trace_id_guessed {
            let senders = [head.sender, Some(head.service), None];
            let mut keys = ids.clone().flat_map(|id| senders.map(|sender| (sender, id)));
            head.trace_id =
                keys.find_map(|key| trace_of.get(&key).copied()).unwrap_or(head.trace_id);
        }
        for id in ids {
            trace_of.entry((head.sender, id)).or_insert(head.trace_id);
        }
    }
}
