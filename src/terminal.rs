//! Results go to stdout; progress and errors go to stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use anstyle::AnsiColor;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Prints one result. Styles are dropped where the output is no terminal, or `NO_COLOR` is set.
pub fn print(result: impl Display) -> io::Result<()> {
    writeln!(anstream::stdout().lock(), "{result}")
}

pub fn print_json(result: &impl serde::Serialize) -> anyhow::Result<()> {
    Ok(writeln!(io::stdout().lock(), "{}", serde_json::to_string_pretty(result)?)?)
}

/// Tells the user something that is not a result.
pub fn note(message: impl Display) {
    // With stderr gone, there is nowhere left to report that.
    let _ = writeln!(anstream::stderr().lock(), "{message}");
}

/// Shows an error, whose message may end in a line that starts with `hint:`.
pub fn report(error: &anyhow::Error) -> ExitCode {
    let mut io_errors = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
    if io_errors.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let red = AnsiColor::Red.on_default().bold();
    note(format_args!("{red}error:{red:#} {error:#}"));
    ExitCode::FAILURE
}

pub fn show_logs() {
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(io::stderr);
    let ours = Targets::new().with_target("swarm", Level::INFO);
    tracing_subscriber::registry().with(lines.with_filter(ours)).init();
}
