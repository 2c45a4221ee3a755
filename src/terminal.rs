//! Results go to stdout; progress and errors go to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anstyle::AnsiColor;
use swarm_model::text::{inert_json, one_line};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::failure;

const CELL_WIDTH: usize = 300;

/// Prints one result. Styles are dropped where the output is no terminal, or `NO_COLOR` is set.
pub fn print(result: impl Display) -> io::Result<()> {
    writeln!(anstream::stdout().lock(), "{result}")
}

/// Characters that a terminal would act on are written as escapes.
pub fn print_json(result: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout().lock(), "{}", inert_json(&serde_json::to_string_pretty(result)?))?)
}

/// Prints rows under a heading, each cell as one inert line.
pub fn print_table<const N: usize>(
    heading: [&str; N],
    rows: impl IntoIterator<Item = [impl AsRef<str>; N]>,
) -> io::Result<()> {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(heading);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| one_line(cell.as_ref(), CELL_WIDTH))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    print(table.trim_fmt())
}

/// A sum that lacks some model calls is only a lower bound.
pub fn partial_sum(sum: Option<String>, calls_lacking: i64) -> String {
    let at_least = if calls_lacking > 0 { "≥ " } else { "" };
    sum.map(|sum| format!("{at_least}{sum}")).unwrap_or_default()
}

/// Tells the user something that is not a result.
pub fn note(message: impl Display) {
    // With stderr gone, there is nowhere left to report that.
    let _ = writeln!(anstream::stderr().lock(), "{message}");
}

/// Asks a question, and returns whether the answer is yes.
pub fn agrees(question: impl Display) -> io::Result<bool> {
    note(format_args!("{question} [y/N]"));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Shows an error with its hints, and returns the exit code for its kind.
pub fn report(error: &anyhow::Error) -> ExitCode {
    let mut io_errors = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    if io_errors.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let red = AnsiColor::Red.on_default().bold();
    let problem = failure::problem(error);
    note(format_args!("{red}error:{red:#} {}", failure::with_hints(&problem)));
    failure::exit_code(problem.kind)
}

pub fn show_logs() {
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(io::stderr);
    let ours = Targets::new()
        .with_target("swarm", Level::INFO)
        .with_target("ballista_executor", Level::WARN)
        .with_target("ballista_scheduler", Level::WARN);
    tracing_subscriber::registry().with(lines.with_filter(ours)).init();
}

/// Ctrl-C or SIGTERM, caught from when this is made, so that the process can end cleanly.
pub struct Interrupt([Signal; 2]);

impl Interrupt {
    pub fn listen() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn arrival(self) {
        let Self([mut interrupt, mut terminate]) = self;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}
