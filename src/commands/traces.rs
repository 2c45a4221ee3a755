//! `swarm traces`

use std::collections::HashMap;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use chrono::{DateTime, Local, NaiveDateTime, NaiveTime};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use swarm_model::text::inert_json;
use swarm_model::time::Nanos;
use swarm_query::outline::{self, Outline};
use swarm_query::{Match, Order};
use swarm_server::{Client, Location, TreeFilter};
use swarm_stitcher::{Summary, Tree, TurnId, TurnStatus};

use crate::settings::{Spans, instant};
use crate::terminal;

const TREES_AT_ONCE: usize = 128;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

/// Draws recent trees across bots, the newest last
#[derive(clap::Args)]
pub struct Traces {
    /// Only the trees in which this bot took part
    bot: Option<String>,
    /// Only the tree that holds this tree, turn, trace or span id. Its first digits are enough
    #[arg(long, value_name = "ID", conflicts_with_all = ["bot", "since", "until", "sort", "search", "failed", "follow"])]
    tree: Option<String>,
    /// Only the trees that began since then: 2h, 09:14, 2027-01-31 or 2027-01-31T09:00. A time
    /// with no zone is local
    #[arg(long, value_name = "TIME", value_parser = local_instant)]
    since: Option<Nanos>,
    /// Only the trees that began before then
    #[arg(long, value_name = "TIME", value_parser = local_instant)]
    until: Option<Nanos>,
    /// Only the trees with this text in a message, argument, result or error
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Search system prompts too
    #[arg(long, requires = "search")]
    system_prompts: bool,
    /// Which trees to choose: the newest, the oldest, or those with the most of something
    #[arg(long, value_name = "BY", default_value = "newest", conflicts_with = "follow")]
    #[arg(value_parser = PossibleValuesParser::new(Order::ALL.iter().map(|order| order.name()))
        .try_map(|name| Order::from_name(&name).context("there is no such order")))]
    sort: Order,
    /// Only the trees in which something failed
    #[arg(long)]
    failed: bool,
    /// Also draw plumbing: traces and spans with no agent, model call or tool
    #[arg(long)]
    all: bool,
    /// Go on to draw each tree as it ends
    #[arg(long, short)]
    follow: bool,
    /// How many trees to draw
    #[arg(long, short = 'n', default_value_t = 10)]
    limit: usize,
    /// Give the evidence for each link, and where the time and the tokens went
    #[arg(long)]
    explain: bool,
    /// Print JSON: a summary of each tree, or with --tree, all of it
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    spans: Spans,
}

impl Traces {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let place = self.spans.to_show()?;
        let client = Client::connect(&place).await?;
        if let Some(id) = &self.tree {
            let mut tree = client.tree(id, self.json).await?;
            if self.json {
                self.unfold(&mut tree);
                terminal::print_json(&tree)?
            } else {
                self.show(client, &self.filter(), vec![tree.summary]).await?
            }
            return Ok(ExitCode::SUCCESS);
        }
        let listing = client.trees(&self.filter()).await?;
        if self.json && !self.follow {
            terminal::print_json(&listing.trees)?;
            return Ok(ExitCode::SUCCESS);
        }
        if listing.trees.is_empty() && !self.follow {
            let is_id = self.bot.as_ref().is_some_and(|bot| bot.parse::<TurnId>().is_ok());
            let hint =
                if is_id { "give an id with --tree" } else { "`swarm store` lists its bots" };
            terminal::note(format_args!("no such trees in {place}; {hint}"));
        }
        self.show(client, &self.filter(), listing.trees).await?;
        if self.follow {
            self.follow(&place, listing.revision).await?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn unfold(&self, tree: &mut Tree) {
        if self.all {
            tree.unfold();
        }
    }

    fn filter(&self) -> TreeFilter {
        let Self { bot, since, search, failed, limit, .. } = self;
        TreeFilter {
            bot: bot.clone(),
            since: *since,
            until: self.until,
            search: search.clone(),
            system_prompts: self.system_prompts,
            order: self.sort,
            failed: *failed,
            all: self.all,
            limit: *limit,
            ..TreeFilter::default()
        }
    }

    async fn follow(&self, place: &Location, mut revision: i64) -> anyhow::Result<()> {
        let mut is_cut_off = false;
        loop {
            tokio::time::sleep(FOLLOW_INTERVAL).await;
            let connected = Client::connect(place).await;
            if let (Err(cause), false) = (&connected, is_cut_off) {
                terminal::note(format_args!("warning: still trying, though {cause}"));
            }
            is_cut_off = connected.is_err();
            let Ok(client) = connected else { continue };
            let filter =
                TreeFilter { changed_since: Some(revision), limit: usize::MAX, ..self.filter() };
            let mut listing = client.trees(&filter).await?;
            listing.trees.retain(|summary| summary.status != TurnStatus::Incomplete);
            revision = listing.revision;
            self.show(client, &filter, listing.trees).await?;
        }
    }

    /// Lets go of the store before it prints, since a pager may take its time.
    async fn show(
        &self,
        client: Client,
        filter: &TreeFilter,
        listed: Vec<Summary>,
    ) -> anyhow::Result<()> {
        let mut matches = HashMap::new();
        if filter.search.is_some() && !self.json && !listed.is_empty() {
            let found = client.matches(filter).await?.into_iter();
            matches.extend(found.filter_map(|it| Some((it.summary.tree_id, it.matched?))));
        }
        let mut texts = Vec::new();
        for summaries in listed.rchunks(TREES_AT_ONCE) {
            let last_first = summaries.iter().rev();
            if self.json {
                for summary in last_first {
                    texts.push(inert_json(&serde_json::to_string(summary)?).into_owned());
                }
            } else {
                let mut trees =
                    client.outlines(&Vec::from_iter(last_first.map(|it| it.tree_id))).await?;
                trees.iter_mut().for_each(|tree| self.unfold(tree));
                texts.extend(
                    trees.iter().map(|tree| self.text_of(tree, matches.get(&tree.summary.tree_id))),
                );
            }
        }
        drop(client);
        Ok(texts.iter().try_for_each(terminal::print)?)
    }

    fn text_of(&self, tree: &Tree, matched: Option<&Match>) -> String {
        let mut outline = Outline::new(tree, self.explain);
        if outline::is_dated(tree.summary.start_time) {
            let start =
                DateTime::from_timestamp_nanos(tree.summary.start_time).with_timezone(&Local);
            outline = outline.beginning_at(start.format("%Y-%m-%d %H:%M:%S %:z").to_string());
        }
        let found = matched.map(|found| outline::matched(found) + "\n");
        format!("{outline}\n{}", found.unwrap_or_default())
    }
}

/// As [`instant`], but a time with no zone is local, and a time of day is the latest such that has passed.
fn local_instant(text: &str) -> anyhow::Result<Nanos> {
    let now = Local::now().naive_local();
    let of_day = text.parse::<NaiveTime>().ok().map(|time| match now.date().and_time(time) {
        today if today > now => today - chrono::Days::new(1),
        today => today,
    });
    let dated = |rest| format!("{}{rest}", text.replace(' ', "T")).parse::<NaiveDateTime>().ok();
    let Some(local) = of_day.or_else(|| ["", ":00", "T00:00:00"].into_iter().find_map(dated))
    else {
        return instant(text);
    };
    let zoned = local.and_local_timezone(Local).earliest();
    instant(&zoned.context("the clocks skipped that time here; give it a zone")?.to_rfc3339())
}

pub fn draw(tree: &Tree, explains: bool) -> io::Result<()> {
    terminal::print(format_args!("{}\n", Outline::new(tree, explains)))
}
