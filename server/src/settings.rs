//! The settings of a store and of a collector. Each is a flag, and a name in the environment.

use std::collections::BTreeMap;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;
use std::{env, fmt, fs};

use bytesize::ByteSize;
use clap::{Args, Command, FromArgMatches};
use regex::bytes::Regex;
use swarm_collector::{Retention, Secrets};
use swarm_model::error::Problem;
use swarm_model::handoff::HandoffTool;
use swarm_model::time::{self, Nanos};
use swarm_model::{Prices, Rates};
use swarm_query::sql::Limits;
use url::Url;

use crate::shared::TeamSettings;
use crate::{Exports, Result};

/// Settings that name a file with one of this deployment's keys, or hold one.
const KEY_FILES: [&str; 5] = [
    "INFERENCE_KEY_FILE",
    "LANGSMITH_KEY_FILE",
    "SWARM_LANGSMITH_KEY_FILE",
    "NGC_KEY_FILE",
    "VSS_KEY_FILE",
];
const KEYS: [&str; 7] = [
    "AWS_SECRET_ACCESS_KEY",
    "LANGSMITH_API_KEY",
    "LANGCHAIN_API_KEY",
    "PHOENIX_API_KEY",
    "SWARM_LANGSMITH_API_KEY",
    "SWARM_LANGCHAIN_API_KEY",
    "SWARM_PHOENIX_API_KEY",
];

/// What applies to a store, whichever command has it open.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Store")]
pub struct Settings {
    /// Your own handoff tools, each as TOOL:TARGET_ARGUMENT:TEXT_ARGUMENT[:nowait]
    #[arg(long, env = "SWARM_HANDOFF_TOOLS", value_name = "TOOLS", value_delimiter = ',')]
    handoff_tools: Vec<HandoffTool>,
    /// Ways of passing work to pin, each as SENDER:TOOL:RECEIVER, or to forbid, with ! before it
    #[arg(long, env = "SWARM_ROUTES", value_name = "ROUTES", value_delimiter = ',')]
    routes: Vec<swarm_stitcher::RouteRule>,
    /// A TOML file of your own model prices
    #[arg(long, env = "SWARM_PRICES", value_name = "FILE", value_parser = path)]
    prices: Option<PathBuf>,
    /// Report a tree that uses more tokens than this
    #[arg(long, env = "SWARM_TOKEN_BUDGET", value_name = "TOKENS")]
    token_budget: Option<i64>,
    /// Report a tree that costs more US dollars than this
    #[arg(long, env = "SWARM_COST_BUDGET", value_name = "USD")]
    cost_budget: Option<f64>,
    /// A file of regular expressions, one a line, whose matches are masked as secrets
    #[arg(long, env = "SWARM_MASK_PATTERNS", value_name = "FILE", value_parser = path)]
    mask_patterns: Option<PathBuf>,
    /// Files that each hold a secret to mask, with commas between
    #[arg(long, env = "SWARM_SECRET_FILES", value_name = "FILES", value_delimiter = ',', value_parser = path)]
    secret_files: Vec<PathBuf>,
    /// Delete spans older than this, such as 90d [default: keep everything]
    #[arg(long, env = "SWARM_RETAIN", value_name = "AGE", value_parser = humantime::parse_duration)]
    retain: Option<Duration>,
    /// Delete the earliest spans when the store is larger than this, such as 20GB
    #[arg(long, env = "SWARM_RETAIN_SIZE", value_name = "SIZE", value_parser = size)]
    retain_size: Option<u64>,
    /// The memory that one SQL query may use
    #[arg(long, env = "SWARM_SQL_MEMORY", value_name = "SIZE", default_value = "512MiB", value_parser = size)]
    sql_memory: u64,
    /// The time that one SQL query may take
    #[arg(long, env = "SWARM_SQL_TIMEOUT", value_name = "TIME", default_value = "60s", value_parser = humantime::parse_duration)]
    sql_timeout: Duration,
    /// How much of the newest spans memory holds before they are written as Parquet
    #[arg(long, env = "SWARM_SEGMENT_SIZE", value_name = "SIZE", default_value = "32MiB", value_parser = size)]
    segment_size: u64,
    /// The most disk that a reader of a shared store fills with the text that it has fetched
    #[arg(long, env = "SWARM_CACHE_SIZE", value_name = "SIZE", default_value = "10GiB", value_parser = size)]
    pub(crate) cache_size: u64,
}

