//! A store's part in a shared one: it either publishes to that, or is a view of it.

mod publishing;
mod purging;
mod retrying;
mod team;
mod viewing;

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use swarm_bucket::Bucket;
use swarm_model::time::{SECOND, now};
use tokio::sync::watch;

use self::publishing::Publishing;
pub(crate) use self::retrying::retrying;
pub(crate) use self::team::TeamSettings;
use self::viewing::Viewing;
use crate::location::Role;
use crate::node::{Node, to_the_end};
use crate::{Location, Result};

const EXCHANGE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) enum Sharing {
    None,
    Publishing(Arc<Publishing>),
    Viewing(Arc<Viewing>),
}

impl Sharing {
    /// Call it before the store's masking key is read, since a shared store has one for all.
    pub async fn join(location: &Location) -> Result<()> {
        match &location.role {
            Role::Publisher(address) => {
                publishing::join(&Bucket::open(address)?, &location.data).await
            }
            Role::Alone | Role::View(_) => Ok(()),
        }
    }

    /// The caller holds the store's lock. Also returns the settings to stitch and price with.
    pub async fn begin(location: &Location, own: TeamSettings) -> Result<(Self, TeamSettings)> {
        Ok(match &location.role {
            Role::Alone => (Self::None, own),
            Role::Publisher(address) => {
                let publishing = Publishing::begin(Bucket::open(address)?, &location.data)?;
                (Self::Publishing(publishing.into()), own)
            }
            Role::View(address) => {
                let viewing = Viewing::begin(Bucket::open(address)?, location, own).await?;
                let in_force = viewing.settings.clone();
                (Self::Viewing(viewing.into()), in_force)
            }
        })
    }

    /// The parts of a shared store that may still hold what a purge has deleted, for a person.
    pub async fn beyond_purge(&self) -> Result<Vec<String>> {
        match self {
            Self::Viewing(viewing) => viewing.beyond_purge().await,
            Self::None | Self::Publishing(_) => Ok(Vec::new()),
        }
    }
}

impl Node {
    /// Publishes what is new here, or fetches what is new there.
    pub async fn exchange(&self) -> Result<()> {
        let node = self.clone();
        to_the_end(async move {
            match &node.sharing {
                Sharing::None => Ok(()),
                Sharing::Publishing(publishing) => publishing.publish(&node).await,
                Sharing::Viewing(viewing) => viewing.refresh(&node).await,
            }
        })
        .await
    }

    /// Never returns. `last_success` is in seconds since 1970.
    pub async fn keep_exchanging(self, last_success: Gauge, failing: watch::Sender<bool>) {
        loop {
            let outcome = self.exchange().await;
            let was_failing = failing.send_replace(outcome.is_err());
            match &outcome {
                Err(cause) if !was_failing => {
                    tracing::warn!(%cause, "the shared store is out of step; it will catch up");
                }
                Ok(()) if was_failing => tracing::info!("the shared store has caught up"),
                _ => {}
            }
            if outcome.is_ok() {
                last_success.set(now() / SECOND);
            }
            tokio::time::sleep(EXCHANGE_INTERVAL).await;
        }
    }
}

/// Pauses a job while exchanges fail. To a stale view, half a tree looks settled.
pub(crate) async fn while_in_step(
    mut failing: watch::Receiver<bool>,
    job: impl Future<Output = ()>,
) {
    let mut job = std::pin::pin!(job);
    while failing.wait_for(|is_failing| !is_failing).await.is_ok() {
        tokio::select! {
            () = &mut job => return,
            Ok(_) = failing.wait_for(|is_failing| *is_failing) => {}
        }
    }
}
