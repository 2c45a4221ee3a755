//! Policies and presets: reading, merging and writing them.

mod check;
mod decide;
mod fault;
mod pattern;
mod request;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

pub use check::{Enforcer, INTERPRETERS};
pub(crate) use decide::{Listed, Refusal, Verdict};
pub use fault::Fault;
use pattern::HostPattern;
pub(crate) use request::RequestLine;
pub use schema::{Access, Filesystem, Process};
use schema::{Compatibility, Document, Endpoint, Enforcement, Located, Protocol, spelling};

use crate::destination::Destination;

const MAX_POLICY_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub struct Checked {
    pub policy: Policy,
    /// Where the file may not do what its author meant.
    pub warnings: Vec<Fault>,
}

/// One endpoint, summed up for a listing.
#[derive(Debug, Serialize)]
pub struct Reach {
    pub rule: String,
    pub host: String,
    pub ports: Vec<u16>,
    pub access: String,
}

/// A valid policy or preset. The default allows nothing.
#[derive(Clone, Debug, Default)]
pub struct Policy(Document);

impl Policy {
    /// Reads an OpenShell policy or a NemoClaw preset, and stops at the first fault.
    pub fn check(text: &str, enforcer: Enforcer) -> Result<Checked, Fault> {
        if text.len() > MAX_POLICY_BYTES {
            return Err(Fault { line: 0, message: "a policy may be at most 1 MiB".into() });
        }
        let document = serde_saphyr::from_str(text).map_err(syntax_fault)?;
        let warnings = check::document(&document, enforcer)?;
        Ok(Checked { policy: Self(document), warnings })
    }

    pub fn parse(text: &str, enforcer: Enforcer) -> Result<Self, Fault> {
        Ok(Self::check(text, enforcer)?.policy)
    }

    /// What every bot starts with. It has no network rule.
    pub fn base() -> Self {
        Self::built_in(include_str!("../../../../policies/base.yaml"))
    }

    /// The built-in preset of the bot with this name.
    pub fn preset_for(bot: &str) -> Option<Self> {
        (bot.strip_prefix("nemoclaw-").unwrap_or(bot) == "researcher")
            .then(|| Self::built_in(include_str!("../../../../policies/researcher.yaml")))
    }

    fn built_in(text: &str) -> Self {
        Self::parse(text, Enforcer::Gateway).expect("built-in policies are tested")
    }

    /// Adds the network rules of `other`, and takes any other section that it has.
    pub fn merge(&mut self, Self(other): Self) {
        let ours = &mut self.0;
        ours.filesystem_policy = other.filesystem_policy.or(ours.filesystem_policy.take());
        ours.landlock = other.landlock.or(ours.landlock.take());
        ours.process = other.process.or(ours.process.take());
        add_all(&mut ours.network_policies, other.network_policies);
        if let Some(middlewares) = other.network_middlewares {
            let ours = ours.network_middlewares.get_or_insert_with(|| BTreeMap::new().into());
            add_all(ours, middlewares.value);
        }
    }

    /// Opens a host and port in the named rule, in place of what that rule said of them.
    pub fn allow(
        &mut self,
        rule: &str,
        host: &str,
        port: u16,
        access: Access,
    ) -> Result<(), Fault> {
        let host =
            HostPattern::try_from(host.to_owned()).map_err(|message| Fault { line: 0, message })?;
        let endpoint = Located::from(Endpoint {
            host: Some(host.into()),
            port: Some(port.into()),
            protocol: Some(Protocol::Rest.into()),
            access: Some(access.into()),
            // No rule here depends on the path.
            allow_encoded_slash: Some(true),
            ..Endpoint::default()
        });
        check::endpoint(&endpoint)?;
        let rule = self.0.network_policies.entry(rule.into());
        let endpoints = &mut rule.or_insert_with(|| schema::Rule::default().into()).endpoints;
        endpoints.retain(|old| json!(old.host) != json!(endpoint.host) || !old.ports().eq([port]));
        endpoints.push(endpoint);
        Ok(())
    }

