//! One thin file per command.

mod deploy;
mod gateway;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    #[command(flatten)]
    Deploy(deploy::Command),
    Gateway(gateway::Gateway),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Deploy(command) => command.run().await,
            Self::Gateway(command) => command.run().await,
        }
    }
}
