//! The running process, its operator API and that API's client.
//!
//! One process has a store open at a time. A [`Client`] goes through that process if there is one,
//! and otherwise opens the store and serves the same API to itself, so that each request is
//! answered by the same code either way.

mod access;
mod alerts;
mod api;
mod client;
mod connections;
mod discovery;
mod error;
mod exports;
mod insights;
mod jobs;
mod listen;
mod location;
mod maintenance;
mod metrics;
mod node;
mod server;
pub mod settings;
mod shared;
mod status;
mod streaming;
mod tls;

pub use swarm_collector::{Purge, Receipt};
pub use swarm_query::TreeFilter;
pub use swarm_query::sql::Format;

pub use crate::alerts::WebhookStatus;
pub use crate::api::TreeList;
pub use crate::client::Client;
pub use crate::discovery::{dashboard_url, is_served, withdraw};
pub use crate::error::{Error, Result};
pub use crate::exports::{Exports, own_name};
pub use crate::location::Location;
pub use crate::maintenance::BeyondPurge;
pub use crate::server::{Addresses, STOP_TIMEOUT, Server};
pub use crate::settings::{Destination, Listen, Settings};
pub use crate::status::{BotStatus, Status};
pub use crate::streaming::Download;

/// Runs blocking work off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
