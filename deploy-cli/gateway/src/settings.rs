//! The configuration and the files that it names, in the form in which they are enforced.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use http::{HeaderName, HeaderValue, Method};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use swarm_model::Prices;
use tokio_rustls::TlsConnector;
use url::Url;

use crate::authority::Signer;
use crate::config::{Address, Limits};
use crate::destination::{Destination, Host};
use crate::policy::{Policy, RequestLine};

/// All that the gateway needs to serve one bot.
pub struct Settings {
    pub bot: String,
    pub listen: Address,
    /// `None` while the bot's files cannot be used, which closes it: it reaches nothing.
    pub policy: Option<Policy>,
    pub policy_hint: String,
    pub ingest_token: Option<String>,
    /// Those with the longest path come last.
    pub secrets: Vec<Secret>,
    pub model: Option<Model>,
    pub shared: Arc<Shared>,
}

/// What is the same for every bot.
pub struct Shared {
    pub signer: Signer,
    pub connector: TlsConnector,
    pub collector: Option<Url>,
    pub collector_client: reqwest::Client,
    pub routes: Vec<(Host, Option<u16>, Address)>,
    pub proxies: Matcher,
    /// Where each bot takes handoffs, by its name.
    pub apis: BTreeMap<String, Destination>,
    pub limits: Limits,
    pub prices: Arc<Prices>,
    pub control_folder: Option<PathBuf>,
}

/// A URL and all that lies below it.
pub struct BaseUrl {
    pub destination: Destination,
    pub is_https: bool,
    pub path: String,
}

pub struct Secret {
    pub name: String,
    pub url: BaseUrl,
    pub header: HeaderName,
    /// `None` while its file cannot be used. The requests that need it are then refused.
    pub value: Option<HeaderValue>,
}

pub struct Model {
    pub url: BaseUrl,
    pub name: String,
}

impl BaseUrl {
    pub fn new(url: &Url) -> Option<Self> {
        let is_https = url.scheme() == "https";
        let host = Host::parse(url.host_str()?).filter(|_| is_https || url.scheme() == "http")?;
        let destination = Destination { host, port: url.port_or_known_default()? };
        Some(Self { destination, is_https, path: url.path().into() })
    }
}

impl Settings {
    pub fn route(&self, to: &Destination) -> Option<&Address> {
        let routes = self.shared.routes.iter();
        let fitting = routes
            .filter(|(host, port, _)| *host == to.host && port.is_none_or(|port| port == to.port));
        fitting.max_by_key(|(_, port, _)| *port).map(|(.., address)| address)
    }

    /// The company's proxy through which a destination is reached. A route needs none.
    pub fn proxy(&self, to: &Destination, scheme: &str) -> Option<Intercept> {
        let proxy = self.shared.proxies.intercept(&format!("{scheme}://{to}").parse().ok()?)?;
        self.route(to).is_none().then_some(proxy)
    }

    pub fn has_secret_for(&self, to: &Destination) -> bool {
        self.secrets.iter().any(|secret| secret.url.destination == *to)
    }

    /// The secrets that belong on a request, those with the longest path last.
    pub fn secrets_for(
        &self,
        to: &Destination,
        is_https: bool,
        request: &RequestLine,
    ) -> impl Iterator<Item = &Secret> {
        // A server answers TRACE with the request's own headers.
        let is_echoed = request.has_method(&Method::TRACE);
        self.secrets.iter().filter(move |Secret { url, .. }| {
            url.destination == *to
                && url.is_https == is_https
                && request.is_surely_below(&url.path)
                && !is_echoed
        })
    }

    /// The bot that a request hands work to, if it is a handoff.
    pub fn receiver_of(&self, to: &Destination, request: &RequestLine) -> Option<&str> {
        let (receiver, _) = self.shared.apis.iter().find(|(_, api)| *api == to)?;
        request.has_method(&Method::POST).then_some(receiver)
    }

    /// The bot's model, if a request may be a call to it.
    pub fn model_called_by(&self, to: &Destination, request: &RequestLine) -> Option<&Model> {
        self.model.as_ref().filter(|Model { url, .. }| {
            url.destination == *to
                && request.has_method(&Method::POST)
                && request.is_possibly_below(&url.path)
        })
    }
}
