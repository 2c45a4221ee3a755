//! Small files, read as people save them and written whole or not at all.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::{Error, Result};

/// Who may read a file.
#[derive(Clone, Copy)]
pub(crate) enum Readers {
    Owner,
    /// For a folder that is mounted into a bot. On the host, the state folder still hides it.
    Anyone,
}

/// A text file without its byte-order mark or carriage returns, or `None` if there is no file.
pub(crate) fn read(path: &Path) -> Result<Option<String>> {
    let text = if_present(fs::read_to_string(path)).map_err(Error::at(path))?;
    Ok(text.map(|text| text.trim_start_matches('\u{feff}').replace("\r\n", "\n")))
}

/// A text file that must be there, without its byte-order mark or carriage returns.
pub fn require(path: &Path) -> Result<String> {
    read(path)?.ok_or_else(|| Error::at(path)(io::ErrorKind::NotFound.into()))
}

/// Replaces a file in one step, unless it already says this.
pub(crate) fn write(path: &Path, content: impl AsRef<[u8]>, readers: Readers) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == content.as_ref()) {
        return Ok(());
    }
    let replace = || {
        let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
        fs::create_dir_all(folder)?;
        let mut draft = NamedTempFile::new_in(folder)?;
        if let Readers::Anyone = readers {
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
            fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
        }
        draft.write_all(content.as_ref())?;
        draft.as_file().sync_all()?;
        draft.persist(path)?;
        Ok(())
    };
    replace().map_err(Error::at(path))
}

/// Removes a file or a folder, if it is there.
pub(crate) fn remove(path: &Path) -> Result<()> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    if_present(removed).map(drop).map_err(Error::at(path))
}

pub(crate) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A line of a settings file, quoted so that any value reads back as it is.
pub(crate) fn setting_line(name: &str, value: &str) -> String {
    format!("{name}='{}'", value.replace('\'', r"'\''"))
}
