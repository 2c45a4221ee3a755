//! Sends whole trees to other tracing tools.
//!
//! ```text
//! changed trees ─settle→ nodes ─place→ ids ─encode→ OTLP ─deliver→ target
//! ```
//!
//! Targets keep the first copy of a span id for good. So a span's trace and parent are recorded
//! before it is first sent and never change, parents go before their children, and a tree leaves
//! the queue only once the target has taken all of it.

pub mod atif;
mod counting;
mod deliver;
mod encode;
mod exporter;
mod gather;
mod job;
mod ledger;
mod node;
mod placement;
mod read_back;
mod settle;
mod target;
mod transport;

use rusqlite::ErrorCode;
use swarm_model::error::{Diagnosis, ErrorKind};

pub use crate::exporter::Exporter;
pub use crate::job::{Failure, Job, Obstacle, Step, Tally, backoff};
pub use crate::ledger::TargetStatus;
pub use crate::settle::Patience;
pub use crate::target::{Dialect, Target};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the {0} endpoint is not a URL")]
    Endpoint(Dialect),
    #[error("a key or header for {0} has a character that HTTP does not allow")]
    Header(Dialect),
    #[error("{file}: {0}", file = ledger::FILE_NAME)]
    Ledger(String),
    #[error("{} is damaged", ledger::FILE_NAME)]
    DamagedLedger,
    #[error(
        "its turns nest more than {} deep, which readers of ATIF cannot follow",
        atif::MAX_DEPTH
    )]
    TooDeep,
    #[error(transparent)]
    Query(#[from] swarm_query::Error),
}

impl Error {
    fn ledger(cause: impl ToString) -> Self {
        Self::Ledger(cause.to_string())
    }
}

impl Diagnosis for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Endpoint(_) | Self::Header(_) => ErrorKind::Input,
            Self::Ledger(_) | Self::DamagedLedger => ErrorKind::Storage,
            Self::TooDeep => ErrorKind::Limit,
            Self::Query(cause) => cause.kind(),
        }
    }

    fn hints(&self) -> Vec<String> {
        match self {
            Self::Endpoint(_) => vec!["write one such as http://localhost:6006".into()],
            Self::Query(cause) => cause.hints(),
            _ => Vec::new(),
        }
    }
}

impl From<rusqlite::Error> for Error {
    fn from(cause: rusqlite::Error) -> Self {
        match cause.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Self::DamagedLedger,
            _ => Self::ledger(cause),
        }
    }
}
