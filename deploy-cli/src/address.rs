//! How a container names the machine that runs it.

use url::{Host, Url};

/// What a bot calls the machine that runs it. OpenShell's name, so that one policy serves both.
pub(crate) const HOST: &str = "host.openshell.internal";

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback() || address.is_unspecified(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// `url`, or if it is on this machine's loopback, the same with `host` as this machine's name.
pub(crate) fn from_container(url: &Url, host: &str) -> Url {
    let mut url = url.clone();
    if is_loopback(&url) {
        url.set_host(Some(host)).expect("a URL that has a host can have another");
    }
    url
}

pub(crate) fn on_host(port: u16, path: &str) -> Url {
    format!("http://{HOST}:{port}{path}").parse().expect("a host, a port and a path make a URL")
}
