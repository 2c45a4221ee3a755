//! Turns an OTLP request into rows and pieces, before any lock is taken.

mod body_writer;

use std::ops::Range;

use arrow::array::RecordBatch;
use bytes::Bytes;
use swarm_model::Source;
use swarm_model::dialect::Origin;
use swarm_model::time::Nanos;
use swarm_model::wire::{self, SpanReader, WireError};

use self::body_writer::BodyWriter;
use crate::pieces::Piece;
use crate::record::AsSent;
use crate::rows::{Remainder, RowsBuilder};

/// The most spans that one request may hold.
pub const MAX_SPANS: usize = 250_000;

/// The most values, and bytes of resources and scopes, that the spans of one request may hold.
/// A few bytes on the wire can stand for far more of either.
const MAX_VALUES: usize = 4_000_000;
const MAX_SHARED_BYTES: usize = 1 << 30;
/// A resource or a scope takes as much memory as this many values.
const GROUP_VALUES: usize = 4;

/// What the collector knows about a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub sender: Option<String>,
    pub source: Source,
    pub received: Nanos,
}

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("a request may hold at most {MAX_SPANS} spans")]
    TooManySpans,
    #[error("a request may hold at most {MAX_VALUES} values")]
    TooManyValues,
    #[error("a request's resources and scopes, counted for each span, may be at most 1 GiB")]
    TooMuchShared,
}

/// The spans of a request that cannot be stored.
#[derive(Clone, Debug, Default)]
pub struct Rejected {
    pub count: usize,
    pub first_cause: Option<String>,
}

/// A long piece's place in a request. Runs with one `hash` are the same bytes.
pub struct Run {
    pub hash: u128,
    pub bytes: Range<usize>,
}

/// Rows whose references are positions in `pieces`.
pub(crate) struct Packed {
    pub rows: RecordBatch,
    pub pieces: Vec<Piece>,
    pub runs: Vec<Run>,
    pub repeated_attributes: Vec<Range<usize>>,
    pub rejected: Rejected,
    pub request_bytes: usize,
    pub log_records: usize,
}

/// What a request may hold.
struct Limits {
    spans: usize,
    values: usize,
    shared_bytes: usize,
}

/// Packs a request that has just arrived.
pub(crate) fn pack(request: &Bytes, envelope: &Envelope) -> Result<Packed, PackError> {
    let limits = Limits { spans: MAX_SPANS, values: MAX_VALUES, shared_bytes: MAX_SHARED_BYTES };
    pack_within(&limits, request, envelope)
}

/// Packs a request that was once acknowledged. Today's limits may be stricter, and do not apply.
pub(crate) fn pack_stored(request: &Bytes, envelope: &Envelope) -> Result<Packed, PackError> {
    let limits = Limits { spans: usize::MAX, values: usize::MAX, shared_bytes: usize::MAX };
    pack_within(&limits, request, envelope)
}

fn pack_within(limits: &Limits, request: &Bytes, envelope: &Envelope) -> Result<Packed, PackError> {
    let mut rows = RowsBuilder::for_request_of(request.len());
    let mut body = BodyWriter::new(request);
    let mut spans = SpanReader::for_request(request);
    let mut rejected = Rejected::default();
    let (mut values, mut shared_bytes, mut log_records) = (0, 0, 0);
    let mut count = |more| {
        values += more;
        if values > limits.values { Err(PackError::TooManyValues) } else { Ok(()) }
    };
    for resource in wire::resources(request) {
        let resource = resource?;
        count(GROUP_VALUES + resource.values)?;
        let origin = Origin::new(envelope.sender.as_deref(), envelope.source, &resource.attributes);
        let resource_piece = body.shared(|body| body.object(&resource.attributes));
        for scope in resource.scopes() {
            let scope = scope?;
            count(GROUP_VALUES + scope.values)?;
            let origin = origin.in_scope(scope.name);
            let scope_piece = body.shared(|body| body.scope(&scope));
            for span in scope.spans() {
                let span = spans.read(span?)?;
                if rows.len() + rejected.count == limits.spans {
                    return Err(PackError::TooManySpans);
                }
                count(span.values)?;
                shared_bytes += [resource_piece, scope_piece]
                    .map(|at| body.pieces[at as usize].bytes.len())
                    .iter()
                    .sum::<usize>();
                if shared_bytes > limits.shared_bytes {
                    return Err(PackError::TooMuchShared);
                }
                match origin.head(span) {
                    Ok(head) => {
                        body.span([resource_piece, scope_piece], span);
                        let as_sent = AsSent::where_different(span, &head);
                        let remainder = Remainder {
                            received: envelope.received,
                            as_sent: as_sent.as_deref(),
                            body: &body.json,
                            pieces: &body.references,
                        };
                        rows.push(&head, &remainder);
                        log_records += usize::from(head.source == Source::Log);
                    }
                    Err(cause) => {
                        rejected.count += 1;
                        rejected.first_cause.get_or_insert_with(|| cause.to_string());
                    }
                }
            }
        }
    }
    body.runs.sort_unstable_by_key(|run| run.bytes.start);
    let BodyWriter { pieces, runs, .. } = body;
    Ok(Packed {
        rows: rows.finish(),
        pieces,
        runs,
        repeated_attributes: spans.catalog.into_repeats(),
        rejected,
        request_bytes: request.len(),
        log_records,
    })
}
