//! Receives, masks and stores spans.
//!
//! Every way in ends in [`Collector::ingest`], so the promises are kept in one place: secrets are
//! masked before the first write, an acknowledged span is on disk, and a refusal is counted.

mod mask;
mod metrics;
mod purge;
pub mod receive;
mod refusal;
mod tokens;
mod tombstones;
mod upkeep;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use parking_lot::{Mutex, RwLock};
use prost::Message;
use serde::{Deserialize, Serialize};
use swarm_index::Index;
use swarm_model::Source;
use swarm_model::time::Nanos;
use swarm_store::{Batch, Envelope};
use tokio::sync::Notify;

pub use crate::mask::{SecretFinder, Secrets};
pub use crate::metrics::Metrics;
pub use crate::purge::{Order, Purge};
pub use crate::refusal::Refusal;
pub use crate::tokens::{Tokens, stored_secret};
pub use crate::upkeep::{Retention, VIEWS, bytes_in};

use crate::mask::Masker;
use crate::tombstones::Tombstones;
use crate::upkeep::Schedule;

/// The largest request, as sent and once unpacked.
pub const MAX_REQUEST_BYTES: usize = 64 << 20;

pub const MASKING_KEY_FILE: &str = "masking-key";

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Index(#[from] swarm_index::Error),
    #[error(transparent)]
    Store(#[from] swarm_store::Error),
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    BadInput(String),
}

impl Error {
    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}

/// What became of the spans of one request.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Receipt {
    pub accepted: u64,
    pub rejected: u64,
    /// Why spans were rejected, or what was odd.
    pub message: String,
}

pub struct Collector {
    index: Arc<Index>,
    masker: Masker,
    tombstones: RwLock<Tombstones>,
    retention: Retention,
    schedule: Mutex<Schedule>,
    pub metrics: Metrics,
    /// Signalled when [`upkeep`](Self::upkeep) should not wait for its usual time.
    pub upkeep_due: Notify,
}

impl Collector {
    pub fn new(index: Arc<Index>, secrets: Secrets, retention: Retention) -> Result<Self> {
        let folder = index.store().folder();
        Ok(Self {
            masker: Masker::new(&stored_secret(&folder.join(MASKING_KEY_FILE))?, secrets),
            tombstones: RwLock::new(Tombstones::load(folder)?),
            retention,
            schedule: Mutex::default(),
            metrics: Metrics::default(),
            upkeep_due: Notify::new(),
            index,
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
        self.let_upkeep_catch_up();
        let envelope = || Envelope { sender: sender.map(str::to_owned), source, received: now };
        // First, because this checks the limits that make it safe to decode the request whole.
        let mut batch = Batch::new(request.clone(), envelope())?;
        // Held until the spans are stored, so that a purge cannot miss them.
        let tombstones = self.tombstones.read();
        let mut purged = 0;
        if self.masker.may_apply_to(&request, batch.runs()) || tombstones.cover_any(&batch) {
            let mut decoded = ExportTraceServiceRequest::decode(request)
                .map_err(|cause| Refusal::Malformed(cause.to_string()))?;
            purged = tombstones.drop_covered(&mut decoded);
            self.masker.mask_request(&mut decoded);
            batch = Batch::new(decoded.encode_to_vec().into(), envelope())?;
        }
        let rejected = batch.rejected();
        let receipt = Receipt {
            accepted: batch.spans() as u64,
            rejected: (rejected.count + purged) as u64,
            message: rejected
                .first_cause
                .clone()
                .or((purged > 0).then(|| "they were purged".into()))
                .unwrap_or_default(),
        };
        self.index.store().append(batch).map_err(Refusal::Storage)?;
        self.metrics.count_receipt(&receipt);
        if self.index.store().is_full() {
            self.upkeep_due.notify_one();
        }
        Ok(receipt)
    }
}
