//! The ids of purged spans, so that a resend cannot bring one back.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use swarm_model::dialect::TRACE_ID_GUESSED;
use swarm_model::{Head, SpanId, TraceId};
use swarm_store::{Batch, files};

use crate::{Error, Result};

/// Stands for any trace, where the purged span's was only a guess.
const ANY_TRACE: SpanId = SpanId(0);

/// A span id, and the tail of its trace id.
pub(crate) type Tombstone = (SpanId, SpanId);

pub(crate) fn tombstone(span: &Head<&str>) -> Tombstone {
    (span.span_id, if span.trace_id_guessed { ANY_TRACE } else { span.trace_id.tail() })
}

pub(crate) struct Tombstones {
    pub deleted: TombstoneFile,
    /// Spans that are still stored, without some of their text.
    pub redacted: TombstoneFile,
}

#[derive(Clone)]
pub(crate) struct TombstoneFile {
    path: PathBuf,
    ids: BTreeSet<Tombstone>,
}

impl Tombstones {
    pub fn load(store: &Path) -> Result<Self> {
        let load = |name| TombstoneFile::load(store.join(name));
        Ok(Self { deleted: load("purged")?, redacted: load("redacted")? })
    }

    pub fn cover_any(&self, batch: &Batch) -> bool {
        !(self.deleted.ids.is_empty() && self.redacted.ids.is_empty()) && {
            let rows = batch.rows();
            (0..rows.count()).any(|row| self.covers(tombstone(&rows.head(row))))
        }
    }

    /// Returns how many spans were dropped.
    pub fn drop_covered(&self, request: &mut ExportTraceServiceRequest) -> usize {
        let mut dropped = 0;
        for scope in
            request.resource_spans.iter_mut().flat_map(|resource| &mut resource.scope_spans)
        {
            scope.spans.retain(|span| {
                let is_guess =
                    span.attributes.iter().any(|attribute| attribute.key == TRACE_ID_GUESSED);
                let trace = TraceId::from_bytes(&span.trace_id)
                    .filter(|_| !is_guess)
                    .map_or(ANY_TRACE, TraceId::tail);
                let is_purged =
                    SpanId::from_bytes(&span.span_id).is_some_and(|id| self.covers((id, trace)));
                dropped += usize::from(is_purged);
                !is_purged
            });
        }
        dropped
    }

    fn covers(&self, span: Tombstone) -> bool {
        self.deleted.covers(span) || self.redacted.covers(span)
    }
}

impl TombstoneFile {
    fn load(path: PathBuf) -> Result<Self> {
        let bytes = files::read_if_present(&path).map_err(Error::at(&path))?.unwrap_or_default();
        let ids = bytes.as_chunks().0.iter().map(|id| SpanId(u64::from_be_bytes(*id)));
        Ok(Self { ids: ids.tuples().collect(), path })
    }

    /// Once this returns, the tombstones survive power loss.
    pub fn add(&mut self, more: impl IntoIterator<Item = Tombstone>) -> Result<()> {
        self.ids.extend(more);
        let bytes = self.ids.iter().flat_map(|(span, trace)| [span.to_bytes(), trace.to_bytes()]);
        files::replace(&self.path, Vec::from_iter(bytes).as_flattened())
            .map_err(Error::at(&self.path))
    }

    pub fn covers(&self, (span, trace): Tombstone) -> bool {
        let mut with_span_id = self.ids.range((span, ANY_TRACE)..=(span, SpanId(u64::MAX)));
        with_span_id.any(|(_, purged)| trace == ANY_TRACE || [ANY_TRACE, trace].contains(purged))
    }
}
