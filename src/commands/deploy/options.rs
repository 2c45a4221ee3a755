//! The settings that every deploy command takes.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf, absolute};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, ensure};
use swarm_deploy::{Fleet, Progress, Settings, SettingsFile, Setup};
use swarm_gateway::Proxies;
use swarm_model::error::Problem;
use swarm_model::text::inert;

use crate::commands::collect::Collect;
use crate::{settings, terminal};

/// Files whose keys the collector masks, though it has no flag for them.
const MASKED_KEY_FILES: [&str; 2] = ["NGC_KEY_FILE", "VSS_KEY_FILE"];
const AWS_PROFILE_FILES: [(&str, &str); 2] =
    [("AWS_CONFIG_FILE", "~/.aws/config"), ("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")];
/// The start of the setting that names one bot's own inference key.
const OWN_KEY_FILE: &str = "INFERENCE_KEY_FILE_";
/// The settings of `swarm collect` that say where it listens and stores.
const CHOSEN_BY_UP: [&str; 6] = [
    "SWARM_ADVERTISE",
    "SWARM_DATA",
    "SWARM_GRPC",
    "SWARM_HTTP",
    "SWARM_UI",
    "SWARM_UNVERIFIED_HTTP",
];

#[derive(clap::Args)]
#[command(next_help_heading = "Settings (best kept in swarm.env)")]
pub struct Options {
    #[command(flatten)]
    pub settings: Box<Settings>,
    /// The file that `swarm key` writes; INFERENCE_KEY_FILE_<BOT> names one bot's
    #[arg(long, env, default_value = "~/.secrets/inference.key", value_parser = settings::path)]
    pub inference_key_file: PathBuf,
    /// The folder for the deployment's keys and files
    #[arg(long, env = "SWARM_STATE", default_value = "~/.swarm", value_parser = settings::path)]
    state: PathBuf,
    /// This machine's own Hermes. If the folder exists, each bot gets a profile in it; or off
    #[arg(long, env, default_value = "~/.hermes", value_parser = settings::path)]
    host_hermes_home: PathBuf,
    #[command(flatten)]
    data: settings::Data,
}

impl Options {
    pub fn fleet(self) -> anyhow::Result<Fleet> {
        Ok(Fleet::open(self.setup()?, Box::new(show))?)
    }

    pub fn setup(self) -> anyhow::Result<Setup> {
        let is_named = env::var_os("SWARM_ENV").is_some();
        let file = settings::file().map(absolute).transpose()?;
        let per_bot = per_bot_settings()?;
        let setup = Setup {
            settings: *self.settings,
            settings_file: file.map(|path| SettingsFile { path, is_named }),
            state: absolute(self.state)?,
            store: absolute(self.data.folder()?)?,
            inputs: inputs()?,
            inference_key: absolute(self.inference_key_file)?,
            host_hermes: Some(self.host_hermes_home).filter(|home| home.as_os_str() != "off"),
            collector: collector_settings(&per_bot)?,
            per_bot,
            proxies: proxies(),
            prices: swarm_server::Settings::from_env()?.prices()?.into(),
            waits_for_busy_bots: true,
        };
        // `rm` deletes a bot's soul from the state folder.
        ensure!(
            setup.state != setup.inputs,
            Problem::input("SWARM_STATE needs a folder of its own")
        );
        Ok(setup)
    }
}

fn variables() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

/// The settings that may carry a bot's name, with each key file's path made absolute.
fn per_bot_settings() -> anyhow::Result<BTreeMap<String, String>> {
    let resolve = |(name, value): (String, String)| {
        let value = if name.starts_with(OWN_KEY_FILE) { locate(&value)? } else { value };
        Ok((name, value))
    };
    let named =
        variables().filter(|(name, value)| name.starts_with("INFERENCE_") && !value.is_empty());
    named.map(resolve).collect()
}

fn locate(path: &str) -> anyhow::Result<String> {
    Ok(absolute(settings::path(path)?)?.display().to_string())
}

/// The proxies that this machine's programs use, by the variables that they all read.
fn proxies() -> Proxies {
    let first = |names: &[&str]| {
        let spellings = names.iter().flat_map(|name| [name.to_lowercase(), name.to_string()]);
        spellings
            .filter_map(|name| env::var(name).ok())
            .find(|it| !it.is_empty())
            .unwrap_or_default()
    };
    Proxies {
        http: first(&["HTTP_PROXY", "ALL_PROXY"]),
        https: first(&["HTTPS_PROXY", "ALL_PROXY"]),
        no_proxy: first(&["NO_PROXY"]),
    }
}

/// Souls and policies lie beside `swarm.env`, or where it would be looked for last.
fn inputs() -> anyhow::Result<PathBuf> {
    match settings::file() {
        Some(file) => Ok(absolute(file)?.with_file_name("")),
        None => Ok(dirs::config_dir().context("no home folder")?.join("swarm")),
    }
}

/// Whatever is set that `swarm collect` would read, with each path made absolute.
fn collector_settings(
    per_bot: &BTreeMap<String, String>,
) -> anyhow::Result<BTreeMap<String, String>> {
    let collect = <Collect as clap::Args>::augment_args(clap::Command::new("collect"));
    let mut passed = BTreeMap::new();
    for (name, mut value) in variables().filter(|(_, value)| !value.is_empty()) {
        let flag = collect.get_arguments().find(|flag| flag.get_env() == Some(name.as_ref()));
        let opens_bucket = name.starts_with("AWS_") && env::var_os("SWARM_STORE").is_some();
        let is_passed = flag.is_some() || opens_bucket || MASKED_KEY_FILES.contains(&name.as_str());
        if !is_passed || CHOSEN_BY_UP.contains(&name.as_str()) {
            continue;
        }
        let kinds = flag.and_then(clap::Arg::get_value_names).unwrap_or_default();
        if name.ends_with("_FILE") || kinds.iter().any(|kind| kind.starts_with("FILE")) {
            value = value.split(',').map(locate).collect::<anyhow::Result<Vec<_>>>()?.join(",");
        }
        passed.insert(name, value);
    }
    // The container has no home folder in which to find a profile.
    if passed.contains_key("AWS_PROFILE") {
        for (name, usual) in AWS_PROFILE_FILES {
            passed.entry(name.into()).or_insert(locate(usual)?);
        }
    }
    // A bot's own key is masked as the team's is.
    for (_, file) in per_bot
        .iter()
        .filter(|(name, file)| name.starts_with(OWN_KEY_FILE) && Path::new(file).is_file())
    {
        let listed = passed.entry("SWARM_SECRET_FILES".into());
        listed.and_modify(|files| *files = format!("{files},{file}")).or_insert(file.clone());
    }
    passed.extend(swarm_server::Listen::from_env()?.exports.resolved_settings()?);
    Ok(passed)
}

pub fn show(progress: Progress) {
    let (style, mark, text) = match progress {
        Progress::Step(text) => (Style::new(), "▸", text),
        Progress::Detail(text) => (Style::new().dimmed(), " ", text),
        Progress::Warning(text) => (AnsiColor::Yellow.on_default(), "warning:", text),
    };
    terminal::note(format_args!("{style}{mark} {}{style:#}", inert(text)));
}
