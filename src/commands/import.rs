//! `swarm import`

use std::fs::{self, File};
use std::io;
use std::path::{self, Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::StreamExt;
use indicatif::{ProgressBar, ProgressStyle};
use swarm_formats::import::{
    Chosen, Follower, Importer, Input, Item, STANDARD_INPUT, Stopped, find, put_causes_first,
};
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::{counted, inert};
use swarm_server::{Client, Receipt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::settings::Spans;
use crate::{failure, terminal};

/// Enough for small files to share a sync of the log, and few enough to bound memory.
const BATCHES_IN_FLIGHT: usize = 8;
const SKIPPED_FILES_NAMED: usize = 3;
/// How often `--follow` looks for changes.
const FOLLOW_INTERVAL: Duration = Duration::from_secs(2);

/// Stores the traces in files: OTLP, ATIF, ATOF, downloads, and Claude Code's and Codex's transcripts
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
    /// Keep running, and import what is added to the files and folders
    #[arg(long, short)]
    follow: bool,
    #[command(flatten)]
    spans: Spans,
}

impl Import {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        if self.follow {
            return self.follow().await;
        }
        let paths = self.paths.clone();
        let (report, ()) =
            self.import(move |importer, progress| read(&paths, importer, progress)).await?;
        report.note_skipped();
        if report.files == 0 && report.problems == 0 && report.purged == 0 {
            bail!("found no spans to import");
        }
        report.print()?;
        Ok(if report.problems == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    /// The store is open only while there is news, so that other commands can use it in between.
    async fn follow(self) -> anyhow::Result<ExitCode> {
        if self.paths.iter().any(|path| path == STANDARD_INPUT) {
            bail!(
                Problem::input("standard input cannot be followed").hint("name a file or a folder")
            );
        }
        let paths = self.paths.iter().map(path::absolute).collect::<io::Result<Vec<_>>>()?;
        let saved = self.spans.to_write()?.folder().join(Follower::file_name(&paths));
        // Without it everything is read again, which adds only copies.
        let load = || fs::read(&saved).ok().and_then(|json| serde_json::from_slice(&json).ok());
        let mut follower: Follower = load().unwrap_or_default();
        for (path, error) in paths.iter().flat_map(|path| find(path)).filter_map(Result::err) {
            terminal::note(format_args!("warning: {}: {error}", shown(&path)));
        }
        terminal::note("following; press Ctrl-C to stop");
        loop {
            let news = follower.news(&paths);
            if !news.is_empty() {
                let read_news = move |importer: &mut Importer, progress: &ProgressBar| {
                    progress.set_length(news.iter().map(|input| input.bytes).sum());
                    for input in &news {
                        follower.read(input, importer)?;
                        progress.inc(input.bytes);
                    }
                    Ok(follower)
                };
                let report;
                (report, follower) = match self.import(read_news).await {
                    Ok(done) => done,
                    Err(error) if failure::problem(&error).kind == ErrorKind::Unavailable => {
                        terminal::note(format_args!("warning: {error:#}; trying again"));
                        follower = load().unwrap_or_default();
                        tokio::time::sleep(FOLLOW_INTERVAL).await;
                        continue;
                    }
                    Err(error) => return Err(error),
                };
                // Only now, so that a crash repeats spans rather than loses them.
                swarm_store::files::replace(&saved, &follower.to_json())
                    .with_context(|| format!("cannot write {}", saved.display()))?;
                if report.files > 0 || report.purged > 0 {
                    report.print()?;
                }
            }
            tokio::time::sleep(FOLLOW_INTERVAL).await;
        }
    }

    /// Stores all that `read` gives its importer.
    async fn import<T: Send + 'static>(
        &self,
        read: impl FnOnce(&mut Importer, &ProgressBar) -> Result<T, Stopped> + Send + 'static,
    ) -> anyhow::Result<(Report, T)> {
        let client = Client::connect_or_create(&self.spans.to_write()?).await?;
        let style = ProgressStyle::with_template("{bar:30} {bytes}/{total_bytes} {wide_msg}")?;
        let progress = ProgressBar::new(0).with_style(style);
        let mut report = Report::new(progress.clone());

        let (bot, (sender, items)) = (self.bot.clone(), mpsc::channel(1));
        // Not a task: the runtime would wait for it to end, and it may be blocked on a pipe.
        let reader = std::thread::spawn(move || {
            let mut sink =
                |path: &Path, item| sender.blocking_send((path.to_owned(), item)).or(Err(Stopped));
            let mut importer = Importer::new(bot, swarm_collector::without_secrets, &mut sink);
            let outcome = read(&mut importer, &progress)?;
            importer.finish().map(|()| outcome)
        });
        let stored = store(&client, items, &mut report).await;
        report.progress.finish_and_clear();
        stored.and(client.close().await.map_err(Into::into))?;
        let Ok(Ok(outcome)) = reader.join() else { bail!("reading stopped early") };
        Ok((report, outcome))
    }
}

fn read(paths: &[PathBuf], importer: &mut Importer, progress: &ProgressBar) -> Result<(), Stopped> {
    let mut inputs = Vec::new();
    for path in paths {
        if path == STANDARD_INPUT {
            inputs.push(Input {
                path: path.clone(),
                chosen: Chosen::Named,
                bytes: 0,
                modified: None,
            });
            continue;
        }
        for found in find(path) {
            match found {
                Ok(input) => inputs.push(input),
                Err((path, error)) => importer.problem(&path, error)?,
            }
        }
    }
    put_causes_first(&mut inputs);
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
    Ok(())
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
    log_records: i64,
    files: i64,
    last_file: PathBuf,
    skipped: i64,
    first_skipped: Vec<String>,
    purged: i64,
    problems: i64,
}

impl Report {
    fn new(progress: ProgressBar) -> Self {
        let (last_file, first_skipped) = Default::default();
        Self {
            progress,
            spans: 0,
            log_records: 0,
            files: 0,
            last_file,
            skipped: 0,
            first_skipped,
            purged: 0,
            problems: 0,
        }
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
        self.purged += receipt.purged as i64;
        if receipt.rejected > receipt.purged {
            let rejected = counted((receipt.rejected - receipt.purged) as i64, "span");
            self.problem(path, &format!("{rejected} refused: {}", receipt.message));
        }
        // What has no path is links for spans that are already counted.
        if receipt.accepted > 0 && path != "" {
            self.spans += (receipt.accepted - receipt.log_records) as i64;
            self.log_records += receipt.log_records as i64;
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

    fn note_skipped(&self) {
        if self.skipped > 0 {
            let (files, names) = (counted(self.skipped, "file"), self.first_skipped.join(", "));
            let more = if self.skipped > SKIPPED_FILES_NAMED as i64 { ", …" } else { "" };
            terminal::note(format_args!("note: skipped {files} with no traces: {names}{more}"));
        }
    }

    fn print(&self) -> anyhow::Result<()> {
        // No error: a folder that is imported every night would then fail for ever.
        if self.purged > 0 {
            let purged = counted(self.purged, "span");
            terminal::note(format_args!(
                "note: left out {purged} that a purge deleted or redacted"
            ));
        }
        let (spans, logs) = (counted(self.spans, "span"), counted(self.log_records, "log record"));
        let records = match (self.spans, self.log_records) {
            (_, 0) => spans,
            (0, _) => logs,
            _ => format!("{spans} and {logs}"),
        };
        let files = counted(self.files, "file");
        let problems = match self.problems {
            0 => String::new(),
            problems => format!(", with {}", counted(problems, "problem")),
        };
        Ok(terminal::print(format_args!("imported {records} from {files}{problems}"))?)
    }
}

fn shown(path: &Path) -> String {
    if path == STANDARD_INPUT { "standard input".into() } else { inert(&path.to_string_lossy()) }
}
