use std::pin::pin;

use futures::TryStreamExt;
use swarm_deploy::BotName;
use swarm_model::text::inert;

use super::options::Options;
use crate::terminal;

#[derive(clap::Args)]
pub struct Logs {
    /// The bot's name
    bot: BotName,
    /// Keep showing new lines
    #[arg(long, short)]
    follow: bool,
    /// How many of the last lines to begin with
    #[arg(long, short = 'n', default_value_t = 200)]
    lines: usize,
    #[command(flatten)]
    options: Options,
}

impl Logs {
    pub async fn run(self) -> anyhow::Result<()> {
        let fleet = self.options.fleet()?;
        let mut lines = pin!(fleet.logs(&self.bot, self.lines, self.follow).await?);
        while let Some(line) = lines.try_next().await? {
            terminal::print(inert(line.trim_end()))?;
        }
        Ok(())
    }
}
