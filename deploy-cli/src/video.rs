//! How the video bot finds its RT-VLM server.

use url::Url;

use crate::address;
use crate::error::{Error, Result};
use crate::name::BotName;
use crate::settings::Setup;

pub(crate) const BOT: &str = "vss";

fn server(setup: &Setup) -> Option<Url> {
    Some(address::from_container(setup.settings.vss_base_url.0.as_ref()?, address::HOST))
}

/// The variables by which the video bot finds its server. Other bots get none.
pub(crate) fn environment(setup: &Setup, bot: &BotName) -> Vec<(&'static str, String)> {
    let Some(url) = server(setup).filter(|_| bot.short() == BOT) else { return Vec::new() };
    let url = url.as_str().trim_end_matches('/').trim_end_matches("/v1").into();
    vec![("VSS_BASE_URL", url), ("VSS_MODEL", setup.settings.vss_model.clone())]
}

/// Fills in `__VSS_HOST__` and `__VSS_PORT__`.
pub(crate) fn fill_in(setup: &Setup, bot: &BotName, policy: String) -> Result<String> {
    if !policy.contains("__VSS_") {
        return Ok(policy);
    }
    let url = server(setup).ok_or_else(|| Error::NoVideoServer(bot.clone()))?;
    let port = url.port_or_known_default().unwrap_or_default().to_string();
    Ok(policy
        .replace("__VSS_HOST__", url.host_str().unwrap_or_default())
        .replace("__VSS_PORT__", &port))
}
