//! An open store, with its writer and its reader.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use swarm_collector::Collector;
use swarm_export::Exporter;
use swarm_index::Index;
use swarm_query::Reader;
use swarm_store::Store;

use crate::shared::Sharing;
use crate::{Error, Place, Purge, Result, Settings, WebhookStatus, blocking, discovery};

/// How long a process that is ending waits for the shared store.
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

impl Node {
    /// Nothing, if another process has the store open.
    pub async fn try_open(place: &Place, settings: &Settings) -> Result<Option<Self>> {
        let (folder, options) = (place.folder(), settings.store_options());
        let store = match blocking(move || Store::open(&folder, options)).await {
            Err(swarm_store::Error::InUse(_)) => return Ok(None),
            other => other?,
        };
        // A collector that was killed leaves its address behind.
        discovery::withdraw(store.folder())?;
        let (sharing, settings) = (Sharing::begin(place).await?, settings.clone());
        blocking(move || {
            store.upgrade()?;
            let index = Arc::new(Index::open(store, settings.rules()?)?);
            let collector =
                Collector::new(index.clone(), settings.secrets()?, settings.retention())?.into();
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
        if matches!(self.sharing, Sharing::Viewing(_)) {
            return Ok(());
        }
        let collector = self.collector.clone();
        blocking(move || collector.flush()).await?;
        match tokio::time::timeout(LAST_PUBLISH_PATIENCE, self.exchange()).await {
            Ok(outcome) => outcome
                .map_err(|cause| Error::Unpublished(cause.to_string().lines().take(1).collect())),
            Err(_) => Err(Error::Unpublished("it is too slow".into())),
        }
    }

    /// Returns how many spans were deleted, or would be.
    pub async fn purge(&self, purge: Purge) -> Result<usize> {
        let collector = self.collector.clone();
        match &self.sharing {
            Sharing::Viewing(viewing) => viewing.purge(self, purge).await,
            _ => Ok(blocking(move || collector.purge(&purge)).await?),
        }
    }
}
