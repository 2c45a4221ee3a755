//! `swarm import`

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::bail;
use futures::StreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use swarm_formats::import::{Chosen, Importer, Input, Item, STANDARD_INPUT, Stopped, find};
use swarm_model::text::{counted, inert};
use swarm_server::{Client, Receipt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::settings::Spans;
use crate::terminal;

/// Enough for small files to share a sync of the log, and few enough to bound memory.
const BATCHES_IN_FLIGHT: usize = 8;
const SKIPPED_FILES_NAMED: usize = 3;

/// Stores the traces in OTLP, ATIF and ATOF files
///
/// The format is found by content. A span that is imported again still counts once. A bad file or line is
/// named, the rest is imported, and the exit code is 1.
#[derive(clap::Args)]
pub struct Import {
    /// Files, folders, .gz, .zst or .tar.gz archives, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The bot that wrote the ATOF events [default: each file's name]
    #[arg(long, value_name = "NAME")]
    bot: Option<String>,
    #[command(flatten)]
    spans: Spans,
}

impl Import {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let client = Client::connect_or_create(&self.spans.to_write()?).await?;
        let style = ProgressStyle::with_template("{bar:30} {bytes}/{total_bytes} {wide_msg}")?;
        let progress = ProgressBar::new(0).with_style(style);
        let mut report = Report::new(progress.clone());

        let (sender, items) = mpsc::channel(1);
        // Not a task: the runtime would wait for it to end, and it may be blocked on a pipe.
        let reader = std::thread::spawn(move || {
            let mut sink =
                |path: &Path, item| sender.blocking_send((path.to_owned(), item)).or(Err(Stopped));
            read(&self.paths, Importer::new(self.bot, &mut sink), &progress)
        });
        let stored = store(&client, items, &mut report).await;
        report.progress.finish_and_clear();
        stored.and(client.close().await.map_err(Into::into))?;
        if reader.join().is_err() {
            bail!("reading stopped early");
        }
        report.finish()
    }
}

fn read(paths: &[PathBuf], mut importer: Importer, progress: &ProgressBar) -> Result<(), Stopped> {
    let mut inputs = Vec::new();
    for path in paths {
        if path == STANDARD_INPUT {
            inputs.push(Input { path: path.clone(), chosen: Chosen::Named, bytes: 0 });
            continue;
        }
        for found in find(path) {
            match found {
                Ok(input) => inputs.push(input),
                Err((path, error)) => importer.problem(&path, error)?,
            }
        }
    }
    progress.set_length(inputs.iter().map(|input| input.bytes).sum());
    for Input { path, chosen, .. } in inputs {
        progress.set_message(shown(&path));
        if path.as_os_str() == STANDARD_INPUT {
            importer.read(&path, chosen, &mut progress.wrap_read(io::stdin()))?;
            continue;
        }
        match File::open(&path) {
            Ok(file) => importer.read(&path, chosen, &mut progress.wrap_read(file))?,
            Err(error) => importer.problem(&path, error)?,
        }
    }
    importer.finish()
}

async fn store(
    client: &Client,
    items: mpsc::Receiver<(PathBuf, Item)>,
    report: &mut Report,
) -> anyhow::Result<()> {
    let send = |(path, item): (PathBuf, Item)| async move {
        let receipt = match &item {
            Item::Batch { request, source } => Some(client.import(request.clone(), *source).await),
            _ => None,
        };
        (path, item, receipt)
    };
    let mut done = ReceiverStream::new(items).map(send).buffered(BATCHES_IN_FLIGHT);
    while let Some((path, item, receipt)) = done.next().await {
        report.item(&path, item);
        if let Some(receipt) = receipt {
            report.receipt(&path, &receipt?);
        }
    }
    Ok(())
}

struct Report {
    progress: ProgressBar,
    spans: i64,
    files: i64,
    last_file: PathBuf,
    skipped: i64,
    first_skipped: Vec<String>,
    problems: i64,
}

impl Report {
    fn new(progress: ProgressBar) -> Self {
        let (last_file, first_skipped) = Default::default();
        Self { progress, spans: 0, files: 0, last_file, skipped: 0, first_skipped, problems: 0 }
    }

    fn item(&mut self, path: &Path, item: Item) {
        match item {
            Item::Batch { .. } => {}
            Item::Note(note) => self.say("note", path, &note),
            Item::Problem(cause) => self.problem(path, &cause),
            Item::Skipped => {
                self.skipped += 1;
                if self.first_skipped.len() < SKIPPED_FILES_NAMED {
                    self.first_skipped.push(shown(path));
                }
            }
        }
    }

    fn receipt(&mut self, path: &Path, receipt: &Receipt) {
        if receipt.rejected > 0 {
            let rejected = counted(receipt.rejected as i64, "span");
            self.problem(path, &format!("{rejected} refused: {}", receipt.message));
        }
        // What has no path is links for spans that are already counted.
        if receipt.accepted > 0 && path != "" {
            self.spans += receipt.accepted as i64;
            self.files += i64::from(self.last_file != path);
            path.clone_into(&mut self.last_file);
        }
    }

    fn problem(&mut self, path: &Path, cause: &str) {
        self.problems += 1;
        self.say("error", path, cause);
    }

    fn say(&self, level: &str, path: &Path, message: &str) {
        let place = if path == "" { String::new() } else { format!("{}: ", shown(path)) };
        self.progress
            .suspend(|| terminal::note(format_args!("{level}: {place}{}", inert(message))));
    }

    fn finish(self) -> anyhow::Result<ExitCode> {
        if self.skipped > 0 {
            let (files, names) = (counted(self.skipped, "file"), self.first_skipped.join(", "));
            let more = if self.skipped > SKIPPED_FILES_NAMED as i64 { ", …" } else { "" };
            terminal::note(format_args!("note: skipped {files} with no traces: {names}{more}"));
        }
        if self.spans == 0 && self.problems == 0 {
            bail!("found no spans to import");
        }
        let (spans, files) = (counted(self.spans, "span"), counted(self.files, "file"));
        if self.problems == 0 {
            terminal::print(format_args!("imported {spans} from {files}"))?;
            return Ok(ExitCode::SUCCESS);
        }
        let problems = counted(self.problems, "problem");
        terminal::print(format_args!("imported {spans} from {files}, with {problems}"))?;
        Ok(ExitCode::FAILURE)
    }
}

fn shown(path: &Path) -> String {
    if path == STANDARD_INPUT { "standard input".into() } else { inert(&path.to_string_lossy()) }
}
