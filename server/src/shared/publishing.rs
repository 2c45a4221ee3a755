//! A collector's duties to a shared store.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;
use swarm_bucket::{Bucket, Lifetime, Publisher};
use swarm_collector::{MASKING_KEY_FILE, MaskingKey, Order, stored_secret};
use swarm_store::files;
use tokio::sync::{Mutex, OnceCell};

use super::purging::BriefOrder;
use crate::node::Node;
use crate::{Error, Result, blocking};

pub(crate) struct Publishing {
    bucket: Bucket,
    publisher: Mutex<Publisher>,
    key_file: PathBuf,
    /// Set once the masking keys here and there are known to be the same.
    key_agreed: OnceCell<()>,
    /// Set by a collector. A command that only imports publishes no status, so no purge waits for it.
    pub settings: OnceLock<Value>,
}

/// Gets the key to mask with. Only a store's very first start needs the bucket for that.
pub(super) async fn join(bucket: &Bucket, store: &Path) -> Result<()> {
    if !Publisher::new(bucket.clone(), store)?.has_joined() {
        let key_file = store.join(MASKING_KEY_FILE);
        bucket.offer_masking_key(&MaskingKey::load(store)?.text).await?;
        take_shared_key(bucket, &key_file).await?;
    }
    Ok(())
}

/// Returns whether the key here had to be replaced.
async fn take_shared_key(bucket: &Bucket, key_file: &Path) -> Result<bool> {
    let (own, shared) = (stored_secret(key_file)?, bucket.masking_key().await?);
    if shared != own {
        files::replace(key_file, shared.as_bytes()).map_err(Error::file(key_file))?;
    }
    Ok(shared != own)
}

impl Publishing {
    pub fn begin(bucket: Bucket, store: &Path) -> Result<Self> {
        let publisher = Publisher::new(bucket.clone(), store)?;
        tracing::info!("publishing as {}", publisher.name());
        Ok(Self {
            bucket,
            publisher: publisher.into(),
            key_file: store.join(MASKING_KEY_FILE),
            key_agreed: OnceCell::new(),
            settings: OnceLock::new(),
        })
    }

    pub async fn publish(&self, node: &Node) -> Result<()> {
        let mut publisher = self.publisher.lock().await;
        self.key_agreed.get_or_try_init(|| self.agree_on_key()).await?;
        // First, so that no purged span is published. Yet a purge that fails holds nothing back.
        let purged = self.carry_out_purges(&mut publisher, node).await;
        let index = node.index.clone();
        let flush = move || {
            index.store().set_damaged_aside()?;
            index.store().flush().map(|_| index.store().committed())
        };
        let (manifest, snapshot) = blocking(flush).await?;
        node.collector.intake.upkeep_due.notify_one();
        publisher.publish(manifest, &snapshot).await?;
        if let Some(settings) = self.settings.get() {
            publisher.publish_status(settings.clone()).await?;
        }
        purged
    }

    async fn agree_on_key(&self) -> Result<()> {
        if take_shared_key(&self.bucket, &self.key_file).await? {
            tracing::warn!(
                "the shared store has a new masking key, which applies from the next start"
            );
        }
        Ok(())
    }

    async fn carry_out_purges(&self, publisher: &mut Publisher, node: &Node) -> Result<()> {
        let due = publisher.purges_due().await?;
        if due.is_empty() {
            return Ok(());
        }
        let (mut deletions, mut redactions) = (None::<Order>, Vec::new());
        for name in &due {
            let Some(json) = self.bucket.purge_order(name).await? else { continue };
            let read = match Lifetime::of(name) {
                Lifetime::Lasting => serde_json::from_slice(&json)
                    .map(|order| deletions.get_or_insert_default().add(order)),
                Lifetime::Brief => serde_json::from_slice(&json).map(|order| match order {
                    BriefOrder::Redact { spans, text, growing } => {
                        redactions.push((spans, text, growing))
                    }
                    BriefOrder::Publish => {}
                }),
            };
            if read.is_err() {
                tracing::warn!("skipping purges/{name}, which is no purge");
            }
        }
        let collector = node.collector.clone();
        blocking(move || {
            deletions.iter().try_for_each(|order| collector.carry_out(order))?;
            redactions
                .iter()
                .try_for_each(|(spans, text, growing)| collector.redact(spans, text, growing))
        })
        .await?;
        Ok(publisher.note_purges_done(due)?)
    }
}
