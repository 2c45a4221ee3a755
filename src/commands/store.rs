//! `swarm store`

use std::process::ExitCode;

use bytesize::ByteSize;
use swarm_model::text::{count, counted, one_line};
use swarm_model::time;
use swarm_server::Client;

use crate::settings::Spans;
use crate::terminal;

/// Shows the store's size, when each bot was last heard, and how each export is doing
#[derive(clap::Args)]
pub struct Store {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    spans: Spans,
}

impl Store {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let location = self.spans.to_show()?;
        let status = Client::connect(&location).await?.status().await?;
        if self.json {
            terminal::print_json(&status)?;
            return Ok(ExitCode::SUCCESS);
        }
        let (records, used, free) = (
            counted(status.records.cast_signed(), "span record"),
            ByteSize(status.bytes),
            ByteSize(status.free_bytes),
        );
        terminal::print(format_args!("{location}: {records} in {used}, {free} free"))?;
        if !status.collectors.is_empty() {
            let rows = status.collectors.into_iter().map(|collector| {
                [collector.name, count(collector.records.cast_signed()), when(collector.published)]
            });
            terminal::print_table(["COLLECTOR", "SPAN RECORDS", "LAST PUBLISHED"], rows)?;
        }
        if !status.bots.is_empty() {
            let rows = status
                .bots
                .into_iter()
                .map(|bot| [bot.bot, count(bot.turns), when(bot.last_heard)]);
            terminal::print_table(["BOT", "TURNS", "LAST HEARD"], rows)?;
        }
        if !status.exports.is_empty() {
            let rows = status.exports.into_iter().map(|export| {
                let [sent, backlog, set_aside, deleted] =
                    [export.spans_sent, export.backlog, export.set_aside, export.deleted_unsent]
                        .map(count);
                [
                    export.target,
                    sent,
                    backlog,
                    set_aside,
                    deleted,
                    export.last_error.unwrap_or_default(),
                ]
            });
            let heading = [
                "EXPORT",
                "SPANS SENT",
                "TREES WAITING",
                "SET ASIDE",
                "DELETED UNSENT",
                "LAST ERROR",
            ];
            terminal::print_table(heading, rows)?;
        }
        if status.is_disk_low {
            terminal::note(
                "warning: the disk is filling up; free some, or set SWARM_RETAIN or SWARM_RETAIN_SIZE",
            );
        }
        if let Some(cause) = status.webhook.and_then(|webhook| webhook.last_error) {
            terminal::note(format_args!("warning: the webhook fails: {}", one_line(&cause, 300)));
        }
        for difference in &status.differences {
            terminal::note(format_args!("warning: {}", one_line(difference, 300)));
        }
        if status.stale_records > 0 {
            let left = counted(status.stale_records.cast_signed(), "span record");
            terminal::note(format_args!("upgrading: {left} still to read again"));
        }
        if status.lost_records > 0 {
            let lost = counted(status.lost_records.cast_signed(), "span record");
            terminal::note(format_args!("warning: lost {lost}; see `swarm check`"));
        }
        if status.damaged_bytes > 0 {
            terminal::note(format_args!(
                "warning: damaged files were set aside in {}",
                location.folder().join(swarm_store::files::DAMAGED).display()
            ));
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn when(instant: time::Nanos) -> String {
    format!(
        "{} ({} ago)",
        time::local_instant(instant),
        time::duration((time::now() - instant).max(0))
    )
}
