//! How a store is doing.

use serde::{Deserialize, Serialize};
use swarm_bucket::Member;
use swarm_export::TargetStatus;
use swarm_model::time::Nanos;

use crate::node::Node;
use crate::{Result, WebhookStatus};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Status {
    /// Stored copies of spans, resends included.
    pub records: u64,
    pub bytes: u64,
    pub free_bytes: u64,
    pub is_disk_low: bool,
    /// The size of the files that were set aside as damaged.
    pub damaged_bytes: u64,
    pub bots: Vec<BotStatus>,
    pub exports: Vec<TargetStatus>,
    /// Absent unless a collector is posting findings.
    pub webhook: Option<WebhookStatus>,
    /// Those of a shared store.
    pub collectors: Vec<Member>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BotStatus {
    pub bot: String,
    pub turns: i64,
    /// The end of its latest span, by its own clock.
    pub last_heard: Nanos,
}

impl Node {
    pub fn status(&self, collectors: Vec<Member>) -> Result<Status> {
        let view = self.reader.view()?;
        let bots = view.rhythms(0)?.into_iter();
        Ok(Status {
            records: view.snapshot().parts().iter().map(|part| part.records()).sum(),
            bytes: swarm_collector::bytes_in(self.folder()),
            free_bytes: self.index.store().disk_space()?.0,
            is_disk_low: self.collector.is_disk_low()?,
            damaged_bytes: swarm_collector::bytes_in(
                &self.folder().join(swarm_store::files::DAMAGED),
            ),
            collectors,
            webhook: self.webhook.lock().clone(),
            exports: self.exporter.status()?,
            bots: bots
                .map(|bot| BotStatus { bot: bot.bot, turns: bot.turns, last_heard: bot.last_heard })
                .collect(),
        })
    }
}
