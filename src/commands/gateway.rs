use std::path::PathBuf;
use std::process::ExitCode;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

/// Runs the egress gateway, which holds each bot to its network policy
///
/// `swarm up` starts it for you. It follows changes to its files while it runs.
#[derive(clap::Args)]
pub struct Gateway {
    /// The gateway's TOML file
    #[arg(long, env = "SWARM_GATEWAY_CONFIG", value_name = "FILE", value_parser = crate::settings::path)]
    config: PathBuf,
}

impl Gateway {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        // A container may start with room for 1,024 files, which two busy bots can fill.
        let files = getrlimit(Resource::Nofile);
        if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })
        {
            tracing::warn!(%error, "cannot raise the limit on open files");
        }
        let mut terminated = signal(SignalKind::terminate())?;
        tokio::select! {
            Err(error) = swarm_gateway::serve(&self.config) => return Err(error.into()),
            _ = terminated.recv() => {}
            interrupted = tokio::signal::ctrl_c() => interrupted?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
