//! What the operator can choose. Where the bash tool has a setting, ours has its name.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use bytesize::ByteSize;
use clap::{ArgAction, Args};
use swarm_gateway::{Budget, Limits, Proxies};
use swarm_model::Prices;
use swarm_model::time::{self, DAY, SECOND};
use url::Url;

use crate::error::{Error, Result};
use crate::name::{BadName, BotName};

const DEFAULT_HANDOFF_TIMEOUT_SECONDS: i64 = 300;

/// Everything that describes one deployment.
pub struct Setup {
    pub settings: Settings,
    pub settings_file: Option<SettingsFile>,
    /// The deployment's own folder: keys, ports, and the files that its containers read.
    pub state: PathBuf,
    pub store: PathBuf,
    /// The folder that holds the user's `souls/` and `policies/`.
    pub inputs: PathBuf,
    pub inference_key: PathBuf,
    /// The home of the host's own Hermes, if bots are to have profiles there.
    pub host_hermes: Option<PathBuf>,
    /// Settings that carry a bot's name, such as `INFERENCE_MODEL_QA`.
    pub per_bot: BTreeMap<String, String>,
    /// Settings to hand to `swarm collect`.
    pub collector: BTreeMap<String, String>,
    pub proxies: Proxies,
    pub prices: Arc<Prices>,
    /// Whether a command that would interrupt a bot's turn waits for it to end.
    pub waits_for_busy_bots: bool,
}

/// The `swarm.env` in force.
pub struct SettingsFile {
    pub path: PathBuf,
    /// Whether the user named it in `SWARM_ENV`, so that it is not in force by chance.
    pub is_named: bool,
}

impl Setup {
    pub(crate) fn sandbox(&self, bot: &BotName) -> Result<String> {
        let name: BotName = format!("{}{bot}", self.settings.sandbox_prefix).parse()?;
        Ok(name.to_string())
    }

    pub(crate) fn api_address(&self, port: u16) -> SocketAddr {
        (self.settings.host_api_addr, port).into()
    }

