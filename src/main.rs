//! The `swarm` command.

mod commands;
mod settings;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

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
    // First, because this changes the environment, which is safe only before threads start.
    if let Err(error) = settings::load() {
        terminal::report(&error);
        return ExitCode::from(2);
    }
    let command = Cli::parse().command;
    terminal::show_logs();
    run(command).unwrap_or_else(|error| terminal::report(&error))
}

#[tokio::main]
async fn run(command: commands::Command) -> anyhow::Result<ExitCode> {
    command.run().await
}
