//! How a command finds the collector that has its store open.

use std::path::Path;
use std::{fs, io};

use serde::{Deserialize, Serialize};
use swarm_store::files;
use url::Url;

use crate::{Error, Result};

const FILE_NAME: &str = "collector.json";
pub(crate) const TOKEN_FILE: &str = "operator-token";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Announcement {
    pub api: Url,
    pub dashboard: Option<Url>,
    /// File locks do not cross a Mac's Docker VM, so such a store is never opened from outside.
    pub in_container: bool,
}

impl Announcement {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        let json = files::read_if_present(&path).map_err(Error::file(&path))?;
        json.map(|json| serde_json::from_slice(&json).map_err(Error::file(&path))).transpose()
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(FILE_NAME);
        let json = serde_json::to_vec(self).map_err(Error::file(&path))?;
        files::replace(&path, &json).map_err(Error::file(&path))
    }
}

/// Lets commands open a store themselves, once its collector has gone.
pub fn withdraw(folder: &Path) -> Result<()> {
    let path = folder.join(FILE_NAME);
    match fs::remove_file(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other.map_err(Error::file(path)),
    }
}

pub(crate) fn operator_token(folder: &Path) -> Result<String> {
    let path = folder.join(TOKEN_FILE);
    Ok(fs::read_to_string(&path).map_err(Error::file(path))?.trim().to_owned())
}

/// The address of a running collector's dashboard, with the token that opens it.
pub fn dashboard_url(folder: &Path) -> Result<Option<Url>> {
    let Some(mut url) = Announcement::read(folder)?.and_then(|found| found.dashboard) else {
        return Ok(None);
    };
    url.query_pairs_mut().append_pair("token", &operator_token(folder)?);
    Ok(Some(url))
}
