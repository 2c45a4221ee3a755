//! The list of what the store holds. Replacing this one file commits a change.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::error::At;
use crate::mirror::Origin;
use crate::segment::{self, Entry};
use crate::{Error, Result, Seq, files};

const FORMAT: u32 = 1;
pub const MANIFEST_FILE: &str = "manifest.json";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub(crate) format: u32,
    /// Rises whenever records are removed, which makes what was derived from them stale.
    pub epoch: u64,
    /// Rises when they were removed so that no trace of them remains, in any copy.
    pub(crate) purges: u64,
    /// The first record that is only in the log.
    pub(crate) log_start: Seq,
    pub(crate) next_segment_id: u64,
    /// In the order of their records.
    pub(crate) segments: Vec<Entry>,
    /// In a mirror, the store of each lane from 1 on.
    pub(crate) origins: Vec<Origin>,
}

impl Manifest {
    /// `folder` is where the manifest was found.
    pub fn parse(json: &[u8], folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Stamp {
            format: u32,
        }

        let damaged = |cause| Error::Manifest {
            path: folder.join(MANIFEST_FILE),
            fault: format!("damaged ({cause})"),
        };
        match serde_json::from_slice(json).map_err(damaged)? {
            Stamp { format: ..=FORMAT } => serde_json::from_slice(json).map_err(damaged),
            Stamp { format } => Err(Error::Newer { folder: folder.to_owned(), format }),
        }
    }

    pub fn to_json(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(self)?)
    }

    pub fn records(&self) -> u64 {
        self.segments.iter().map(|entry| entry.rows).sum()
    }

    pub(crate) fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(MANIFEST_FILE);
        let json = files::read_if_present(&path).at(&path)?;
        json.map(|json| Self::parse(&json, folder)).transpose()
    }

    pub(crate) fn read_or_create(folder: &Path) -> Result<Self> {
        if let Some(manifest) = Self::read(folder)? {
            return Ok(manifest);
        }
        // A fresh manifest would list none of these, and they would be deleted as leftovers.
        if !segment::files_in(folder)?.is_empty() {
            return Err(Error::Manifest {
                path: folder.join(MANIFEST_FILE),
                fault: "missing".into(),
            });
        }
        let manifest = Self { format: FORMAT, ..Self::default() };
        manifest.commit(folder)?;
        Ok(manifest)
    }

    pub(crate) fn commit(&self, folder: &Path) -> Result<()> {
        let path = folder.join(MANIFEST_FILE);
        files::replace(&path, &self.to_json()?).at(&path)
    }
}
