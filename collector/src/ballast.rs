//! Room that is put by while the disk is filling up. Deleting spans means writing files, so with
//! no byte free a store could be neither opened nor purged.

use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};
use swarm_store::{disk_space, files};

use crate::{Error, Result};

pub const FILE_NAME: &str = "ballast";
const MAX_BYTES: u64 = 64 << 20;
/// It is made only if this much is free, and takes a small part of that.
const MIN_FREE_TO_MAKE: u64 = 128 << 20;
const RELEASE_BELOW: u64 = 32 << 20;

pub(crate) fn make_if_absent(store: &Path) -> Result<()> {
    let (path, (free, _)) = (store.join(FILE_NAME), disk_space(store)?);
    // A kill can leave the file made and still empty.
    if free < MIN_FREE_TO_MAKE || path.metadata().is_ok_and(|file| file.len() > 0) {
        return Ok(());
    }
    let file = files::private().create(true).write(true).open(&path).map_err(Error::at(&path))?;
    // A file system that cannot reserve space goes without.
    let _ = fallocate(file, FallocateFlags::empty(), 0, MAX_BYTES.min(free / 16));
    Ok(())
}

/// Gives the room back, if the disk is all but full.
pub fn release_if_needed(store: &Path) -> Result<()> {
    let path = store.join(FILE_NAME);
    if path.exists() && disk_space(store)?.0 < RELEASE_BELOW {
        files::remove(&path).map_err(Error::at(path))?;
    }
    Ok(())
}
