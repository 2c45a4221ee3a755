//! `swarm purge`

use std::io::{self, IsTerminal};
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::bail;
use swarm_model::error::Problem;
use swarm_model::text::{counted, one_line};
use swarm_model::time::{self, Nanos};
use swarm_server::{BeyondPurge, Client, Error};

use crate::settings::{Spans, existing};
use crate::terminal;

/// How long a purge may take before the command says what it may be waiting for.
const SILENT_WAIT: Duration = Duration::from_secs(3);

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
    /// Begun at or after then: 2h, 09:14, 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant, group = "what")]
    since: Option<Nanos>,
    /// Begun before then
    #[arg(long, visible_alias = "before", value_name = "TIME", value_parser = time::parse_instant, group = "what")]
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
        swarm_query::period(since, until)?;
        let is_shared = spans.store.is_some();
        let client = Client::connect(&existing(spans.to_read()?)?).await?;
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
                return if dry_run {
                    Ok(ExitCode::SUCCESS)
                } else {
                    report_unreached(&client).await
                };
            }
            confirm(&question)?;
        }
        purge.dry_run = false;
        let spans = counted(carry_out(&client, &purge).await? as i64, "span");
        terminal::print(format_args!("{done} {spans}"))?;
        report_unreached(&client).await
    }
}

/// Returns how many spans were deleted or redacted.
async fn carry_out(client: &Client, purge: &swarm_server::Purge) -> anyhow::Result<usize> {
    let mut purging = pin!(client.purge(purge));
    let outcome = match tokio::time::timeout(SILENT_WAIT, &mut purging).await {
        Ok(outcome) => outcome,
        Err(_) => {
            terminal::note("still purging; a running query can hold this up for two minutes");
            purging.await
        }
    };
    if let Err(cause @ Error::Unreachable { .. }) = &outcome {
        let hint = "the purge may be half done; run it again to be sure that it is finished";
        bail!(Problem::of(cause).hint(hint));
    }
    Ok(outcome?)
}

/// Names the places that may still hold the spans, and fails if any is in the store.
async fn report_unreached(client: &Client) -> anyhow::Result<ExitCode> {
    let BeyondPurge { in_store, elsewhere } = client.beyond_purge().await?;
    for place in in_store.iter().chain(&elsewhere) {
        terminal::note(format_args!("not reached: {}", one_line(place, 300)));
    }
    if in_store.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    terminal::note(
        "hint: put lost files back from a backup, or give them up with `swarm check --accept-loss`; \
         then delete the store's `damaged` folder, and purge again",
    );
    Ok(ExitCode::FAILURE)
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
