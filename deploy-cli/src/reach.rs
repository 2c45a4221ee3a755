//! What every bot must reach in order to work: its model, the collector and its teammates.

use serde_json::json;
use swarm_gateway::{Access, Enforcer, Policy, Secret};
use url::Url;

use crate::address::{HOST, from_container, on_host};
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::name::BotName;
use crate::settings::Setup;
use crate::state::{Item, State};

const INFERENCE_RULE: &str = "inference";

/// Something that a bot needs to work, and the key that is added on the way there.
pub(crate) struct Dependency {
    pub rule: String,
    pub key: Secret,
}

pub(crate) fn inference_url(bot: &Bot) -> Url {
    from_container(&bot.endpoint.url, HOST)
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

pub(crate) fn dependencies(
    setup: &Setup,
    state: &State,
    bot: &Bot,
    team: &[Bot],
) -> Vec<Dependency> {
    let dependency =
        |rule: String, file, url| Dependency { key: Secret::bearer(&rule, file, url), rule };
    let inference =
        dependency(INFERENCE_RULE.into(), bot.inference_key_copy(state), inference_url(bot));
    let token = state.path(&bot.name, Item::IngestToken);
    let collector = collector_url(setup).map(|url| dependency("otlp-export".into(), token, url));
    let peers = bot.teammates(team).map(|peer| {
        dependency(peer_rule(peer), state.path(&peer.name, Item::ApiKey), handoff_url(peer))
    });
    [inference].into_iter().chain(collector).chain(peers).collect()
}

/// The policy that is enforced: the operator's, and a rule for each dependency.
pub(crate) fn full_policy(bot: &Bot, dependencies: &[Dependency]) -> Result<Policy> {
    let mut policy = bot.policy.clone();
    for Dependency { rule, key: Secret { url, .. } } in dependencies {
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

/// The host on which a bot's model was when its policy was last written.
pub(crate) fn model_host(state: &State, bot: &BotName) -> Option<String> {
    let policy = Policy::parse(&state.read(bot, Item::Policy).ok()??, Enforcer::OpenShell).ok()?;
    policy.reach().into_iter().find(|reach| reach.rule == INFERENCE_RULE).map(|reach| reach.host)
}