    /// Returns whether there was such a rule.
    pub fn remove(&mut self, rule: &str) -> bool {
        self.0.network_policies.remove(rule).is_some()
    }

    pub fn reach(&self) -> Vec<Reach> {
        let sum_up = |(rule, endpoint): (&str, &Endpoint)| Reach {
            rule: rule.into(),
            host: endpoint.host.as_deref().cloned().map_or("(by address)".into(), String::from),
            ports: endpoint.ports().collect(),
            access: match endpoint.access.as_deref() {
                _ if endpoint.enforcement == Some(Enforcement::Audit) => "full (audited)".into(),
                Some(access) if endpoint.deny_rules.is_none() && endpoint.path.is_none() => {
                    spelling(access)
                }
                _ if endpoint.limits_requests() => "by rules".into(),
                _ => spelling(&Access::Full),
            },
        };
        self.0.endpoints().map(sum_up).collect()
    }

    /// The endpoints that list a destination, which is the first step in judging a connection.
    pub(crate) fn list(&self, to: &Destination, is_routed: bool) -> Result<Listed<'_>, Refusal> {
        decide::list(&self.0, to, is_routed)
    }

    pub fn filesystem(&self) -> Option<&Filesystem> {
        self.0.filesystem_policy.as_deref()
    }

    pub fn process(&self) -> Option<&Process> {
        self.0.process.as_deref()
    }

    pub fn requires_landlock(&self) -> bool {
        let compatibility = self.0.landlock.as_ref().and_then(|landlock| landlock.compatibility);
        compatibility == Some(Compatibility::HardRequirement)
    }

    /// The policy as OpenShell takes it, with our defaults spelled out where its own differ.
    pub fn to_yaml(&self) -> String {
        let mut document = Document { version: Some(1.into()), preset: None, ..self.0.clone() };
        for (key, rule) in &mut document.network_policies {
            rule.name.get_or_insert_with(|| key.clone());
            rule.binaries.get_or_insert_with(|| interpreters().into());
            rule.endpoints.iter_mut().for_each(|endpoint| spell_out(endpoint));
        }
        let mut tree = json!(document);
        drop_nulls(&mut tree);
        serde_saphyr::to_string(&tree).expect("any JSON value is YAML")
    }
}

fn syntax_fault(error: serde_saphyr::Error) -> Fault {
    let line = error.location().map_or(0, |location| location.line());
    let message =
        error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
    let message = match message {
        "invalid u16" => "expected a port, from 1 to 65535, without quotes",
        "invalid u32" => "expected a number, without quotes",
        other => other,
    };
    Fault { line, message: message.into() }
}

/// Adds each entry once. One that differs from what its key holds gets a numbered key.
fn add_all<T: Serialize>(ours: &mut BTreeMap<String, T>, theirs: BTreeMap<String, T>) {
    for (wanted, entry) in theirs {
        let (mut key, mut number) = (wanted.clone(), 1);
        while ours.get(&key).is_some_and(|held| json!(held) != json!(entry)) {
            number += 1;
            key = format!("{wanted}-{number}");
        }
        ours.insert(key, entry);
    }
}

fn interpreters() -> Vec<schema::Binary> {
    let paths = INTERPRETERS.iter().filter_map(|path| path.to_string().try_into().ok());
    paths.map(|path| schema::Binary { path }).collect()
}

fn spell_out(endpoint: &mut Endpoint) {
    endpoint.tls.take_if(|tls| **tls != schema::Tls::Skip);
    if endpoint.limits_requests() {
        endpoint.protocol.get_or_insert(Protocol::Rest.into());
        endpoint.enforcement.get_or_insert(Enforcement::Enforce);
    }
}

fn drop_nulls(tree: &mut Value) {
    match tree {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
