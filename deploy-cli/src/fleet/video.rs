//! Gives the video bot a clip to watch.

use std::fs;
use std::path::Path;

use super::Fleet;
use crate::error::{Error, Result};
use crate::name::BotName;
use crate::video::BOT;

const FOLDER: &str = "/sandbox/videos";
const KINDS: [&str; 5] = ["avi", "mkv", "mov", "mp4", "webm"];
const MAX_CLIP_BYTES: u64 = 40 << 20;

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
