//! `swarm sql`

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::bail;
use itertools::Itertools;
use reqwest::Url;
use rustyline::error::ReadlineError;
use swarm_dashboards::saved;
use swarm_model::error::Problem;
use swarm_model::text::inert;
use swarm_model::time::{self, Nanos};
use swarm_server::{Client, Format, Location};
use tokio::sync::mpsc;

use crate::settings::{Blankable, Spans, scheduler, unless_blank};
use crate::terminal;

/// How far a result is fetched ahead of a slow reader such as a pager, which would otherwise use up
/// the query's time and keep the store open. A piece is at most a few hundred kilobytes.
const QUEUED_PIECES: usize = 256;
const PROMPT_HELP: &str =
    r"End a query with ; to run it. \d lists the tables, \d TABLE describes one, \q quits.";

/// Runs read-only SQL
///
/// With no query, it reads one from standard input, or opens a prompt on a terminal.
#[derive(clap::Args)]
pub struct Sql {
    /// The query
    #[arg(allow_hyphen_values = true, value_parser = query)]
    query: Option<String>,
    /// Run a saved query: one of ours, or NAME.sql in the store's `queries` folder
    #[arg(long, value_name = "NAME", conflicts_with_all = ["query", "schema"])]
    saved: Option<String>,
    /// Have the saved query look back to then: 2h, 09:14, 2027-01-31 or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant, requires = "saved", conflicts_with = "query")]
    since: Option<Nanos>,
    /// Have it look back from then, and not from now
    #[arg(long, value_name = "TIME", value_parser = time::parse_instant, requires = "saved", conflicts_with = "query")]
    until: Option<Nanos>,
    /// List the saved queries
    #[arg(long, conflicts_with_all = ["query", "schema", "saved", "format"])]
    list: bool,
    /// table, json, jsonl, csv or parquet
    #[arg(long, default_value = "table", value_parser = format)]
    format: Format,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Describe the tables and their columns, as Markdown
    #[arg(long, conflicts_with = "query")]
    schema: bool,
    /// Have the executors of this scheduler do the work, such as http://scheduler:50050
    #[arg(long, env = "SWARM_CLUSTER", value_name = "URL", value_parser = unless_blank(scheduler))]
    #[arg(default_value = "", hide_default_value = true)]
    cluster: Blankable<Url>,
    #[command(flatten)]
    spans: Spans,
}

/// A query may start with a comment, which a mistyped flag must not pass for.
fn query(text: &str) -> Result<String, &'static str> {
    if text.starts_with('-') && !text.contains('\n') {
        Err("there is no such flag")
    } else {
        Ok(text.into())
    }
}

fn format(name: &str) -> Result<Format, &'static str> {
    Format::from_name(&name.to_lowercase()).ok_or("choose table, json, jsonl, csv or parquet")
}

impl Sql {
    pub async fn run(mut self) -> anyhow::Result<ExitCode> {
        let location =
            if self.schema || self.list { self.spans.to_read()? } else { self.spans.to_show()? };
        if self.cluster.is_some() && self.spans.store.is_none() {
            bail!(Problem::input("a cluster reads a shared store").hint("name it with --store"));
        }
        if self.json {
            self.format = Format::Json;
        }
        if self.format == Format::Parquet && io::stdout().is_terminal() {
            bail!(Problem::input("Parquet is not text").hint("redirect it to a file"));
        }
        if let Some(name) = &self.saved {
            let saved = saved::find(&location.data, name)?;
            self.query = Some(saved.bounded(self.since, self.until)?.sql);
        }
        match &self.query {
            _ if self.list => self.list_saved(&location.data)?,
            _ if self.schema => terminal::print(swarm_query::sql::tables().iter().join("\n\n"))?,
            Some(query) => self.answer(&location, query).await?,
            None if io::stdin().is_terminal() => self.prompt(&location).await?,
            None => self.answer(&location, &io::read_to_string(io::stdin())?).await?,
        }
        Ok(ExitCode::SUCCESS)
    }

    fn list_saved(&self, folder: &Path) -> anyhow::Result<()> {
        let (queries, unreadable): (Vec<_>, Vec<_>) =
            saved::all(folder)?.into_values().partition_result();
        unreadable.iter().for_each(|cause| terminal::note(format_args!("warning: {cause}")));
        if self.json {
            return terminal::print_json(&queries);
        }
        let rows = queries.iter().map(|query| [&query.name, &query.title]);
        terminal::print_table(["NAME", "ANSWERS"], rows)?;
        terminal::note(format_args!("Add your own to {}", saved::folder(folder).display()));
        Ok(())
    }

    async fn answer(&self, location: &Location, query: &str) -> anyhow::Result<()> {
        let (queue, pieces) = mpsc::channel(QUEUED_PIECES);
        let format = self.format;
        let printer = tokio::task::spawn_blocking(move || print_result(pieces, format));
        let fetched = async move {
            let client = Client::connect(location).await?;
            let mut result = client.sql(query, format, self.cluster.clone()).await?;
            while let Some(piece) = result.next().await? {
                if queue.send(piece.into()).await.is_err() {
                    break;
                }
            }
            anyhow::Ok(())
        };
        let fetched = fetched.await;
        printer.await??;
        fetched
    }

    async fn prompt(&self, location: &Location) -> anyhow::Result<()> {
        terminal::note(PROMPT_HELP);
        let (mut editor, mut query) = (rustyline::DefaultEditor::new()?, String::new());
        loop {
            let line = match editor.readline(if query.is_empty() { "swarm> " } else { "   ... " }) {
                Err(ReadlineError::Eof) => return Ok(()),
                Err(ReadlineError::Interrupted) => r"\c".into(),
                line => line?,
            };
            match Vec::from_iter(line.split_whitespace())[..] {
                [] => {}
                [r"\q" | "exit" | "quit"] => return Ok(()),
                [r"\?" | "help"] => terminal::note(PROMPT_HELP),
                [r"\c"] => query.clear(),
                [r"\d", ref names @ ..] => describe(names)?,
                _ => query = format!("{query}{line}\n"),
            }
            if query.trim_end().ends_with(';') {
                editor.add_history_entry(query.trim_end())?;
                if let Err(error) = self.answer(location, &std::mem::take(&mut query)).await {
                    terminal::report(&error);
                }
            }
        }
    }
}

fn print_result(mut pieces: mpsc::Receiver<Vec<u8>>, format: Format) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    // Tables and JSON are inert already, but CSV holds each text as it is.
    let is_made_inert = format == Format::Csv && stdout.is_terminal();
    let mut unprinted = Vec::new();
    while let Some(piece) = pieces.blocking_recv() {
        if is_made_inert {
            // A piece can end within a character, and a line cannot.
            unprinted.extend(piece);
            let end = unprinted.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
            let lines = Vec::from_iter(unprinted.drain(..end));
            stdout.write_all(inert(&String::from_utf8_lossy(&lines)).as_bytes())?;
        } else {
            stdout.write_all(&piece)?;
        }
    }
    stdout.flush()
}

fn describe(names: &[&str]) -> io::Result<()> {
    let tables = swarm_query::sql::tables();
    match tables.iter().find(|table| names.contains(&table.name.as_str())) {
        Some(table) => {
            let columns = table
                .columns
                .iter()
                .map(|column| [&column.name, &column.type_name, &column.description]);
            terminal::print_table(["COLUMN", "TYPE", "MEANING"], columns)
        }
        None => terminal::print_table(
            ["TABLE", "A ROW IS"],
            tables.iter().map(|table| [&table.name, &table.row]),
        ),
    }
}
