//! Finds the call that a log record tells of, where the record does not give that span's id.

use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;
use swarm_model::time::{Nanos, SECOND};
use swarm_model::{Head, Kind, Role, Source, SpanId, Status, TraceId};

/// How long before or after a model call's end its record may be written.
const SLACK: Nanos = 10 * SECOND;

/// What a call has in common with a record of it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Clue<'a> {
    Id(TraceId, SpanId),
    ToolCall(TraceId, &'a str),
    /// With no trace, for a record that names none.
    Tokens(Option<TraceId>, [Option<i64>; 2]),
    /// A reply or an error has no tokens, and is written beside its call: under the same parent, or
    /// with the same turn key.
    Beside {
        trace: TraceId,
        parent: Option<SpanId>,
        turn_key: Option<&'a str>,
        has_failed: bool,
    },
}

/// One sender's records never describe another's spans.
type Key<'a> = (Option<&'a str>, &'a str, Clue<'a>);

/// Gives each record of a call the ids of that call's span, so that they merge as copies.
pub(crate) fn match_with_calls<'a>(records: &mut [(u64, Head<&'a str>)]) {
    let heads = || records.iter().map(|(_, head)| head);
    let wanted = heads().filter_map(|head| Some((key(head, clue_of_record(head)?), Vec::new())));
    let mut calls = HashMap::from_iter(wanted);
    if calls.is_empty() {
        return;
    }
    for call in heads() {
        for clue in clues_of_call(call).into_iter().flatten() {
            calls.get_mut(&key(call, clue)).into_iter().for_each(|alike| alike.push(call));
        }
    }
    calls.values_mut().for_each(|alike| alike.sort_by_key(|call| (call.end(), call.span_id)));

    let prompts = heads().filter(|head| head.role == Some(Role::Prompt));
    let prompts = BTreeMap::from_iter(prompts.map(|head| (place(head), head.trace_id)));
    // A call that has no span, and names no trace, belongs with the last prompt before it.
    let by_prompt = |record: &Head<&'a str>| {
        let (turn, time) = place(record);
        let (_, trace) = prompts.range((turn, 0)..=(turn, time)).next_back()?;
        record.trace_id_guessed.then_some((*trace, record.span_id))
    };

    let ids = |head: &Head<&str>| (head.trace_id, head.span_id);
    let named_spans = named_spans(heads());
    let moves = HashMap::from_iter(heads().filter_map(|record| {
        let alike = &calls[&key(record, clue_of_record(record)?)];
        match named_span_key(record).and_then(|key| named_spans.get(&key)) {
            Some(&(span, 1)) => return Some((ids(record), ids(span))),
            // Each is one of the attempts that the span holds.
            Some((span, _)) if span.kind == Kind::Llm => return None,
            _ => {}
        }
        Some((ids(record), nearest(record, alike).map(ids).or_else(|| by_prompt(record))?))
    }));
    for (_, head) in records.iter_mut().filter(|(_, head)| head.source == Source::Log) {
        // A reply may lead to the record of its call, and that to the call's span.
        let found = std::iter::successors(Some(ids(head)), |ids| moves.get(ids).copied());
        (head.trace_id, head.span_id) = found.take(3).last().unwrap_or(ids(head));
    }
}

/// The spans that records of model calls name and that may be such a call, each with how many
/// records name it. An agent or a tool is only around its calls.
fn named_spans<'h, 'a: 'h>(
    heads: impl Iterator<Item = &'h Head<&'a str>> + Clone,
) -> HashMap<Key<'a>, (&'h Head<&'a str>, usize)> {
    let records = heads.clone().filter_map(|head| Some((named_span_key(head)?, head.span_id)));
    let counts = records.unique().counts_by(|(key, _)| key);
    let spans =
        heads.filter(|it| it.source != Source::Log && matches!(it.kind, Kind::Llm | Kind::Other));
    let named = spans.filter_map(|span| {
        let key = key(span, Clue::Id(span.trace_id, span.span_id));
        Some((key, (span, *counts.get(&key)?)))
    });
    named.collect()
}

/// Nothing, for a record with a turn key: its producer is known to name the span around a call.
fn named_span_key<'a>(record: &Head<&'a str>) -> Option<Key<'a>> {
    let is_call = record.source == Source::Log && record.kind == Kind::Llm;
    let named = record.parent_span_id.filter(|_| is_call && record.turn_key.is_none())?;
    Some(key(record, Clue::Id(record.trace_id, named)))
}

fn key<'a>(head: &Head<&'a str>, clue: Clue<'a>) -> Key<'a> {
    (head.sender, head.service, clue)
}

/// Whose record it is and its turn key, then its time.
fn place<'a>(head: &Head<&'a str>) -> ([Option<&'a str>; 3], Nanos) {
    ([head.sender, Some(head.service), head.turn_key], head.end())
}

/// Nothing, for a span, and for a record that is already a copy of the span that it names.
fn clue_of_record<'a>(head: &Head<&'a str>) -> Option<Clue<'a>> {
    match head.kind {
        _ if head.source != Source::Log || head.end_time.is_none() => None,
        Kind::Tool => Some(Clue::ToolCall(head.trace_id, head.tool_call_id?)),
        Kind::Llm if head.usage.is_known() => Some(tokens(head, !head.trace_id_guessed)),
        Kind::Llm => Some(beside(head)),
        _ => None,
    }
}

fn clues_of_call<'a>(head: &Head<&'a str>) -> [Option<Clue<'a>>; 3] {
    match (head.source, head.kind) {
        (Source::Otlp, Kind::Tool) => {
            [head.tool_call_id.map(|id| Clue::ToolCall(head.trace_id, id)), None, None]
        }
        (Source::Otlp, Kind::Llm) => {
            [tokens(head, true), tokens(head, false), beside(head)].map(Some)
        }
        (Source::Log, Kind::Llm) => [head.usage.is_known().then(|| beside(head)), None, None],
        _ => [None; 3],
    }
}

fn tokens<'a>(head: &Head<&str>, in_its_trace: bool) -> Clue<'a> {
    let counts = [head.usage.input_tokens, head.usage.output_tokens];
    Clue::Tokens(in_its_trace.then_some(head.trace_id), counts)
}

fn beside<'a>(head: &Head<&'a str>) -> Clue<'a> {
    Clue::Beside {
        trace: head.trace_id,
        parent: head.parent_span_id,
        turn_key: head.turn_key.filter(|_| head.parent_span_id.is_none()),
        has_failed: head.status == Status::Error,
    }
}

/// The call that ended nearest to a record. `calls` are in order of end.
fn nearest<'h, 'a>(record: &Head<&str>, calls: &[&'h Head<&'a str>]) -> Option<&'h Head<&'a str>> {
    /// How many on each side of it are compared.
    const NEIGHBOURS: usize = 8;
    let distance = |call: &Head<&str>| (call.end() - record.end()).abs();
    let fits = |call: &Head<&str>| {
        let sessions = call.session_id.zip(record.session_id).filter(|_| record.trace_id_guessed);
        record.kind == Kind::Tool
            || distance(call) <= SLACK && sessions.is_none_or(|(one, other)| one == other)
    };
    let middle = calls.partition_point(|call| call.end() < record.end());
    let near = calls.iter().skip(middle.saturating_sub(NEIGHBOURS)).take(2 * NEIGHBOURS);
    near.copied().filter(|call| fits(call)).min_by_key(|call| distance(call))
}
