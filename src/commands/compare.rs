//! `swarm compare`

use std::io;
use std::ops::Range;
use std::process::ExitCode;

use itertools::Itertools;
use swarm_model::text::{counted, one_line};
use swarm_model::time::{self, Nanos};
use swarm_query::bots::BotChange;
use swarm_query::compare::{Alignment, Comparison, Question, StepFacts};
use swarm_server::Client;

use crate::settings::Spans;
use crate::terminal;

const MEASURE_WIDTH: usize = 80;
const MAX_INDENT: usize = 12;

/// Says what got worse or better from one period to another, or sets two trees side by side
///
/// With no arguments, it compares the latest week with the week before. With only --bot, it
/// compares the time before and after that bot's latest change of model or system prompt.
#[derive(clap::Args)]
pub struct Compare {
    /// Two trees, to align step by step
    #[arg(value_name = "TREE", num_args = 2, action = clap::ArgAction::Set)]
    #[arg(conflicts_with_all = ["bot", "at", "window", "before", "after"])]
    trees: Vec<String>,
    /// Only this bot's part of each request
    #[arg(long)]
    bot: Option<String>,
    /// Compare before and after this: 2h, 09:14, 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    at: Option<Nanos>,
    /// How far to look on each side [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = time::parse_duration)]
    window: Option<Nanos>,
    /// The first period, such as 14d..7d or 2027-01-01..2027-01-08
    #[arg(long, value_name = "FROM..TO", value_parser = time::parse_period, requires = "after")]
    #[arg(conflicts_with_all = ["at", "window"])]
    before: Option<Range<Nanos>>,
    /// The second period. With no end, it lasts until now
    #[arg(long, value_name = "FROM..TO", value_parser = time::parse_period, requires = "before")]
    after: Option<Range<Nanos>>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    spans: Spans,
}

impl Compare {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let place = self.spans.to_show()?;
        if let [left, right] = &self.trees[..] {
            let alignment = Client::connect(&place).await?.align(left, right).await?;
            match self.json {
                true => terminal::print_json(&alignment)?,
                false => print_alignment(&alignment)?,
            }
        } else {
            let Self { bot, at, window, before, after, .. } = self;
            let question = Question { bot, at, window, periods: before.zip(after).map(Into::into) };
            let client = Client::connect(&place).await?;
            let comparison = client.compare(&question).await?;
            let wants_changes = question.bot.is_none() && !self.json;
            let changes = if wants_changes { client.changes().await? } else { Vec::new() };
            drop(client);
            match self.json {
                true => terminal::print_json(&comparison)?,
                false => print_comparison(&comparison)?,
            }
            print_changes(changes.iter().filter(|change| comparison.covers(change.time)));
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn print_comparison(comparison: &Comparison) -> io::Result<()> {
    if let Some(change) = &comparison.change {
        let said = format!("{} changed its {}", change.bot, change.title());
        terminal::print(one_line(&said, 2 * MEASURE_WIDTH))?;
    }
    for (name, side) in [("before", &comparison.before), ("after", &comparison.after)] {
        let [start, end] = [side.start_time, side.end_time].map(time::local_instant);
        terminal::print(format_args!(
            "{name:6}  {start} to {end}  {}",
            counted(side.requests, "request")
        ))?;
    }
    terminal::print("")?;
    let rows = comparison.notable().map(|difference| {
        let [before, after, change] = difference.in_words();
        let measure = match &difference.problem_id {
            Some(id) => format!("{id} {}", difference.measure),
            None => difference.measure.clone(),
        };
        [one_line(&measure, MEASURE_WIDTH), before, after, change, difference.judgement.to_string()]
    });
    terminal::print_table(["MEASURE", "BEFORE", "AFTER", "CHANGE", ""], rows)?;
    terminal::print(format_args!("\n{}", comparison.conclusion()))
}

/// Points from a comparison of the whole team to what may explain it.
fn print_changes<'c>(changes: impl DoubleEndedIterator<Item = &'c BotChange>) {
    for change in changes.rev().unique_by(|change| &change.bot) {
        let (bot, title) = (one_line(&change.bot, MEASURE_WIDTH), change.title());
        let (title, time) = (one_line(&title, MEASURE_WIDTH), time::local_instant(change.time));
        terminal::note(format_args!("{bot} changed its {title} at {time}; compare with --bot"));
    }
}

fn print_alignment(alignment: &Alignment) -> io::Result<()> {
    let cells = |step: &Option<StepFacts>| {
        let Some(step) = step else { return Default::default() };
        let indent = "· ".repeat(step.depth.min(MAX_INDENT));
        let verdict = step.verdict.as_ref().map(|it| format!(" ({it})")).unwrap_or_default();
        (format!("{indent}{}{verdict}", one_line(&step.name, MEASURE_WIDTH / 2)), step.figures())
    };
    let rows = alignment.steps.iter().map(|step| {
        let (left, right) = (cells(&step.left), cells(&step.right));
        [left.0, left.1, step.matching.sign().into(), right.0, right.1]
    });
    let [left, right] = [&alignment.left, &alignment.right].map(|it| it.tree_id.to_string());
    terminal::print_table([&left, "", "", &right, ""], rows)
}
