use itertools::Itertools;
use swarm_deploy::{BotRow, Fleet};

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
    let row = |BotRow { name, sandbox, phase, api_port, answers, peers, health, traced }| {
        let hermes = if answers { "up" } else { "down" }.into();
        let (phase, peers) = (format!("{phase:?}"), peers.iter().join(","));
        let untraced = if traced == Some(false) { ", not traced" } else { "" };
        let health = format!("{health}{untraced}");
        [name.to_string(), sandbox, phase, api_port.to_string(), hermes, peers, health]
    };
    let header = ["BOT", "SANDBOX", "PHASE", "API", "HERMES", "PEERS", "HEALTH"];
    Ok(terminal::print_table(header, fleet.list().await?.into_iter().map(row))?)
}
