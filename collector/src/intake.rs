//! The one way in. It needs no open store, so a collector takes spans from its first moment.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use parking_lot::{Mutex, RwLock};
use prost::Message;
use serde::{Deserialize, Serialize};
use swarm_index::Index;
use swarm_model::heartbeat::Heartbeat;
use swarm_model::time::Nanos;
use swarm_model::{Source, routine};
use swarm_store::{Batch, Envelope, Heartbeats, Inbox, Store};
use tokio::sync::Notify;

use crate::mask::Masker;
use crate::tokens::MAX_NAME_BYTES;
use crate::tombstones::Tombstones;
use crate::{MaskingKey, Metrics, Refusal, Result, Secrets};

/// How full the newest segment may get before it is flushed apart from upkeep, which is then busy.
const OVERDUE_FULLNESS: f64 = 1.25;

/// What became of the spans of one request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub accepted: u64,
    /// How many of those are log records.
    #[serde(default)]
    pub log_records: u64,
    pub rejected: u64,
    /// How many of those were purged or redacted before, which is no fault of the request.
    #[serde(default)]
    pub purged: u64,
    /// Why spans were rejected, or what was odd.
    pub message: String,
}

pub struct Intake {
    pub(crate) folder: PathBuf,
    masker: Masker,
    pub(crate) key: MaskingKey,
    /// What was mended since the last [`check`](Self::check), for a person.
    repairs: Mutex<Vec<String>>,
    /// Read-locked while a request is stored, so that a purge cannot miss its spans.
    pub(crate) tombstones: RwLock<Tombstones>,
    /// Where requests go until there is an `index`. A command that has the store open needs none.
    inbox: Option<Inbox>,
    index: OnceLock<Arc<Index>>,
    pub metrics: Metrics,
    /// Signalled when upkeep should not wait for its usual time.
    pub upkeep_due: Notify,
    /// Signalled when the store should be flushed without waiting for upkeep.
    pub flush_overdue: Notify,
}

impl Intake {
    pub fn new(folder: &Path, secrets: Secrets, inbox: Option<Inbox>) -> Result<Self> {
        let key = MaskingKey::load(folder)?;
        Ok(Self {
            folder: folder.to_owned(),
            masker: Masker::new(&key.text, secrets),
            repairs: Mutex::new(Vec::from_iter(key.loss.clone())),
            key,
            tombstones: RwLock::new(Tombstones::load(folder)?),
            inbox,
            index: OnceLock::new(),
            metrics: Metrics::default(),
            upkeep_due: Notify::new(),
            flush_overdue: Notify::new(),
        })
    }

    /// Stores an OTLP protobuf request, and blocks until its spans are on disk.
    pub fn ingest(
        &self,
        request: Bytes,
        sender: Option<&str>,
        source: Source,
        now: Nanos,
    ) -> std::result::Result<Receipt, Refusal> {
        let envelope = Envelope { sender: sender.map(str::to_owned), source, received: now };
        // First, because this checks the limits that make it safe to decode the request whole.
        let mut batch = Batch::new(request, envelope)?;
        let invalid = batch.rejected().clone();
        // Before the tombstones are looked at, since this may change a log record's id.
        if let Some(masker) = self.masker.for_request(&batch) {
            batch = edited(&batch, |request| masker.mask(request))?;
        }
        let tombstones = self.tombstones.read();
        let mut purged = 0;
        if tombstones.apply_to(&batch) {
            batch = edited(&batch, |request| {
                purged = tombstones.apply(&batch, request, &self.key.text)
            })?;
        }
        let why_purged = (purged > 0).then(|| "they were purged".into());
        let receipt = Receipt {
            accepted: batch.spans() as u64,
            log_records: batch.log_records() as u64,
            rejected: (invalid.count + purged) as u64,
            purged: purged as u64,
            message: invalid.first_cause.or(why_purged).unwrap_or_default(),
        };
        match (self.index.get(), &self.inbox) {
            (Some(index), _) => self.append(index.store(), batch),
            (None, Some(inbox)) => inbox.append(&batch),
            (None, None) => return Err(Refusal::Busy),
        }
        .map_err(Refusal::Storage)?;
        self.metrics.count_receipt(&receipt);
        Ok(receipt)
    }

