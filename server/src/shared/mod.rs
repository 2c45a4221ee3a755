//! A store's part in a shared one: it either publishes to that, or is a view of it.

mod publishing;
mod viewing;

use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::gauge::Gauge;
use swarm_bucket::Bucket;
use swarm_model::time::{SECOND, now};
use tokio::sync::watch;

use self::publishing::Publishing;
use self::viewing::Viewing;
use crate::node::Node;
use crate::place::Role;
use crate::{Place, Result};

const EXCHANGE_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) enum Sharing {
    None,
    Publishing(Arc<Publishing>),
    Viewing(Arc<Viewing>),
}

impl Sharing {
    /// The caller holds the store's lock, and has yet to read its masking key.
    pub async fn begin(place: &Place) -> Result<Self> {
        Ok(match &place.role {
            Role::Alone => Self::None,
            Role::Publisher(address) => Self::Publishing(
                Publishing::begin(Bucket::open(address)?, &place.data).await?.into(),
            ),
            Role::View(address) => {
                Self::Viewing(Viewing::begin(Bucket::open(address)?, place)?.into())
            }
        })
    }
}

impl Node {
    /// Publishes what is new here, or fetches what is new there.
    pub async fn exchange(&self) -> Result<()> {
        let node = self.clone();
        // A task, so that a caller who gives up cannot leave it half done.
        let task = tokio::spawn(async move {
            match &node.sharing {
                Sharing::None => Ok(()),
                Sharing::Publishing(publishing) => publishing.publish(&node).await,
                Sharing::Viewing(viewing) => viewing.refresh(&node).await,
            }
        });
        task.await.unwrap_or_else(|panic| Err(crate::Error::Refused(panic.to_string())))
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
