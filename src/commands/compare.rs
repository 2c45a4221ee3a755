//! `swarm compare`

use std::io;
use std::ops::Range;
use std::process::ExitCode;

use anyhow::Context;
use swarm_model::text::{counted, one_line};
use swarm_model::time::{self, Nanos};
use swarm_query::compare::{Alignment, Comparison, Question, StepFacts};
use swarm_server::Client;

use crate::settings::{Spans, instant};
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
    /// Compare before and after this: 2h, 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = instant)]
    at: Option<Nanos>,
    /// How far to look on each side [default: 7d]
    #[arg(long, value_name = "DURATION", value_parser = length)]
    window: Option<Nanos>,
    /// The first period, such as 14d..7d or 2027-01-01..2027-01-08
    #[arg(long, value_name = "FROM..TO", value_parser = period, requires = "after")]
    #[arg(conflicts_with_all = ["at", "window"])]
    before: Option<Range<Nanos>>,
    /// The second period. With no end, it lasts until now
    #[arg(long, value_name = "FROM..TO", value_parser = period, requires = "before")]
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
            let comparison = Client::connect(&place).await?.compare(&question).await?;
            match self.json {
                true => terminal::print_json(&comparison)?,
                false => print_comparison(&comparison)?,
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

pub fn length(text: &str) -> anyhow::Result<Nanos> {
    let length = humantime::parse_duration(text).context("write a duration such as 12h or 7d")?;
    Ok(length.as_nanos().try_into().unwrap_or(Nanos::MAX))
}

pub fn period(text: &str) -> anyhow::Result<Range<Nanos>> {
    let (from, to) = text.split_once("..").context("write a period such as 14d..7d")?;
    let bound = |text: &str, otherwise| match text.trim() {
        "" => Ok(otherwise),
        text => instant(text),
    };
    Ok(bound(from, 0)?..bound(to, time::now())?)
}

fn print_comparison(comparison: &Comparison) -> io::Result<()> {
    if let Some(change) = &comparison.change {
        let said = format!("{} changed its {}", change.bot, change.title());
        terminal::print(one_line(&said, 2 * MEASURE_WIDTH))?;
    }
    for (name, side) in [("before", &comparison.before), ("after", &comparison.after)] {
        let [start, end] = [side.start_time, side.end_time].map(time::instant);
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
