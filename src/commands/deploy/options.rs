//! The settings that every deploy command takes.

use std::collections::BTreeMap;
use std::env;
use std::path::{PathBuf, absolute};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, ensure};
use swarm_deploy::{Fleet, Progress, Settings, Setup};
use swarm_model::text::inert;

use crate::commands::collect::Collect;
use crate::{settings, terminal};

/// The vendors' own variables, which need not be flags of ours.
const VENDOR_PREFIXES: [&str; 5] =
    ["LANGCHAIN_", "LANGSMITH_", "NGC_KEY_FILE", "PHOENIX_", "VSS_KEY_FILE"];
/// The settings of `swarm collect` that say where it listens and stores.
const CHOSEN_BY_UP: [&str; 8] = [
    "SWARM_ADVERTISE",
    "SWARM_DATA",
    "SWARM_GRPC",
    "SWARM_HTTP",
    "SWARM_TLS_CERT",
    "SWARM_TLS_KEY",
    "SWARM_UI",
    "SWARM_UNVERIFIED_HTTP",
];

#[derive(clap::Args)]
#[command(next_help_heading = "Settings (best kept in swarm.env)")]
pub struct Options {
    #[command(flatten)]
    pub settings: Box<Settings>,
    /// The file that `swarm key` writes
    #[arg(long, env, default_value = "~/.secrets/inference.key", value_parser = settings::path)]
    pub inference_key_file: PathBuf,
    /// The deployment's own folder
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
        let setup = Setup {
            settings: *self.settings,
            state: absolute(self.state)?,
            store: absolute(self.data.folder()?)?,
            inputs: inputs()?,
            inference_key: absolute(self.inference_key_file)?,
            host_hermes: Some(self.host_hermes_home).filter(|home| home.as_os_str() != "off"),
            per_bot: variables().filter(|(name, _)| name.starts_with("INFERENCE_")).collect(),
            collector: collector_settings()?,
        };
        // `rm` deletes a bot's soul from the state folder.
        ensure!(setup.state != setup.inputs, "SWARM_STATE needs a folder of its own");
        Ok(setup)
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

/// Whatever is set that `swarm collect` would read, with each path made absolute.
fn collector_settings() -> anyhow::Result<BTreeMap<String, String>> {
    let collect = <Collect as clap::Args>::augment_args(clap::Command::new("collect"));
    let mut passed = BTreeMap::new();
    for (name, mut value) in variables().filter(|(_, value)| !value.is_empty()) {
        let flag = collect.get_arguments().find(|flag| flag.get_env() == Some(name.as_ref()));
        let opens_bucket = name.starts_with("AWS_") && env::var_os("SWARM_STORE").is_some();
        let is_passed =
            flag.is_some() || opens_bucket || VENDOR_PREFIXES.iter().any(|it| name.starts_with(it));
        if !is_passed || CHOSEN_BY_UP.contains(&name.as_str()) {
            continue;
        }
        let kinds = flag.and_then(clap::Arg::get_value_names).unwrap_or_default();
        if name.ends_with("_FILE") || kinds.iter().any(|kind| kind.starts_with("FILE")) {
            let locate = |text| Ok(absolute(settings::path(text)?)?.display().to_string());
            value = value.split(',').map(locate).collect::<anyhow::Result<Vec<_>>>()?.join(",");
        }
        passed.insert(name, value);
    }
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
