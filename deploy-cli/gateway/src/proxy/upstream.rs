//! Where a destination is. It is looked up once, and only the addresses found are ever dialled.
//!
//! Behind a company's proxy, the proxy is dialled instead, and is given the destination's name.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures::future::select_ok;
use http::HeaderValue;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Intercept;
use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tower::ServiceExt;

use crate::config::Address;
use crate::destination::Destination;
use crate::socket::{self, Dialled, Stream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// How long an address has before the next one is tried as well, as RFC 8305 advises.
const HEAD_START: Duration = Duration::from_millis(250);
/// Behind a proxy, a look-up of an outside name may never be answered.
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Upstream {
    pub destination: Destination,
    pub route: Option<Address>,
    proxy: Option<Intercept>,
    /// Empty for a Unix socket, and for a name that only the proxy can look up.
    addresses: Vec<SocketAddr>,
}

impl Upstream {
    pub async fn find(
        to: &Destination,
        route: Option<&Address>,
        proxy: Option<Intercept>,
    ) -> io::Result<Self> {
        let addresses = match route {
            None if proxy.is_some() => {
                let found = timeout(PROXIED_LOOKUP_TIMEOUT, lookup_host(to.to_string())).await;
                found.into_iter().flatten().flatten().collect()
            }
            None => lookup_host(to.to_string()).await?.collect(),
            Some(Address::Unix(_)) => Vec::new(),
            Some(Address::Tcp(host)) if host.ends_with(']') || !host.contains(':') => {
                lookup_host(format!("{host}:{}", to.port)).await?.collect()
            }
            Some(Address::Tcp(address)) => lookup_host(address).await?.collect(),
        };
        Ok(Self { destination: to.clone(), route: route.cloned(), proxy, addresses })
    }

    pub fn ips(&self) -> Vec<IpAddr> {
        self.addresses.iter().map(SocketAddr::ip).collect()
    }

    /// What a plain HTTP request must carry to get through the proxy.
    pub fn proxy_credentials(&self) -> Option<&HeaderValue> {
        self.proxy.as_ref()?.basic_auth()
    }

    /// A connection that carries any bytes to the destination.
    pub async fn dial(&self) -> io::Result<Stream> {
        timeout(CONNECT_TIMEOUT, self.connect()).await?
    }

    /// A connection for HTTP requests. With `tls`, the server must prove that it is the
    /// destination, wherever a route or a proxy led.
    pub async fn dial_http(&self, tls: Option<&TlsConnector>) -> io::Result<Dialled> {
        let connecting = async {
            let (stream, is_to_proxy): (Stream, _) = match (tls, &self.proxy) {
                (Some(tls), _) => {
                    let name = ServerName::try_from(self.destination.host.to_string());
                    let name = name.map_err(io::Error::other)?;
                    (Box::new(tls.connect(name, self.connect().await?).await?), false)
                }
                // Most proxies open tunnels only to port 443, so plain requests are sent to them.
                (None, Some(proxy)) => {
                    let connected = HttpConnector::new().oneshot(proxy.uri().clone()).await;
                    (socket::unbuffered(connected.map_err(io::Error::other)?.into_inner())?, true)
                }
                (None, None) => (self.connect().await?, false),
            };
            Ok(Dialled { stream, is_to_proxy })
        };
        timeout(CONNECT_TIMEOUT, connecting).await?
    }

    async fn connect(&self) -> io::Result<Stream> {
        match (&self.route, &self.proxy) {
            (Some(Address::Unix(path)), _) => Ok(Box::new(UnixStream::connect(path).await?)),
            (_, Some(proxy)) => socket::unbuffered(tunnel_through(proxy, &self.destination).await?),
            _ => socket::unbuffered(first_to_answer(&self.addresses, TcpStream::connect).await?),
        }
    }
}

async fn tunnel_through(proxy: &Intercept, to: &Destination) -> io::Result<TcpStream> {
    let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let target = format!("https://{to}").parse::<http::Uri>().map_err(io::Error::other)?;
    let opened = tunnel.oneshot(target).await.map_err(|error| {
        let cause = swarm_model::text::root_cause(&error);
        io::Error::other(format!("through the proxy {}: {cause}", proxy.uri()))
    });
    Ok(opened?.into_inner())
}

/// Tries every address, each a little after the one before, so that a dead one costs no timeout.
async fn first_to_answer<T, F: Future<Output = io::Result<T>>>(
    addresses: &[SocketAddr],
    connect: impl Fn(SocketAddr) -> F,
) -> io::Result<T> {
    if addresses.is_empty() {
        return Err(io::Error::other("it has no address"));
    }
    let mut attempts = Vec::new();
    for (address, earlier) in addresses.iter().zip(0..) {
        let connecting = connect(*address);
        attempts.push(Box::pin(async move {
            if earlier > 0 {
                sleep(HEAD_START * earlier).await;
            }
            connecting.await
        }));
    }
    Ok(select_ok(attempts).await?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_address_that_never_answers_does_not_hide_one_that_does() {
        let addresses = ["[2001:db8::1]:443", "192.0.2.1:443"].map(|it| it.parse().unwrap());
        let only_ipv4 = async |address: SocketAddr| match address.is_ipv4() {
            true => Ok(address),
            false => std::future::pending().await,
        };
        assert_eq!(first_to_answer(&addresses, only_ipv4).await.unwrap(), addresses[1]);
    }
}
