use std::path::PathBuf;

use swarm_deploy::BotName;

use super::options::Options;
use crate::terminal;

#[derive(clap::Args)]
pub struct AddVideo {
    /// An mp4, webm, mov, mkv or avi file of up to 40 MiB
    clip: PathBuf,
    /// The bot that gets it [default: vss]
    #[arg(long)]
    bot: Option<BotName>,
    #[command(flatten)]
    options: Options,
}

impl AddVideo {
    pub async fn run(self) -> anyhow::Result<()> {
        let (bot, path) = self.options.fleet()?.add_video(&self.clip, self.bot).await?;
        Ok(terminal::print(format_args!("{bot} has it as {path}"))?)
    }
}
