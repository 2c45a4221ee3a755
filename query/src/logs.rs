//! Reads log records. They are no part of the index, so they are found by a scan.

use foldhash::HashSet;
use swarm_model::log::LogRecord;
use swarm_model::time::{HOUR, Nanos};
use swarm_model::{Head, SpanId};
use swarm_store::{Snapshot, StoredLog};

use crate::Result;

/// How long before or after a span the records that name it are looked for.
const REACH: Nanos = HOUR;

pub(crate) fn read(snapshot: &Snapshot, found: &[StoredLog]) -> Result<Vec<LogRecord>> {
    let packed = snapshot.packed(&Vec::from_iter(found.iter().map(|log| log.seq)))?;
    let record = |log: &StoredLog| Some(LogRecord::in_carrier(packed.span(log.seq)?, log.ids));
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
    // Any sender can name any span, so a verified bot's span shows only that bot's records.
    let owners = HashSet::from_iter(spans.map(|span| (Some(span.span_id), span.sender.as_deref())));
    let may_show = |StoredLog { sender, ids: (trace, _, span), .. }: &StoredLog| {
        traces.contains(trace)
            && [None, sender.as_deref()].iter().any(|owner| owners.contains(&(*span, *owner)))
    };

    let mut found = Vec::new();
    for part in 0..snapshot.parts().len() {
        let logs = snapshot.distinct_logs(part, &(first - REACH..last + REACH), is_wanted)?;
        found.extend(logs.into_iter().filter(may_show).take(limit - found.len()));
        if found.len() == limit {
            break;
        }
    }
    let mut records = read(snapshot, &found)?;
    records.sort_by_key(|record| record.time);
    Ok(records)
}
