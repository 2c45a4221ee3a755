//! What each bot may reach, and the addresses by which it does.

use std::path::Path;

use serde_json::json;
use swarm_gateway::{Access, Enforcer, Policy, Secret};
use url::{Host, Url};

use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::state::{Item, State};
use crate::{BotName, Setup, files, video};

/// What a bot calls the machine that runs it. OpenShell's name, so that one policy serves both.
pub(crate) const HOST: &str = "host.openshell.internal";

const INFERENCE_RULE: &str = "inference";

/// Something that a bot needs to work, and the key that is added on the way there.
pub(crate) struct Wire {
    pub rule: String,
    pub key: Secret,
}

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

fn on_host(port: u16, path: &str) -> Url {
    format!("http://{HOST}:{port}{path}").parse().expect("a host, a port and a path make a URL")
}

pub(crate) fn inference_url(setup: &Setup) -> Url {
    from_container(&setup.settings.inference_base_url, HOST)
}

pub(crate) fn collector_url(setup: &Setup) -> Option<Url> {
    setup.settings.tracing.then(|| on_host(setup.settings.otlp_port, "/"))
}

/// The one part of a bot's API that its teammates can use.
pub(crate) fn handoff_url(receiver: &Bot) -> Url {
    on_host(receiver.api_port, "/v1/chat/completions")
}

pub(crate) fn peer_rule(receiver: &Bot) -> String {
    format!("peer-{}", receiver.name)
}

pub(crate) fn wires(setup: &Setup, state: &State, bot: &Bot, team: &[Bot]) -> Vec<Wire> {
    let wire = |rule: String, file, url| Wire { key: Secret::bearer(&rule, file, url), rule };
    let inference = wire(INFERENCE_RULE.into(), setup.inference_key.clone(), inference_url(setup));
    let token = state.path(&bot.name, Item::IngestToken);
    let collector = collector_url(setup).map(|url| wire("otlp-export".into(), token, url));
    let peers = bot
        .teammates(team)
        .map(|peer| wire(peer_rule(peer), state.path(&peer.name, Item::ApiKey), handoff_url(peer)));
    [inference].into_iter().chain(collector).chain(peers).collect()
}

/// The policy that is enforced: the operator's, and a rule for each wire.
pub(crate) fn wired(bot: &Bot, wires: &[Wire]) -> Result<Policy> {
    let mut policy = bot.policy.clone();
    for Wire { rule, key: Secret { url, .. } } in wires {
        let (host, port) = (url.host_str(), url.port_or_known_default());
        let (host, port) = (host.unwrap_or_default(), port.unwrap_or_default());
        if rule == INFERENCE_RULE {
            policy.merge(model_calls(host, port, url.path())?);
        } else {
            policy.allow(rule, host, port, Access::ReadWrite).map_err(Error::Rule)?;
        }
    }
    Ok(policy)
}

/// A local model server has keyless routes beside its API, such as one that uploads a model. So a
/// bot may write only below the base URL. Hermes reads elsewhere, to learn what kind of server it is.
fn model_calls(host: &str, port: u16, base_path: &str) -> Result<Policy> {
    let api = format!("{}/**", base_path.trim_end_matches('/'));
    let rules = [("GET", "/**"), ("POST", "/api/show"), ("POST", &api)]
        .map(|(method, path)| json!({"allow": {"method": method, "path": path}}));
    let endpoint = json!({"host": host, "port": port, "protocol": "rest", "enforcement": "enforce", "rules": rules});
    let policy =
        json!({"version": 1, "network_policies": {INFERENCE_RULE: {"endpoints": [endpoint]}}});
    Policy::parse(&policy.to_string(), Enforcer::Gateway).map_err(Error::Rule)
}

/// What the operator has chosen for a bot: its files, and then `swarm policy`'s changes.
pub(crate) fn chosen(setup: &Setup, state: &State, bot: &BotName) -> Result<Policy> {
    let mut policy = from_files(setup, bot)?;
    for rule in state.read(bot, Item::RemovedRules)?.unwrap_or_default().lines() {
        policy.remove(rule);
    }
    policy.merge(added(setup, state, bot)?);
    Ok(policy)
}

fn from_files(setup: &Setup, bot: &BotName) -> Result<Policy> {
    let base = setup.inputs.join("policies/base.yaml");
    let mut policy = if base.exists() { read(setup, &base)? } else { Policy::base() };
    let own = setup.input("policies", bot, "yaml");
    let own =
        own.map(|path| parse(setup, &path, &video::fill_in(setup, bot, files::require(&path)?)?));
    policy.merge(own.transpose()?.or_else(|| Policy::preset_for(bot.as_str())).unwrap_or_default());
    Ok(policy)
}

fn added(setup: &Setup, state: &State, bot: &BotName) -> Result<Policy> {
    let path = state.path(bot, Item::AddedRules);
    if path.exists() { read(setup, &path) } else { Ok(Policy::default()) }
}

pub(crate) fn read(setup: &Setup, path: &Path) -> Result<Policy> {
    parse(setup, path, &files::require(path)?)
}

fn parse(setup: &Setup, path: &Path, text: &str) -> Result<Policy> {
    let is_openshell = setup.settings.is_on_openshell();
    Policy::parse(text, if is_openshell { Enforcer::OpenShell } else { Enforcer::Gateway })
        .map_err(|fault| Error::Policy { path: path.into(), fault })
}

/// A change to a running bot's reach. It lasts as long as the bot.
pub enum Change<'a> {
    /// Adds to a rule that is named after the host.
    Allow {
        host: &'a str,
        port: u16,
        access: Access,
    },
    /// Adds the network rules of a policy or preset file.
    Include(&'a Path),
    Remove {
        rule: &'a str,
    },
}

pub(crate) fn record(setup: &Setup, state: &State, bot: &BotName, change: Change) -> Result<()> {
    let mut added = added(setup, state, bot)?;
    match change {
        Change::Allow { host, port, access } => {
            added.allow(host, host, port, access).map_err(Error::Rule)?;
        }
        Change::Include(path) => {
            let more = read(setup, path)?;
            if more.filesystem().is_some() || more.process().is_some() || more.requires_landlock() {
                let what = "change mounts or user while the bot runs".into();
                return Err(Error::Unenforceable { bot: bot.clone(), what });
            }
            added.merge(more);
        }
        Change::Remove { rule } => {
            let was_added = added.remove(rule);
            if from_files(setup, bot)?.remove(rule) {
                let removed = state.read(bot, Item::RemovedRules)?.unwrap_or_default();
                state.write(bot, Item::RemovedRules, &format!("{removed}\n{rule}"))?;
            } else if !was_added {
                return Err(Error::UnknownRule { bot: bot.clone(), rule: rule.into() });
            }
        }
    }
    state.write(bot, Item::AddedRules, &added.to_yaml())
}
