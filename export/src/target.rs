//! Where trees go, and what is allowed there.

use std::net::IpAddr;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};
use swarm_model::named_enum;
use swarm_model::time::{DAY, MINUTE, Nanos};
use url::Url;

use crate::{Error, Result};

const TRACES_PATH: &str = "/v1/traces";

named_enum! {
    Dialect {
        Phoenix = "phoenix",
        LangSmith = "langsmith",
        Otlp = "otlp",
    }
}

/// A service that trees are sent to. It holds a key, and so is not `Debug`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Target {
    pub dialect: Dialect,
    pub url: Url,
    pub(crate) project: String,
    pub(crate) headers: Vec<(String, String)>,
    /// Whether trees that are too old for it are moved to the present.
    pub shifts_old: bool,
}

pub(crate) struct Limits {
    /// How far from now a span may start.
    pub age: Nanos,
    pub trace_spans: usize,
    pub span_bytes: usize,
    /// The time to leave before each request.
    pub pause: Duration,
}

impl Target {
    /// `endpoint` is the service's address, with or without the path for traces.
    pub fn new(dialect: Dialect, endpoint: &str, project: &str) -> Result<Self> {
        let url = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or(Error::Endpoint(dialect))?;
        let base = url.path().trim_end_matches('/').trim_end_matches(TRACES_PATH);
        url.set_path(&match dialect {
            Dialect::LangSmith => format!("{}/otel{TRACES_PATH}", base.trim_end_matches("/otel")),
            Dialect::Phoenix | Dialect::Otlp => format!("{base}{TRACES_PATH}"),
        });
        Ok(Self { dialect, url, project: project.into(), headers: Vec::new(), shifts_old: false })
    }

    pub fn with_header(mut self, name: &str, value: &str) -> Result<Self> {
        self.headers.push((name.into(), value.into()));
        self.header_map().map(|_| self)
    }

    /// For a sender that knows this machine as `host`, as one in a container does.
    pub fn replace_loopback(&mut self, host: &str) -> Result<()> {
        let replaced = if self.is_loopback() { self.url.set_host(Some(host)) } else { Ok(()) };
        replaced.map_err(|_| Error::Endpoint(self.dialect))
    }

    /// Whether it answers before it has stored a request, and can be asked what it holds.
    pub(crate) fn is_read_back(&self) -> bool {
        self.dialect == Dialect::Phoenix
    }

    pub(crate) fn graphql_url(&self) -> Url {
        let mut url = self.url.clone();
        url.set_path(&format!("{}/graphql", self.url.path().trim_end_matches(TRACES_PATH)));
        url
    }

    pub(crate) fn is_loopback(&self) -> bool {
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    pub(crate) fn header_map(&self) -> Result<HeaderMap> {
        let parse = |(name, value): &(String, String)| {
            let header = name.parse::<HeaderName>().ok().zip(value.parse().ok());
            header.ok_or(Error::Header(self.dialect))
        };
        self.headers.iter().map(parse).collect()
    }

    /// The name under which the ledger knows it: its address, without credentials. The project is
    /// left out, since a service ignores a span that it holds in any project.
    pub fn name(&self) -> String {
        format!("{} {}{}", self.dialect, self.url.origin().ascii_serialization(), self.url.path())
    }

    pub(crate) fn limits(&self) -> Limits {
        match self.dialect {
            // The margins leave room for a slow send, and for others who use the same key.
            Dialect::LangSmith => Limits {
                age: DAY - 10 * MINUTE,
                trace_spans: 25_000,
                span_bytes: 20_000_000,
                pause: Duration::from_millis(50),
            },
            Dialect::Phoenix | Dialect::Otlp => Limits {
                age: Nanos::MAX,
                trace_spans: usize::MAX,
                span_bytes: usize::MAX,
                pause: Duration::ZERO,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_an_endpoint_is_one_target() {
        for path in ["", "/", "/otel", "/otel/", "/otel/v1/traces?key=secret"] {
            let endpoint = format!("https://me:secret@smith.example{path}");
            let target = Target::new(Dialect::LangSmith, &endpoint, "any").unwrap();
            assert_eq!(target.name(), "langsmith https://smith.example/otel/v1/traces");
        }
    }
}
