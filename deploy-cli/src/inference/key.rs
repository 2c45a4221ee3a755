//! A key, and the record of the endpoint that it was given for.

use std::path::{Path, PathBuf};

use url::Url;

use crate::error::{Error, Result};
use crate::files::{self, Readers};
use crate::state::digest;

/// A secret that can go in a header. It has no `Debug` or `Display`, so it cannot be logged.
pub struct Key(String);

impl Key {
    pub fn new(text: &str) -> Result<Self> {
        let key = text.trim_start_matches('\u{feff}').trim();
        let is_word = !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic());
        is_word.then(|| Self(key.into())).ok_or(Error::MalformedKey)
    }

    pub(crate) fn read(path: &Path) -> Result<Self> {
        let text = files::read(path)?.filter(|text| !text.trim().is_empty());
        Self::new(&text.ok_or_else(|| Error::NoKey(path.into()))?)
    }

    /// Saves the key for its owner alone.
    pub fn save(&self, path: &Path) -> Result<()> {
        files::write(path, format!("{}\n", self.0), Readers::Owner)
    }

    /// Records, beside the key's file, that this key is for that endpoint's scheme, host and port.
    pub fn bind(&self, path: &Path, endpoint: &Url) -> Result<()> {
        let record = format!("{} {}\n", endpoint.origin().ascii_serialization(), digest(&self.0));
        files::write(&binding_file(path), record, Readers::Owner)
    }

    /// The origin on record. One that was recorded for an earlier key in the file does not count.
    pub(super) fn bound_to(&self, path: &Path) -> Result<Option<String>> {
        let record = files::read(&binding_file(path))?.unwrap_or_default();
        let current = record.trim().split_once(' ').filter(|(_, key)| *key == digest(&self.0));
        Ok(current.map(|(origin, _)| origin.into()))
    }

    pub(crate) fn expose(&self) -> &str {
        &self.0
    }
}

fn binding_file(key_file: &Path) -> PathBuf {
    key_file.with_added_extension("endpoint")
}
