//! The ids of purged spans, so that a resend cannot bring one back, and the redactions that go on.
//!
//! Nothing else records them, so each list is kept twice. Its copy ends in a checksum, is written
//! first, and is believed whenever it is intact.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use sha2::{Digest, Sha256};
use swarm_model::log::SentIds;
use swarm_model::{Head, Source, SpanId, TraceId};
use swarm_store::rows::Rows;
use swarm_store::{Batch, files};

use crate::purge::OngoingRedaction;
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
    pub ongoing: OngoingFile,
}

#[derive(Clone)]
pub(crate) struct TombstoneFile {
    path: PathBuf,
    ids: BTreeSet<Tombstone>,
}

#[derive(Clone)]
pub(crate) struct OngoingFile {
    path: PathBuf,
    all: Vec<OngoingRedaction>,
}

impl Tombstones {
    pub fn load(store: &Path) -> Result<Self> {
        let load = |name| TombstoneFile::load(store.join(name));
        let ongoing = OngoingFile::load(store.join("redacting"))?;
        Ok(Self { deleted: load("purged")?, redacted: load("redacted")?, ongoing })
    }

    /// Writes again the files that are damaged or missing, and says which. Only the process that
    /// has the store open may do so.
    pub fn mend(&self) -> Result<Vec<String>> {
        let Self { deleted, redacted, ongoing } = self;
        let repairs = [
            mend(&deleted.path, &deleted.to_bytes())?,
            mend(&redacted.path, &redacted.to_bytes())?,
            mend(&ongoing.path, &ongoing.to_bytes()?)?,
        ];
        Ok(repairs.into_iter().flatten().collect())
    }

    /// Whether [`apply`](Self::apply) may change a batch.
    pub fn apply_to(&self, batch: &Batch) -> bool {
        let Self { deleted, redacted, ongoing } = self;
        !(deleted.ids.is_empty() && redacted.ids.is_empty() && ongoing.all.is_empty()) && {
            let rows = batch.rows();
            (0..rows.count()).any(|row| {
                self.covers(&rows, row)
                    || ongoing.all.iter().any(|it| it.applies_to(&rows.head(row)))
            })
        }
    }

    /// Drops the purged spans from a batch's request, and carries on the redactions that apply to
    /// the rest. Returns how many spans were dropped.
    pub fn apply(
        &self,
        batch: &Batch,
        request: &mut ExportTraceServiceRequest,
        key: &str,
    ) -> usize {
        let rows = batch.rows();
        let (is_purged, mut dropped) = (spans_where(&rows, |row| self.covers(&rows, row)), 0);
        for scope in
            request.resource_spans.iter_mut().flat_map(|resource| &mut resource.scope_spans)
        {
            dropped += scope.spans.extract_if(.., |span| is_purged(span)).count();
        }
        for redaction in &self.ongoing.all {
            let is_chosen = spans_where(&rows, |row| redaction.applies_to(&rows.head(row)));
            redaction.apply(request, is_chosen, key);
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
        let bytes = load(&path)?;
        let ids = bytes.as_chunks().0.iter().map(|id| SpanId(u64::from_be_bytes(*id)));
        Ok(Self { ids: ids.tuples().collect(), path })
    }

    /// Once this returns, the tombstones survive power loss.
    pub fn add(&mut self, more: impl IntoIterator<Item = Tombstone>) -> Result<()> {
        self.ids.extend(more);
        save(&self.path, &self.to_bytes())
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

impl OngoingFile {
    fn load(path: PathBuf) -> Result<Self> {
        let bytes = load(&path)?;
        let all = serde_json::Deserializer::from_slice(&bytes).into_iter();
        Ok(Self { all: all.map_while(std::result::Result::ok).collect(), path })
    }

    /// Once this returns, the redaction survives power loss.
    pub fn add(&mut self, redaction: &OngoingRedaction) -> Result<()> {
        if !self.all.contains(redaction) {
            self.all.push(redaction.clone());
        }
        save(&self.path, &self.to_bytes()?)
    }

    /// One JSON object after another, so that an empty list is an empty file.
    fn to_bytes(&self) -> swarm_store::Result<Vec<u8>> {
        Ok(self.all.iter().map(serde_json::to_vec).flatten_ok().try_collect()?)
    }
}

/// A test for the spans of a request that were read as the chosen rows.
fn spans_where(rows: &Rows, is_chosen: impl Fn(usize) -> bool) -> impl Fn(&Span) -> bool {
    // A log record may be read with the ids of the span that it names.
    let chosen = (0..rows.count()).filter(|row| is_chosen(*row)).map(|row| rows.sent_ids(row));
    let chosen = BTreeSet::from_iter(chosen.map(|(trace, span, _)| (trace, span)));
    move |span| {
        let ids = TraceId::from_bytes(&span.trace_id).zip(SpanId::from_bytes(&span.span_id));
        ids.is_some_and(|ids| chosen.contains(&ids))
    }
}

fn load(list: &Path) -> Result<Vec<u8>> {
    read_copy(list)?.map_or_else(|| read(list), Ok)
}

fn save(list: &Path, bytes: &[u8]) -> Result<()> {
    let (sealed, copy) = ([bytes, &Sha256::digest(bytes)[..]].concat(), copy_path(list));
    files::replace(&copy, &sealed).map_err(Error::at(&copy))?;
    files::replace(list, bytes).map_err(Error::at(list))
}

fn mend(list: &Path, bytes: &[u8]) -> Result<Option<String>> {
    let is_intact = read(list)? == bytes;
    if !is_intact || read_copy(list)?.unwrap_or_default() != bytes {
        save(list, bytes)?;
    }
    let repair = format!("wrote {} again, since it was damaged or missing", list.display());
    Ok((!is_intact).then_some(repair).inspect(|repair| tracing::warn!("{repair}")))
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
