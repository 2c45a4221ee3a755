//! The ids of purged spans, so that a resend cannot bring one back.
//!
//! Nothing else records them, so each list is kept twice. Its copy ends in a checksum, is written
//! first, and is believed whenever it is intact.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use sha2::{Digest, Sha256};
use swarm_model::log::SentIds;
use swarm_model::{Head, Source, SpanId, TraceId};
use swarm_store::rows::Rows;
use swarm_store::{Batch, files};

use crate::{Error, Result};

/// Stands for any trace, where the purged span's was only a guess.
const ANY_TRACE: SpanId = SpanId(0);

const CHECKSUM_BYTES: usize = 32;

/// A span id, and the tail of its trace id.
pub(crate) type Tombstone = (SpanId, SpanId);

pub(crate) fn tombstone(span: &Head<&str>) -> Tombstone {
    (span.span_id, if span.trace_id_guessed { ANY_TRACE } else { span.trace_id.tail() })
}

/// Covers one log record, and not the span whose ids it may be read with.
pub(crate) fn tombstone_of_log((trace, own, _): SentIds) -> Tombstone {
    (own, trace.tail())
}

#[derive(Clone)]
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

    /// Writes again the files that are damaged or missing, and says which. Only the process that
    /// has the store open may do so.
    pub fn mend(&self) -> Result<Vec<String>> {
        [&self.deleted, &self.redacted].into_iter().filter_map(|it| it.mend().transpose()).collect()
    }

    pub fn cover_any(&self, batch: &Batch) -> bool {
        !(self.deleted.ids.is_empty() && self.redacted.ids.is_empty()) && {
            let rows = batch.rows();
            (0..rows.count()).any(|row| self.covers(&rows, row))
        }
    }

    /// Drops them from a batch's request, and returns how many spans that was.
    pub fn drop_covered(&self, batch: &Batch, request: &mut ExportTraceServiceRequest) -> usize {
        let rows = batch.rows();
        let covered = (0..rows.count()).filter(|row| self.covers(&rows, *row));
        // A log record may be read with the ids of the span that it names.
        let covered = covered.map(|row| rows.sent_ids(row)).map(|(trace, span, _)| (trace, span));
        let covered = BTreeSet::from_iter(covered);
        let mut dropped = 0;
        for scope in
            request.resource_spans.iter_mut().flat_map(|resource| &mut resource.scope_spans)
        {
            scope.spans.retain(|span| {
                let ids =
                    TraceId::from_bytes(&span.trace_id).zip(SpanId::from_bytes(&span.span_id));
                let is_purged = ids.is_some_and(|ids| covered.contains(&ids));
                dropped += usize::from(is_purged);
                !is_purged
            });
        }
        dropped
    }

    fn covers(&self, rows: &Rows, row: usize) -> bool {
        let head = rows.head(row);
        self.deleted.covers(tombstone(&head))
            || self.redacted.covers(tombstone(&head))
            || head.source == Source::Log
                && self.redacted.covers(tombstone_of_log(rows.sent_ids(row)))
    }
}

impl TombstoneFile {
    fn load(path: PathBuf) -> Result<Self> {
        let bytes = match read_copy(&path)? {
            Some(bytes) => bytes,
            None => read(&path)?,
        };
        let ids = bytes.as_chunks().0.iter().map(|id| SpanId(u64::from_be_bytes(*id)));
        Ok(Self { ids: ids.tuples().collect(), path })
    }

    /// Once this returns, the tombstones survive power loss.
    pub fn add(&mut self, more: impl IntoIterator<Item = Tombstone>) -> Result<()> {
        self.ids.extend(more);
        self.save()
    }

    fn mend(&self) -> Result<Option<String>> {
        let bytes = self.to_bytes();
        let is_intact = read(&self.path)? == bytes;
        if !is_intact || read_copy(&self.path)?.unwrap_or_default() != bytes {
            self.save()?;
        }
        let repair =
            format!("wrote {} again, since it was damaged or missing", self.path.display());
        Ok((!is_intact).then_some(repair).inspect(|repair| tracing::warn!("{repair}")))
    }

    fn save(&self) -> Result<()> {
        let (bytes, copy) = (self.to_bytes(), copy_path(&self.path));
        let sealed = [&bytes[..], &Sha256::digest(&bytes)[..]].concat();
        files::replace(&copy, &sealed).map_err(Error::at(&copy))?;
        files::replace(&self.path, &bytes).map_err(Error::at(&self.path))
    }

    fn to_bytes(&self) -> Vec<u8> {
        let ids = self.ids.iter().flat_map(|(span, trace)| [span.to_bytes(), trace.to_bytes()]);
        ids.flatten().collect()
    }

    pub fn covers(&self, (span, trace): Tombstone) -> bool {
        let mut with_span_id = self.ids.range((span, ANY_TRACE)..=(span, SpanId(u64::MAX)));
        with_span_id.any(|(_, purged)| trace == ANY_TRACE || [ANY_TRACE, trace].contains(purged))
    }
}

/// A file that is missing counts as empty.
fn read(path: &Path) -> Result<Vec<u8>> {
    Ok(files::read_if_present(path).map_err(Error::at(path))?.unwrap_or_default())
}

/// What the copy of a list holds, if it is there and intact.
fn read_copy(list: &Path) -> Result<Option<Vec<u8>>> {
    let mut bytes = read(&copy_path(list))?;
    let checksum = bytes.split_off(bytes.len().saturating_sub(CHECKSUM_BYTES));
    Ok((checksum[..] == Sha256::digest(&bytes)[..]).then_some(bytes))
}

fn copy_path(list: &Path) -> PathBuf {
    list.with_extension("copy")
}
