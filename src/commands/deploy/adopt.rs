use swarm_deploy::Bridge;

use super::options::{Options, show};
use crate::terminal;

#[derive(clap::Args)]
pub struct Adopt {
    /// Put the bash tool's collector back
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    bridge: Bridge,
    #[command(flatten)]
    options: Options,
}

impl Adopt {
    pub async fn run(self) -> anyhow::Result<()> {
        let setup = self.options.setup()?;
        let outcome = if self.undo {
            swarm_deploy::undo_adoption(&setup, &show).await?;
            "the bash tool's collector is back; traces are kept in"
        } else {
            swarm_deploy::adopt(&setup, &self.bridge, &show).await?;
            "`swarm traces` shows the bots' work from now on; it is kept in"
        };
        Ok(terminal::print(format_args!("{outcome} {}", setup.store.display()))?)
    }
}
