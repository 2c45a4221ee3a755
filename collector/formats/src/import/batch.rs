//! Gathering spans into encoded requests of a handy size.

use std::mem;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::{ResourceSpans, ScopeSpans, Span};
use prost::Message;

pub const BATCH_BYTES: usize = 4 << 20;

/// Encodes a request as parts of about [`BATCH_BYTES`] at most. Each is a request, and so are
/// several put end to end.
pub fn encode_in_parts(request: ExportTraceServiceRequest) -> impl Iterator<Item = Vec<u8>> {
    request
        .resource_spans
        .into_iter()
        .flat_map(split)
        .map(|group| ExportTraceServiceRequest { resource_spans: vec![group] }.encode_to_vec())
}

fn split(mut group: ResourceSpans) -> Box<dyn Iterator<Item = ResourceSpans>> {
    if group.encoded_len() <= BATCH_BYTES {
        return Box::new([group].into_iter());
    }
    let scopes = mem::take(&mut group.scope_spans).into_iter().flat_map(|mut scope| {
        runs(mem::take(&mut scope.spans)).map(move |spans| ScopeSpans { spans, ..scope.clone() })
    });
    Box::new(scopes.map(move |scope| ResourceSpans { scope_spans: vec![scope], ..group.clone() }))
}

fn runs(spans: Vec<Span>) -> impl Iterator<Item = Vec<Span>> {
    let mut spans = spans.into_iter().peekable();
    std::iter::from_fn(move || {
        let mut run = vec![spans.next()?];
        let mut bytes = run[0].encoded_len();
        while let Some(span) = spans.next_if(|span| bytes + span.encoded_len() <= BATCH_BYTES) {
            bytes += span.encoded_len();
            run.push(span);
        }
        Some(run)
    })
}
