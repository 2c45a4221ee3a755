//! An open store, with its writer and its reader.

use std::path::Path;
use std::sync::Arc;

use swarm_collector::Collector;
use swarm_export::Exporter;
use swarm_index::Index;
use swarm_query::Reader;
use swarm_store::Store;

use crate::{Result, Settings, blocking, discovery};

#[derive(Clone)]
pub(crate) struct Node {
    pub index: Arc<Index>,
    pub collector: Arc<Collector>,
    pub reader: Reader,
    pub exporter: Arc<Exporter>,
}

impl Node {
    /// Nothing, if another process has the store open.
    pub async fn try_open(folder: &Path, settings: &Settings) -> Result<Option<Self>> {
        let (folder, settings) = (folder.to_owned(), settings.clone());
        blocking(move || {
            let store = match Store::open(&folder, settings.store_options()) {
                Err(swarm_store::Error::InUse(_)) => return Ok(None),
                other => other?,
            };
            // A collector that was killed leaves its address behind.
            discovery::withdraw(&folder)?;
            let index = Arc::new(Index::open(store, settings.rules()?)?);
            let collector =
                Collector::new(index.clone(), settings.secrets()?, settings.retention())?;
            let reader = Reader::new(index.clone(), settings.sql_limits());
            let exporter = Arc::new(Exporter::new(&folder, reader.clone()));
            Ok(Some(Self { index, collector: Arc::new(collector), reader, exporter }))
        })
        .await
    }

    pub fn folder(&self) -> &Path {
        self.index.store().folder()
    }

    pub async fn flush(&self) -> Result<()> {
        let collector = self.collector.clone();
        Ok(blocking(move || collector.flush()).await?)
    }
}
