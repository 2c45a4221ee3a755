//! What the operator gives one bot alone: a plugin, skills, Hermes settings, secrets and folders.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use reqwest::header::HeaderName;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use swarm_gateway::Secret;
use url::Url;
use walkdir::WalkDir;

use crate::archive::{self, Entry};
use crate::error::{Error, Result};
use crate::inference::Key;
use crate::name::BotName;
use crate::settings::Setup;
use crate::state::{Item, State};
use crate::{address, files, folders};

/// Where `launch.py` keeps these in Hermes' home. They are apart from what the bot itself writes.
const PLUGIN_FOLDER: &str = "plugins/own";
const SKILLS_FOLDER: &str = "own-skills";
const MAX_FOLDER_BYTES: u64 = 16 << 20;

pub(crate) struct Extras {
    /// The plugin and the skills, to be unpacked in Hermes' home.
    pub archive: Vec<u8>,
    /// To be merged into Hermes' settings.
    pub config: Value,
    pub secrets: Vec<NamedSecret>,
    /// Folders of the host's that the bot can read, by the name under which it sees each.
    pub folders: BTreeMap<String, PathBuf>,
}

pub(crate) struct NamedSecret {
    /// How the gateway adds it to requests. Its file is the deployment's copy of `value`.
    pub injection: Secret,
    pub value: String,
}

impl NamedSecret {
    /// On OpenShell, the variable that holds its placeholder.
    pub fn variable(&self) -> String {
        let name = self.injection.name.to_uppercase();
        format!("SWARM_{}", name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"))
    }
}

/// An entry of `secrets/<bot>.yaml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Declared {
    file: String,
    url: Url,
    /// Holds the secret alone, in place of `Authorization: Bearer`.
    header: Option<String>,
}

#[derive(Deserialize)]
struct PluginManifest {
    name: String,
}

impl Extras {
    pub fn find(setup: &Setup, state: &State, bot: &BotName) -> Result<Self> {
        let (mut entries, mut config) = (Vec::new(), json!({}));
        if let Some(folder) = setup.input("plugins", bot, "") {
            let PluginManifest { name } = read_yaml(&folder.join("plugin.yaml"))?;
            merge(&mut config, json!({ "plugins": { "enabled": [name] } }));
            entries.extend(read_folder(&folder, Path::new(PLUGIN_FOLDER))?);
        }
        if let Some(folder) = setup.input("skills", bot, "") {
            merge(&mut config, json!({ "skills": { "external_dirs": [SKILLS_FOLDER] } }));
            entries.extend(read_folder(&folder, &Path::new(SKILLS_FOLDER).join(bot.short()))?);
        }
        if let Some(file) = setup.input("hermes", bot, "yaml") {
            merge(&mut config, read_settings(&file)?);
        }
        let secrets = setup.input("secrets", bot, "yaml");
        let secrets = secrets.map(|file| read_secrets(&file, &state.path(bot, Item::Secrets)));
        let folders =
            setup.input("folders", bot, "yaml").map(|file| folders::read_list(setup, &file));
        Ok(Self {
            folders: folders.transpose()?.unwrap_or_default(),
            archive: archive::pack(&entries).map_err(Error::trying("pack a bot's extras"))?,
            config,
            secrets: secrets.transpose()?.unwrap_or_default(),
        })
    }
}

