//! The gateway's configuration file. It is the operator's, and so is trusted.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use serde::{Deserialize, Serialize};
use swarm_model::Prices;
use url::Url;

/// Relative paths start at the folder of the configuration file.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub ca_certificate: PathBuf,
    pub ca_key: PathBuf,
    /// PEM files of authorities to trust upstream, besides the system's.
    #[serde(default)]
    pub extra_roots: Vec<PathBuf>,
    /// The base URL of the collector that denials go to.
    pub collector: Option<Url>,
    /// Where the gateway keeps what bots have spent, and takes the operator's cancellations.
    pub control_folder: Option<PathBuf>,
    #[serde(default)]
    pub proxies: Proxies,
    #[serde(default)]
    pub limits: Limits,
    /// The operator's own prices, for budgets in dollars.
    #[serde(default)]
    pub prices: Arc<Prices>,
    #[serde(default)]
    pub routes: Vec<Route>,
    #[serde(default)]
    pub bots: BTreeMap<String, Bot>,
}

impl Config {
    /// # Panics
    /// If a path is not UTF-8.
    pub fn to_toml(&self) -> String {
        toml::to_string(self).expect("paths are UTF-8")
    }
}

/// A company's proxies, written as in `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`. Empty is none.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Proxies {
    pub http: String,
    pub https: String,
    pub no_proxy: String,
}

impl Proxies {
    /// Whether each that is set is an `http://` proxy, the only kind that the gateway can use.
    pub fn are_plain_http(&self) -> bool {
        [&self.http, &self.https].into_iter().filter(|url| !url.is_empty()).all(|url| {
            let any_site = http::Uri::from_static("http://site.invalid");
            let proxy = Matcher::builder().http(url).build_lossy().intercept(&any_site);
            proxy.is_some_and(|proxy| proxy.uri().scheme_str() == Some("http"))
        })
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The longest chain of handoffs in one request.
    pub handoff_depth: u32,
    /// The most handoffs in one request.
    pub handoffs: u32,
    /// The most handoffs that one bot works on at once, which leaves it room for people.
    pub open_handoffs: u32,
    pub request_budget: Budget,
    /// For each bot, in each day of UTC.
    pub daily_budget: Budget,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            handoff_depth: 6,
            handoffs: 30,
            open_handoffs: 16,
            request_budget: Budget::default(),
            daily_budget: Budget::default(),
        }
    }
}

/// Once either amount is used up, no further model call starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    pub tokens: Option<u64>,
    pub usd: Option<f64>,
}

/// Where a host is found, in place of DNS. A route allows nothing by itself.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Route {
    pub host: String,
    /// `None` stands for every port that has no route of its own.
    pub port: Option<u16>,
    /// A TCP address without a port keeps the port that was asked for.
    pub to: Address,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Bot {
    /// Whoever can connect here is this bot.
    pub listen: Address,
    pub policy: PathBuf,
    /// The policy that a refusal tells people to change, if `policy` is a generated file.
    pub policy_hint: Option<String>,
    /// The file that holds the token with which this bot's denials are sent.
    pub ingest_token: Option<PathBuf>,
    /// Where its teammates reach it. A POST to this host and port is a handoff.
    pub api: Option<Url>,
    pub model: Option<Model>,
    #[serde(default)]
    pub secrets: Vec<Secret>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    /// A POST at or below this is a model call.
    pub url: Url,
    /// What a call is priced as, unless its reply names another model that has a price.
    pub name: String,
}

/// A header that the gateway sets on the way out, so that the bot never holds its value.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Secret {
    pub name: String,
    pub file: PathBuf,
    /// The secret goes only to this scheme, host and port, at or below this path.
    pub url: Url,
    pub header: String,
    /// Put before the secret in the header's value.
    #[serde(default)]
    pub prefix: String,
}

impl Secret {
    pub fn bearer(name: impl Into<String>, file: impl Into<PathBuf>, url: Url) -> Self {
        let (header, prefix) = ("authorization".into(), "Bearer ".into());
        Self { name: name.into(), file: file.into(), url, header, prefix }
    }
}

/// Written as `unix:PATH` or `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(from = "String", into = "String")]
pub enum Address {
    Unix(PathBuf),
    Tcp(String),
}

impl From<String> for Address {
    fn from(text: String) -> Self {
        match text.strip_prefix("unix:") {
            Some(path) => Self::Unix(path.into()),
            None => Self::Tcp(text),
        }
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
            Self::Tcp(address) => f.write_str(address),
        }
    }
}
