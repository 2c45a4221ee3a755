//! Copies a store's segments while another process may be changing them.

use std::path::Path;

use crate::error::At;
use crate::high_water::HighWater;
use crate::segment::{self, Segment};
use crate::{Error, MANIFEST_FILE, Manifest, Result, files, heartbeats, high_water, inbox, log};

/// Whether a file or folder in a store's is this crate's, and so is not to be copied by other means.
pub fn is_own_name(name: &str) -> bool {
    let others = [
        MANIFEST_FILE,
        log::FOLDER,
        inbox::FOLDER,
        heartbeats::FOLDER,
        high_water::FILE_NAME,
        files::LOCK,
        files::DAMAGED,
    ];
    segment::FOLDERS.contains(&name) || others.contains(&name)
}

/// Makes `to` a store with the segments that `from` has at one moment. The log is not copied, so
/// flush first. The manifest is written last, and returned.
pub fn copy_segments(from: &Path, to: &Path) -> Result<Manifest> {
    for folder in segment::FOLDERS.map(|name| to.join(name)) {
        files::create_folder(&folder).at(&folder)?;
    }
    let current = || Manifest::read(from)?.ok_or_else(|| Error::Damaged(from.join(MANIFEST_FILE)));
    let mut manifest = current()?;
    while let Err(cause) = copy_lacking(&manifest, from, to) {
        // A file that was replaced meanwhile is no fault. What was copied so far still serves.
        if std::mem::replace(&mut manifest, current()?) == manifest {
            return Err(cause);
        }
    }
    for id in segment::ids_in(to)? {
        if manifest.segments.iter().all(|entry| entry.id != id) {
            segment::remove_files(&segment::paths(to, id))?;
        }
    }
    manifest.save(to)?;
    Ok(manifest)
}

fn copy_lacking(manifest: &Manifest, from: &Path, to: &Path) -> Result<()> {
    // First, so that a copy which is cut short knows what it lacks.
    HighWater::open(to)?.note_manifest(manifest);
    for entry in &manifest.segments {
        let copies = segment::paths(to, entry.id);
        if !copies.iter().all(|path| path.exists()) {
            for (path, contents) in
                copies.iter().zip(Segment::listed(from, entry.clone()).contents()?)
            {
                files::replace(path, &contents).at(path)?;
            }
        }
    }
    Ok(())
}
