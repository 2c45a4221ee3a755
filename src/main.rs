//! The `swarm` command.

mod allocator;
mod commands;
mod failure;
mod settings;
mod terminal;

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use swarm_query::sql;

/// How long a command that has finished waits for its other threads. All that they could still be
/// doing, such as a rebuild or a read, is safe to abandon.
const EXIT_PATIENCE: Duration = Duration::from_millis(200);
/// `swarm findings` says with 1 that it found something.
const FINDINGS_FAILED: u8 = 3;

/// Shows what a team of AI bots did.
///
/// Settings come from flags, then the environment, then swarm.env.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|command| command == sql::WORKER_COMMAND) {
        return sql::work()
            .map_or_else(|error| terminal::report(&error.into()), |()| ExitCode::SUCCESS);
    }
    // First, because this changes the environment, which is safe only before threads start.
    if let Err(error) = settings::load() {
        return terminal::report(&error);
    }
    let command = Cli::parse().command;
    let is_findings = matches!(command, commands::Command::Findings(_));
    terminal::show_logs();
    run(command).unwrap_or_else(|error| match terminal::report(&error) {
        ExitCode::FAILURE if is_findings => FINDINGS_FAILED.into(),
        code => code,
    })
}

fn run(command: commands::Command) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(command.run());
    runtime.shutdown_timeout(EXIT_PATIENCE);
    outcome
}
