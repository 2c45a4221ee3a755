//! `swarm store`

use std::process::ExitCode;

use bytesize::ByteSize;
use swarm_model::text::{count, counted};
use swarm_model::time;
use swarm_server::Client;

use crate::settings::Data;
use crate::terminal;

/// Shows the store's size, when each bot was last heard, and how each export is doing
#[derive(clap::Args)]
pub struct Store {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    data: Data,
}

impl Store {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let folder = self.data.folder_to_read()?;
        let status = Client::connect(&folder).await?.status().await?;
        if self.json {
            terminal::print_json(&status)?;
            return Ok(ExitCode::SUCCESS);
        }
        let (records, used, free) = (
            counted(status.records.cast_signed(), "span record"),
            ByteSize(status.bytes),
            ByteSize(status.free_bytes),
        );
        terminal::print(format_args!("{}: {records} in {used}, {free} free", folder.display()))?;
        if !status.bots.is_empty() {
            let rows = status.bots.iter().map(|bot| {
                let ago = time::duration((time::now() - bot.last_heard).max(0));
                [
                    bot.bot.clone(),
                    count(bot.turns),
                    format!("{} ({ago} ago)", time::instant(bot.last_heard)),
                ]
            });
            terminal::print_table(["BOT", "TURNS", "LAST HEARD"], rows)?;
        }
        if !status.exports.is_empty() {
            let rows = status.exports.into_iter().map(|export| {
                let [sent, backlog, set_aside] =
                    [export.spans_sent, export.backlog, export.set_aside].map(count);
                [export.target, sent, backlog, set_aside, export.last_error.unwrap_or_default()]
            });
            let heading = ["EXPORT", "SPANS SENT", "TREES WAITING", "SET ASIDE", "LAST ERROR"];
            terminal::print_table(heading, rows)?;
        }
        if status.is_disk_low {
            terminal::note(
                "warning: the disk is filling up; free some, or set SWARM_RETAIN or SWARM_RETAIN_SIZE",
            );
        }
        if status.damaged_bytes > 0 {
            terminal::note(format_args!(
                "warning: damaged files were set aside in {}",
                folder.join("damaged").display()
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}
