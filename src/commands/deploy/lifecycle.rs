//! `up`, `add`, `stop`, `start`, `restart`, `rm` and `down`.

use std::collections::BTreeSet;
use std::path::{PathBuf, absolute};

use anyhow::ensure;
use itertools::Itertools;
use swarm_deploy::{BotName, Fleet, Progress, Setup, Soul};
use swarm_model::error::{ErrorKind, Problem};

use super::list;
use super::options::{Options, show};
use crate::terminal;

/// The options of a command that may have to interrupt bots.
#[derive(clap::Args)]
struct ChangeOptions {
    /// Do not wait for busy bots to finish
    #[arg(long)]
    now: bool,
    #[command(flatten)]
    options: Options,
}

impl ChangeOptions {
    fn fleet(self) -> anyhow::Result<Fleet> {
        let setup = Setup { waits_for_busy_bots: !self.now, ..self.options.setup()? };
        Ok(Fleet::open(setup, Box::new(show))?)
    }
}

#[derive(clap::Args)]
pub struct Up {
    #[command(flatten)]
    options: ChangeOptions,
}

impl Up {
    pub async fn run(self) -> anyhow::Result<()> {
        let fleet = self.options.fleet()?;
        say_where_spans_go(fleet.setup())?;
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
    /// The bot's name
    name: BotName,
    /// A file that says who the bot is [default: souls/NAME.md]
    #[arg(long, value_name = "FILE")]
    soul: Option<PathBuf>,
    /// The same, in a sentence
    #[arg(long, value_name = "TEXT", conflicts_with = "soul")]
    role: Option<String>,
    #[command(flatten)]
    options: ChangeOptions,
}

impl Add {
    pub async fn run(self) -> anyhow::Result<()> {
        let file = self.soul.map(absolute).transpose()?;
        let soul = file.map(Soul::File).or(self.role.map(Soul::Text));
        let fleet = self.options.fleet()?;
        say_where_spans_go(fleet.setup())?;
        fleet.add(&self.name, soul).await?;
        list::print(&fleet).await
    }
}

#[derive(clap::Args)]
pub struct Selection {
    /// The bots [default: all of them]
    #[arg(value_name = "BOT")]
    names: Vec<BotName>,
    #[command(flatten)]
    options: ChangeOptions,
}

impl Selection {
    pub async fn stop(self) -> anyhow::Result<()> {
        self.apply(Fleet::stop).await
    }

    pub async fn start(self) -> anyhow::Result<()> {
        self.apply(Fleet::start).await
    }

    pub async fn restart(self) -> anyhow::Result<()> {
        self.apply(Fleet::restart).await
    }

    async fn apply(
        self,
        action: impl AsyncFn(&Fleet, &BTreeSet<BotName>) -> Result<(), swarm_deploy::Error>,
    ) -> anyhow::Result<()> {
        let fleet = self.options.fleet()?;
        let bots =
            if self.names.is_empty() { fleet.tracked()? } else { self.names.into_iter().collect() };
        ensure!(!bots.is_empty(), swarm_deploy::Error::NoBots);
        action(&fleet, &bots).await?;
        list::print(&fleet).await
    }
}

#[derive(clap::Args)]
pub struct Remove {
    /// The bot's name
    name: BotName,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    options: ChangeOptions,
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
    options: ChangeOptions,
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

fn say_where_spans_go(setup: &Setup) -> anyhow::Result<()> {
    if setup.settings.tracing {
        terminal::note(format_args!("keeping spans in {}", setup.store.display()));
        if let Some(shared) = setup.collector.get("SWARM_STORE") {
            terminal::note(format_args!("sharing them through {shared}"));
        }
        swarm_server::Listen::from_env()?.destinations()?.iter().for_each(terminal::note);
    }
    Ok(())
}

async fn remove(fleet: &Fleet, bots: &BTreeSet<BotName>, confirmed: bool) -> anyhow::Result<()> {
    if bots.is_empty() {
        return Ok(terminal::print("no bots to remove")?);
    }
    let names = bots.iter().join(", ");
    if !confirmed {
        let agreed =
            terminal::agrees(format_args!("Remove {names}, with all files and memories?"))?;
        let declined = Problem::new(ErrorKind::Denied, "nothing was removed");
        ensure!(agreed, declined.hint("answer yes, or pass --yes"));
    }
    fleet.remove(bots).await?;
    Ok(terminal::print(format_args!("removed {names}"))?)
}
