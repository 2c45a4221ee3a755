//! `up`, `add`, `rm` and `down`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::ensure;
use itertools::Itertools;
use swarm_deploy::{BotName, Fleet, Progress};

use super::list;
use super::options::{Options, show};
use crate::terminal;

#[derive(clap::Args)]
pub struct Up {
    #[command(flatten)]
    options: Options,
}

impl Up {
    pub async fn run(self) -> anyhow::Result<()> {
        let fleet = self.options.fleet()?;
        fleet.up().await?;
        list::print(&fleet).await?;
        if let Some(bot) = fleet.tracked()?.first() {
            terminal::note(format_args!("next: swarm chat {bot}"));
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Add {
    name: BotName,
    /// A file that says who the bot is [default: souls/NAME.md]
    #[arg(long, value_name = "FILE")]
    soul: Option<PathBuf>,
    /// The same, in a sentence
    #[arg(long, value_name = "TEXT", conflicts_with = "soul")]
    role: Option<String>,
    #[command(flatten)]
    options: Options,
}

impl Add {
    pub async fn run(self) -> anyhow::Result<()> {
        let soul = self.soul.as_deref().map(swarm_deploy::read_text).transpose()?.or(self.role);
        let fleet = self.options.fleet()?;
        fleet.add(&self.name, soul.as_deref()).await?;
        list::print(&fleet).await
    }
}

#[derive(clap::Args)]
pub struct Remove {
    name: BotName,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    options: Options,
}

impl Remove {
    pub async fn run(self) -> anyhow::Result<()> {
        let fleet = self.options.fleet()?;
        fleet.require(&self.name)?;
        remove(&fleet, &[self.name.clone()].into(), self.yes).await?;
        if fleet.setup().settings.bots.contains(&self.name) {
            show(Progress::Warning("it is still in BOTS, so `swarm up` will create it anew"));
        }
        Ok(())
    }
}

#[derive(clap::Args)]
pub struct Down {
    /// Remove the added bots and the collector too, not just BOTS
    #[arg(long)]
    all: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    options: Options,
}

impl Down {
    pub async fn run(self) -> anyhow::Result<()> {
        let fleet = self.options.fleet()?;
        let mut leaving = fleet.tracked()?;
        leaving.retain(|bot| self.all || fleet.setup().settings.bots.contains(bot));
        remove(&fleet, &leaving, self.yes).await?;
        if self.all {
            fleet.remove_all().await?;
        }
        Ok(terminal::print(format_args!("traces are kept in {}", fleet.setup().store.display()))?)
    }
}

async fn remove(fleet: &Fleet, bots: &BTreeSet<BotName>, confirmed: bool) -> anyhow::Result<()> {
    if bots.is_empty() {
        return Ok(terminal::print("no bots to remove")?);
    }
    let names = bots.iter().join(", ");
    if !confirmed {
        let agreed =
            terminal::agrees(format_args!("Remove {names}, with all files and memories?"))?;
        ensure!(agreed, "nothing was removed\nhint: answer yes, or pass --yes");
    }
    fleet.remove(bots).await?;
    Ok(terminal::print(format_args!("removed {names}"))?)
}
