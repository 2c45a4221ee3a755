use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use itertools::Itertools;
use swarm_deploy::{BotName, Change, Fleet, Progress};
use swarm_gateway::{Access, Enforcer, Policy, Reach};
use swarm_model::text::{counted, inert};

use super::options::{Options, show};
use crate::terminal;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Names a policy's fault with its line, and warns of what would not be enforced
    Check {
        /// A policy or a preset
        file: PathBuf,
        /// Also accept what only OpenShell can enforce
        #[arg(long)]
        openshell: bool,
    },
    /// Lists what a bot can reach now
    Ls {
        /// The bot's name
        bot: BotName,
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        options: Options,
    },
    /// Lets a running bot reach a host, or all that a file allows, for as long as the bot lasts
    Add {
        /// The bot's name
        bot: BotName,
        /// The port is 443 unless given
        #[arg(value_name = "HOST[:PORT]", value_parser = endpoint, required_unless_present = "file")]
        host: Option<(String, u16)>,
        /// read-only, read-write or full
        #[arg(long, default_value = "read-only")]
        access: Access,
        /// A policy or a preset
        #[arg(long, conflicts_with_all = ["host", "access"])]
        file: Option<PathBuf>,
        #[command(flatten)]
        options: Options,
    },
    /// Takes a rule away from a running bot, for as long as the bot lasts
    Rm {
        /// The bot's name
        bot: BotName,
        /// As `swarm policy ls` names it
        rule: String,
        #[command(flatten)]
        options: Options,
    },
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Check { file, openshell } => check(&file, openshell),
            Self::Ls { bot, json: true, options } => {
                terminal::print_json(&options.fleet()?.reach(&bot)?)
            }
            Self::Ls { bot, options, .. } => list(&options.fleet()?, &bot),
            Self::Add { bot, host: Some((host, port)), access, options, .. } => {
                change(options, &bot, Change::Allow { host: &host, port, access }).await
            }
            Self::Add { bot, file, options, .. } => {
                change(options, &bot, Change::Include(&file.context("name a host or a file")?))
                    .await
            }
            Self::Rm { bot, rule, options } => {
                change(options, &bot, Change::Remove { rule: &rule }).await
            }
        }
    }
}

fn endpoint(text: &str) -> anyhow::Result<(String, u16)> {
    let (host, port) = text.rsplit_once(':').unwrap_or((text, "443"));
    Ok((host.into(), port.parse().context("write example.com or example.com:8443")?))
}

fn check(file: &Path, openshell: bool) -> anyhow::Result<()> {
    let enforcer = if openshell { Enforcer::OpenShell } else { Enforcer::Gateway };
    let name = file.display();
    let checked = Policy::check(&swarm_deploy::read_text(file)?, enforcer)
        .map_err(|fault| anyhow!("{name}: {}", inert(&fault.to_string())))?;
    for warning in &checked.warnings {
        show(Progress::Warning(&format!("{name}: {warning}")));
    }
    let endpoints = counted(checked.policy.reach().len() as i64, "endpoint");
    Ok(terminal::print(format_args!("{name} is valid, and allows {endpoints}"))?)
}

async fn change(options: Options, bot: &BotName, change: Change<'_>) -> anyhow::Result<()> {
    let fleet = options.fleet()?;
    fleet.change_reach(bot, change).await?;
    list(&fleet, bot)
}

fn list(fleet: &Fleet, bot: &BotName) -> anyhow::Result<()> {
    let row = |Reach { rule, host, ports, access }| [rule, host, ports.iter().join(","), access];
    let rows = fleet.reach(bot)?.into_iter().map(row);
    Ok(terminal::print_table(["RULE", "HOST", "PORTS", "ACCESS"], rows)?)
}
