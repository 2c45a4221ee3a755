//! The settings that every deploy command takes.

use std::collections::BTreeMap;
use std::env;
use std::path::{PathBuf, absolute};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, ensure};
use swarm_deploy::{Fleet, Progress, Settings, Setup};
use swarm_model::text::inert;

use crate::{settings, terminal};

#[derive(clap::Args)]
#[command(next_help_heading = "Settings (best kept in swarm.env)")]
pub struct Options {
    #[command(flatten)]
    pub settings: Settings,
    /// The file that `swarm key` writes
    #[arg(long, env, default_value = "~/.secrets/inference.key", value_parser = settings::path)]
    pub inference_key_file: PathBuf,
    /// The deployment's own folder
    #[arg(long, env = "SWARM_STATE", default_value = "~/.swarm", value_parser = settings::path)]
    state: PathBuf,
    #[command(flatten)]
    data: settings::Data,
}

impl Options {
    pub fn fleet(self) -> anyhow::Result<Fleet> {
        let setup = Setup {
            settings: self.settings,
            state: absolute(self.state)?,
            store: absolute(self.data.folder()?)?,
            inputs: inputs()?,
            inference_key: absolute(self.inference_key_file)?,
            per_bot: variables().filter(|(name, _)| name.starts_with("INFERENCE_")).collect(),
            collector: collector_settings()?,
        };
        // `rm` deletes a bot's soul from the state folder.
        ensure!(setup.state != setup.inputs, "SWARM_STATE needs a folder of its own");
        Ok(Fleet::open(setup, Box::new(show))?)
    }
}

fn variables() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

/// Souls and policies lie beside `swarm.env`, or where it would be looked for last.
fn inputs() -> anyhow::Result<PathBuf> {
    match settings::file() {
        Some(file) => Ok(absolute(file)?.with_file_name("")),
        None => Ok(dirs::config_dir().context("no home folder")?.join("swarm")),
    }
}

fn collector_settings() -> anyhow::Result<BTreeMap<String, String>> {
    Ok(BTreeMap::new())
}

pub fn show(progress: Progress) {
    let (style, mark, text) = match progress {
        Progress::Step(text) => (Style::new(), "▸", text),
        Progress::Detail(text) => (Style::new().dimmed(), " ", text),
        Progress::Warning(text) => (AnsiColor::Yellow.on_default(), "warning:", text),
    };
    terminal::note(format_args!("{style}{mark} {}{style:#}", inert(text)));
}
