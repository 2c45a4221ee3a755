//! The key from which masks are made.

use std::path::{Path, PathBuf};

use swarm_store::{Store, files};

use crate::tokens::secret_of_at_least;
use crate::{Error, MASKING_KEY_FILE, Result};

/// A shorter key could be guessed, and so could the secrets behind its masks.
const MIN_BYTES: usize = 16;

pub struct MaskingKey {
    pub text: String,
    /// Says, for a person, that the store's earlier masks were made with a key that is lost.
    pub(crate) loss: Option<String>,
    path: PathBuf,
}

impl MaskingKey {
    /// Reads a store's key, which is made if the store has none that is fit for use.
    pub fn load(store: &Path) -> Result<Self> {
        let path = store.join(MASKING_KEY_FILE);
        let is_lost = !is_usable(&path)? && (path.exists() || Store::has_records(store));
        let loss = is_lost.then(|| {
            format!(
                "made a new {MASKING_KEY_FILE}, since it was missing or too short; masks will \
                 differ from earlier ones until it is put back from a backup"
            )
        });
        loss.iter().for_each(|loss| tracing::warn!("{loss}"));
        Ok(Self { text: secret_of_at_least(MIN_BYTES, &path)?, loss, path })
    }

    /// Writes the key again if its file was harmed since it was read, and then says so.
    pub(crate) fn mend(&self) -> Result<Option<String>> {
        if is_usable(&self.path)? {
            return Ok(None);
        }
        files::replace(&self.path, self.text.as_bytes()).map_err(Error::at(&self.path))?;
        Ok(Some(format!("wrote {MASKING_KEY_FILE} again, since it was missing or too short")))
    }
}

fn is_usable(path: &Path) -> Result<bool> {
    let stored = files::read_if_present(path).map_err(Error::at(path))?;
    Ok(stored.is_some_and(|key| key.trim_ascii().len() >= MIN_BYTES))
}
