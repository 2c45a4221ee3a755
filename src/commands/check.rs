//! `swarm check`

use std::process::ExitCode;

use swarm_model::text::counted;
use swarm_server::Client;

use crate::settings::Data;
use crate::terminal;

/// Verifies every file of the store, and says what it repaired and what is lost
///
/// It fails if spans are lost. To get them back, put a good copy of the file in its place.
#[derive(clap::Args)]
pub struct Check {
    /// Stop reporting what is lost so far
    #[arg(long)]
    accept_loss: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    data: Data,
}

impl Check {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let client = Client::connect(&self.data.existing_store()?).await?;
        let report = client.check(self.accept_loss).await?;
        if self.json {
            terminal::print_json(&report)?;
        } else {
            report.repairs.iter().try_for_each(terminal::print)?;
            report.losses.iter().try_for_each(terminal::print)?;
            let records = counted(report.records.cast_signed(), "span record");
            terminal::print(format_args!("verified {records}"))?;
        }
        if report.losses.is_empty() || self.accept_loss {
            return Ok(ExitCode::SUCCESS);
        }
        terminal::note(
            "hint: put those files back from a backup and check again, or add --accept-loss",
        );
        Ok(ExitCode::FAILURE)
    }
}
