//! `swarm findings`

use std::process::ExitCode;

use swarm_model::error::Problem;
use swarm_model::time::{self, Nanos};
use swarm_query::{FindingFilter, FindingOrder};
use swarm_server::Client;
use swarm_stitcher::findings::Rule;

use crate::settings::{Spans, one_of};
use crate::terminal;

/// Lists what went wrong, the newest first
///
/// The exit code is 1 if there is any finding. If there is none, nothing is printed.
/// `swarm problems` groups them, and acknowledges those that are known.
#[derive(clap::Args)]
pub struct Findings {
    /// Only this bot's
    bot: Option<String>,
    /// Only those since then: 2h, 09:14, 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    since: Option<Nanos>,
    /// Only those before then
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    until: Option<Nanos>,
    /// Only those of this rule
    #[arg(long, value_parser = one_of(Rule::ALL, Rule::name))]
    rule: Option<Rule>,
    /// Which come first
    #[arg(long, value_name = "BY", default_value = "newest")]
    #[arg(value_parser = one_of(FindingOrder::ALL, FindingOrder::name))]
    sort: FindingOrder,
    /// Also those of problems that were acknowledged, muted or resolved
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    spans: Spans,
}

impl Findings {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        // Silence means that all is well, so it must never come of a typing mistake.
        let place = self.spans.to_read()?;
        if place.is_vacant() {
            return Err(Problem::input(format!("there is no store in {place}")).into());
        }
        let Self { bot, since, until, rule, sort: order, all, .. } = self;
        let filter = FindingFilter { bot, since, until, rule, open: !all, order };
        let findings = Client::connect(&place).await?.findings(&filter).await?;
        if self.json {
            terminal::print_json(&findings)?;
        } else if !findings.is_empty() {
            let rows = findings.iter().map(|finding| {
                let tree = finding.tree_id.map(|id| id.to_string()).unwrap_or_default();
                [
                    time::local_instant(finding.time),
                    finding.rule.to_string(),
                    finding.bot.clone(),
                    tree,
                    finding.waste(),
                    finding.detail.clone(),
                ]
            });
            terminal::print_table(["TIME", "RULE", "BOT", "TREE", "WASTED", "DETAIL"], rows)?;
        }
        Ok(if findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
