//! Ingest tokens. Each fixes a bot's name, and lets it write and never read.
//!
//! A token is a file named after its hash, so issuing and revoking need no lock and no collector.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use swarm_store::files;

use crate::{Error, Result};

/// Starts every secret of ours, so that the masker knows one by its shape.
pub(crate) const PREFIX: &str = "swarm_";
pub(crate) const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Debug)]
pub struct Tokens {
    folder: PathBuf,
}

impl Tokens {
    pub fn new(store: impl AsRef<Path>) -> Self {
        Self { folder: store.as_ref().join("tokens") }
    }

    /// Makes a new token for a bot. Only its hash is kept.
    pub fn issue(&self, bot: &str) -> Result<String> {
        let is_plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        if !(1..=MAX_NAME_BYTES).contains(&bot.len()) || !bot.chars().all(is_plain) {
            let rule =
                format!("a bot's name is 1 to {MAX_NAME_BYTES} letters, digits, '-', '_' or '.'");
            return Err(Error::BadInput(rule));
        }
        let token = new_secret();
        files::create_folder(&self.folder)
            .and_then(|()| files::replace(&self.path(&token), bot.as_bytes()))
            .map_err(Error::at(&self.folder))?;
        Ok(token)
    }

    /// Ends every token of a bot, and returns how many there were.
    pub fn revoke(&self, bot: &str) -> Result<usize> {
        let theirs = Vec::from_iter(self.files()?.into_iter().filter(|(_, owner)| owner == bot));
        for (path, _) in &theirs {
            fs::remove_file(path).and_then(|()| files::sync_name(path)).map_err(Error::at(path))?;
        }
        Ok(theirs.len())
    }

    /// The owner of each token, in order.
    pub fn bots(&self) -> Result<Vec<String>> {
        let mut bots = Vec::from_iter(self.files()?.into_iter().map(|(_, bot)| bot));
        bots.sort();
        Ok(bots)
    }

    /// The bot that a token belongs to.
    pub fn owner(&self, token: &str) -> std::io::Result<Option<String>> {
        Ok(files::read_if_present(&self.path(token))?.and_then(|name| String::from_utf8(name).ok()))
    }

    fn path(&self, token: &str) -> PathBuf {
        self.folder.join(hex::encode(Sha256::digest(token)))
    }

    fn files(&self) -> Result<Vec<(PathBuf, String)>> {
        let list = || {
            files::create_folder(&self.folder)?;
            let paths = fs::read_dir(&self.folder)?.map(|entry| entry.map(|entry| entry.path()));
            // A name with a dot is a token that is being written.
            let paths = paths.filter(|path| {
                path.as_ref().map_or(true, |path| {
                    !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
                })
            });
            paths
                .map(|path| path.and_then(|path| Ok((path.clone(), fs::read_to_string(path)?))))
                .collect::<std::io::Result<_>>()
        };
        list().map_err(Error::at(&self.folder))
    }
}

/// Reads the secret in a file, which is made if there is none.
pub fn stored_secret(path: &Path) -> Result<String> {
    secret_of_at_least(1, path)
}

/// The same, but a secret of fewer than `min_bytes` is replaced too.
pub(crate) fn secret_of_at_least(min_bytes: usize, path: &Path) -> Result<String> {
    let secret = || {
        // A collector may be starting while a command has the store, and both must get one secret.
        let folder = File::open(path.parent().unwrap_or(path))?;
        folder.lock()?;
        let stored = files::read_if_present(path)?.unwrap_or_default();
        let mut secret = String::from_utf8_lossy(&stored).trim().to_owned();
        if secret.len() < min_bytes {
            secret = new_secret();
            files::replace(path, secret.as_bytes())?;
        }
        Ok(secret)
    };
    secret().map_err(Error::at(path))
}

fn new_secret() -> String {
    format!("{PREFIX}{}", hex::encode(rand::random::<[u8; 32]>()))
}
