//! The list of what the store holds. Replacing this one file commits a change.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::At;
use crate::segment::{self, Entry};
use crate::{Error, Result, Seq, files};

const FORMAT: u32 = 1;
pub(crate) const FILE_NAME: &str = "manifest.json";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    format: u32,
    /// Rises whenever records are removed, which makes what was derived from them stale.
    pub epoch: u64,
    /// The first record that is only in the log.
    pub log_start: Seq,
    pub next_segment_id: u64,
    /// In the order of their records.
    pub segments: Vec<Entry>,
}

impl Manifest {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Stamp {
            format: u32,
        }

        let path = folder.join(FILE_NAME);
        let Some(json) = files::read_if_present(&path).at(&path)? else { return Ok(None) };
        let damaged =
            |cause| Error::Manifest { path: path.clone(), fault: format!("damaged ({cause})") };
        match serde_json::from_slice(&json).map_err(damaged)? {
            Stamp { format: ..=FORMAT } => serde_json::from_slice(&json).map_err(damaged),
            Stamp { format } => Err(Error::Newer { folder: folder.to_owned(), format }),
        }
    }

    pub fn read_or_create(folder: &Path) -> Result<Self> {
        if let Some(manifest) = Self::read(folder)? {
            return Ok(manifest);
        }
        // A fresh manifest would list none of these, and they would be deleted as leftovers.
        if !segment::files_in(folder)?.is_empty() {
            return Err(Error::Manifest { path: folder.join(FILE_NAME), fault: "missing".into() });
        }
        let manifest = Self { format: FORMAT, ..Self::default() };
        manifest.commit(folder)?;
        Ok(manifest)
    }

    pub fn commit(&self, folder: &Path) -> Result<()> {
        let path = folder.join(FILE_NAME);
        files::replace(&path, &serde_json::to_vec(self)?).at(&path)
    }
}
