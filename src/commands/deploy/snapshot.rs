//! `snapshot` and `restore`.

use std::path::{PathBuf, absolute};

use swarm_deploy::BotName;

use super::options::Options;
use crate::terminal;

#[derive(clap::Args)]
pub struct Snapshot {
    /// The bot's name
    bot: BotName,
    /// The archive [default: a new one, or the newest, in SWARM_STATE/snapshots/BOT]
    file: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

impl Snapshot {
    /// Prints the archive's path alone, for scripts.
    pub async fn take(self) -> anyhow::Result<()> {
        let file = self.file.map(absolute).transpose()?;
        let file = self.options.fleet()?.snapshot(&self.bot, file, secrets()?).await?;
        Ok(terminal::print(file.display())?)
    }

    pub async fn restore(self) -> anyhow::Result<()> {
        let file = self.options.fleet()?.restore(&self.bot, self.file, secrets()?).await?;
        Ok(terminal::print(format_args!("restored {} from {}", self.bot, file.display()))?)
    }
}

/// All that the user has told the collector to mask.
fn secrets() -> anyhow::Result<swarm_collector::Secrets> {
    Ok(swarm_server::Settings::from_env()?.secrets()?)
}
