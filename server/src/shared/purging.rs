//! Purges a shared store, by having each collector purge its own spans.
//!
//! A view can select only among what is published. So it first posts an order that asks for nothing,
//! which each collector confirms once it has published all that it had.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_bucket::{Bucket, Lifetime, PostedOrder};
use swarm_collector::{Growing, Order, Purge};
use swarm_model::error::{ErrorKind, Problem};
use swarm_store::Manifest;

use super::retrying::while_files_go;
use crate::node::Node;
use crate::{Error, Result, blocking};

const PATIENCE: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// An order that is not kept. A lasting one is a bare [`Order`] to delete.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum BriefOrder {
    /// Asks only for the confirmation.
    Publish,
    /// It holds the very text that must go, which is why it cannot stay in the bucket.
    Redact { spans: Order, text: String, growing: Growing },
}

/// Returns how many spans were deleted or redacted, or would be.
pub(super) async fn purge(bucket: &Bucket, node: &Node, purge: Purge) -> Result<usize> {
    let select = |purge: Purge| selected(bucket, node, purge);
    // Also for a real purge, so that a wrong one troubles no collector.
    let (_, spans) = select(Purge { dry_run: true, ..purge.clone() }).await?;
    if purge.dry_run {
        return Ok(spans);
    }
    let roll_call = post(bucket, &BriefOrder::Publish, Lifetime::Brief).await?;
    let absent = wait_for(bucket, &roll_call, || unconfirmed(bucket, &roll_call)).await?;
    node.exchange().await?;

    let ((order, spans), mut behind) = (select(purge.clone()).await?, BTreeSet::new());
    if spans > 0 {
        let first_holders = holders(node, &order).await?;
        let posted = match purge.text_to_redact().map(str::to_owned) {
            Some(text) => {
                let (collector, spans) = (node.collector.clone(), order.clone());
                let growing = blocking(move || collector.growing(&spans)).await?;
                let redact = BriefOrder::Redact { spans: order.clone(), text, growing };
                post(bucket, &redact, Lifetime::Brief).await?
            }
            None => post(bucket, &order, Lifetime::Lasting).await?,
        };
        let still_behind = || async {
            let mut names = unconfirmed(bucket, &posted).await?;
            names.extend(bucket.collectors_holding(&first_holders).await?);
            node.exchange().await?;
            // A collector that confirms nothing may have only moved the spans to another file.
            let left = if purge.redact { select(purge.clone()).await?.0 } else { order.clone() };
            let files = holders(node, &left).await?.wanted(node.folder(), false)?;
            names.extend(files.into_iter().map(|file| file.store));
            Ok(&names - &absent)
        };
        behind = wait_for(bucket, &posted, still_behind).await?;
    }
    match &absent | &behind {
        names if !names.is_empty() => Err(not_reached(&names).into()),
        _ if roll_call.is_versioned => Err(old_versions_remain().into()),
        _ => Ok(spans),
    }
}

/// To select by text fetches files, which the collectors may be replacing at that moment.
async fn selected(bucket: &Bucket, node: &Node, purge: Purge) -> Result<(Order, usize)> {
    let attempt = |is_repeat| {
        let (collector, purge) = (node.collector.clone(), purge.clone());
        async move {
            if is_repeat {
                node.exchange().await?;
            }
            blocking(move || collector.order(&purge).map_err(Error::from)).await
        }
    };
    while_files_go(bucket, attempt).await
}

async fn post(bucket: &Bucket, order: &impl Serialize, lifetime: Lifetime) -> Result<PostedOrder> {
    let json = serde_json::to_vec(order).map_err(swarm_store::Error::from)?;
    Ok(bucket.order_purge(json, lifetime).await?)
}

/// Waits until no collector is behind with an order, and returns those that still are in the end.
async fn wait_for<F: Future<Output = Result<BTreeSet<String>>>>(
    bucket: &Bucket,
    order: &PostedOrder,
    behind: impl Fn() -> F,
) -> Result<BTreeSet<String>> {
    let start = Instant::now();
    let names = loop {
        match behind().await {
            Ok(names) if !names.is_empty() && start.elapsed() < PATIENCE => {}
            outcome => break outcome,
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    bucket.withdraw_brief_orders(order).await?;
    names
}

async fn unconfirmed(bucket: &Bucket, order: &PostedOrder) -> Result<BTreeSet<String>> {
    let mut statuses = bucket.statuses().await?;
    statuses.retain(|_, status| !status.purges_done.contains(&order.name));
    Ok(statuses.into_keys().collect())
}

fn not_reached(collectors: &BTreeSet<String>) -> Problem {
    let names = collectors.iter().join(" and ");
    let cause = format!("the purge has not reached {names}, which is stopped, cut off or busy");
    Problem::new(ErrorKind::Unavailable, cause)
        .hint("purge again once `swarm collect --store` runs on its folder")
        .hint("if it is gone for good, delete its folder under collectors/")
}

fn old_versions_remain() -> Problem {
    let cause =
        "the bucket keeps old versions of its objects, and those still hold what was purged";
    Problem::new(ErrorKind::Storage, cause).hint(
        "expire the noncurrent versions under collectors/ and purges/, as a lifecycle rule does",
    )
}

/// The published segments that hold an order's spans.
async fn holders(node: &Node, order: &Order) -> Result<Manifest> {
    let (node, order) = (node.clone(), order.clone());
    blocking(move || {
        let (held, store) = (node.collector.holdings(&order)?, node.index.store());
        Ok(store.excerpt(store.snapshot().parts_with(&held))?)
    })
    .await
}
