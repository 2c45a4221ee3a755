//! A bot's model, as the settings describe it.

use std::path::PathBuf;

use url::Url;

use super::key::Key;
use super::provider::{NVIDIA_MODEL, Provider};
use crate::error::{Error, Result};
use crate::name::BotName;
use crate::settings::{Settings, Setup, web_url};

/// What was used when nothing was set, before the default became NVIDIA's public endpoint.
const RELEASED_DEFAULT: [&str; 3] = [
    "inference-api.nvidia.com",
    "https://inference-api.nvidia.com/v1",
    "nvidia/nvidia/nemotron-3-super-v3",
];

#[derive(Clone, PartialEq, serde::Serialize)]
pub struct Endpoint {
    /// The base URL, as this machine reaches it.
    pub url: Url,
    /// Whether the user set that URL, and it is not merely the default.
    pub is_chosen: bool,
    pub model: String,
    pub context_length: u32,
    pub key_file: PathBuf,
}

impl Endpoint {
    /// The team's endpoint, with whatever `bot` has of its own.
    pub fn of(setup: &Setup, bot: Option<&BotName>) -> Result<Self> {
        let settings = &setup.settings;
        let team = Self {
            url: settings.inference_base_url.clone().unwrap_or_else(|| Provider::Nvidia.base_url()),
            is_chosen: settings.inference_base_url.is_some(),
            model: settings.inference_model.clone().unwrap_or_else(|| NVIDIA_MODEL.into()),
            context_length: settings.inference_context_length,
            key_file: setup.inference_key.clone(),
        };
        let Some(bot) = bot else { return Ok(team) };
        let url = setup.own_setting(bot, "INFERENCE_BASE_URL", web_url)?;
        let model = setup.own_setting(bot, "INFERENCE_MODEL", |text| Ok(text.into()))?;
        let context_length = setup.own_setting(bot, "INFERENCE_CONTEXT_LENGTH", |text| {
            text.parse().map_err(|_| "write a number of tokens")
        })?;
        let key_file = setup.own_setting(bot, "INFERENCE_KEY_FILE", |text| Ok(text.into()))?;
        Ok(Self {
            is_chosen: team.is_chosen || url.is_some(),
            url: url.unwrap_or(team.url),
            model: model.unwrap_or(team.model),
            context_length: context_length.unwrap_or(team.context_length),
            key_file: key_file.unwrap_or(team.key_file),
        })
    }

    /// Whether this would take the team's key to a host that is not the team's.
    pub(crate) fn borrows_key_of(&self, team: &Self) -> bool {
        self.key_file == team.key_file && self.url.origin() != team.url.origin()
    }

    /// The key, unless it may be another endpoint's.
    pub(crate) fn key(&self) -> Result<Key> {
        let (key, file) = (Key::read(&self.key_file)?, self.key_file.clone());
        let endpoint = self.url.origin().ascii_serialization();
        match key.bound_to(&file)? {
            Some(given_for) if given_for != endpoint => {
                Err(Error::KeyForOtherEndpoint { file, given_for, endpoint })
            }
            None if !self.is_chosen => Err(Error::UnknownKeyOwner(file)),
            _ => Ok(key),
        }
    }
}

/// Keeps a team on the earlier default, if that is the host on which it runs.
pub(crate) fn keep_released_default(settings: &mut Settings, host_in_use: &str) {
    let [host, url, model] = RELEASED_DEFAULT;
    if host_in_use == host {
        settings.inference_base_url = settings.inference_base_url.take().or(url.parse().ok());
        if settings.inference_base_url.as_ref().is_some_and(|set| set.host_str() == Some(host)) {
            settings.inference_model.get_or_insert_with(|| model.into());
        }
    }
}