    /// A bot's own form of a setting, such as `INFERENCE_MODEL_QA`.
    pub(crate) fn own_setting<T>(
        &self,
        bot: &BotName,
        setting: &str,
        parse: impl Fn(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>> {
        let name = bot.setting(setting);
        let text = self.per_bot.get(&name).filter(|text| !text.is_empty());
        text.map(|text| parse(text)).transpose().map_err(|problem| Error::Setting { name, problem })
    }

    /// The user's own file for a bot, looked up as the bash tool does.
    pub(crate) fn input(&self, kind: &str, bot: &BotName, extension: &str) -> Option<PathBuf> {
        let folders = self.input_folders(kind);
        itertools::iproduct!([bot.as_str(), bot.short()], &folders)
            .map(|(name, folder)| folder.join(name).with_extension(extension))
            .find(|path| path.exists())
    }

    pub(crate) fn input_folders(&self, kind: &str) -> [PathBuf; 2] {
        [self.inputs.join(kind), self.inputs.join("examples").join(kind)]
    }
}

#[derive(Args, Clone)]
pub struct Settings {
    /// The bots that `up` creates. A name has lower-case letters, digits and single hyphens: at most 19 with SANDBOX_PREFIX
    #[arg(long, env, default_value = "researcher reviewer", value_parser = names)]
    pub bots: BTreeSet<BotName>,
    /// An OpenAI-compatible endpoint, which `swarm key` sets; INFERENCE_BASE_URL_<BOT> sets one bot's [default: NVIDIA's public one]
    #[arg(long, env, value_parser = web_url)]
    pub inference_base_url: Option<Url>,
    /// The model; INFERENCE_MODEL_<BOT> sets one bot's [default: nvidia/nemotron-3-super-120b-a12b]
    #[arg(long, env)]
    pub inference_model: Option<String>,
    /// Whether the model takes images; INFERENCE_VISION_<BOT> says so for one bot
    #[arg(long, env, default_value = "off", action = ArgAction::Set, value_parser = switch)]
    pub inference_vision: bool,
    /// The model's context window, in tokens; INFERENCE_CONTEXT_LENGTH_<BOT> sets one bot's
    #[arg(long, env, default_value_t = 131_072)]
    pub inference_context_length: u32,
    /// The longest answer, in tokens
    #[arg(long, env, default_value_t = 8192)]
    pub inference_max_tokens: u32,
    /// Where bots run [default: where they do, or else openshell if it is installed]
    #[arg(long = "runtime", env = "SWARM_RUNTIME", value_name = "RUNTIME", ignore_case = true)]
    pub runtime: Option<RuntimeKind>,
    /// OpenShell's command
    #[arg(long, env, default_value = "openshell")]
    pub openshell_bin: PathBuf,
    /// The host's address on the network of OpenShell 0.0's sandboxes
    #[arg(long, env, default_value = "172.18.0.1", value_parser = private_address)]
    pub bridge_ip: Ipv4Addr,
    /// Goes before the name of each container
    #[arg(long, env, default_value = "", hide_default_value = true)]
    pub sandbox_prefix: String,
    /// Each bot's memory limit
    #[arg(long, env, default_value = "8Gi")]
    pub sandbox_memory: ByteSize,
    /// Each bot's limit in cores
    #[arg(long, env, default_value_t = 4.0, value_parser = cores)]
    pub sandbox_cpu: f64,
    /// The address at which the host offers each bot's API
    #[arg(long, env, default_value = "127.0.0.1")]
    pub host_api_addr: IpAddr,
    /// A new bot gets the first free port from here, and keeps it
    #[arg(long, env, default_value_t = 8477, value_parser = clap::value_parser!(u16).range(1..))]
    pub api_port_base: u16,
    /// Whether to trace the bots and run the collector
    #[arg(long, env, default_value = "on", action = ArgAction::Set, value_parser = switch)]
    pub tracing: bool,
    /// The collector's port for spans, on loopback
    #[arg(long, env, default_value_t = 4319, value_parser = clap::value_parser!(u16).range(1..))]
    pub otlp_port: u16,
    /// The collector's port for the operator, on loopback
    #[arg(long, env, default_value_t = 4320, value_parser = clap::value_parser!(u16).range(1..))]
    pub ui_port: u16,
    /// The RT-VLM server of the video bot
    #[arg(long, env, default_value = "", hide_default_value = true)]
    pub vss_base_url: OptionalUrl,
    /// That server's model [default: the first that it lists]
    #[arg(long, env, default_value = "", hide_default_value = true)]
    pub vss_model: String,
    #[command(flatten)]
    pub limits: LimitSettings,
    #[command(flatten)]
    pub images: Images,
}

#[derive(Args, Clone, Default)]
pub struct LimitSettings {
    /// The longest chain of handoffs in one request [default: 6]
    #[arg(long, env = "SWARM_MAX_HANDOFF_DEPTH", value_name = "NUMBER")]
    max_handoff_depth: Option<u32>,
    /// The most handoffs in one request [default: 30]
    #[arg(long, env = "SWARM_MAX_HANDOFFS", value_name = "NUMBER")]
    max_handoffs: Option<u32>,
    /// How long a bot waits for a teammate's reply [default: 5m]
    #[arg(long, env = "SWARM_HANDOFF_TIMEOUT", value_name = "TIME", value_parser = whole_seconds)]
    handoff_timeout: Option<i64>,
    /// End a request once it has used this many tokens
    #[arg(long, env = "SWARM_TOKEN_BUDGET", value_name = "TOKENS")]
    token_budget: Option<u64>,
    /// End a request once it has cost this many US dollars
    #[arg(long, env = "SWARM_COST_BUDGET", value_name = "USD", value_parser = dollars)]
    cost_budget: Option<f64>,
    /// The tokens that each bot may use in a day
    #[arg(long, env = "SWARM_DAILY_TOKEN_BUDGET", value_name = "TOKENS")]
    daily_token_budget: Option<u64>,
    /// The US dollars that each bot may spend in a day
    #[arg(long, env = "SWARM_DAILY_COST_BUDGET", value_name = "USD", value_parser = dollars)]
    daily_cost_budget: Option<f64>,
}

impl LimitSettings {
    pub(crate) fn handoff_timeout_seconds(&self) -> i64 {
        self.handoff_timeout.unwrap_or(DEFAULT_HANDOFF_TIMEOUT_SECONDS)
    }

    /// The name of a setting that is set, and that only the gateway can enforce.
    pub(crate) fn needing_gateway(&self) -> Option<&'static str> {
        let settings = [
            ("SWARM_MAX_HANDOFFS", self.max_handoffs.is_some()),
            ("SWARM_TOKEN_BUDGET", self.token_budget.is_some()),
            ("SWARM_COST_BUDGET", self.cost_budget.is_some()),
            ("SWARM_DAILY_TOKEN_BUDGET", self.daily_token_budget.is_some()),
            ("SWARM_DAILY_COST_BUDGET", self.daily_cost_budget.is_some()),
        ];
        settings.into_iter().find_map(|(name, is_set)| is_set.then_some(name))
    }

    pub(crate) fn to_enforce(&self) -> Limits {
        let usual = Limits::default();
        Limits {
            handoff_depth: self.max_handoff_depth.unwrap_or(usual.handoff_depth),
            handoffs: self.max_handoffs.unwrap_or(usual.handoffs),
            request_budget: Budget { tokens: self.token_budget, usd: self.cost_budget },
            daily_budget: Budget { tokens: self.daily_token_budget, usd: self.daily_cost_budget },
            ..usual
        }
    }
}

#[derive(Args, Clone)]
pub struct Images {
    /// A Debian or Ubuntu image on which Hermes is installed, with Python 3.11 to 3.13, or 3.14 for Hermes 0.22
    #[arg(long, env, default_value = "python:3.13-slim-trixie")]
    pub base_image: String,
    /// A git tag or branch of Hermes to build [default: the published release]
    #[arg(long, env, default_value = "", hide_default_value = true)]
    pub hermes_ref: String,
    /// Where HERMES_REF comes from
    #[arg(long, env, hide_env_values = true)]
    #[arg(default_value = "https://github.com/NousResearch/hermes-agent")]
    pub hermes_repository: String,
    /// An image that holds swarm, for the collector and the gateway [default: this binary]
    #[arg(long, env)]
    pub swarm_image: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum RuntimeKind {
    Docker,
    #[value(name = "openshell")]
    OpenShell,
}

impl Settings {
    pub(crate) fn is_on_openshell(&self) -> bool {
        self.runtime == Some(RuntimeKind::OpenShell)
    }

