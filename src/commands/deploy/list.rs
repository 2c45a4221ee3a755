use itertools::Itertools;
use swarm_deploy::{Fleet, Listing};

use super::options::Options;
use crate::terminal;

#[derive(clap::Args)]
pub struct List {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

impl List {
    pub async fn run(self) -> anyhow::Result<()> {
        let fleet = self.options.fleet()?;
        if self.json { terminal::print_json(&fleet.list().await?) } else { print(&fleet).await }
    }
}

pub async fn print(fleet: &Fleet) -> anyhow::Result<()> {
    let row = |Listing { name, sandbox, phase, api_port, answers, peers }| {
        let gateway = if answers { "up" } else { "down" }.into();
        let (phase, peers) = (format!("{phase:?}"), peers.iter().join(","));
        [name.to_string(), sandbox, phase, api_port.to_string(), gateway, peers]
    };
    let header = ["BOT", "SANDBOX", "PHASE", "API", "GATEWAY", "PEERS"];
    Ok(terminal::print_table(header, fleet.list().await?.into_iter().map(row))?)
}
