//! `swarm export`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Deserialize;
use swarm_export::{Dialect, Failure, Job, Obstacle, Patience, Tally, backoff};
use swarm_model::error::{Diagnosis, ErrorKind};
use swarm_model::text::{counted, inert_json};
use swarm_model::time::{self, Nanos};
use swarm_server::{Client, Exports, Location};
use swarm_store::files;

use crate::settings::{Spans, path};
use crate::terminal;

const CONFIRM_INTERVAL: Duration = Duration::from_millis(500);

/// Sends whole trees to another tool, each as one trace
///
/// Only settled trees are sent, and only what the target has not had. `swarm collect` does the same
/// continuously.
#[derive(clap::Args)]
pub struct Export {
    #[command(subcommand)]
    to: To,
    #[command(flatten)]
    spans: Spans,
}

#[derive(clap::Subcommand)]
enum To {
    /// Sends to Arize Phoenix [default address: http://localhost:6006]
    Phoenix(Sending),
    /// Sends to LangSmith
    Langsmith(Sending),
    /// Sends to any OTLP/HTTP receiver, in the GenAI conventions
    Otlp(Sending),
    /// Writes each tree as one ATIF trajectory, with the other bots as subagents
    Atif(Writing),
}

#[derive(clap::Args)]
struct Selection {
    /// Only the tree that holds this tree, turn, trace or span id
    #[arg(long, value_name = "ID", conflicts_with_all = ["since", "until"])]
    tree: Option<String>,
    /// Only the trees that began since then: 2h, 09:14, 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    since: Option<Nanos>,
    /// Only the trees that began before then
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant)]
    until: Option<Nanos>,
    /// Only count what would be exported. Nothing is sent or recorded
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
struct Sending {
    /// The target's address, in place of its setting. The path for traces is added if it is missing
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    #[command(flatten)]
    selection: Selection,
    /// Do not wait for any tree to settle
    #[arg(long)]
    now: bool,
    /// Send everything again with the same ids, to a target that has lost it. It cannot be limited to a tree or a period
    #[arg(long, conflicts_with_all = ["tree", "since", "until"])]
    again: bool,
    /// How long to keep trying while the target is away
    #[arg(long, value_name = "TIME", default_value = "20s", value_parser = humantime::parse_duration)]
    retry_for: Duration,
    /// Print the counts as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    settings: Exports,
}

#[derive(clap::Args)]
struct Writing {
    #[command(flatten)]
    selection: Selection,
    /// The folder for the files, each named after its tree. Without it, one tree is printed
    #[arg(long, short, value_name = "DIR", value_parser = path, required_unless_present_any = ["tree", "dry_run"])]
    output: Option<PathBuf>,
}

impl Export {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let location = self.spans.to_read()?;
        match self.to {
            To::Phoenix(sending) => sending.run(Dialect::Phoenix, &location).await,
            To::Langsmith(sending) => sending.run(Dialect::LangSmith, &location).await,
            To::Otlp(sending) => sending.run(Dialect::Otlp, &location).await,
            To::Atif(writing) => writing.run(&location).await,
        }
    }
}

impl Selection {
    fn period(&self) -> anyhow::Result<std::ops::Range<Nanos>> {
        Ok(swarm_query::period(self.since, self.until)?)
    }
}

