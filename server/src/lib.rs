//! The running process, its operator API and that API's client.
//!
//! One process has a store open at a time. A [`Client`] goes through that process if there is one,
//! and otherwise opens the store and serves the same API to itself, so that each request is
//! answered by the same code either way.

mod access;
mod alerts;
mod api;
mod client;
mod discovery;
mod exports;
mod listen;
mod node;
mod place;
mod server;
pub mod settings;
mod shared;
mod status;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

pub use swarm_collector::{Purge, Receipt};
pub use swarm_query::TreeFilter;
pub use swarm_query::sql::Format;

pub use crate::api::Listing;
pub use crate::client::Client;
pub use crate::discovery::{dashboard_url, withdraw};
pub use crate::exports::Exports;
pub use crate::place::Place;
pub use crate::server::{Addresses, Server};
pub use crate::settings::{Listen, Settings};
pub use crate::status::{BotStatus, Status};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "port {} is already in use\n\
         hint: stop the other collector, or choose another address with --{flag}",
        address.port()
    )]
    PortInUse { address: SocketAddr, flag: &'static str },
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("{0}")]
    Setting(String),
    #[error("the collector at {url} does not answer\nhint: {hint}")]
    Unreachable { url: String, hint: &'static str },
    #[error(
        "some of those spans are still with {0}, which is stopped, cut off or busy deleting\n\
         hint: they go once `swarm collect --store` runs on its folder; --dry-run counts what is left"
    )]
    PurgePending(String),
    #[error(
        "the newest spans are not in the shared store: {0}\n\
         hint: they are safe here, and `swarm collect --store` publishes them"
    )]
    Unpublished(String),
    /// What the API said went wrong.
    #[error("{0}")]
    Refused(String),
    #[error("the collector's answer cannot be read: {0}\nhint: is it the same version of swarm?")]
    Answer(serde_json::Error),
    #[error(transparent)]
    Bucket(#[from] swarm_bucket::Error),
    #[error(transparent)]
    Store(#[from] swarm_store::Error),
    #[error(transparent)]
    Index(#[from] swarm_index::Error),
    #[error(transparent)]
    Collector(#[from] swarm_collector::Error),
    #[error(transparent)]
    Query(#[from] swarm_query::Error),
    #[error(transparent)]
    Export(#[from] swarm_export::Error),
}

impl Error {
    fn file<E: ToString>(path: impl Into<PathBuf>) -> impl FnOnce(E) -> Self {
        |cause| Self::File { path: path.into(), cause: cause.to_string() }
    }
}

/// Runs blocking work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
