//! The host's folders that a bot may read. None may show it a secret that swarm knows of.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::extras;
use crate::settings::Setup;

/// Reads `folders/<bot>.yaml`.
pub(crate) fn read_list(setup: &Setup, file: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let declared: Option<BTreeMap<String, String>> = extras::read_yaml(file)?;
    let (base, private) = (file.parent().unwrap_or(file), private_paths(setup));
    let resolve = |(name, path): (String, String)| match readable(&name, &path, base, &private) {
        Ok(folder) => Ok((name, folder)),
        Err(problem) => Err(Error::Entry { path: file.into(), name, problem }),
    };
    declared.into_iter().flatten().map(resolve).collect()
}

fn readable(name: &str, path: &str, base: &Path, private: &[PathBuf]) -> Result<PathBuf, String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    if name.is_empty() || !name.chars().all(is_plain) {
        return Err("name it with letters, digits, `-` and `_`".into());
    }
    let given = base.join(swarm_server::settings::path(path)?);
    let folder = given.canonicalize().map_err(|error| format!("{}: {error}", given.display()))?;
    let overlaps = |private: &&PathBuf| private.starts_with(&folder) || folder.starts_with(private);
    if let Some(private) = private.iter().find(overlaps) {
        return Err(format!("the bot would see {}, which is private", private.display()));
    }
    // The bot is another user.
    let is_open =
        folder.metadata().is_ok_and(|it| it.is_dir() && it.permissions().mode() & 0o5 == 0o5);
    let closed = || format!("{} must be a folder that every user can read", folder.display());
    if is_open { Ok(folder) } else { Err(closed()) }
}

/// Every file and folder that holds the deployment's keys, settings or traces, or soon may.
fn private_paths(setup: &Setup) -> Vec<PathBuf> {
    let mut paths = vec![setup.state.clone(), setup.store.clone(), setup.inference_key.clone()];
    paths.extend(setup.settings_file.iter().map(|file| file.path.clone()));
    // Where `swarm key` would write the settings.
    paths.push(setup.inputs.join("swarm.env"));
    // Its profiles hold the bots' API keys, and Hermes' settings can hold tokens.
    paths.extend(setup.host_hermes.clone());
    paths.extend(["hermes", "secrets"].into_iter().flat_map(|kind| setup.input_folders(kind)));
    paths.extend(extras::secret_files(setup));
    for (name, value) in setup.per_bot.iter().chain(&setup.collector) {
        if name.contains("_FILE") {
            paths.extend(value.split(',').map(PathBuf::from));
        } else if name == "SWARM_STORE" {
            paths.extend(url::Url::parse(value).ok().and_then(|url| url.to_file_path().ok()));
        }
    }
    paths.iter().map(|path| without_links(path)).collect()
}

/// The real place of a path, whose end need not exist yet.
fn without_links(path: &Path) -> PathBuf {
    let resolve =
        |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    path.ancestors().find_map(resolve).map_or(path.into(), |real| real.components().collect())
}
