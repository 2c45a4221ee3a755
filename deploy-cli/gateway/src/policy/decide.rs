//! Whether a policy lets a connection, and then a request, through. No I/O.

use std::cmp::Ordering;
use std::net::IpAddr;

use super::pattern::HostPattern;
use super::request::RequestLine;
use super::schema::{Document, Endpoint, Enforcement};
use crate::destination::{Destination, Scope};

#[derive(Clone, Debug)]
pub struct Refusal {
    pub rule: String,
    pub reason: String,
}

impl Refusal {
    pub fn by(rule: &str, reason: impl Into<String>) -> Self {
        Self { rule: rule.into(), reason: reason.into() }
    }

    /// A refusal that no rule of the policy is behind.
    pub fn by_default(reason: impl Into<String>) -> Self {
        Self::by("default-deny", reason)
    }
}

pub enum Verdict {
    Allow,
    /// Against the rules, which the file says only to audit.
    Audit(Refusal),
    Deny(Refusal),
}

/// An endpoint, with the key of its rule.
type Keyed<'a> = (&'a str, &'a Endpoint);

/// The endpoints that list a destination. Never empty.
pub struct Listed<'a>(Vec<Keyed<'a>>);

/// The endpoints that govern a connection.
pub struct Admitted<'a> {
    /// Those that accept its addresses. Never empty.
    open: Vec<Keyed<'a>>,
    /// Those that name its host but not its addresses. They can still deny.
    closed: Vec<Keyed<'a>>,
}

/// The first step, which needs no look-up. A route is followed only for a rule that names it.
pub fn list<'a>(
    policy: &'a Document,
    to: &Destination,
    is_routed: bool,
) -> Result<Listed<'a>, Refusal> {
    let lists = |(_, endpoint): &Keyed| {
        endpoint.ports().any(|port| port == to.port)
            && endpoint.host.as_ref().map_or(!is_routed, |host| host.matches(&to.host))
    };
    let listed: Vec<_> = policy.endpoints().filter(lists).collect();
    if listed.is_empty() {
        return Err(Refusal::by_default(format!("no rule allows {to}")));
    }
    Ok(Listed(listed))
}

impl<'a> Listed<'a> {
    /// The second step: one endpoint must accept every address that might be dialled.
    pub fn admit(self, addresses: &[IpAddr], is_routed: bool) -> Result<Admitted<'a>, Refusal> {
        let (mut open, mut closed, mut refusal) = (Vec::new(), Vec::new(), None);
        for (rule, endpoint) in self.0 {
            // Behind a company's proxy, a name may have no address that the gateway can see.
            let is_unchecked = addresses.is_empty() && !is_routed && endpoint.allowed_ips.is_some();
            let unchecked = is_unchecked.then(|| "it has no address for `allowed_ips`".into());
            let fault = addresses.iter().find_map(|ip| address_fault(endpoint, *ip, is_routed));
            match fault.or(unchecked) {
                None => open.push((rule, endpoint)),
                Some(reason) => {
                    refusal.get_or_insert(Refusal::by(rule, reason));
                    closed.extend(endpoint.host.is_some().then_some((rule, endpoint)));
                }
            }
        }
        match refusal {
            Some(refusal) if open.is_empty() => Err(refusal),
            _ => Ok(Admitted { open, closed }),
        }
    }
}

fn address_fault(endpoint: &Endpoint, ip: IpAddr, is_routed: bool) -> Option<String> {
    let scope = if is_routed { Scope::Public } else { Scope::of(ip) };
    let is_exact = matches!(endpoint.host.as_deref(), Some(HostPattern::Exact(_)));
    let fault = match (scope, &endpoint.allowed_ips) {
        (Scope::Local, _) => "is a loopback, link-local or unspecified address",
        (_, Some(ranges)) if !ranges.iter().any(|range| range.contains(ip)) => {
            "is outside `allowed_ips`"
        }
        (Scope::Private, None) if !is_exact => "is private, so a wildcard needs `allowed_ips`",
        _ => return None,
    };
    Some(format!("{ip} {fault}"))
}

