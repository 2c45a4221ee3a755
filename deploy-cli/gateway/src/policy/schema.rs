//! OpenShell's policy schema, with NemoClaw's `preset` header. Unknown keys are errors.

use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::str::FromStr;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::fault::Fault;
use super::pattern::{AddressRange, HostPattern, PathPattern, ValuePattern};

/// A value and its line, which is 0 if it came from no file.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub line: u64,
    pub value: T,
}

impl<T> Located<T> {
    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault { line: self.line, message: message.into() }
    }
}

impl<T> From<T> for Located<T> {
    fn from(value: T) -> Self {
        Self { line: 0, value }
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Located<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, defined, .. } = Spanned::deserialize(deserializer)?;
        Ok(Self { line: defined.line(), value })
    }
}

impl<T: Serialize> Serialize for Located<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

/// An optional key. Those that are absent are left out when a policy is written.
pub type Key<T> = Option<Located<T>>;

/// For a key that narrows a rule. Left empty, it must not pass for absent, which is wider.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(from: D) -> Result<Key<T>, D::Error> {
    Located::deserialize(from).map(Some)
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    pub version: Key<u32>,
    pub preset: Key<Preset>,
    pub filesystem_policy: Key<Filesystem>,
    pub landlock: Option<Landlock>,
    pub process: Key<Process>,
    pub network_policies: BTreeMap<String, Located<Rule>>,
    pub network_middlewares: Key<BTreeMap<String, Value>>,
}

impl Document {
    /// Every endpoint, with the key of its rule.
    pub fn endpoints(&self) -> impl Iterator<Item = (&str, &Endpoint)> {
        self.network_policies.iter().flat_map(|(key, rule)| {
            rule.endpoints.iter().map(move |endpoint| (key.as_str(), &endpoint.value))
        })
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Preset {
    pub name: Located<String>,
    pub description: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filesystem {
    pub include_workdir: Option<bool>,
    pub read_only: Vec<String>,
    pub read_write: Vec<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Landlock {
    pub compatibility: Option<Compatibility>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Compatibility {
    BestEffort,
    HardRequirement,
}

/// Each is `sandbox`, or an id other than 0.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Process {
    pub run_as_user: Option<String>,
    pub run_as_group: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rule {
    pub name: Option<String>,
    pub endpoints: Vec<Located<Endpoint>>,
    #[serde(deserialize_with = "present")]
    pub binaries: Key<Vec<Binary>>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Binary {
    pub path: PathPattern,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Endpoint {
    #[serde(deserialize_with = "present")]
    pub host: Key<HostPattern>,
    pub port: Key<u16>,
    pub ports: Key<Vec<u16>>,
    #[serde(deserialize_with = "present")]
    pub path: Key<PathPattern>,
    pub protocol: Key<Protocol>,
    pub tls: Key<Tls>,
    pub enforcement: Option<Enforcement>,
    #[serde(deserialize_with = "present")]
    pub access: Key<Access>,
    #[serde(deserialize_with = "present")]
    pub rules: Key<Vec<Allow>>,
    pub deny_rules: Key<Vec<Located<Matcher>>>,
    #[serde(deserialize_with = "present")]
    pub allowed_ips: Key<Vec<AddressRange>>,
    pub allow_encoded_slash: Option<bool>,

    // The rest only OpenShell enforces, and is passed to it as written.
    pub credential_binding: Key<Value>,
    pub request_body_credential_rewrite: Key<bool>,
    pub websocket_credential_rewrite: Key<bool>,
    pub allow_uninspected_credentials: Key<bool>,
    pub credential_signing: Key<Value>,
    pub signing_service: Key<Value>,
    pub signing_region: Key<Value>,
    pub persisted_queries: Key<Value>,
    pub graphql_persisted_queries: Key<Value>,
    pub graphql_max_body_bytes: Key<Value>,
    pub json_rpc: Key<Value>,
    pub mcp: Key<Value>,
}

impl Endpoint {
    pub fn ports(&self) -> impl Iterator<Item = u16> {
        let several = self.ports.iter().flat_map(|ports| ports.iter());
        self.port.as_deref().into_iter().chain(several).copied()
    }

    pub fn allow_rules(&self) -> impl Iterator<Item = &Located<Matcher>> {
        self.rules.iter().flat_map(|rules| rules.iter()).map(|rule| &rule.allow)
    }

    pub fn deny_rules(&self) -> impl Iterator<Item = &Located<Matcher>> {
        self.deny_rules.iter().flat_map(|rules| rules.iter())
    }

    pub fn skips_tls(&self) -> bool {
        self.tls.as_deref() == Some(&Tls::Skip)
    }

    /// Whether some method or path is not allowed.
    pub fn limits_requests(&self) -> bool {
        self.access.as_deref().is_some_and(|access| *access != Access::Full)
            || self.rules.is_some()
            || self.path.is_some()
            || self.deny_rules().next().is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    Rest,
    Websocket,
    Graphql,
    Mcp,
    JsonRpc,
    Tcp,
    Sql,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Tls {
    Skip,
    /// This and `passthrough` are old names for the default.
    Terminate,
    Passthrough,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Enforcement {
    Enforce,
    Audit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    ReadOnly,
    ReadWrite,
    Full,
}

impl FromStr for Access {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.into_deserializer())
    }
}

/// How a file spells one of this module's enums.
pub fn spelling(variant: &impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().to_owned()
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Allow {
    pub allow: Located<Matcher>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Matcher {
    pub method: Option<String>,
    pub path: Option<PathPattern>,
    #[serde(deserialize_with = "present")]
    pub query: Key<BTreeMap<String, QueryMatcher>>,

    // The rest only OpenShell enforces.
    pub operation_type: Key<Value>,
    pub operation_name: Key<Value>,
    pub fields: Key<Value>,
    pub tool: Key<Value>,
    pub params: Key<Value>,
    pub command: Key<Value>,
}

impl Matcher {
    pub fn query(&self) -> impl Iterator<Item = (&String, &QueryMatcher)> {
        self.query.iter().flat_map(|query| query.iter())
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "write a pattern in quotes, or `any:` and a list of them"
)]
pub enum QueryMatcher {
    One(ValuePattern),
    Any { any: Vec<ValuePattern> },
}
