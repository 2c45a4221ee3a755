//! Where a destination is. It is looked up once, and only the addresses found are ever dialled.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use rustls::pki_types::ServerName;
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::config::Address;
use crate::destination::Destination;
use crate::socket::{self, Stream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Upstream {
    pub destination: Destination,
    pub route: Option<Address>,
    addresses: Vec<SocketAddr>,
}

impl Upstream {
    pub async fn find(to: &Destination, route: Option<&Address>) -> io::Result<Self> {
        let addresses = match route {
            None => lookup_host(to.to_string()).await?.collect(),
            Some(Address::Unix(_)) => Vec::new(),
            Some(Address::Tcp(host)) if host.ends_with(']') || !host.contains(':') => {
                lookup_host(format!("{host}:{}", to.port)).await?.collect()
            }
            Some(Address::Tcp(address)) => lookup_host(address).await?.collect(),
        };
        Ok(Self { destination: to.clone(), route: route.cloned(), addresses })
    }

    pub fn ips(&self) -> Vec<IpAddr> {
        self.addresses.iter().map(SocketAddr::ip).collect()
    }

    /// With `tls`, the server must prove that it is the destination, wherever a route led.
    pub async fn dial(&self, tls: Option<&TlsConnector>) -> io::Result<Stream> {
        let connecting = async {
            let stream: Stream = match &self.route {
                Some(Address::Unix(path)) => Box::new(UnixStream::connect(path).await?),
                _ => socket::unbuffered(TcpStream::connect(&*self.addresses).await?)?,
            };
            let Some(tls) = tls else { return Ok(stream) };
            let name = ServerName::try_from(self.destination.host.to_string());
            Ok(Box::new(tls.connect(name.map_err(io::Error::other)?, stream).await?) as Stream)
        };
        timeout(CONNECT_TIMEOUT, connecting).await?
    }
}
