//! `swarm problems`

use std::process::ExitCode;

use swarm_model::text::{count, one_line};
use swarm_model::time::{self, Nanos};
use swarm_query::problems::{ProblemFilter, ProblemGroup, ProblemOrder, State, Trend};
use swarm_server::Client;

use crate::settings::{Spans, one_of};
use crate::terminal;

const CAUSE_WIDTH: usize = 100;

/// Lists findings and errors grouped by cause, the most widespread first
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("decision").requires("ids").conflicts_with_all(["bot", "since", "until", "all"]))]
pub struct Problems {
    /// Show these problems with examples. The start of an id is enough
    #[arg(value_name = "ID")]
    ids: Vec<String>,
    /// Keep them listed, and leave them out of `swarm findings` and the webhook
    #[arg(long, visible_alias = "ack", group = "decision")]
    acknowledge: bool,
    /// The same, and stop listing them
    #[arg(long, group = "decision")]
    mute: bool,
    /// Mute them until they happen again
    #[arg(long, group = "decision")]
    resolve: bool,
    /// Undo any of those
    #[arg(long, group = "decision")]
    reopen: bool,
    /// Only this bot's, and those of handoffs to it
    #[arg(long)]
    bot: Option<String>,
    /// Count only since then: 2h, 09:14, 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    since: Option<Nanos>,
    /// Count only until then
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    until: Option<Nanos>,
    /// Which come first: the most widespread, frequent or wasteful, the last to begin, or the last seen
    #[arg(long, value_name = "BY", default_value = "reach")]
    #[arg(value_parser = one_of(ProblemOrder::ALL, ProblemOrder::name))]
    sort: ProblemOrder,
    /// Also those that are muted or resolved
    #[arg(long)]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    spans: Spans,
}

impl Problems {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let place = self.spans.to_show()?;
        let problems = self.fetch(Client::connect(&place).await?).await?;
        if self.json {
            terminal::print_json(&problems)?;
        } else if problems.is_empty() {
            terminal::note(format_args!("no problems in {place}"));
        } else if self.ids.is_empty() || self.decision().is_some() {
            print_list(&problems)?;
        } else {
            problems.iter().try_for_each(print_whole)?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn decision(&self) -> Option<State> {
        let flags = [
            (self.acknowledge, State::Acknowledged),
            (self.mute, State::Muted),
            (self.resolve, State::Resolved),
            (self.reopen, State::Open),
        ];
        flags.into_iter().find_map(|(is_given, state)| is_given.then_some(state))
    }

    async fn fetch(&self, client: Client) -> anyhow::Result<Vec<ProblemGroup>> {
        if let Some(state) = self.decision() {
            let decided = client.decide(self.ids.clone(), state).await?;
            if state == State::Resolved && decided.iter().any(|it| it.trend == Trend::Ongoing) {
                terminal::note(
                    "warning: that hides a problem which is still going on; --reopen shows it",
                );
            }
            return Ok(decided);
        }
        let Self { since, until, all, sort: order, .. } = *self;
        let filter = |id| ProblemFilter { id, bot: self.bot.clone(), since, until, all, order };
        if self.ids.is_empty() {
            return Ok(client.problems(&filter(None)).await?);
        }
        let mut problems = Vec::new();
        for id in &self.ids {
            problems.extend(client.problems(&filter(Some(id.clone()))).await?);
        }
        Ok(problems)
    }
}

fn print_list(problems: &[ProblemGroup]) -> std::io::Result<()> {
    let rows = problems.iter().map(|problem| {
        [
            problem.problem_id.clone(),
            problem.state.to_string(),
            count(problem.count),
            problem.trend.to_string(),
            time::local_instant(problem.last_seen),
            problem.waste(),
            one_line(&problem.signature.to_string(), CAUSE_WIDTH),
        ]
    });
    terminal::print_table(["ID", "STATE", "COUNT", "TREND", "LAST", "WASTED", "CAUSE"], rows)
}

fn print_whole(problem: &ProblemGroup) -> std::io::Result<()> {
    let trend = format!("{}  {}", problem.trend, sparkline(&problem.history));
    let facts = [
        ["state", problem.state.name()],
        ["count", &count(problem.count)],
        ["trees", &problem.trees.map(count).unwrap_or_default()],
        ["first seen", &time::local_instant(problem.first_seen)],
        ["last seen", &time::local_instant(problem.last_seen)],
        ["trend", &trend],
        ["wasted", &problem.waste()],
    ];
    let known = facts.into_iter().filter(|[_, value]| !value.is_empty());
    let cause = one_line(&problem.signature.to_string(), 3 * CAUSE_WIDTH);
    terminal::print_table([&problem.problem_id, &cause], known)?;
    let examples = problem.examples.iter().map(|example| {
        let tree = example.tree_id.map(|id| id.to_string()).unwrap_or_default();
        [
            time::local_instant(example.time),
            tree,
            example.span_id.to_string(),
            example.detail.clone(),
        ]
    });
    terminal::print("")?;
    terminal::print_table(["EXAMPLE", "TREE", "SPAN", "DETAIL"], examples)
}

fn sparkline(counts: &[i64]) -> String {
    const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let highest = counts.iter().copied().fold(1, i64::max) as usize;
    counts
        .iter()
        .map(|count| BARS[(*count as usize * (BARS.len() - 1)).div_ceil(highest)])
        .collect()
}
