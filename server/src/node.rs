//! An open store, with its writer and its reader.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use swarm_collector::{Collector, Intake, ballast};
use swarm_export::Exporter;
use swarm_index::Index;
use swarm_model::error::{ErrorKind, Problem};
use swarm_query::Reader;
use swarm_store::{Inbox, Store};
use tokio::time::{Instant, timeout_at};

use crate::shared::Sharing;
use crate::{Error, Location, Purge, Result, Settings, WebhookStatus, blocking, discovery};

/// How long a command that has imported waits for the shared store.
const LAST_PUBLISH_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Node {
    pub index: Arc<Index>,
    pub collector: Arc<Collector>,
    pub reader: Reader,
    pub exporter: Arc<Exporter>,
    pub sharing: Sharing,
    /// Set by the job that posts findings, if one runs.
    pub webhook: Arc<Mutex<Option<WebhookStatus>>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Upgrade {
    First,
    Later,
}

impl Node {
    /// Opens a store for one command, and upgrades it first. Nothing, if another process has the
    /// store open, or a collector is waiting to.
    pub async fn try_open(location: &Location, settings: &Settings) -> Result<Option<Self>> {
        if Inbox::is_taken(&location.folder()) {
            return Ok(None);
        }
        Self::try_open_as(location, settings, None, Upgrade::First).await
    }

    /// The same for a server, whose `intake` may already be taking spans.
    pub async fn try_open_to_serve(
        location: &Location,
        settings: &Settings,
        intake: Option<Arc<Intake>>,
    ) -> Result<Option<Self>> {
        // A view's segments must not be rewritten while it follows the collectors' changes.
        let upgrade = if location.is_view() { Upgrade::First } else { Upgrade::Later };
        Self::try_open_as(location, settings, intake, upgrade).await
    }

    async fn try_open_as(
        location: &Location,
        settings: &Settings,
        intake: Option<Arc<Intake>>,
        upgrade: Upgrade,
    ) -> Result<Option<Self>> {
        let (folder, options) = (location.folder(), settings.store_options());
        ballast::release_if_needed(&folder)?;
        let mut store = match blocking(move || Store::open(&folder, options)).await {
            Err(swarm_store::Error::InUse(_)) => return Ok(None),
            other => other?,
        };
        // A collector that was killed leaves its address behind.
        discovery::withdraw(store.folder())?;
        if intake.is_none() {
            Sharing::join(location).await?;
        }
        let (sharing, team) = Sharing::begin(location, settings.team()?).await?;
        let settings = settings.clone();
        blocking(move || {
            if let Sharing::Viewing(viewing) = &sharing {
                store.follow(viewing.fetch(), settings.cache_size)?;
            }
            if upgrade == Upgrade::First {
                store.upgrade()?;
            }
            let intake = match intake {
                Some(intake) => intake,
                None => Intake::new(store.folder(), settings.secrets()?, None)?.into(),
            };
            let index = Arc::new(Index::open(store, team.into_rules())?);
            let collector = Collector::new(index.clone(), intake, settings.retention())?.into();
            let reader = Reader::new(index.clone(), settings.sql_limits());
            let exporter = Arc::new(Exporter::new(index.store().folder(), reader.clone()));
            Ok(Some(Self { index, collector, reader, exporter, sharing, webhook: Arc::default() }))
        })
        .await
    }

    pub fn folder(&self) -> &Path {
        self.index.store().folder()
    }

    /// Leaves every span in Parquet, and in the shared store if it publishes to one.
    pub async fn flush(&self) -> Result<()> {
        let collector = self.collector.clone();
        blocking(move || collector.flush()).await?;
        self.publish_by(Instant::now() + LAST_PUBLISH_PATIENCE).await
    }

    /// Does nothing unless the store publishes to a shared one.
    pub async fn publish_by(&self, deadline: Instant) -> Result<()> {
        if !matches!(self.sharing, Sharing::Publishing(_)) {
            return Ok(());
        }
        match timeout_at(deadline, self.exchange()).await {
            Ok(outcome) => outcome.map_err(|cause| Error::Unpublished(cause.to_string())),
            Err(_) => Err(Error::Unpublished("it is too slow".into())),
        }
    }

    /// Returns how many spans were deleted or redacted, or would be.
    pub async fn purge(&self, purge: Purge) -> Result<usize> {
        let node = self.clone();
        to_the_end(async move {
            let (collector, exporter) = (node.collector.clone(), node.exporter.clone());
            let spans = match &node.sharing {
                Sharing::Viewing(viewing) => viewing.purge(&node, purge).await?,
                _ => blocking(move || collector.purge(&purge)).await?,
            };
            blocking(move || exporter.catch_up()).await?;
            Ok(spans)
        })
        .await
    }
}

/// Runs work as a task, so that a caller who gives up cannot leave it half done.
pub(crate) async fn to_the_end<T: Send + 'static>(
    work: impl Future<Output = Result<T>> + Send + 'static,
) -> Result<T> {
    let outcome = tokio::spawn(work).await;
    outcome.unwrap_or_else(|panic| Err(Problem::new(ErrorKind::Internal, panic).into()))
}
