//! Hosts and addresses, each in one spelling, so that no other spelling can slip past a rule.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use http::uri::Authority;

/// The ports of etcd, the Kubernetes API and the kubelet, which OpenShell never opens.
pub const CONTROL_PLANE_PORTS: [u16; 5] = [2379, 2380, 6443, 10250, 10255];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    /// In lower case, with no trailing dot.
    Name(String),
    Ip(IpAddr),
}

impl Host {
    pub fn parse(text: &str) -> Option<Self> {
        if let Ok(ip) = text.parse::<IpAddr>() {
            return Some(Self::Ip(ip.to_canonical()));
        }
        // As resolvers do, this takes `0x7f.1` and `2130706433` for addresses.
        match url::Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
            url::Host::Ipv4(ip) => Some(Self::Ip(ip.into())),
            url::Host::Ipv6(ip) => Some(Self::Ip(ip.to_canonical())),
            url::Host::Domain(name) => {
                (name.len() <= 253 && name.split('.').all(is_label)).then_some(Self::Name(name))
            }
        }
    }
}

pub fn is_label(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Ip(ip) => ip.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    pub fn parse(authority: &Authority, default_port: u16) -> Option<Self> {
        let port = match authority.as_str().strip_prefix(authority.host())? {
            "" => default_port,
            suffix => suffix.strip_prefix(':')?.parse().ok()?,
        };
        Some(Self { host: Host::parse(authority.host())?, port })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.host {
            Host::Ip(IpAddr::V6(ip)) => write!(f, "[{ip}]:{}", self.port),
            host => write!(f, "{host}:{}", self.port),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The gateway's own machine or link, where a cloud keeps its credentials. Never reached.
    Local,
    Private,
    Public,
}

impl Scope {
    pub fn of(ip: IpAddr) -> Self {
        match ip.to_canonical() {
            IpAddr::V4(ip) => Self::of_v4(ip),
            IpAddr::V6(ip) => Self::of_v6(ip),
        }
    }

    fn of_v4(ip: Ipv4Addr) -> Self {
        match ip.octets() {
            [0 | 127, ..] | [169, 254, ..] => Self::Local,
            // Carrier NAT, protocol assignments, benchmarking, multicast and reserved.
            [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..] | [224..=255, ..] => {
                Self::Private
            }
            _ if ip.is_private() || ip.is_documentation() => Self::Private,
            _ => Self::Public,
        }
    }

    fn of_v6(ip: Ipv6Addr) -> Self {
        match ip.segments() {
            _ if ip.is_loopback() || ip.is_unspecified() || ip.is_unicast_link_local() => {
                Self::Local
            }
            // NAT64 carries an IPv4 address in the last 32 bits.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] => Self::of_v4(Ipv4Addr::from_bits(ip.to_bits() as u32)),
            [0x2000..=0x3fff, ..] => Self::Public,
            _ => Self::Private,
        }
    }
}
