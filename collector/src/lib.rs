//! Receives, masks and stores spans.
//!
//! Every way in ends in [`Intake::ingest`], so the promises are kept in one place: secrets are
//! masked before the first write, an acknowledged span is on disk, and a refusal is counted.

pub mod ballast;
mod intake;
mod mask;
mod masking_key;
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

use parking_lot::Mutex;
use swarm_index::Index;
use swarm_model::error::{Diagnosis, ErrorKind};

pub use swarm_store::Heartbeats;

pub use crate::intake::{Intake, Receipt};
pub use crate::mask::{SecretFinder, Secrets, without_secrets};
pub use crate::masking_key::MaskingKey;
pub use crate::metrics::Metrics;
pub use crate::purge::{Growing, Order, Purge};
pub use crate::refusal::Refusal;
pub use crate::tokens::{Tokens, stored_secret};
pub use crate::upkeep::{Retention, VIEWS, bytes_in};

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

impl Diagnosis for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Store(cause) => cause.kind(),
            Self::Index(_) | Self::Io { .. } => ErrorKind::Storage,
            Self::BadInput(_) => ErrorKind::Input,
        }
    }

    fn hints(&self) -> Vec<String> {
        match self {
            Self::Store(cause) => cause.hints(),
            Self::Index(cause) => cause.hints(),
            _ => Vec::new(),
        }
    }
}

/// Looks after an open store: its upkeep, its retention and its purges.
pub struct Collector {
    index: Arc<Index>,
    pub intake: Arc<Intake>,
    retention: Retention,
    schedule: Mutex<Schedule>,
    /// Held while a purge changes the store.
    purging: Mutex<()>,
}

impl Collector {
    /// From now on, what `intake` takes goes to the store, as does what it took before.
    pub fn new(index: Arc<Index>, intake: Arc<Intake>, retention: Retention) -> Result<Self> {
        intake.attach(index.clone())?;
        let collector = Self {
            index,
            intake,
            retention,
            schedule: Mutex::default(),
            purging: Mutex::default(),
        };
        collector.vet_restored_records()?;
        // The store must open even so, and the next purge or start tries again.
        if let Err(cause) = collector.finish_purge() {
            tracing::warn!(%cause, "an interrupted purge is still half done");
        }
        Ok(collector)
    }

    /// Mends the masking key and the lists of purged spans. Returns what was done to them since
    /// the store was opened or last checked, for a person.
    pub fn check(&self) -> Result<Vec<String>> {
        let _purging = self.purging.lock();
        self.intake.check()
    }
}
