//! Copies a store while it is in use.

use std::fs;
use std::path::Path;

use crate::error::At;
use crate::{Error, Manifest, Result, Store, files, segment};

impl Store {
    /// Makes a new store in an empty or absent folder, with every record acknowledged so far.
    /// Returns its manifest, which is written last.
    pub fn back_up(&self, folder: &Path) -> Result<Manifest> {
        files::create_folder(folder).at(folder)?;
        if fs::read_dir(folder).at(folder)?.next().is_some() {
            return Err(Error::NotEmpty(folder.to_owned()));
        }
        for name in segment::FOLDERS {
            files::create_folder(&folder.join(name)).at(folder)?;
        }
        self.flush()?;
        let (manifest, snapshot) = self.committed();
        for part in snapshot.parts() {
            for (name, contents) in part.file_names().iter().flatten().zip(part.file_contents()?) {
                let path = folder.join(name);
                files::replace(&path, &contents).at(&path)?;
            }
        }
        manifest.save(folder)?;
        Ok(manifest)
    }
}
