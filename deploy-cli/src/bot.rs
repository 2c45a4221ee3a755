//! What a bot is, apart from how it is run.

use std::collections::BTreeSet;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;

use swarm_gateway::Policy;

use crate::error::{Error, Result};
use crate::extras::{Extras, NamedSecret};
use crate::files::Readers;
use crate::settings::switch;
use crate::state::{Item, State, random_hex};
use crate::{BotName, Setup, files, reach};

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
    pub model: String,
    pub sees_images: bool,
    /// What the operator allows it. [`reach::wired`] adds what every bot needs.
    pub policy: Policy,
    pub extras: Extras,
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
        let own = |setting| setup.per_bot.get(&name.setting(setting)).filter(|it| !it.is_empty());
        let vision = own("INFERENCE_VISION").map(|text| switch(text)).transpose();
        // The prefix is one by which the collector knows a key, should a bot ever print its own.
        let new_key = || format!("swarm_{}", random_hex::<32>());
        Ok(Self {
            name: name.clone(),
            sandbox: setup.sandbox(name)?,
            api_port,
            api_key: state.read(name, Item::ApiKey)?.unwrap_or_else(new_key),
            soul: soul(setup, state, name)?,
            model: own("INFERENCE_MODEL").unwrap_or(&setup.settings.inference_model).clone(),
            sees_images: vision
                .map_err(Error::trying("read INFERENCE_VISION_<BOT>"))?
                .unwrap_or(setup.settings.inference_vision),
            policy: reach::chosen(setup, state, name)?,
            extras: Extras::find(setup, state, name)?,
        })
    }

    /// Makes the bot a tracked one.
    pub fn enrol(&self, state: &State) -> Result<()> {
        state.write(&self.name, Item::Port, &self.api_port.to_string())?;
        state.write(&self.name, Item::ApiKey, &self.api_key)?;
        self.extras.secrets.iter().try_for_each(|NamedSecret { use_on_way_out, value }| {
            files::write(&use_on_way_out.file, value, Readers::Owner)
        })
    }

    pub fn teammates<'a>(&self, team: &'a [Bot]) -> impl Iterator<Item = &'a Bot> {
        team.iter().filter(|other| other.name != self.name)
    }
}

fn soul(setup: &Setup, state: &State, name: &BotName) -> Result<String> {
    if let Some(given) = state.read(name, Item::Soul)? {
        return Ok(given);
    }
    let built_in = SOULS.iter().find(|(role, _)| *role == name.short());
    match setup.input("souls", name, "md") {
        Some(path) => files::require(&path),
        None => Ok(built_in.map_or(PLAIN_SOUL, |(_, soul)| soul).into()),
    }
}

impl Setup {
    pub(crate) fn sandbox(&self, bot: &BotName) -> Result<String> {
        let name: BotName = format!("{}{bot}", self.settings.sandbox_prefix).parse()?;
        Ok(name.to_string())
    }

    pub(crate) fn api_address(&self, port: u16) -> SocketAddr {
        (self.settings.host_api_addr, port).into()
    }

    /// The user's own file for a bot, looked up as the bash tool does.
    pub(crate) fn input(&self, kind: &str, bot: &BotName, extension: &str) -> Option<PathBuf> {
        let folders = [self.inputs.join(kind), self.inputs.join("examples").join(kind)];
        itertools::iproduct!([bot.as_str(), bot.short()], &folders)
            .map(|(name, folder)| folder.join(name).with_extension(extension))
            .find(|path| path.exists())
    }
}
