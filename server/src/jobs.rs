//! What a running server does in the background. Each job is apart, so that none holds up another.

use std::path::PathBuf;
use std::time::Duration;

use swarm_model::time::now;
use swarm_store::Heartbeats;
use tokio::time::{sleep, timeout};

use crate::discovery::Announcement;
use crate::node::{Node, to_the_end};
use crate::{Result, blocking};

const UPKEEP_INTERVAL: Duration = Duration::from_secs(10);
const LISTENING_INTERVAL: Duration = Duration::from_secs(1);
const ANNOUNCEMENT_INTERVAL: Duration = Duration::from_secs(1);

/// Flushes, stitches, compacts and applies retention.
pub(crate) async fn keep_up(node: Node, deletes_anything: bool) {
    loop {
        attempt("upkeep", &node, move |node| {
            // Before, so that trees which go unsent are counted; and after, so that the ledger shrinks.
            let update_ledger = || if deletes_anything { node.exporter.catch_up() } else { Ok(()) };
            // Retention may be what frees the room that the ledger lacks.
            let before = update_ledger();
            node.collector.upkeep(now())?;
            Ok(before.and(update_ledger())?)
        })
        .await;
        let _ = timeout(UPKEEP_INTERVAL, node.collector.intake.upkeep_due.notified()).await;
    }
}

/// Keeps memory and the log bounded while upkeep is busy, as it is during a rebuild.
pub(crate) async fn flush_when_overdue(node: Node) {
    loop {
        node.collector.intake.flush_overdue.notified().await;
        if node.index.store().is_full() {
            attempt("a flush", &node, |node| Ok(node.index.store().flush().map(drop)?)).await;
            node.collector.intake.upkeep_due.notify_one();
        }
    }
}

/// Returns once every segment has today's format and reading.
pub(crate) async fn upgrade(node: &Node) {
    while !attempt("the upgrade", node, |node| Ok(node.index.store().upgrade()?)).await {
        sleep(UPKEEP_INTERVAL).await;
    }
    node.collector.intake.upkeep_due.notify_one();
}

/// Without its announcement, commands could neither reach this process nor open the store.
pub(crate) async fn stay_announced(announcement: Announcement, folder: PathBuf) {
    loop {
        sleep(ANNOUNCEMENT_INTERVAL).await;
        if Announcement::read(&folder).is_ok_and(|found| found.as_ref() != Some(&announcement)) {
            // It is tried again in a moment.
            let _ = announcement.write(&folder);
        }
    }
}

/// Lets readers tell a bot that is silent from a collector that was not there to hear it.
pub(crate) fn note_listening(heartbeats: Heartbeats) -> impl Future<Output = ()> {
    // At once, since a read may come before the job first runs.
    heartbeats.note_listening(now());
    async move {
        loop {
            sleep(LISTENING_INTERVAL).await;
            heartbeats.note_listening(now());
        }
    }
}

/// Does blocking work, and returns whether it succeeded. Not even a panic ends the caller's loop.
async fn attempt(
    what: &str,
    node: &Node,
    work: impl FnOnce(&Node) -> Result<()> + Send + 'static,
) -> bool {
    let node = node.clone();
    let outcome = to_the_end(blocking(move || work(&node))).await;
    outcome
        .inspect_err(|cause| tracing::warn!(%cause, "{what} failed; it will be tried again"))
        .is_ok()
}
