//! A collector's duties to a shared store.

use std::path::{Path, PathBuf};

use swarm_bucket::{Bucket, Publisher};
use swarm_collector::{MASKING_KEY_FILE, Order, stored_secret};
use swarm_store::files;
use tokio::sync::{Mutex, OnceCell};

use crate::node::Node;
use crate::{Error, Result, blocking};

pub(crate) struct Publishing {
    bucket: Bucket,
    publisher: Mutex<Publisher>,
    key_file: PathBuf,
    /// Set once the masking keys here and there are known to be the same.
    key_agreed: OnceCell<bool>,
}

impl Publishing {
    /// Only the very first start needs the bucket, for the key to mask with.
    pub async fn begin(bucket: Bucket, store: &Path) -> Result<Self> {
        let publisher = Publisher::new(bucket.clone(), store)?;
        tracing::info!("publishing as {}", publisher.name());
        let has_joined = publisher.has_joined();
        let key_file = store.join(MASKING_KEY_FILE);
        let publishing =
            Self { bucket, publisher: publisher.into(), key_file, key_agreed: OnceCell::new() };
        if !has_joined {
            publishing.bucket.offer_masking_key(&stored_secret(&publishing.key_file)?).await?;
            publishing.agree_on_key().await?;
        }
        Ok(publishing)
    }

    pub async fn publish(&self, node: &Node) -> Result<()> {
        let mut publisher = self.publisher.lock().await;
        if !self.key_agreed.initialized() && self.agree_on_key().await? {
            tracing::warn!(
                "the shared store has a new masking key, which applies from the next start"
            );
        }
        // First, so that no purged span is published. Yet a purge that fails holds nothing back.
        let purged = self.carry_out_purges(&mut publisher, node).await;
        let node = node.clone();
        let flush = move || node.collector.flush().map(|()| node.index.store().committed());
        let (manifest, snapshot) = blocking(flush).await?;
        publisher.publish(manifest, &snapshot).await?;
        purged
    }

    /// Returns whether the key here had to be replaced.
    async fn agree_on_key(&self) -> Result<bool> {
        let agree = || async {
            let own = stored_secret(&self.key_file)?;
            let shared = self.bucket.masking_key().await?;
            if shared != own {
                files::replace(&self.key_file, shared.as_bytes())
                    .map_err(Error::file(&self.key_file))?;
            }
            Ok(shared != own)
        };
        self.key_agreed.get_or_try_init(agree).await.copied()
    }

    async fn carry_out_purges(&self, publisher: &mut Publisher, node: &Node) -> Result<()> {
        let (due, mut all) = (publisher.purges_due().await?, Order::default());
        if due.is_empty() {
            return Ok(());
        }
        for name in &due {
            match serde_json::from_slice(&self.bucket.purge(name).await?) {
                Ok(order) => all.add(order),
                Err(cause) => tracing::warn!(%cause, "skipping purges/{name}, which is no purge"),
            }
        }
        let collector = node.collector.clone();
        blocking(move || collector.carry_out(&all)).await?;
        Ok(publisher.note_purges_done(due)?)
    }
}
