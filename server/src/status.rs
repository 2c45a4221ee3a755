//! How a store is doing.

use serde::{Deserialize, Serialize};
use swarm_bucket::Member;
use swarm_export::TargetStatus;
use swarm_model::time::Nanos;

use crate::node::Node;
use crate::shared::Sharing;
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
    /// Those of the records that were acknowledged and whose file is damaged or missing.
    #[serde(default)]
    pub lost_records: u64,
    /// The records that an upgrade has yet to read again. Until then, their earlier reading stands.
    #[serde(default)]
    pub stale_records: u64,
    /// Where the collectors of a shared store disagree on prices, handoff tools or budgets.
    #[serde(default)]
    pub differences: Vec<String>,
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
            lost_records: self.index.store().lost_records(),
            stale_records: self.index.store().stale_records(),
            differences: match &self.sharing {
                Sharing::Viewing(viewing) => viewing.differences(),
                _ => Vec::new(),
            },
            collectors,
            webhook: self.webhook.lock().clone(),
            exports: self.exporter.status()?,
            bots: bots
                .map(|bot| BotStatus { bot: bot.bot, turns: bot.turns, last_heard: bot.last_heard })
                .collect(),
        })
    }
}
