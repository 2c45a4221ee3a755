//! `swarm traces`

mod span;

use std::collections::HashMap;
use std::io;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use swarm_model::Purpose;
use swarm_model::text::{inert_json, one_line};
use swarm_model::time::{self, MINUTE, Nanos};
use swarm_query::outline::{self, Outline};
use swarm_query::{Match, Order};
use swarm_server::{Client, Location, TreeFilter};
use swarm_stitcher::{Summary, Tree, TurnId, TurnStatus};

use super::sessions::marked;
use crate::settings::{Spans, one_of};
use crate::terminal;

const NAME_WIDTH: usize = 60;
const TREES_AT_ONCE: usize = 128;
const FOLLOW_INTERVAL: Duration = Duration::from_millis(500);

/// Draws recent trees across bots, the newest last
#[derive(clap::Args)]
pub struct Traces {
    /// Only the trees in which this bot took part
    bot: Option<String>,
    /// Only the tree that holds this tree, turn, trace or span id. Its first digits are enough
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    #[arg(long, value_name = "ID", conflicts_with_all = ["bot", "at", "since", "until", "sort", "search", "failed", "follow"])]
    tree: Option<String>,
    /// Print one step whole, such as a model call with all its prompt. --ids gives the ids
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    #[arg(conflicts_with_all = ["bot", "tree", "at", "since", "until", "sort", "search", "failed", "follow", "explain", "messages", "ids"])]
    span: Option<String>,
    /// Only the trees that began in this minute: 09:14 or 2027-01-31T09:14
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    #[arg(conflicts_with_all = ["since", "until", "follow"])]
    at: Option<Nanos>,
    /// Only the trees that began since then: 2h, 09:14, 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    since: Option<Nanos>,
    /// Only the trees that began before then
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    until: Option<Nanos>,
    /// Only the trees with this text in a message, argument, result or error
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Search system prompts too
    #[arg(long, requires = "search")]
    system_prompts: bool,
    /// Which trees to choose: the newest, the oldest, or those with the most of something
    #[arg(long, value_name = "BY", default_value = "newest", conflicts_with = "follow")]
    #[arg(value_parser = one_of(Order::ALL, Order::name))]
    sort: Order,
    /// Only the trees in which something failed
    #[arg(long)]
    failed: bool,
    /// Also draw internal steps: traces and spans with no agent, model call or tool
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
    /// Give the whole message that each bot received, and its reply
    #[arg(long, conflicts_with = "json")]
    messages: bool,
    /// Give each step's id, for --span
    #[arg(long, conflicts_with = "json")]
    ids: bool,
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
        if let Some(id) = &self.span {
            let step = client.span(id).await?;
            drop(client);
            match self.json {
                true => terminal::print_json(&step)?,
                false => terminal::print(span::text_of(&step))?,
            }
            return Ok(ExitCode::SUCCESS);
        }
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
        if listing.trees.is_empty() && !self.follow {
            let is_id = self.bot.as_ref().is_some_and(|bot| bot.parse::<TurnId>().is_ok());
            let hint =
                if is_id { "give an id with --tree" } else { "`swarm store` lists its bots" };
            terminal::note(format_args!("no such trees in {place}; {hint}"));
        }
        if self.json && !self.follow {
            terminal::print_json(&listing.trees)?;
            return Ok(ExitCode::SUCCESS);
        }
        let may_be_more = listing.trees.len() == self.limit;
        self.show(client, &self.filter(), listing.trees).await?;
        if may_be_more && self.at.or(self.since).or(self.until).is_some() {
            terminal::note("that period may have more trees; -n says how many to draw");
        }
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
            since: since.or(self.at),
            until: self.until.or(self.at.map(|start| start + MINUTE)),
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
        let found = matched.map(|found| outline::matched(found) + "\n").unwrap_or_default();
        let messages = if self.messages { messages(tree) } else { String::new() };
        format!("{}\n{found}{messages}", dated_outline(tree, self.explain).showing_ids(self.ids))
    }
}

fn dated_outline(tree: &Tree, explains: bool) -> Outline<'_> {
    let (outline, start) = (Outline::new(tree, explains), tree.summary.start_time);
    if outline::is_dated(start) {
        outline.beginning_at(time::local_instant(start))
    } else {
        outline
    }
}

fn messages(tree: &Tree) -> String {
    let talk = tree.turns.iter().filter(|turn| turn.purpose == Purpose::Conversation);
    let exchanges = talk.map(|turn| {
        let (message, reply) = (marked('>', &turn.message), marked('<', &turn.reply));
        format!("\n{}  {}\n{message}\n{reply}\n", one_line(&turn.bot, NAME_WIDTH), turn.turn_id)
    });
    exchanges.collect()
}

pub fn draw(tree: &Tree, explains: bool) -> io::Result<()> {
    terminal::print(format_args!("{}\n", dated_outline(tree, explains)))
}
