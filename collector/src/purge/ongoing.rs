//! A redaction goes on in the traces that had not ended, and in the sessions of transcripts.
//!
//! Their open spans must be let end, so cannot be rejected. And a transcript that has grown repeats
//! its earlier lines in new spans: a prompt is also the input of the next model call.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde::{Deserialize, Serialize};
use swarm_model::{Head, Source, SpanId, TraceId};
use swarm_store::Seq;
use xxhash_rust::xxh3::xxh3_64;

use super::fingerprint::Fingerprint;
use super::redact::Redactor;
use super::{HEADS_AT_ONCE, Order, needle};
use crate::{Collector, Result};

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct OngoingRedaction {
    text: Fingerprint,
    #[serde(flatten)]
    growing: Growing,
}

/// The traces and sessions that may get more spans.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Growing {
    traces: BTreeSet<TraceId>,
    /// The open spans whose trace id was a guess, and so may change. Also those that only another
    /// collector holds, since they may be sent here again.
    spans: BTreeSet<SpanId>,
    /// Hashes of the transcripts' session ids. Any transcript may grow, even one whose turn has ended.
    sessions: BTreeSet<u64>,
}

impl Growing {
    pub(super) fn with(mut self, other: &Self) -> Self {
        self.traces.extend(&other.traces);
        self.spans.extend(&other.spans);
        self.sessions.extend(&other.sessions);
        self
    }
}

impl OngoingRedaction {
    /// Nothing, if no more spans can come.
    pub(super) fn new(text: &str, key: &str, growing: Growing) -> Option<Self> {
        (growing != Growing::default()).then(|| Self { text: Fingerprint::new(text, key), growing })
    }

    pub fn applies_to(&self, span: &Head<&str>) -> bool {
        let Growing { traces, spans, sessions } = &self.growing;
        let mut ids = span.parent_span_id.into_iter().chain([span.span_id]);
        traces.contains(&span.trace_id)
            || ids.any(|id| spans.contains(&id))
            || transcribed_session(span).is_some_and(|session| sessions.contains(&session))
    }

    pub fn apply(
        &self,
        request: &mut ExportTraceServiceRequest,
        is_chosen: impl Fn(&Span) -> bool,
        key: &str,
    ) {
        let recognised = OnceCell::new();
        let needle_for = |text: &[u8]| {
            recognised.get().or_else(|| {
                let needle = needle(&self.text.find_in(text, key)?).ok()?;
                Some(recognised.get_or_init(|| needle))
            })
        };
        Redactor(&needle_for).request(request, is_chosen);
    }
}

fn transcribed_session(span: &Head<&str>) -> Option<u64> {
    span.session_id.filter(|_| span.source == Source::Transcript).map(|id| xxh3_64(id.as_bytes()))
}

impl Collector {
    /// What may still grow, of the traces and sessions that an order's spans here belong to.
    pub fn growing(&self, order: &Order) -> Result<Growing> {
        let (mut traces, mut sessions) = (HashSet::default(), BTreeSet::new());
        let mut absent = HashSet::from_iter(order.0.values().flatten().map(|(span, _)| *span));
        self.each_head(&self.holdings(order)?, |span| {
            absent.remove(&span.span_id);
            traces.insert(span.trace_id);
            sessions.extend(transcribed_session(&span));
        })?;
        let (mut open, mut ended) = (HashMap::default(), HashSet::default());
        self.each_head(&self.records_where(|span| traces.contains(&span.trace_id))?, |span| {
            if span.is_open() {
                open.insert((span.trace_id, span.span_id), span.trace_id_guessed);
            } else if span.source != Source::Log {
                ended.insert((span.trace_id, span.span_id));
            }
        })?;
        open.retain(|ids, _| !ended.contains(ids));
        let guessed = open.iter().filter(|(_, is_guess)| **is_guess).map(|(ids, _)| ids.1);
        Ok(Growing {
            sessions,
            traces: open.keys().map(|(trace, _)| *trace).collect(),
            spans: guessed.chain(absent).collect(),
        })
    }

    fn each_head(&self, records: &[Seq], mut visit: impl FnMut(Head<&str>)) -> Result<()> {
        for records in records.chunks(HEADS_AT_ONCE) {
            self.index.store().snapshot().heads(records)?.iter().for_each(|(_, head)| visit(head));
        }
        Ok(())
    }
}
