//! Asks Phoenix which spans it holds.
//!
//! Phoenix answers a request before it stores it, and loses its queue when it stops. So a span that
//! it took stays unconfirmed until it is seen there, and is sent again if it does not appear.

use foldhash::HashSet;
use itertools::Itertools;
use serde_json::Value;
use swarm_model::text::one_line;
use swarm_model::time::{Nanos, SECOND, now};
use swarm_model::{SpanId, TraceId};
use tokio::task::block_in_place;

use crate::ledger::{Ledger, Unconfirmed};
use crate::transport::Transport;
use crate::{Failure, Result, Tally};

/// Phoenix allows a query 50 aliases, and a page 1,000 items. The query must also fit in a URL.
const TRACES_A_QUERY: usize = 30;
const SPANS_A_PAGE: usize = 1000;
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
    // Each trace with the cursor of its next page.
    let mut pages = Vec::from_iter(traces.iter().unique().map(|trace| (*trace, Value::Null)));
    let mut held = HashSet::default();
    while !pages.is_empty() {
        let asked = pages.split_off(pages.len().saturating_sub(TRACES_A_QUERY));
        let Some(answer) = transport.ask(&query_for(&asked)).await? else { return Ok(None) };
        if let Some(cause) = answer["errors"][0]["message"].as_str() {
            tracing::warn!(cause = one_line(cause, 300), "cannot check what Phoenix has stored");
        }
        if !answer["data"].is_object() || !answer["errors"].is_null() {
            return Ok(None);
        }
        for (at, (trace, cursor)) in asked.into_iter().enumerate() {
            let spans = &answer["data"][format!("t{at}")]["spans"];
            let edges = spans["edges"].as_array().into_iter().flatten();
            held.extend(
                edges.filter_map(|edge| edge["node"]["spanId"].as_str()?.parse::<SpanId>().ok()),
            );
            let page = &spans["pageInfo"];
            if page["hasNextPage"] == true && page["endCursor"] != cursor {
                pages.push((trace, page["endCursor"].clone()));
            }
        }
    }
    Ok(Some(held))
}

fn query_for(pages: &[(TraceId, Value)]) -> String {
    let fields = pages.iter().enumerate().map(|(at, (trace, cursor))| {
        let after = if cursor.is_null() { String::new() } else { format!(",after:{cursor}") };
        format!(r#"t{at}:getTraceByOtelId(traceId:"{trace}"){{spans(first:{SPANS_A_PAGE}{after}){{...page}}}}"#)
    });
    let page =
        "fragment page on SpanConnection{edges{node{spanId}} pageInfo{hasNextPage endCursor}}";
    format!("{{{}}} {page}", fields.format(" "))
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
