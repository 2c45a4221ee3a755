//! `swarm routes`

use std::process::ExitCode;

use swarm_model::text::count;
use swarm_model::time::{self, Nanos};
use swarm_server::Client;

use crate::settings::Spans;
use crate::terminal;

/// Lists the ways in which bots pass work to each other, the busiest first
///
/// SWARM_ROUTES pins one that is missed, or forbids one that is wrong.
#[derive(clap::Args)]
pub struct Routes {
    /// Only the handoffs since then: 2h, 09:14, 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    since: Option<Nanos>,
    /// Only those before then
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    until: Option<Nanos>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    spans: Spans,
}

impl Routes {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let place = self.spans.to_show()?;
        let routes = Client::connect(&place).await?.routes(self.since, self.until).await?;
        if self.json {
            terminal::print_json(&routes)?;
        } else if routes.is_empty() {
            terminal::note(format_args!("no handoffs in {place}"));
        } else {
            let rows = routes.into_iter().map(|route| {
                [
                    route.from_bot,
                    route.tool_name.unwrap_or_else(|| "(no tool)".into()),
                    route.to_bot.unwrap_or_else(|| "?".into()),
                    count(route.handoffs),
                    count(route.linked),
                    count(route.inferred),
                    count(route.failed),
                    time::local_instant(route.last_time),
                ]
            });
            let titles = [
                "SENDER",
                "TOOL",
                "RECEIVER",
                "HANDOFFS",
                "MATCHED",
                "BY TEXT OR TIME",
                "FAILED",
                "LAST",
            ];
            terminal::print_table(titles, rows)?;
        }
        Ok(ExitCode::SUCCESS)
    }
}
