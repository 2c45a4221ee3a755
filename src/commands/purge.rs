//! `swarm purge`

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use anyhow::bail;
use swarm_model::error::Problem;
use swarm_model::text::{counted, one_line};
use swarm_model::time::Nanos;
use swarm_server::Client;

use crate::settings::{Spans, instant};
use crate::terminal;

/// Deletes spans for good, from every file
///
/// It deletes the spans that meet every condition given. A resend cannot bring them back.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true).multiple(true))]
pub struct Purge {
    /// In the tree that holds this tree, turn, trace or span id
    #[arg(long, value_name = "ID", group = "what")]
    tree: Option<String>,
    /// Of this bot
    #[arg(long, value_name = "NAME", group = "what")]
    bot: Option<String>,
    /// Begun at or after then: 2h, 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = instant, group = "what")]
    since: Option<Nanos>,
    /// Begun before then
    #[arg(long, visible_alias = "before", value_name = "TIME", value_parser = instant, group = "what")]
    until: Option<Nanos>,
    /// Holding this text, in any letter case
    #[arg(long, group = "what")]
    text: Option<String>,
    /// Replace that text with [redacted], and keep the spans and their trees
    #[arg(long, requires = "text")]
    redact: bool,
    /// Only count them
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    spans: Spans,
}

impl Purge {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let Self { tree, bot, since, until, text, redact, dry_run, yes, spans } = self;
        let is_shared = spans.store.is_some();
        let client = Client::connect(&spans.to_show()?).await?;
        let tree = match tree {
            Some(id) => Some(client.tree(&id, false).await?.summary.tree_id),
            None => None,
        };
        let mut purge =
            swarm_server::Purge { tree, bot, since, until, text, redact, dry_run: true };
        let (verb, done) = if redact { ("redact", "redacted") } else { ("delete", "deleted") };
        if dry_run || !yes {
            let spans = client.purge(&purge).await?;
            let question = format!("would {verb} {}", counted(spans as i64, "span"));
            // A collector of a shared store may hold some that it has yet to publish.
            if dry_run || spans == 0 && !is_shared {
                terminal::print(question)?;
                return Ok(ExitCode::SUCCESS);
            }
            confirm(&question)?;
        }
        purge.dry_run = false;
        let spans = counted(client.purge(&purge).await? as i64, "span");
        terminal::print(format_args!("{done} {spans}"))?;
        for place in client.beyond_purge().await? {
            terminal::note(format_args!("not reached: {}", one_line(&place, 300)));
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn confirm(question: &str) -> anyhow::Result<()> {
    if !io::stdin().is_terminal() {
        bail!(Problem::input(format!("this {question} for good")).hint("add --yes to go ahead"));
    }
    if !terminal::agrees(format_args!("This {question} for good. Go ahead?"))? {
        bail!("nothing was deleted");
    }
    Ok(())
}
