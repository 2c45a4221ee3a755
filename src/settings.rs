//! `swarm.env`, and the settings that several commands share.

use std::env;
use std::path::PathBuf;

use anyhow::Context;

const FILE_NAME: &str = "swarm.env";

/// The settings file in force, if there is one.
pub fn file() -> Option<PathBuf> {
    let configured = dirs::config_dir().map(|folder| folder.join("swarm").join(FILE_NAME));
    let mut usual = [Some(FILE_NAME.into()), configured].into_iter().flatten();
    env::var_os("SWARM_ENV").map(PathBuf::from).or_else(|| usual.find(|path| path.is_file()))
}

/// Adds the file's settings to the environment, beneath what is already set there.
pub fn load() -> anyhow::Result<()> {
    let Some(path) = file() else { return Ok(()) };
    dotenvy::from_path(&path)
        .map_err(|error| match error {
            // The library's message quotes the line, which may hold a key.
            dotenvy::Error::LineParse(line, _) => {
                let name = line.split(['=', ' ']).next().unwrap_or_default();
                anyhow::anyhow!(
                    "bad line at {name:?}\nhint: write NAME=value, and quote a value with spaces"
                )
            }
            other => other.into(),
        })
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Parses a path as a shell would, since `swarm.env` may start one with `~`.
pub fn path(text: &str) -> anyhow::Result<PathBuf> {
    match text.strip_prefix("~/") {
        Some(rest) => Ok(dirs::home_dir().context("no home folder")?.join(rest)),
        None => Ok(text.into()),
    }
}

/// Where the spans are kept.
#[derive(clap::Args, Clone)]
pub struct Data {
    /// The store's folder [default: swarm in your data folder]
    #[arg(long = "data", env = "SWARM_DATA", value_name = "DIR", value_parser = path)]
    folder: Option<PathBuf>,
}

impl Data {
    pub fn folder(&self) -> anyhow::Result<PathBuf> {
        let usual = || dirs::data_dir().map(|folder| folder.join("swarm"));
        self.folder.clone().or_else(usual).context("no data folder\nhint: name one with --data")
    }
}