impl Admitted<'_> {
    /// Whether the connection may be passed on unread.
    pub fn skips_tls(&self) -> bool {
        self.all().all(|(_, endpoint)| endpoint.skips_tls())
    }

    /// The third step, taken for each request.
    pub fn judge(&self, line: &RequestLine) -> Verdict {
        let mut audited = None;
        for ((rule, endpoint), reason) in self.denials(line).chain(self.lack_of_allowance(line)) {
            if endpoint.enforcement != Some(Enforcement::Audit) {
                return Verdict::Deny(Refusal::by(rule, reason));
            }
            audited = Some(Refusal::by(rule, reason));
        }
        audited.map_or(Verdict::Allow, Verdict::Audit)
    }

    fn all(&self) -> impl Iterator<Item = Keyed<'_>> {
        self.open.iter().chain(&self.closed).copied()
    }

    /// What is denied whatever else allows it.
    fn denials(&self, line: &RequestLine) -> impl Iterator<Item = (Keyed<'_>, String)> {
        let covering = self.all().filter(|(_, endpoint)| covers(endpoint, line));
        covering.filter_map(|(rule, endpoint)| {
            let is_denied = endpoint.deny_rules().any(|matcher| line.possibly_matches(matcher));
            let evasion = endpoint.deny_rules().next().and_then(|_| evasion(endpoint, line));
            let reason = evasion.or(is_denied.then_some("a deny rule matches"));
            Some(((rule, endpoint), explain(line, reason?)))
        })
    }

    /// The objections of the endpoints that may govern the request, in any reading of its path.
    fn lack_of_allowance(&self, line: &RequestLine) -> Vec<(Keyed<'_>, String)> {
        // An endpoint that only lists the host does not lift the limits that another sets.
        let inspecting = || self.open.iter().copied().filter(|(_, endpoint)| inspects(endpoint));
        let fit = |endpoint: &Endpoint| {
            covers(endpoint, line).then(|| endpoint.path.as_ref().map(|path| path.as_str().len()))
        };
        // The longest `path` that surely fits wins. If none does, all of them object.
        let sure = inspecting().filter(|(_, endpoint)| surely_covers(endpoint, line));
        let best = sure.filter_map(|(_, endpoint)| fit(endpoint)).max();
        let unless_one_allows = |order| {
            let picked = inspecting().filter(|(_, endpoint)| fit(endpoint).cmp(&best) == order);
            let objections =
                picked.map(|keyed| Some((keyed, explain(line, objection(keyed.1, line)?))));
            objections.collect::<Option<Vec<_>>>().unwrap_or_default()
        };
        // A longer one that only may fit objects too, but cannot take the winner's place.
        [Ordering::Greater, Ordering::Equal].into_iter().flat_map(unless_one_allows).collect()
    }
}

fn inspects(endpoint: &Endpoint) -> bool {
    endpoint.protocol.is_some() || endpoint.limits_requests()
}

fn covers(endpoint: &Endpoint, line: &RequestLine) -> bool {
    endpoint.path.iter().all(|path| line.is_possibly_at(path))
}

fn surely_covers(endpoint: &Endpoint, line: &RequestLine) -> bool {
    endpoint.path.iter().all(|path| line.is_surely_at(path) && line.path_fault(true).is_none())
}

fn objection(endpoint: &Endpoint, line: &RequestLine) -> Option<&'static str> {
    let is_allowed = surely_covers(endpoint, line)
        && (endpoint.access.iter().any(|access| line.is_within(**access))
            || endpoint.allow_rules().any(|matcher| line.surely_matches(matcher)));
    evasion(endpoint, line).or((!is_allowed).then_some("no rule allows it"))
}

fn evasion(endpoint: &Endpoint, line: &RequestLine) -> Option<&'static str> {
    let method_fault = line.method_fault().filter(|_| endpoint.limits_requests());
    line.path_fault(endpoint.allow_encoded_slash == Some(true)).or(method_fault)
}

fn explain(line: &RequestLine, reason: &str) -> String {
    format!("{:.32} {:.200}: {reason}", line.method.as_str(), line.path)
}
