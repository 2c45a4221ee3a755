//! Words a bot's policy so that OpenShell takes it, and it means there what it does on Docker.

use serde_json::{Value, json};
use swarm_gateway::INTERPRETERS;

use super::OpenShell;
use super::keys::Provider;
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::extras::merge;
use crate::reach;
use crate::state::digest;

const SLASHES: &str = "allow_encoded_slash";

impl OpenShell<'_> {
    pub(super) fn policy(&self, bot: &Bot, team: &[Bot]) -> Result<Value> {
        let dependencies = reach::dependencies(self.setup, self.state, bot, team);
        let providers = self.providers(bot)?;
        let mut policy: Value =
            serde_saphyr::from_str(&reach::full_policy(bot, &dependencies)?.to_yaml())
                .map_err(Error::trying("write a policy"))?;
        let keys = digest(&(&self.owner, Vec::from_iter(providers.iter().map(|it| &it.value))));
        for dependency in &dependencies {
            let rule = &mut policy["network_policies"][&dependency.rule];
            // A sandbox polls for keys, and only a changed policy can be waited for. A Hermes that
            // started sooner would keep the old keys.
            rule["name"] = json!(format!("{}-{keys}", dependency.rule));
            // Otherwise a session that has printed a placeholder is refused from then on.
            endpoints(rule).for_each(|it| it["allow_uninspected_credentials"] = json!(true));
        }
        // Here a bot holds its teammates' keys, so it is the policy that hides their sessions.
        for peer in bot.teammates(team) {
            let handoff = json!({ "method": "POST", "path": reach::handoff_url(peer).path() });
            let rule = &mut policy["network_policies"][reach::peer_rule(peer)];
            for endpoint in endpoints(rule).filter_map(Value::as_object_mut) {
                endpoint.remove("access");
                endpoint.insert("rules".into(), json!([{ "allow": handoff }]));
            }
        }
        rules(&mut policy).for_each(admit_every_python);
        rules(&mut policy).flat_map(endpoints).for_each(|endpoint| bind(endpoint, &providers));
        agree_on_slashes(&mut policy);
        Ok(policy)
    }
}

fn rules(policy: &mut Value) -> impl Iterator<Item = &mut Value> {
    policy["network_policies"].as_object_mut().into_iter().flat_map(|rules| rules.values_mut())
}

fn endpoints(rule: &mut Value) -> impl Iterator<Item = &mut Value> {
    rule["endpoints"].as_array_mut().into_iter().flatten()
}

/// A rule that names Hermes' Python in one image is meant for it in any.
fn admit_every_python(rule: &mut Value) {
    let pythons = Vec::from_iter(INTERPRETERS.iter().map(|path| json!({ "path": path })));
    if rule["binaries"].as_array().into_iter().flatten().any(|listed| pythons.contains(listed)) {
        merge(&mut rule["binaries"], pythons.into());
    }
}

/// Lets a provider's key be used at an endpoint that names its host and port.
fn bind(endpoint: &mut Value, providers: &[Provider]) {
    let is_for = |Provider { url, .. }: &&Provider| {
        let port = json!(url.port_or_known_default());
        let has_port = endpoint["port"] == port || endpoint["ports"] == json!([port]);
        has_port && endpoint["host"].as_str() == url.host_str()
    };
    let Some(provider) = providers.iter().find(is_for) else { return };
    endpoint["credential_binding"] = json!({ "provider": provider.name });
    // It allows every request already, but OpenShell refuses a key where it does not read them.
    if endpoint["protocol"].is_null() {
        merge(endpoint, json!({ "protocol": "rest", "enforcement": "enforce", "access": "full" }));
        endpoint[SLASHES] = json!(true);
    }
}

/// OpenShell refuses endpoints of one host and port that differ in this, so the stricter holds.
fn agree_on_slashes(policy: &mut Value) {
    let place = |endpoint: &Value| json!([endpoint["host"], endpoint["port"]]);
    let mut strict = Vec::new();
    for endpoint in rules(policy).flat_map(endpoints) {
        if endpoint["protocol"].is_string() && endpoint[SLASHES].as_bool() != Some(true) {
            strict.push(place(endpoint));
        }
    }
    for endpoint in rules(policy).flat_map(endpoints) {
        if endpoint[SLASHES].is_boolean() && strict.contains(&place(endpoint)) {
            endpoint[SLASHES] = json!(false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_rule_for_hermes_gains_our_images_python() {
        let ours = json!({ "path": "/opt/hermes/.venv/bin/python" });
        for (path, gains) in [(INTERPRETERS[0], true), ("/usr/bin/git", false)] {
            let mut rule = json!({ "binaries": [{ "path": path }] });
            admit_every_python(&mut rule);
            assert_eq!(rule["binaries"].as_array().unwrap().contains(&ours), gains);
        }
    }

    #[test]
    fn encoded_slashes_are_allowed_only_where_every_rule_allows_them() {
        let strict = json!({ "host": "a.test", "port": 443, "protocol": "rest" });
        let open = |host: &str| json!({ "host": host, "port": 443, "protocol": "rest", "allow_encoded_slash": true });
        let all = [strict, open("a.test"), open("b.test")];
        let mut policy = json!({ "network_policies": { "web": { "endpoints": all } } });
        agree_on_slashes(&mut policy);
        let allows = rules(&mut policy).flat_map(endpoints).map(|it| it[SLASHES].as_bool());
        assert_eq!(Vec::from_iter(allows), [None, Some(false), Some(true)]);
    }
}
