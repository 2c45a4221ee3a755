//! The deployment's own folder. Keys, ports and souls lie where the bash tool keeps them.
//!
//! A bot is tracked from when its key is written until it is forgotten. That is before anything is
//! created for it and after all of that is gone, so an interrupted command strands nothing.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use sha2::{Digest, Sha256};
use swarm_gateway::ControlFolder;

use crate::error::{Error, Result};
use crate::files::{self, Readers};
use crate::name::BotName;
use crate::settings::RuntimeKind;

/// A file that tells our folder from the bash tool's. A command that changes the folder locks it.
const MARKER: &str = "swarm-deployment";

/// In the bash tool's folder, says that `swarm up` may take it over.
const ADOPTED: &str = "swarm-adopted";
/// Says that the bots run on OpenShell.
const ON_OPENSHELL: &str = "swarm-on-openshell";
/// Holds the path of the `swarm.env` that the bots were last started with.
const SETTINGS_FILE: &str = "settings-file";

/// What is kept for each bot.
#[derive(Clone, Copy)]
pub(crate) enum Item {
    /// The folder that the bot's sandbox reads.
    Kit,
    /// The merged policy that the gateway enforces.
    Policy,
    /// On OpenShell, the folder of the process that keeps the bot going.
    Supervisor,
    AddedRules,
    RemovedRules,
    Soul,
    /// The path of the file that its soul came from.
    SoulSource,
    /// Present while `swarm stop` holds.
    Stopped,
    /// The folder of its inference key and its named secrets, which only the gateway reads.
    Secrets,
    IngestToken,
    Port,
    ApiKey,
}

#[derive(Clone)]
pub(crate) struct State {
    pub folder: PathBuf,
}

impl State {
    pub fn open(folder: PathBuf) -> Result<Self> {
        if is_the_bash_tools(&folder) && !folder.join(ADOPTED).exists() {
            return Err(Error::ForeignState(folder));
        }
        Ok(Self { folder })
    }

    /// Opens and locks the bash tool's folder, which stays its own.
    pub fn lock_bash_tools(folder: PathBuf) -> Result<(Self, File)> {
        if !is_the_bash_tools(&folder) {
            return Err(Error::NotBashState(folder));
        }
        let token = folder.join("owner-token");
        let (state, file) = (Self { folder }, File::open(&token).map_err(Error::at(&token))?);
        state.hold(&file).map(|()| (state, file))
    }

    pub fn set_adopted(&self, is_adopted: bool) -> Result<()> {
        self.set(ADOPTED, is_adopted)
    }

    /// Whether the bots are adopted ones that the bash tool still runs.
    pub fn awaits_takeover(&self) -> bool {
        is_the_bash_tools(&self.folder)
    }

    /// Where the bots run, if there are any.
    pub fn runtime(&self) -> Result<Option<RuntimeKind>> {
        let is_openshell = self.awaits_takeover() || self.folder.join(ON_OPENSHELL).exists();
        let kind = if is_openshell { RuntimeKind::OpenShell } else { RuntimeKind::Docker };
        Ok((!self.tracked()?.is_empty()).then_some(kind))
    }

    /// Records where the bots run. From here on, an adopted folder is ours.
    pub fn claim(&self, is_on_openshell: bool) -> Result<()> {
        self.set(ON_OPENSHELL, is_on_openshell)?;
        self.set(MARKER, true)?;
        self.set(ADOPTED, false)
    }

    pub fn settings_file(&self) -> Result<Option<PathBuf>> {
        Ok(files::read(&self.folder.join(SETTINGS_FILE))?.map(PathBuf::from))
    }

    pub fn set_settings_file(&self, file: Option<&Path>) -> Result<()> {
        let record = self.folder.join(SETTINGS_FILE);
        match file {
            Some(file) => files::write(&record, file.display().to_string(), Readers::Owner),
            None => files::remove(&record),
        }
    }

    pub fn is_stopped(&self, bot: &BotName) -> bool {
        self.path(bot, Item::Stopped).exists()
    }

    pub fn set_stopped(&self, bot: &BotName, is_stopped: bool) -> Result<()> {
        self.set(self.path(bot, Item::Stopped), is_stopped)
    }

    /// A flag is an empty file, which is there or not.
    fn set(&self, flag: impl AsRef<Path>, is_set: bool) -> Result<()> {
        let path = self.folder.join(flag);
        if is_set { files::write(&path, "", Readers::Owner) } else { files::remove(&path) }
    }

