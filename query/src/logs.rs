//! Reads log records. They are no part of the index, so they are found by a scan.

use std::ops::Range;

use foldhash::HashSet;
use swarm_model::log::{LogRecord, SentIds};
use swarm_model::time::{HOUR, Nanos};
use swarm_model::{Head, SpanId};
use swarm_store::{Seq, Snapshot};

use crate::Result;

/// How long before or after a span the records that name it are looked for.
const REACH: Nanos = HOUR;

/// Where a log record is stored.
pub(crate) type Found = (Seq, SentIds);

/// In order of arrival. A record that was sent again is given once.
pub(crate) fn find(
    snapshot: &Snapshot,
    period: &Range<Nanos>,
    names_wanted_span: impl Fn(Option<SpanId>) -> bool,
) -> Result<Vec<Found>> {
    let (mut found, mut seen) = (Vec::new(), HashSet::default());
    snapshot.each_log(period, names_wanted_span, |seq, head, ids| {
        if seen.insert((head.sender.map(str::to_owned), ids.1)) {
            found.push((seq, ids));
        }
    })?;
    Ok(found)
}

pub(crate) fn read(snapshot: &Snapshot, found: &[Found]) -> Result<Vec<LogRecord>> {
    let packed = snapshot.packed(&Vec::from_iter(found.iter().map(|(seq, _)| *seq)))?;
    let record = |&(seq, ids): &Found| Some(LogRecord::in_carrier(packed.span(seq)?, ids));
    Ok(found.iter().filter_map(record).collect())
}

/// The first `limit` records to arrive that name one of some spans, in order of time.
pub(crate) fn of_spans<'h>(
    snapshot: &Snapshot,
    spans: impl Iterator<Item = &'h Head> + Clone,
    limit: usize,
) -> Result<Vec<LogRecord>> {
    let (first, last) = (spans.clone().map(Head::start).min(), spans.clone().map(Head::end).max());
    let Some((first, last)) = first.zip(last) else { return Ok(Vec::new()) };
    let ids = HashSet::from_iter(spans.clone().map(|span| span.span_id));
    let is_wanted = |id: Option<SpanId>| id.is_some_and(|id| ids.contains(&id));
    let traces = HashSet::from_iter(spans.clone().map(|span| span.trace_id));
    let mut found = find(snapshot, &(first - REACH..last + REACH), is_wanted)?;
    found.retain(|(_, (trace, ..))| traces.contains(trace));
    found.truncate(limit);

    let mut records = read(snapshot, &found)?;
    // Any sender can name any span, so a verified bot's span shows only that bot's records.
    let owners = HashSet::from_iter(spans.map(|span| (span.span_id, span.sender.as_deref())));
    records.retain(|record| {
        let may_show = |owner| record.span_id.is_some_and(|id| owners.contains(&(id, owner)));
        may_show(None) || may_show(record.sender.as_deref())
    });
    records.sort_by_key(|record| record.time);
    Ok(records)
}