/// Where a collector listens, and whom it tells.
#[derive(Args, Clone, Debug)]
pub struct Listen {
    /// The address for OTLP/HTTP, ATIF and ATOF, or off
    #[arg(long, env = "SWARM_HTTP", value_name = "ADDR", default_value = "127.0.0.1:4318")]
    pub http: Address,
    /// The address for OTLP/gRPC, or off
    #[arg(long, env = "SWARM_GRPC", value_name = "ADDR", default_value = "127.0.0.1:4317")]
    pub grpc: Address,
    /// The operator's address: the dashboard, the API, /health and /metrics; or off
    #[arg(long, env = "SWARM_UI", value_name = "ADDR", default_value = "127.0.0.1:4320")]
    pub ui: Address,
    /// A further HTTP address that takes spans with no token, wherever it is
    #[arg(long, env = "SWARM_UNVERIFIED_HTTP", value_name = "ADDR", default_value = "off")]
    pub unverified_http: Address,
    /// In a container: the URL at which the host reaches --ui. Commands then never open the store themselves
    #[arg(long, env = "SWARM_ADVERTISE", value_name = "URL")]
    pub advertise: Option<Url>,
    /// A PEM certificate chain, to serve every address over TLS
    #[arg(long, env = "SWARM_TLS_CERT", value_name = "FILE", value_parser = path, requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, env = "SWARM_TLS_KEY", value_name = "FILE", value_parser = path, requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// A URL to which problems are posted, each at most once in ten minutes
    #[arg(long, env = "SWARM_WEBHOOK", value_name = "URL", hide_env_values = true)]
    pub webhook: Option<Url>,
    #[command(flatten)]
    pub exports: Exports,
}

/// An address to listen on, unless it is off.
#[derive(Clone, Copy, Debug, Default)]
pub struct Address(pub Option<SocketAddr>);

impl Address {
    pub const OFF: Self = Self(None);
    pub const ANY_LOCAL_PORT: Self =
        Self(Some(SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 0)));
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("off") {
            return Ok(Self::OFF);
        }
        let is_only_port = text.trim_start_matches(':').parse::<u16>().is_ok();
        let text = if is_only_port {
            format!("127.0.0.1:{}", text.trim_start_matches(':'))
        } else {
            text.into()
        };
        let found =
            text.to_socket_addrs().ok().and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        found.map(|address| Self(Some(address))).ok_or("write HOST:PORT, a port, or off")
    }
}

/// Somewhere outside the store that a collector sends to.
pub struct Destination {
    /// The kind of export, or `webhook`.
    pub name: &'static str,
    /// It may hold credentials, which are left out when the destination is displayed.
    pub url: Url,
}

const WEBHOOK: &str = "webhook";

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let origin = self.url.origin().ascii_serialization();
        match self.name {
            WEBHOOK => write!(formatter, "posting findings to the webhook at {origin}"),
            name => write!(formatter, "exporting every tree to {name} at {origin}"),
        }
    }
}

impl Listen {
    /// For the commands that do not take these as flags.
    pub fn from_env() -> Result<Self> {
        from_env()
    }

    /// Where spans and findings will go. It warns of each export that is named and cannot start.
    pub fn destinations(&self) -> Result<Vec<Destination>> {
        for fault in self.exports.faults()? {
            tracing::warn!(hint = fault.hints.join("; "), "not exporting: {fault}");
        }
        let exports = self
            .exports
            .continuous()?
            .into_iter()
            .map(|job| Destination { name: job.target.dialect.name(), url: job.target.url });
        let webhook = self.webhook.clone().map(|url| Destination { name: WEBHOOK, url });
        Ok(exports.chain(webhook).collect())
    }

    /// Listens nowhere.
    pub fn off() -> Self {
        let off = Address::OFF;
        Self {
            http: off,
            grpc: off,
            ui: off,
            unverified_http: off,
            advertise: None,
            tls_cert: None,
            tls_key: None,
            webhook: None,
            exports: Exports::default(),
        }
    }
}

impl Settings {
    /// For the commands that do not take these as flags.
    pub fn from_env() -> Result<Self> {
        from_env()
    }

    /// What retention will delete, for a person.
    pub fn deletions(&self) -> impl Iterator<Item = String> {
        let Retention { max_age, max_bytes } = self.retention();
        let by_age =
            max_age.map(|age| format!("deleting spans older than {}", time::duration(age)));
        by_age.into_iter().chain(
            max_bytes
                .map(|bytes| format!("deleting the earliest spans beyond {}", ByteSize(bytes))),
        )
    }

    pub fn without_retention(self) -> Self {
        Self { retain: None, retain_size: None, ..self }
    }

    pub(crate) fn team(&self) -> Result<TeamSettings> {
        Ok(TeamSettings {
            handoff_tools: self.handoff_tools.clone(),
            routes: self.routes.clone(),
            prices: self.own_prices()?,
            token_budget: self.token_budget,
            cost_budget: self.cost_budget,
        })
    }

