//! The operator's part of a bot's policy: the policy files, and `swarm policy`'s changes.

use std::path::Path;

use swarm_gateway::{Access, Enforcer, Policy};

use crate::error::{Error, Result};
use crate::name::BotName;
use crate::settings::Setup;
use crate::state::{Item, State};
use crate::{files, video};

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
