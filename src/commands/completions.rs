//! `swarm completions`

use std::process::ExitCode;

use clap::CommandFactory;

use crate::{Cli, terminal};

/// Prints a completion script for a shell
#[derive(clap::Args)]
pub struct Completions {
    /// The shell
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "swarm", &mut script);
        terminal::print(String::from_utf8(script)?)?;
        Ok(ExitCode::SUCCESS)
    }
}
