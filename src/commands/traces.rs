//! `swarm traces`

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use swarm_model::text::inert_json;
use swarm_model::time::Nanos;
use swarm_query::outline::Outline;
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
    /// Only the tree that holds this tree, turn, trace or span id
    #[arg(long, value_name = "ID", conflicts_with_all = ["bot", "since", "search", "failed", "follow"])]
    tree: Option<String>,
    /// Only the trees that began since then: 2h, 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = instant)]
    since: Option<Nanos>,
    /// Only the trees with this text in a message, argument, result or error
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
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
            self.unfold(&mut tree);
            if self.json {
                terminal::print_json(&tree)?
            } else {
                draw(&tree, self.explain)?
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
        self.show(client, listing.trees).await?;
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
            search: search.clone(),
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
            self.show(client, listing.trees).await?;
        }
    }

    /// Lets go of the store before it prints, since a pager may take its time.
    async fn show(&self, client: Client, newest_first: Vec<Summary>) -> anyhow::Result<()> {
        let mut texts = Vec::new();
        for summaries in newest_first.rchunks(TREES_AT_ONCE) {
            let oldest_first = summaries.iter().rev();
            if self.json {
                for summary in oldest_first {
                    texts.push(inert_json(&serde_json::to_string(summary)?).into_owned());
                }
            } else {
                let mut trees =
                    client.outlines(&Vec::from_iter(oldest_first.map(|it| it.tree_id))).await?;
                trees.iter_mut().for_each(|tree| self.unfold(tree));
                texts.extend(
                    trees.iter().map(|tree| format!("{}\n", Outline::new(tree, self.explain))),
                );
            }
        }
        drop(client);
        Ok(texts.iter().try_for_each(terminal::print)?)
    }
}

pub fn draw(tree: &Tree, explains: bool) -> io::Result<()> {
    terminal::print(format_args!("{}\n", Outline::new(tree, explains)))
}
