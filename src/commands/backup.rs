//! `swarm backup`

use std::path::PathBuf;
use std::process::ExitCode;

use swarm_model::text::counted;
use swarm_server::Client;

use crate::settings::Data;
use crate::terminal;

/// Makes a consistent copy of the store, even while a collector runs
///
/// The copy is a store of its own: read it, or restore it, by naming it with --data.
#[derive(clap::Args)]
pub struct Backup {
    /// A new or empty folder
    #[arg(value_name = "DIR")]
    destination: PathBuf,
    #[command(flatten)]
    data: Data,
}

impl Backup {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let store = self.data.existing_store()?;
        let records =
            Client::connect(&store).await?.back_up(&store.data, &self.destination).await?;
        let records = counted(records.cast_signed(), "span record");
        terminal::print(format_args!("copied {records} to {}", self.destination.display()))?;
        Ok(ExitCode::SUCCESS)
    }
}