    fn hold(&self, lock: &File) -> Result<()> {
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::Locked,
            TryLockError::Error(error) => Error::at(&self.folder)(error),
        })
    }

    /// Creates the folder if need be, and keeps other commands from changing it meanwhile.
    pub fn lock(&self) -> Result<File> {
        let open = || {
            fs::create_dir_all(&self.folder)?;
            fs::set_permissions(&self.folder, Permissions::from_mode(0o700))?;
            // The bash tool's folder stays its own until the checks before a takeover have passed.
            if self.awaits_takeover() {
                return File::open(self.folder.join("owner-token"));
            }
            File::create(self.folder.join(MARKER))
        };
        let lock = open().map_err(Error::at(&self.folder))?;
        self.hold(&lock)?;
        if self.owner()?.is_none() {
            files::write(&self.folder.join("owner-token"), random_hex::<32>(), Readers::Owner)?;
        }
        Ok(lock)
    }

    /// The label on all that this deployment creates, once it has been locked for a first change.
    pub fn owner(&self) -> Result<Option<String>> {
        Ok(files::read(&self.folder.join("owner-token"))?.map(|token| token.trim().into()))
    }

    pub fn keys_folder(&self) -> PathBuf {
        self.folder.join("keys")
    }

    pub fn gateway_folder(&self) -> PathBuf {
        self.folder.join("gateway")
    }

    /// The one folder that the gateway writes to.
    pub fn control_folder(&self) -> ControlFolder {
        ControlFolder(self.folder.join("control"))
    }

    pub fn path(&self, bot: &BotName, item: Item) -> PathBuf {
        match item {
            Item::Kit => self.folder.join(format!("bots/{bot}")),
            Item::Policy => self.gateway_folder().join(format!("{bot}.yaml")),
            Item::Supervisor => self.folder.join(format!("supervisors/{bot}")),
            Item::AddedRules => self.folder.join(format!("reach/{bot}.yaml")),
            Item::RemovedRules => self.folder.join(format!("reach/{bot}.removed")),
            Item::Soul => self.folder.join(format!("souls/{bot}.md")),
            Item::SoulSource => self.folder.join(format!("souls/{bot}.source")),
            Item::Stopped => self.folder.join(format!("stopped/{bot}")),
            Item::IngestToken => self.keys_folder().join(format!("{bot}.token")),
            Item::Secrets => self.keys_folder().join(format!("{bot}.secrets")),
            Item::Port => self.keys_folder().join(format!("{bot}.port")),
            Item::ApiKey => self.keys_folder().join(format!("{bot}.key")),
        }
    }

    pub fn read(&self, bot: &BotName, item: Item) -> Result<Option<String>> {
        Ok(files::read(&self.path(bot, item))?.map(|text| text.trim().into()))
    }

    pub fn write(&self, bot: &BotName, item: Item, text: &str) -> Result<()> {
        files::write(&self.path(bot, item), text, Readers::Owner)
    }

    pub fn port(&self, bot: &BotName) -> Result<Option<u16>> {
        let port = self.read(bot, Item::Port)?.map(|text| text.parse()).transpose();
        port.map_err(|_| Error::at(&self.path(bot, Item::Port))(std::io::Error::other("no port")))
    }

    pub fn tracked(&self) -> Result<BTreeSet<BotName>> {
        let folder = self.keys_folder();
        let entries = files::if_present(fs::read_dir(&folder)).map_err(Error::at(&folder))?;
        let names = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        Ok(names.filter_map(|name| name.to_str()?.strip_suffix(".key")?.parse().ok()).collect())
    }

    pub fn forget(&self, bot: &BotName) -> Result<()> {
        use Item::*;
        [
            Kit,
            Policy,
            Supervisor,
            AddedRules,
            RemovedRules,
            Soul,
            SoulSource,
            Stopped,
            Secrets,
            IngestToken,
            Port,
            ApiKey,
        ]
        .into_iter()
        .try_for_each(|item| files::remove(&self.path(bot, item)))
    }
}

fn is_the_bash_tools(folder: &Path) -> bool {
    let has = |name| folder.join(name).exists();
    (has("owner-token") || has("keys")) && !has(MARKER)
}

pub(crate) fn digest(value: &impl Serialize) -> String {
    let text = serde_json::to_vec(value).expect("plain data is valid JSON");
    hex::encode(&Sha256::digest(text)[..8])
}

pub(crate) fn random_hex<const BYTES: usize>() -> String {
    hex::encode(rand::random::<[u8; BYTES]>())
}