    /// The bundled prices, with the user's own above them.
    pub fn prices(&self) -> Result<Prices> {
        self.own_prices().map(Prices::new)
    }

    fn own_prices(&self) -> Result<BTreeMap<String, Rates>> {
        let Some(file) = &self.prices else { return Ok(BTreeMap::new()) };
        let own: BTreeMap<String, Rates> = toml::from_str(&text_of(file)?).map_err(|cause| {
            unusable(file, cause.to_string().trim_end())
                .hint(r#"write ["model name"], then input = 1.5 and output = 6"#)
        })?;
        if let Some((model, _)) = own.iter().find(|(_, rates)| !rates.are_possible()) {
            let cause = format!("the prices of {model:?} must be numbers of 0 or more");
            return Err(Problem::input(cause).into());
        }
        Ok(own.into_iter().map(|(model, rates)| (model.to_lowercase(), rates)).collect())
    }

    pub fn secrets(&self) -> Result<Secrets> {
        let mut secrets = Secrets::default();
        // A deployment names its key files before `swarm key` has written them.
        let key_files = KEY_FILES
            .iter()
            .filter_map(|name| path(&env::var(name).ok()?).ok())
            .filter(|file| file.is_file());
        for file in key_files {
            secrets.add_provider_key(text_of(&file)?.trim().to_owned());
        }
        for key in KEYS.iter().filter_map(|name| env::var(name).ok()) {
            secrets.add_provider_key(key);
        }
        for file in &self.secret_files {
            secrets.values.push(text_of(file)?.trim().to_owned());
        }
        if let Some(file) = &self.mask_patterns {
            for (line, pattern) in text_of(file)?.lines().map(str::trim).enumerate() {
                if !pattern.is_empty() && !pattern.starts_with('#') {
                    let at_line = |cause| unusable(file, format!("line {}: {cause}", line + 1));
                    secrets.patterns.push(Regex::new(pattern).map_err(at_line)?);
                }
            }
        }
        Ok(secrets)
    }

    pub(crate) fn retention(&self) -> Retention {
        let max_age = self.retain.map(|age| Nanos::try_from(age.as_nanos()).unwrap_or(Nanos::MAX));
        Retention { max_age, max_bytes: self.retain_size }
    }

    pub(crate) fn sql_limits(&self) -> Limits {
        Limits { memory_bytes: self.sql_memory as usize, time: self.sql_timeout }
    }

    pub(crate) fn store_options(&self) -> swarm_store::Options {
        swarm_store::Options {
            segment_bytes: self.segment_size.min(512 << 20) as usize,
            ..Default::default()
        }
    }
}

fn from_env<T: Args + FromArgMatches>() -> Result<T> {
    // The user gave no flag, so an error must name the setting.
    let command = T::augment_args(Command::new("swarm")).mut_args(|flag| {
        let name = flag.get_env().filter(|_| flag.get_action().takes_values());
        match name.map(|name| name.to_string_lossy().into_owned()) {
            Some(name) => flag.value_name(name),
            None => flag,
        }
    });
    let matches = command.try_get_matches_from(["swarm"]);
    matches.and_then(|matches| T::from_arg_matches(&matches)).map_err(|error| {
        let message = error.to_string();
        let first_line = message.lines().next().unwrap_or_default();
        Problem::input(first_line.trim_start_matches("error: ")).into()
    })
}

/// A file that a setting names is the user's input, and no part of the store.
fn unusable(file: &Path, cause: impl fmt::Display) -> Problem {
    Problem::input(format!("cannot use {}: {cause}", file.display()))
}

/// Parses a path as a shell would, since `swarm.env` may start one with `~`.
pub fn path(text: &str) -> std::result::Result<PathBuf, &'static str> {
    match text.strip_prefix("~/") {
        Some(rest) => Ok(dirs::home_dir().ok_or("no home folder")?.join(rest)),
        None => Ok(text.into()),
    }
}

/// A bare number is refused: `SWARM_RETAIN_SIZE=20` would delete nearly everything.
fn size(text: &str) -> std::result::Result<u64, &'static str> {
    let size = text.parse::<ByteSize>().ok().filter(|_| text.contains(char::is_alphabetic));
    size.map(|size| size.0)
        .filter(|bytes| *bytes > 0)
        .ok_or("write a size with its unit, such as 500MB")
}

pub(crate) fn text_of(path: &Path) -> Result<String> {
    let text = fs::read_to_string(path).map_err(|cause| unusable(path, cause))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}