impl Sending {
    async fn run(self, dialect: Dialect, location: &Location) -> anyhow::Result<ExitCode> {
        let usual = self.settings.job(dialect, self.endpoint.as_deref())?;
        let job = Job {
            tree: self.selection.tree.clone(),
            period: self.selection.period()?,
            is_dry_run: self.selection.dry_run,
            starts_over: self.again,
            patience: if self.now { Patience::default() } else { usual.patience },
            ..usual
        };
        let (target, mut report, progress) =
            (job.target.name(), Report::default(), progress_bar()?);
        let outcome = self.send(job, location, &mut report, &progress).await;
        progress.finish_and_clear();
        let (tally, mut notes) = (&report.tally, report.notes());
        if self.json {
            terminal::print_json(tally)?;
        } else if outcome.is_ok() || tally.spans > 0 {
            let verb = if self.selection.dry_run { "would send" } else { "sent" };
            let (trees, spans) = (counted(tally.trees, "tree"), counted(tally.spans, "span"));
            terminal::print(format_args!("{verb} {trees} ({spans}) to {target}"))?;
        }
        if outcome.is_ok() && tally.spans == 0 && notes.is_empty() {
            notes.push(report.why_nothing_was_sent().into());
        }
        notes.iter().for_each(|note| terminal::note(format_args!("note: {note}")));
        outcome?;
        let is_whole = tally.trees_set_aside.is_empty() && tally.spans_dropped == 0;
        Ok(if is_whole || self.selection.dry_run { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// Sends, and then waits until the target has stored what it took.
    async fn send(
        &self,
        mut job: Job,
        location: &Location,
        report: &mut Report,
        progress: &ProgressBar,
    ) -> anyhow::Result<()> {
        let mut unconfirmed_since = self.pass(job.clone(), location, report, progress).await?;
        job.starts_over = false;
        // A collector may be sending newer trees meanwhile, which are not this command's to wait for.
        let sent = time::now();
        while unconfirmed_since.is_some_and(|since| since <= sent) {
            progress.set_message("; waiting until the target has stored them");
            tokio::time::sleep(CONFIRM_INTERVAL).await;
            let mut later = Report::default();
            let outcome =
                self.pass(job.clone(), location, &mut later, &ProgressBar::hidden()).await;
            // The first pass has counted the trees and the spans.
            let Tally { spans_lost, spans_dropped, .. } = later.tally;
            report.tally.add(Tally { spans_lost, spans_dropped, ..Tally::default() });
            unconfirmed_since = outcome?;
        }
        Ok(())
    }

    /// Goes once through the trees that the target has not had. Returns when the earliest span
    /// was sent that it has yet to store.
    async fn pass(
        &self,
        mut job: Job,
        location: &Location,
        report: &mut Report,
        progress: &ProgressBar,
    ) -> anyhow::Result<Option<Nanos>> {
        let (mut pauses, mut last_success) = (backoff(), Instant::now());
        loop {
            // The store is free between steps, so that a collector can start meanwhile.
            let step = Client::connect(location).await?.export(&job).await?;
            if step.failure.is_none() || step.tally.spans > 0 {
                (pauses, last_success) = (backoff(), Instant::now());
            }
            // Lost spans are queued where they first were, which may be behind this pass.
            let restart = (step.tally.spans_lost > 0 && job.after > 0).then_some(0);
            job.starts_over = false;
            report.tally.add(step.tally);
            report.has_had_spans = step.has_had_spans;
            progress.set_length((report.tally.trees + step.trees_left).cast_unsigned());
            progress.set_position(report.tally.trees.cast_unsigned());
            let Some(Failure { mut problem, retry_after }) = step.failure else {
                let Some(next) = restart.or(step.next) else { return Ok(step.unconfirmed_since) };
                job.after = next;
                continue;
            };
            problem.cause = format!("cannot export to {}: {problem}", job.target.name());
            let pause = pauses.next().unwrap_or_default().max(retry_after);
            let may_pass = problem.kind == ErrorKind::Unavailable;
            if !may_pass || last_success.elapsed() + pause > self.retry_for {
                bail!(problem.hint("nothing is lost; the next export goes on from here"));
            }
            let wait = time::duration(pause.as_nanos() as Nanos);
            progress.suspend(|| terminal::note(format_args!("{problem}; trying again in {wait}")));
            tokio::time::sleep(pause).await;
        }
    }
}

#[derive(Default)]
struct Report {
    tally: Tally,
    has_had_spans: bool,
}

impl Report {
    /// What was not sent, and why.
    fn notes(&self) -> Vec<String> {
        let tally = &self.tally;
        let set_aside = tally.trees_set_aside.iter().map(|(obstacle, trees)| {
            let reason = match obstacle {
                Obstacle::TooOld => {
                    "not sent: more than a day old; --shift-old moves old trees to now"
                }
                Obstacle::TooLarge => "not sent: too large, with over 25,000 spans",
                Obstacle::Refused => "refused by the target",
            };
            (*trees, "tree", reason)
        });
        let others = [
            (tally.trees_unsettled, "tree", "not settled yet; --now does not wait"),
            (tally.spans_known, "span", "already at the target, in this project or another"),
            (tally.spans_lost, "span", "lost by the target after it took them, and sent again"),
            (tally.spans_bare, "span", "sent without content, which the target would not take"),
            (tally.spans_dropped, "span", "dropped by the target"),
        ];
        let counts = set_aside.chain(others).filter(|(number, ..)| *number > 0);
        let notes = counts.map(|(number, noun, what)| format!("{} {what}", counted(number, noun)));
        notes
            .chain(tally.complaint.iter().map(|words| format!("the target said: {words}")))
            .collect()
    }

    fn why_nothing_was_sent(&self) -> &'static str {
        match self.has_had_spans {
            true => {
                "no chosen tree is new to this address; a tree is sent there once, whatever the project"
            }
            false => "the store has no tree, or none that is chosen",
        }
    }
}

impl Writing {
    async fn run(self, location: &Location) -> anyhow::Result<ExitCode> {
        let client = Client::connect(location).await?;
        let ids = self.tree_ids(&client).await?;
        if self.selection.dry_run {
            terminal::print(format_args!("would write {}", counted(ids.len() as i64, "tree")))?;
            return Ok(ExitCode::SUCCESS);
        }
        let (progress, mut written) = (progress_bar()?, 0);
        progress.set_length(ids.len() as u64);
        for id in progress.wrap_iter(ids.iter()) {
            match (client.trajectory(id).await, &self.output) {
                (Ok(trajectory), Some(output)) => {
                    let file = output.join(format!("{id}.json"));
                    let json = serde_json::to_string_pretty(&trajectory)?;
                    let saved = files::create_folder(output)
                        .and_then(|()| files::replace(&file, inert_json(&json).as_bytes()));
                    saved.with_context(|| format!("cannot write {}", file.display()))?;
                }
                (Ok(trajectory), None) => progress.suspend(|| terminal::print_json(&trajectory))?,
                (Err(cause), _) if cause.kind() != ErrorKind::Limit => return Err(cause.into()),
                (Err(cause), _) => {
                    progress.suspend(|| terminal::note(format_args!("left out {id}: {cause}")));
                    continue;
                }
            }
            written += 1;
        }
        progress.finish_and_clear();
        if let Some(output) = &self.output {
            let trees = counted(written as i64, "tree");
            terminal::print(format_args!("wrote {trees} to {}", output.display()))?;
        }
        Ok(if written == ids.len() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    async fn tree_ids(&self, client: &Client) -> anyhow::Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Row {
            tree_id: String,
        }
        if let Some(id) = &self.selection.tree {
            return Ok(vec![client.tree(id, false).await?.summary.tree_id.to_string()]);
        }
        let std::ops::Range { start, end } = self.selection.period()?;
        let query = format!(
            "SELECT tree_id FROM trees WHERE start_time >= to_timestamp_nanos({start}) \
             AND start_time < to_timestamp_nanos({end}) ORDER BY start_time"
        );
        Ok(client.sql_rows::<Row>(&query).await?.into_iter().map(|row| row.tree_id).collect())
    }
}

fn progress_bar() -> anyhow::Result<ProgressBar> {
    Ok(ProgressBar::new(0)
        .with_style(ProgressStyle::with_template("{bar:30} {pos}/{len} trees{msg}")?))
}
