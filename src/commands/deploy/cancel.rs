use itertools::Itertools;

use super::options::Options;
use crate::terminal;

#[derive(clap::Args)]
pub struct Cancel {
    /// A tree's id or its start, as `swarm traces` shows it, or a session's id
    id: String,
    #[command(flatten)]
    options: Options,
}

impl Cancel {
    pub async fn run(self) -> anyhow::Result<()> {
        let reached = self.options.fleet()?.cancel(&self.id).await?;
        Ok(terminal::print(format_args!("cancelled on {}", reached.iter().join(", ")))?)
    }
}
