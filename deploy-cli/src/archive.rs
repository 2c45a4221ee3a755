//! Tar archives of plain files, in memory.

use std::io::{self, Read};
use std::path::{Component, PathBuf};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub path: PathBuf,
    pub content: Vec<u8>,
    pub is_program: bool,
}

impl Entry {
    pub fn new(path: impl Into<PathBuf>, content: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), content: content.into(), is_program: false }
    }
}

/// The same entries always give the same bytes.
pub(crate) fn pack(entries: &[Entry]) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for Entry { path, content, is_program } in entries {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(if *is_program { 0o700 } else { 0o600 });
        header.set_mtime(0);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path, content.as_slice())?;
    }
    archive.into_inner()
}

/// Refuses links, devices, and any path that could lead out of the folder it is unpacked in.
pub(crate) fn unpack(archive: &[u8]) -> io::Result<Vec<Entry>> {
    let read = |entry: io::Result<tar::Entry<_>>| {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let stays_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
        if !stays_inside || !entry.header().entry_type().is_file() {
            return Err(io::Error::other(format!("{path:?} is not a plain file inside it")));
        }
        let mut content = Vec::new();
        entry.read_to_end(&mut content)?;
        Ok(Entry { path, content, is_program: entry.header().mode()? & 0o100 != 0 })
    };
    tar::Archive::new(archive).entries()?.map(read).collect()
}
