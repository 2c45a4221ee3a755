//! `swarm.env`, and the settings that several commands share.

use std::env;
use std::path::PathBuf;

use anyhow::Context;
use chrono::{DateTime, TimeDelta, Utc};
use swarm_model::time::{LATEST, Nanos};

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

/// Parses a path as a shell would.
pub fn path(text: &str) -> anyhow::Result<PathBuf> {
    swarm_server::settings::path(text).map_err(anyhow::Error::msg)
}

/// Parses how long ago, a date or a time. One with no zone is in UTC.
pub fn instant(text: &str) -> anyhow::Result<Nanos> {
    let ago = || {
        Utc::now()
            .checked_sub_signed(TimeDelta::from_std(humantime::parse_duration(text).ok()?).ok()?)
    };
    let zoned = || text.parse::<DateTime<Utc>>().ok();
    let unzoned = ["Z", ":00Z", "T00:00:00Z"]
        .into_iter()
        .find_map(|rest| format!("{text}{rest}").parse().ok());
    let time = ago()
        .or_else(zoned)
        .or(unzoned)
        .context("write a time such as 2h, 2027-01-31 or 2027-01-31T09:00:00Z")?;
    Ok(time
        .timestamp_nanos_opt()
        .unwrap_or(if time < Utc::now() { 0 } else { LATEST })
        .clamp(0, LATEST))
}

/// Where the spans are kept.
#[derive(clap::Args, Clone)]
pub struct Data {
    /// The store's folder [default: swarm in your data folder]
    #[arg(long = "data", env = "SWARM_DATA", value_name = "DIR", value_parser = path, global = true)]
    folder: Option<PathBuf>,
}

impl Data {
    pub fn folder(&self) -> anyhow::Result<PathBuf> {
        let usual = || dirs::data_dir().map(|folder| folder.join("swarm"));
        self.folder.clone().or_else(usual).context("no data folder\nhint: name one with --data")
    }
}
