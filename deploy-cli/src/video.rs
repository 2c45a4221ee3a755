//! What the video bot needs: the address of its RT-VLM server, and clips to watch.

use std::fs;
use std::path::Path;

use url::Url;

use crate::error::{Error, Result};
use crate::{BotName, Fleet, Setup, reach};

const BOT: &str = "vss";
const FOLDER: &str = "/sandbox/videos";
const KINDS: [&str; 5] = ["avi", "mkv", "mov", "mp4", "webm"];
const MAX_CLIP_BYTES: u64 = 40 << 20;

fn server(setup: &Setup) -> Option<Url> {
    Some(reach::from_container(setup.settings.vss_base_url.0.as_ref()?, reach::HOST))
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

impl Fleet {
    /// Copies a clip into a bot, by default the video bot. Returns the bot, and the clip's path.
    pub async fn add_video(&self, clip: &Path, bot: Option<BotName>) -> Result<(BotName, String)> {
        let path = format!("{FOLDER}/{}", name_for(clip)?);
        let usual = self.tracked()?.into_iter().find(|name| name.short() == BOT);
        let bot = self.running(&bot.or(usual).map_or_else(|| BOT.parse(), Ok)?).await?;
        let content = fs::read(clip).map_err(Error::at(clip))?;
        let receive = r#"mkdir -p "${0%/*}" && cat > "$0.part" && mv "$0.part" "$0""#;
        self.runtime().await?.transfer(&bot, &["sh", "-c", receive, &path], &content).await?;
        Ok((bot.name, path))
    }
}

/// Checks a clip, and gives it a name that a model can put in a command as it stands.
fn name_for(clip: &Path) -> Result<String> {
    let about = clip.symlink_metadata().map_err(Error::at(clip))?;
    let kind = clip.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    let fits = (1..=MAX_CLIP_BYTES).contains(&about.len());
    if !about.is_file() || !fits || !KINDS.contains(&kind.as_str()) {
        return Err(Error::BadClip(clip.into()));
    }
    let is_awkward = |letter: char| !letter.is_ascii_alphanumeric() && !"._-".contains(letter);
    Ok(clip.file_name().unwrap_or_default().to_string_lossy().replace(is_awkward, "_"))
}