/// Maps are merged and lists are joined. Anything else in `more` replaces what `settings` says.
pub(crate) fn merge(settings: &mut Value, more: Value) {
    match (settings, more) {
        (Value::Object(settings), Value::Object(more)) => {
            for (key, value) in more {
                merge(settings.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(items), Value::Array(mut more)) => {
            more.retain(|item| !items.contains(item));
            items.extend(more);
        }
        (settings, more) => *settings = more,
    }
}

/// A file in the form of Hermes' `config.yaml`.
pub(crate) fn read_settings(file: &Path) -> Result<Value> {
    Ok(read_yaml::<Option<Map<_, _>>>(file)?.unwrap_or_default().into())
}

pub(crate) fn read_yaml<T: DeserializeOwned>(file: &Path) -> Result<T> {
    // Without the snippet, which might quote a key.
    serde_saphyr::from_str(&files::require(file)?)
        .map_err(|error| Error::at(file)(io::Error::other(error.without_snippet().to_string())))
}

fn read_folder(folder: &Path, inside: &Path) -> Result<Vec<Entry>> {
    let read = || {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let walk = WalkDir::new(folder).follow_links(true).sort_by_file_name().into_iter();
        let is_clutter = |name: &str| name.starts_with('.') || name == "__pycache__";
        for found in walk.filter_entry(|it| !is_clutter(&it.file_name().to_string_lossy())) {
            let found = found?;
            let about = found.metadata()?;
            if !about.is_file() {
                continue;
            }
            bytes += about.len();
            if bytes > MAX_FOLDER_BYTES {
                return Err(io::Error::other("it holds more than 16 MiB"));
            }
            entries.push(Entry {
                path: inside.join(found.path().strip_prefix(folder).map_err(io::Error::other)?),
                content: fs::read(found.path())?,
                is_program: about.permissions().mode() & 0o100 != 0,
            });
        }
        Ok(entries)
    };
    read().map_err(Error::at(folder))
}

/// The files that hold the named secrets of any bot, whether or not it is on the team now.
pub(crate) fn secret_files(setup: &Setup) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for folder in setup.input_folders("secrets") {
        // A list that cannot be read is reported when its own bot is described.
        for list in fs::read_dir(&folder).into_iter().flatten().flatten() {
            let declared: BTreeMap<String, Declared> = read_yaml(&list.path()).unwrap_or_default();
            files.extend(declared.values().filter_map(|secret| secret.source(&folder).ok()));
        }
    }
    files
}

fn read_secrets(file: &Path, copies: &Path) -> Result<Vec<NamedSecret>> {
    let declared: Option<BTreeMap<String, Declared>> = read_yaml(file)?;
    let resolve = |(name, declared): (String, Declared)| {
        let copy = copies.join(hex::encode(&name));
        let folder = file.parent().unwrap_or(file);
        declared.resolve(&name, folder, copy).map_err(|problem| Error::Entry {
            path: file.into(),
            name,
            problem,
        })
    };
    declared.into_iter().flatten().map(resolve).collect()
}

impl Declared {
    fn source(&self, folder: &Path) -> Result<PathBuf, &'static str> {
        Ok(folder.join(swarm_server::settings::path(&self.file)?))
    }

    fn resolve(self, name: &str, folder: &Path, copy: PathBuf) -> Result<NamedSecret, String> {
        if !matches!(self.url.scheme(), "http" | "https") {
            return Err("its url must start with http:// or https://".into());
        }
        let source = self.source(folder)?;
        let text = files::require(&source).map_err(|error| error.to_string())?;
        let key = Key::new(&text).map_err(|_| format!("{source:?} must hold one word of ASCII"))?;
        let mut secret =
            Secret::bearer(name, copy, address::from_container(&self.url, address::HOST));
        if let Some(header) = self.header {
            HeaderName::try_from(&header)
                .map_err(|_| format!("{header:?} cannot name a header"))?;
            (secret.header, secret.prefix) = (header, String::new());
        }
        Ok(NamedSecret { injection: secret, value: key.expose().into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bots_settings_add_to_ours() {
        let mut ours = json!({ "plugins": { "enabled": ["a"] }, "agent": { "x": 1, "y": 2 } });
        merge(&mut ours, json!({ "plugins": { "enabled": ["b", "a"] }, "agent": { "y": 3 } }));
        let merged = json!({ "plugins": { "enabled": ["a", "b"] }, "agent": { "x": 1, "y": 3 } });
        assert_eq!(ours, merged);
    }
}
