//! Files that only their owner can read, and that survive power loss.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The folder, in a store's, for the files that were set aside.
pub const DAMAGED: &str = "damaged";

pub(crate) const LOCK: &str = "lock";
const DRAFT_PREFIX: &str = ".tmp";

pub fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

pub fn create_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Replaces a file whole. Once this returns, the new contents survive power loss.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::with_prefix_in(DRAFT_PREFIX, folder_of(path))?;
    draft.write_all(contents)?;
    draft.as_file().sync_data()?;
    draft.persist(path)?;
    sync_name(path)
}

/// Deletes what [`replace`] left in a folder when its process was killed.
pub(crate) fn remove_abandoned_drafts(folder: &Path) -> io::Result<()> {
    for entry in if_present(fs::read_dir(folder))?.into_iter().flatten() {
        let entry = entry?;
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        let is_draft = entry.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes());
        // A new one may belong to another process, which needs no lock to write some files.
        if is_draft && age() > Some(Duration::from_secs(60)) {
            remove(&entry.path())?;
        }
    }
    Ok(())
}

/// Turns the error for a file that is not there into nothing.
pub fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A file's contents, or nothing if there is no such file.
pub fn read_if_present(path: &Path) -> io::Result<Option<Vec<u8>>> {
    if_present(fs::read(path))
}

/// Deletes a file, unless it is already gone.
pub fn remove(path: &Path) -> io::Result<()> {
    if_present(fs::remove_file(path)).map(drop)
}

/// Locks a file, which is made if need be, until the handle is dropped. Nothing, if it is taken.
pub(crate) fn try_lock(path: &Path) -> io::Result<Option<File>> {
    create_folder(folder_of(path))?;
    let file = private().create(true).write(true).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(cause)) => Err(cause),
    }
}

/// Makes the file's entry in its folder durable.
pub fn sync_name(path: &Path) -> io::Result<()> {
    File::open(folder_of(path))?.sync_all()
}

/// The files in `folder` that are named `<number>.<extension>`, in order.
pub(crate) fn numbered(folder: &Path, extension: &str) -> io::Result<Vec<(u64, PathBuf)>> {
    create_folder(folder)?;
    let mut found = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let number = path.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
        if let Some(number) = number.filter(|_| path.extension() == Some(extension.as_ref())) {
            found.push((number, path));
        }
    }
    found.sort();
    Ok(found)
}

/// Whether a process holds the lock that [`try_lock`] takes.
pub(crate) fn is_locked(path: &Path) -> bool {
    File::open(path)
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Moves a damaged file of the store in `store` to its [`DAMAGED`] folder, for its owner to look
/// at, and says so in the log. Returns where it now is.
pub fn set_aside(store: &Path, path: &Path) -> io::Result<PathBuf> {
    let kept = name_when_aside(store, path)?;
    fs::rename(path, &kept)?;
    Ok(kept)
}

/// The same, but it leaves the file where it is too.
pub(crate) fn copy_aside(store: &Path, path: &Path) -> io::Result<PathBuf> {
    let kept = name_when_aside(store, path)?;
    replace(&kept, &fs::read(path)?)?;
    Ok(kept)
}

fn name_when_aside(store: &Path, path: &Path) -> io::Result<PathBuf> {
    // A file that is missing must not be logged as a damaged one.
    fs::symlink_metadata(path)?;
    let mut kept = store.join(DAMAGED).join(path.strip_prefix(store).unwrap_or(path));
    create_folder(folder_of(&kept))?;
    while kept.exists() {
        kept.add_extension("again");
    }
    tracing::warn!(file = %path.display(), kept_as = %kept.display(), "setting a damaged file aside");
    Ok(kept)
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
}
