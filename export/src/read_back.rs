//! Asks Phoenix which spans it holds.
//!
//! Phoenix answers a request before it stores it, and loses its queue when it stops. So a span that
//! it took stays unconfirmed until it is seen there, and is sent again if it does not appear.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use serde_json::Value;
use swarm_model::time::{Nanos, SECOND, now};
use swarm_model::{SpanId, TraceId};
use tokio::task::block_in_place;

use crate::ledger::{Ledger, Unconfirmed};
use crate::transport::Transport;
use crate::{Failure, Result, Tally};

/// Phoenix allows a query 50 aliases.
const TRACES_A_QUERY: usize = 40;
const SPANS_A_ROUND: u32 = 2000;
/// A span is lost if it is missing after Phoenix has made no headway for this long. Each loss
/// doubles the time, in case Phoenix is only busy.
const PATIENCE: Nanos = 10 * SECOND;
/// A span that is lost more often than this is one that Phoenix will not store.
const MAX_LOSSES: u32 = 2;

/// The ids of the spans that some traces have at the target, unless it does not tell.
pub(crate) async fn spans_held(
    transport: &Transport<'_>,
    traces: &[TraceId],
) -> std::result::Result<Option<HashSet<SpanId>>, Failure> {
    let (traces, mut held) = (Vec::from_iter(traces.iter().unique()), HashSet::default());
    for traces in traces.chunks(TRACES_A_QUERY) {
        let fields = traces
            .iter()
            .enumerate()
            .map(|(at, trace)| format!(r#"t{at}:getTraceByOtelId(traceId:"{trace}"){{...ids}}"#));
        let query = format!(
            "{{{}}} fragment ids on Trace{{spans(first:1000000){{edges{{node{{spanId}}}}}}}}",
            fields.format(" ")
        );
        let answer = transport.ask(&query).await?.unwrap_or_default();
        let found = serde_json::from_value::<HashMap<String, Value>>(answer["data"].clone());
        let Some(found) = found.ok().filter(|_| answer["errors"].is_null()) else {
            return Ok(None);
        };
        let edges = found.values().filter_map(|trace| trace["spans"]["edges"].as_array()).flatten();
        held.extend(
            edges.filter_map(|edge| edge["node"]["spanId"].as_str()?.parse::<SpanId>().ok()),
        );
    }
    Ok(Some(held))
}

/// Reads back the unconfirmed spans in the order sent, up to those that may still be in Phoenix's
/// queue, and queues the lost ones.
pub(crate) async fn confirm(
    transport: &Transport<'_>,
    ledger: &mut Ledger,
    tally: &mut Tally,
) -> Result<Option<Failure>> {
    loop {
        let spans = block_in_place(|| ledger.unconfirmed(SPANS_A_ROUND))?;
        let Some(next_in_line) = spans.first() else { return Ok(None) };
        let (traces, asked) = (Vec::from_iter(spans.iter().map(|span| span.trace)), now());
        let held = match spans_held(transport, &traces).await {
            Ok(held) => held,
            Err(failure) => return Ok(Some(failure)),
        };
        // A target that does not tell must be taken at its word.
        let is_held = |span: &Unconfirmed| held.as_ref().is_none_or(|held| held.contains(&span.id));
        let last_stored =
            if is_held(next_in_line) { asked } else { block_in_place(|| ledger.last_stored())? };
        let (mut closed, mut lost, mut dropped) = (Vec::new(), Vec::new(), 0);
        for span in &spans {
            let is_overdue = asked - span.last_sent.max(last_stored) > PATIENCE << span.losses;
            if is_held(span) {
                closed.push(span.id);
            } else if is_overdue && span.losses < MAX_LOSSES {
                lost.push(span.id);
            } else if is_overdue {
                closed.push(span.id);
                dropped += 1;
            }
        }
        block_in_place(|| ledger.note_read_back(&closed, &lost, last_stored))?;
        tally.spans_lost += lost.len() as i64;
        tally.spans_dropped += dropped;
        if dropped > 0 {
            let message = format!("it took {dropped} of the spans, and never stored them");
            block_in_place(|| ledger.note_error(&message, 0))?;
        }
        if closed.len() + lost.len() < spans.len() {
            return Ok(None);
        }
    }
}