    pub(crate) fn has_openshell(&self) -> bool {
        let path = std::env::var_os("PATH").unwrap_or_default();
        std::env::split_paths(&path).any(|folder| folder.join(&self.openshell_bin).is_file())
    }
}

/// A setting that may be left blank.
#[derive(Clone, Default)]
pub struct OptionalUrl(pub Option<Url>);

impl FromStr for OptionalUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        (!text.is_empty()).then(|| web_url(text)).transpose().map(Self)
    }
}

fn names(text: &str) -> Result<BTreeSet<BotName>, BadName> {
    text.split([' ', ',', '\t', '\n']).filter(|name| !name.is_empty()).map(str::parse).collect()
}

/// Parses the base URL of a model's or another service's API.
pub fn web_url(text: &str) -> Result<Url, &'static str> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    match url {
        None => Err("write a URL that starts with http:// or https://"),
        Some(url) if url.authority().contains('@') || url.query().is_some() => {
            Err("bots can read this URL, so it takes no password or query; use `swarm key`")
        }
        Some(url) => Ok(url),
    }
}

fn private_address(text: &str) -> Result<Ipv4Addr, &'static str> {
    let is_private = |address: &Ipv4Addr| address.is_private() || address.is_loopback();
    text.parse().ok().filter(is_private).ok_or("write the bridge's private IPv4 address")
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|usd: &f64| usd.is_finite() && *usd >= 0.0)
        .ok_or("write a number, such as 2.50")
}

fn whole_seconds(text: &str) -> Result<i64, &'static str> {
    let length = time::parse_duration(text).ok().filter(|length| (SECOND..=DAY).contains(length));
    length.map(|length| length / SECOND).ok_or("write a time from 1s to 24h, such as 15m")
}

fn cores(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|cores| *cores >= 0.01).ok_or("write a number, 0.01 or more")
}

pub(crate) fn switch(text: &str) -> Result<bool, &'static str> {
    match text.to_lowercase().as_str() {
        "on" | "true" | "yes" | "1" => Ok(true),
        "off" | "false" | "no" | "0" | "" => Ok(false),
        _ => Err("write on or off"),
    }
}
