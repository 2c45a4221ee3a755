//! Finds the records that are copies of one span.

use foldhash::HashMap;
use swarm_model::{Head, SpanId, TraceId};

/// A span, and the numbers of the records that it was merged from.
#[derive(Clone, Debug)]
pub struct Merged<'a> {
    pub head: Head<&'a str>,
    pub first_record: u64,
    pub other_records: Vec<u64>,
}

impl Merged<'_> {
    pub fn records(&self) -> impl Iterator<Item = u64> {
        [self.first_record].into_iter().chain(self.other_records.iter().copied())
    }
}

/// Merges numbered records. The spans come in order of trace id, then span id.
pub fn merge<'a>(mut records: Vec<(u64, Head<&'a str>)>) -> Vec<Merged<'a>> {
    if records.iter().any(|(_, head)| head.trace_id_guessed) {
        correct_guesses(&mut records);
    }
    // Heads are large, so their positions are sorted instead.
    let keys = records.iter().enumerate().map(|(at, (_, head))| (head.trace_id, head.span_id, at));
    let mut keys = Vec::from_iter(keys);
    keys.sort_unstable();

    let mut spans = Vec::with_capacity(records.len());
    for same_ids in keys.chunk_by(|left, right| (left.0, left.1) == (right.0, right.1)) {
        if let [(.., only)] = same_ids {
            let (first_record, head) = records[*only].clone();
            spans.push(Merged { head, first_record, other_records: Vec::new() });
        } else {
            spans.extend(merge_by_sender(same_ids.iter().map(|(.., at)| &records[*at]).collect()));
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
    let merged = of_one_owner.filter_map(|copies| {
        Some(Merged {
            head: Head::merge(copies.iter().map(|(_, head)| head.clone()))?,
            first_record: copies[0].0,
            other_records: copies[1..].iter().map(|(record, _)| *record).collect(),
        })
    });
    merged.collect()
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
