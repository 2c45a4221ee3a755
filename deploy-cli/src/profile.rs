//! A bot's profile in the host's own Hermes, through which Desktop and `hermes -p BOT` talk to it.
//!
//! A profile is a folder. Its model is the bot's API, so every turn runs in the sandbox.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::{Value, json};

use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::extras;
use crate::files::{self, Readers};
use crate::fleet::Fleet;
use crate::name::BotName;
use crate::progress::Progress;

const OWNER_FILE: &str = ".swarm-owner";
const KEY_VARIABLE: &str = "SANDBOX_API_KEY";
/// Hermes keeps these names for itself.
const RESERVED: [&str; 6] = ["default", "hermes", "root", "sudo", "test", "tmp"];

impl Fleet {
    /// Where a bot's profile would be, if the host has Hermes.
    fn profile(&self, name: &BotName) -> Option<PathBuf> {
        let home = self.setup.host_hermes.as_ref().filter(|home| home.is_dir())?;
        Some(home.join("profiles").join(name.as_str()))
    }

    fn owns(&self, profile: &Path) -> Result<bool> {
        let mark = files::read(&profile.join(OWNER_FILE))?;
        Ok(mark.is_some() && mark.as_deref().map(str::trim) == self.state.owner()?.as_deref())
    }

    pub(crate) fn write_profile(&self, bot: &Bot) -> Result<()> {
        let Some(profile) = self.profile(&bot.name) else { return Ok(()) };
        let write = |name, text: String| files::write(&profile.join(name), text, Readers::Owner);
        if !profile.exists() && !RESERVED.contains(&bot.name.as_str()) {
            let created = DirBuilder::new().recursive(true).mode(0o700).create(&profile);
            created.map_err(Error::at(&profile))?;
            write(OWNER_FILE, self.state.owner()?.unwrap_or_default())?;
            self.step(&format!("created the Hermes profile {}", bot.name));
        } else if !self.owns(&profile)? {
            let warning = format!("{} gets no Hermes profile, since its name is taken", bot.name);
            (self.report)(Progress::Warning(&warning));
            return Ok(());
        }
        // Whatever else the user has set there stays.
        let file = profile.join("config.yaml");
        let mut config = if file.exists() { extras::read_settings(&file)? } else { json!({}) };
        extras::merge(&mut config, self.profile_config(bot));
        write("config.yaml", format!("{config:#}\n"))?;
        let variables = files::read(&profile.join(".env"))?.unwrap_or_default();
        let key = format!("{KEY_VARIABLE}={}\n", bot.api_key);
        let others = variables.lines().filter(|line| !line.starts_with(KEY_VARIABLE));
        write(".env", others.chain([key.as_str()]).join("\n"))?;
        write("SOUL.md", bot.soul.clone())
    }

    fn profile_config(&self, bot: &Bot) -> Value {
        let base_url = format!("http://{}/v1", self.setup.api_address(bot.api_port));
        let mut config =
            crate::kit::model_config(&self.setup, "sandbox", &base_url, "hermes-agent");
        let own = json!({
            // Otherwise images are dropped before they reach the sandbox.
            "model": { "supports_vision": true },
            // Otherwise the bot could answer with a tool call, which would run on the host.
            "agent": { "disabled_toolsets": ["all"] },
        });
        extras::merge(&mut config, own);
        config
    }

    pub(crate) fn remove_profile(&self, name: &BotName) -> Result<()> {
        match self.profile(name) {
            Some(profile) if self.owns(&profile)? => {
                fs::remove_dir_all(&profile).map_err(Error::at(&profile))
            }
            _ => Ok(()),
        }
    }
}
