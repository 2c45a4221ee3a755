//! The patterns of a policy. `*` stops at a separator, and a whole-segment `**` crosses them.

use std::net::IpAddr;

use globset::{GlobBuilder, GlobMatcher};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::destination::{Host, Scope, is_label};

/// A glob whose segments are divided by `SEPARATOR`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Glob<const SEPARATOR: char> {
    text: String,
    matcher: Box<GlobMatcher>,
    caseless: Box<GlobMatcher>,
    loose: Box<GlobMatcher>,
}

pub type PathPattern = Glob<'/'>;
pub type ValuePattern = Glob<'.'>;

impl<const SEPARATOR: char> Glob<SEPARATOR> {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn matches(&self, text: &str) -> bool {
        self.matcher.is_match(Self::with_slashes(text))
    }

    pub fn matches_ignoring_case(&self, text: &str) -> bool {
        self.caseless.is_match(Self::with_slashes(text))
    }

    /// Ignores letter case, and lets `*` cross separators too.
    pub fn matches_loosely(&self, text: &str) -> bool {
        self.loose.is_match(Self::with_slashes(text))
    }

    /// `globset` divides only at `/`, so that and the separator change places.
    fn with_slashes(text: &str) -> String {
        let swap = |c| match c {
            '/' => SEPARATOR,
            _ if c == SEPARATOR => '/',
            _ => c,
        };
        text.chars().map(swap).collect()
    }
}

impl<const SEPARATOR: char> TryFrom<String> for Glob<SEPARATOR> {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        // This bounds the regular expression, whose compiler would otherwise panic.
        if text.len() > 1024 || text.matches('{').count() > 16 {
            return Err("a pattern may have at most 1024 bytes and 16 `{`".into());
        }
        let compile = |ignore_case, stops_at_separator| {
            GlobBuilder::new(&Self::with_slashes(&text))
                .literal_separator(stops_at_separator)
                .case_insensitive(ignore_case)
                .build()
                .map(|glob| Box::new(glob.compile_matcher()))
                .map_err(|error| format!("bad pattern {text:?}: {}", error.kind()))
        };
        let (matcher, caseless) = (compile(false, true)?, compile(true, true)?);
        Ok(Self { matcher, caseless, loose: compile(true, false)?, text })
    }
}

impl<const SEPARATOR: char> From<Glob<SEPARATOR>> for String {
    fn from(glob: Glob<SEPARATOR>) -> Self {
        glob.text
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub enum HostPattern {
    Exact(Host),
    Wildcard(Glob<'.'>),
}

impl HostPattern {
    pub fn matches(&self, host: &Host) -> bool {
        match (self, host) {
            (Self::Exact(exact), _) => exact == host,
            // `globset` lets a leading `**` match no label at all, which would open the bare domain.
            (Self::Wildcard(glob), Host::Name(name)) => {
                name.split('.').count() >= glob.text.split('.').count() && glob.matches(name)
            }
            (Self::Wildcard(_), Host::Ip(_)) => false,
        }
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bad = |why| format!("bad host {text:?}: {why}");
        if !text.contains('*') {
            let host = Host::parse(&text).map(Self::Exact);
            return host
                .ok_or_else(|| bad("write a name or address, with no scheme, port or path"));
        }
        let name = text.strip_suffix('.').unwrap_or(&text).to_ascii_lowercase();
        let labels: Vec<&str> = name.split('.').collect();
        let [first, middle @ .., domain, top] = &labels[..] else {
            return Err(bad("a wildcard needs three labels, as in *.example.com"));
        };
        if !is_label(domain) || !is_label(top) {
            return Err(bad("the last two labels must be plain names"));
        }
        if *first != "**" && (first.contains("**") || !is_label(&first.replace('*', "x"))) {
            return Err(bad("the first label must be `**`, or a name that may hold `*`"));
        }
        if !middle.iter().all(|label| *label == "*" || is_label(label)) {
            return Err(bad("after the first label, a wildcard must be a whole label, `*`"));
        }
        name.try_into().map(Self::Wildcard)
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        match pattern {
            HostPattern::Exact(host) => host.to_string(),
            HostPattern::Wildcard(glob) => glob.text,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(try_from = "String")]
pub struct AddressRange(IpNet);

impl AddressRange {
    pub fn contains(&self, ip: IpAddr) -> bool {
        self.0.contains(&ip.to_canonical())
    }
}

impl TryFrom<String> for AddressRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let range = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let range =
            range.map_err(|_| format!("{text:?} is neither an address nor a CIDR range"))?;
        if Scope::of(range.network()) == Scope::Local {
            return Err(format!("{text} has loopback, link-local or unspecified addresses"));
        }
        Ok(Self(range))
    }
}
