//! What a bot is, apart from how it is run.

use std::collections::BTreeSet;
use std::net::TcpListener;
use std::path::PathBuf;

use swarm_gateway::Policy;

use crate::error::{Error, Result};
use crate::extras::{Extras, NamedSecret};
use crate::files::Readers;
use crate::inference::Endpoint;
use crate::name::BotName;
use crate::settings::{Setup, switch};
use crate::state::{Item, State, digest, random_hex};
use crate::{files, rules};

const SOULS: [(&str, &str); 4] = [
    ("critic", include_str!("../../souls/critic.md")),
    ("qa", include_str!("../../souls/qa.md")),
    ("researcher", include_str!("../../souls/researcher.md")),
    ("reviewer", include_str!("../../souls/reviewer.md")),
];
const PLAIN_SOUL: &str = "You are a careful, general-purpose member of the team.";

pub(crate) struct Bot {
    pub name: BotName,
    pub sandbox: String,
    /// Its port on the host, which it keeps for life.
    pub api_port: u16,
    pub api_key: String,
    /// What the operator says it is for.
    pub soul: String,
    pub endpoint: Endpoint,
    pub sees_images: bool,
    /// What the operator allows it. `reach::full_policy` adds what every bot needs.
    pub policy: Policy,
    pub extras: Extras,
    /// By `swarm stop`.
    pub is_stopped: bool,
}

/// Describes these bots, choosing ports and keys for new ones. Nothing is written.
pub(crate) fn team(setup: &Setup, state: &State, names: &BTreeSet<BotName>) -> Result<Vec<Bot>> {
    let mut taken = BTreeSet::from([setup.settings.otlp_port, setup.settings.ui_port]);
    for tracked in state.tracked()? {
        taken.extend(state.port(&tracked)?);
    }
    let is_free = |port| TcpListener::bind((setup.settings.host_api_addr, port)).map(drop);
    let mut free = (setup.settings.api_port_base..=u16::MAX)
        .filter(|port| !taken.contains(port) && is_free(*port).is_ok());
    let describe = |name| {
        let port = state.port(name)?.or_else(|| free.next()).ok_or_else(|| Error::Port {
            address: setup.api_address(setup.settings.api_port_base),
            problem: std::io::ErrorKind::AddrNotAvailable,
            setting: "HOST_API_ADDR or API_PORT_BASE".into(),
        })?;
        Bot::describe(setup, state, name, port)
    };
    names.iter().map(describe).collect()
}

impl Bot {
    fn describe(setup: &Setup, state: &State, name: &BotName, api_port: u16) -> Result<Self> {
        let vision = setup.own_setting(name, "INFERENCE_VISION", switch)?;
        // The collector masks a key with this prefix, should a bot ever print its own.
        let new_key = || format!("swarm_{}", random_hex::<32>());
        Ok(Self {
            name: name.clone(),
            sandbox: setup.sandbox(name)?,
            api_port,
            api_key: state.read(name, Item::ApiKey)?.unwrap_or_else(new_key),
            soul: soul(setup, state, name)?,
            endpoint: Endpoint::of(setup, Some(name))?,
            sees_images: vision.unwrap_or(setup.settings.inference_vision),
            policy: rules::chosen(setup, state, name)?,
            extras: Extras::find(setup, state, name)?,
            is_stopped: state.is_stopped(name),
        })
    }

    /// Makes the bot a tracked one, and copies its secrets to where the gateway reads them.
    pub fn enrol(&self, state: &State) -> Result<()> {
        let key = self.endpoint.key()?;
        // The key's folder may be read-only, as a mounted secret's is. It then stays unbound.
        let _ = key.bind(&self.endpoint.key_file, &self.endpoint.url);
        key.save(&self.inference_key_copy(state))?;
        state.write(&self.name, Item::Port, &self.api_port.to_string())?;
        state.write(&self.name, Item::ApiKey, &self.api_key)?;
        self.extras.secrets.iter().try_for_each(|NamedSecret { injection, value }| {
            files::write(&injection.file, value, Readers::Owner)
        })
    }

    /// Named after the endpoint, so that a gateway with an earlier one never reads a later key.
    pub fn inference_key_copy(&self, state: &State) -> PathBuf {
        let origin = digest(&self.endpoint.url.origin().ascii_serialization());
        state.path(&self.name, Item::Secrets).join(format!("inference-{origin}"))
    }

    pub fn teammates<'a>(&self, team: &'a [Bot]) -> impl Iterator<Item = &'a Bot> {
        team.iter().filter(|other| other.name != self.name)
    }
}

fn soul(setup: &Setup, state: &State, name: &BotName) -> Result<String> {
    // The copy that `add` saved serves if the file has since gone.
    let source = state.read(name, Item::SoulSource)?.map(PathBuf::from);
    let edited = source.map(|file| files::read(&file)).transpose()?.flatten();
    if let Some(given) = edited.or(state.read(name, Item::Soul)?) {
        return Ok(given);
    }
    let built_in = SOULS.iter().find(|(role, _)| *role == name.short());
    match setup.input("souls", name, "md") {
        Some(path) => files::require(&path),
        None => Ok(built_in.map_or(PLAIN_SOUL, |(_, soul)| soul).into()),
    }
}