    /// Keeps a heartbeat in place of its bot's last.
    pub fn hear(
        &self,
        mut heartbeat: Heartbeat,
        sender: Option<&str>,
        now: Nanos,
    ) -> std::result::Result<(), Refusal> {
        self.masker.mask_text(&mut heartbeat.bot);
        heartbeat.bot = sender.unwrap_or(heartbeat.bot.trim()).to_owned();
        for run in &mut heartbeat.routines {
            self.masker.mask_text(&mut run.name);
            run.name = routine::tidy_name(&run.name).unwrap_or_default();
        }
        let heartbeats = Heartbeats::new(&self.folder);
        let why_not = if !(1..=MAX_NAME_BYTES).contains(&heartbeat.bot.len()) {
            format!("a heartbeat needs an ingest token, or a `bot` of 1 to {MAX_NAME_BYTES} bytes")
        } else if sender.is_some()
            || heartbeats.has_room_for(&heartbeat.bot).map_err(Refusal::Heartbeat)?
        {
            return heartbeats.record(heartbeat, now).map_err(Refusal::Heartbeat);
        } else {
            format!("{} bots have heartbeats; any more need ingest tokens", Heartbeats::MAX_BOTS)
        };
        Err(Refusal::Malformed(why_not))
    }

    pub(crate) fn check(&self) -> Result<Vec<String>> {
        let mut repairs = self.tombstones.read().mend()?;
        repairs.extend(self.key.mend()?);
        repairs.append(&mut self.repairs.lock());
        Ok(repairs)
    }

    /// Changes a copy of the tombstones, so that no sender waits while they are saved. Only one
    /// purge may call it at a time.
    pub(crate) fn edit_tombstones(
        &self,
        edit: impl FnOnce(&mut Tombstones) -> Result<()>,
    ) -> Result<()> {
        let mut edited = self.tombstones.read().clone();
        edit(&mut edited)?;
        std::mem::swap(&mut *self.tombstones.write(), &mut edited);
        Ok(())
    }

    /// Sends requests to the store from now on, and moves there those that wait in its inbox.
    pub(crate) fn attach(&self, index: Arc<Index>) -> Result<()> {
        let mut tombstones = self.tombstones.write();
        // The command that had the store may have purged.
        *tombstones = Tombstones::load(&self.folder)?;
        match tombstones.mend() {
            Ok(repairs) => self.repairs.lock().extend(repairs),
            // A full disk must not keep the store from opening.
            Err(cause) => tracing::warn!(%cause, "cannot mend the lists of purged spans"),
        }
        let store = self.index.get_or_init(|| index).store();
        drop(tombstones);

        // A collector that was killed may have left some.
        let left_behind = match self.inbox.is_none() && !Inbox::files(&self.folder)?.is_empty() {
            true => Inbox::try_open(&self.folder, Default::default())?,
            false => None,
        };
        let Some(inbox) = self.inbox.as_ref().or(left_behind.as_ref()) else { return Ok(()) };
        let drained = inbox.drain(|batch| {
            let tombstones = self.tombstones.read();
            let vet = |request: &mut _| _ = tombstones.apply(&batch, request, &self.key.text);
            let vetted = tombstones.apply_to(&batch).then(|| edited(&batch, vet).ok());
            self.append(store, vetted.flatten().unwrap_or(batch))
        });
        // They are safe where they are, and a full disk must not keep the store from opening.
        if let Err(cause) = drained {
            tracing::warn!(%cause, "spans stay in the inbox until the store is next opened");
        }
        Ok(())
    }

    fn append(&self, store: &Store, batch: Batch) -> swarm_store::Result<()> {
        store.append(batch)?;
        match store.fullness() {
            OVERDUE_FULLNESS.. => self.flush_overdue.notify_one(),
            1.0.. => self.upkeep_due.notify_one(),
            _ => {}
        }
        Ok(())
    }
}

/// Decodes a request whole, which is slow, to change it.
fn edited(
    batch: &Batch,
    edit: impl FnOnce(&mut ExportTraceServiceRequest),
) -> std::result::Result<Batch, Refusal> {
    let mut request = ExportTraceServiceRequest::decode(batch.request().clone())
        .map_err(|cause| Refusal::Malformed(cause.to_string()))?;
    edit(&mut request);
    Ok(Batch::new(request.encode_to_vec().into(), batch.envelope().clone())?)
}
