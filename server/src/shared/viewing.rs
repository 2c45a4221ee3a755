//! One view of every collector's spans: a mirror of their segments, stitched like any store.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io};

use swarm_bucket::{Bucket, Member, Roster};
use swarm_collector::Purge;
use swarm_dashboards::saved;
use tokio::sync::Mutex;

use crate::node::Node;
use crate::{Error, Place, Result, blocking};

/// How often a file may turn out to be replaced before that is an error.
const ATTEMPTS: usize = 8;
const PURGE_PATIENCE: Duration = Duration::from_secs(20);
const PURGE_POLL: Duration = Duration::from_millis(250);

pub(crate) struct Viewing {
    bucket: Bucket,
    /// Held while the mirror changes.
    roster: Mutex<Roster>,
}

impl Viewing {
    pub fn begin(bucket: Bucket, place: &Place) -> Result<Self> {
        // The user's saved queries serve for each of their views.
        let link = saved::folder(&place.folder());
        if !link.is_symlink() {
            std::os::unix::fs::symlink(saved::folder("../..".as_ref()), &link)
                .map_err(Error::file(link))?;
        }
        Ok(Self { bucket, roster: Mutex::default() })
    }

    pub async fn refresh(&self, node: &Node) -> Result<()> {
        let mut roster = self.roster.lock().await;
        // It outlasts an interruption, so that a long first download goes on where it stopped.
        let incoming = node.folder().join("incoming");
        let mut attempts = 1..;
        let next = loop {
            self.bucket.refresh(&mut roster).await?;
            let (next, lacking) = node.index.store().mirror_of(roster.manifests());
            match self.bucket.download(&lacking, &incoming, true).await {
                Err(swarm_bucket::Error::Gone(_)) if attempts.next() < Some(ATTEMPTS) => {}
                other => break other.map(|()| next)?,
            }
        };
        let index = node.index.clone();
        blocking(move || {
            index.mirror(next, &incoming)?;
            match fs::remove_dir_all(&incoming) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                other => other.map_err(Error::file(incoming)),
            }
        })
        .await
    }

    pub async fn members(&self) -> Vec<Member> {
        self.roster.lock().await.members().collect()
    }

    /// Has the collectors delete the spans, and waits until they have.
    pub async fn purge(&self, node: &Node, purge: Purge) -> Result<usize> {
        let (collector, dry_run) = (node.collector.clone(), purge.dry_run);
        let (order, spans) = blocking(move || collector.order(&purge)).await?;
        if dry_run || spans == 0 {
            return Ok(spans);
        }
        let json = serde_json::to_vec(&order).map_err(swarm_store::Error::from)?;
        let order = Arc::new(order);
        let holders = || {
            let (node, order) = (node.clone(), order.clone());
            blocking(move || {
                let (held, store) = (node.collector.holdings(&order)?, node.index.store());
                Ok::<_, Error>(store.excerpt(store.snapshot().parts_with(&held))?)
            })
        };
        let (first_holders, start) = (holders().await?, Instant::now());
        self.bucket.order_purge(json).await?;
        while start.elapsed() < PURGE_PATIENCE {
            tokio::time::sleep(PURGE_POLL).await;
            let are_gone = !self.bucket.holds_any(&first_holders).await?;
            node.exchange().await?;
            if are_gone && holders().await?.records() == 0 {
                return Ok(spans);
            }
        }
        let last_holders = holders().await?;
        let holders = if last_holders.records() > 0 { last_holders } else { first_holders };
        let names = holders.wanted(node.folder(), false)?.into_iter().map(|file| file.origin);
        Err(Error::PurgePending(Vec::from_iter(BTreeSet::from_iter(names)).join(" and ")))
    }
}
