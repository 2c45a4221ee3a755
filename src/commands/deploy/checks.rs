//! `doctor`, `status` and `test`.

use std::process::ExitCode;

use anstyle::AnsiColor;
use swarm_deploy::{Check, Verdict};
use swarm_model::text::inert;

use super::options::Options;
use crate::terminal;

#[derive(clap::Args)]
pub struct Checks {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    options: Options,
}

impl Checks {
    pub async fn doctor(self) -> anyhow::Result<ExitCode> {
        let destinations = swarm_server::Listen::from_env()?.destinations()?;
        conclude(&self.options.fleet()?.doctor(&destinations).await?, self.json, ("", "ok"))
    }

    pub async fn status(self) -> anyhow::Result<ExitCode> {
        conclude(&self.options.fleet()?.status().await?, self.json, ("", "ok"))
    }

    pub async fn test(self) -> anyhow::Result<ExitCode> {
        conclude(&self.options.fleet()?.test().await?, self.json, ("SUMMARY: ", "passed"))
    }
}

/// The last line is worded as the bash tool's, since scripts look for it.
fn conclude(checks: &[Check], json: bool, (lead, good): (&str, &str)) -> anyhow::Result<ExitCode> {
    let count = |verdict| checks.iter().filter(|check| check.verdict == verdict).count();
    let (passed, failed) = (count(Verdict::Ok), count(Verdict::Fail));
    if json {
        terminal::print_json(&checks)?;
    } else {
        checks.iter().map(line).try_for_each(terminal::print)?;
        terminal::print(format_args!("{lead}{passed} {good}, {failed} failed"))?;
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn line(check: &Check) -> String {
    let (colour, word) = match check.verdict {
        Verdict::Ok => (AnsiColor::Green, "ok"),
        Verdict::Warn => (AnsiColor::Yellow, "warn"),
        Verdict::Fail => (AnsiColor::Red, "FAIL"),
    };
    let style = colour.on_default();
    let hints = check.hints.iter().map(|hint| format!("hint: {hint}"));
    let text = [check.claim.clone()].into_iter().chain(check.problem.clone()).chain(hints);
    let text = inert(&itertools::join(text, "\n")).replace('\n', "\n        ");
    format!("{style}{word:4}{style:#}  {text}")
}
