//! A folder of files that can be fetched again, held to a size by deleting those least recently read.
//!
//! The folder is its only state, and a file's modification time is when it was last read. So one
//! command finds what the last one used. Nothing is synced: readers test checksums, and fetch again.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::error::At;
use crate::{Result, disk_space, files};

pub(crate) struct Cache {
    folder: PathBuf,
    limit_bytes: u64,
    /// It shrinks rather than leave less of the disk free.
    reserve_bytes: u64,
    /// At least the size of its files, since others may delete some. Held while a file is added.
    held_bytes: Mutex<u64>,
}

impl Cache {
    /// Takes charge of the files that are there, and deletes those beyond the limit.
    pub fn open(folder: PathBuf, limit_bytes: u64, reserve_bytes: u64) -> Result<Self> {
        let held_bytes = shrink(&folder, limit_bytes).at(&folder)?.into();
        Ok(Self { folder, limit_bytes, reserve_bytes, held_bytes })
    }

    /// Puts off the deletion of one of its files.
    pub fn note_read(&self, path: &Path) {
        // A failure only makes the file go sooner.
        let _ = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    }

    /// Adds a file, unless it is larger than the whole cache. Either way it can be read from the handle.
    pub fn keep(&self, path: &Path, contents: &[u8]) -> Result<File> {
        let (size, mut held_bytes) = (contents.len() as u64, self.held_bytes.lock());
        let (free_bytes, _) = disk_space(&self.folder)?;
        let on_disk = (*held_bytes + free_bytes).saturating_sub(self.reserve_bytes);
        let Some(for_others) = self.limit_bytes.min(on_disk).checked_sub(size) else {
            drop(held_bytes);
            return self.lend(contents);
        };
        if *held_bytes > for_others {
            // A tenth more than is needed, so that a large folder is seldom listed.
            *held_bytes = shrink(&self.folder, for_others / 10 * 9).at(&self.folder)?;
        }
        *held_bytes += size;
        // A damaged file may have the name, and be open.
        files::remove(path).at(path)?;
        let file = files::private().read(true).write(true).create_new(true).open(path);
        filled(file, contents).at(path)
    }

    /// A file with no name, which is gone once its handle is dropped.
    pub fn lend(&self, contents: &[u8]) -> Result<File> {
        filled(tempfile::tempfile_in(&self.folder), contents).at(&self.folder)
    }
}

fn filled(file: io::Result<File>, contents: &[u8]) -> io::Result<File> {
    let mut file = file?;
    file.write_all(contents)?;
    file.set_modified(SystemTime::now())?;
    Ok(file)
}

/// Deletes the files least recently read until the rest fit, and returns their size.
fn shrink(folder: &Path, limit_bytes: u64) -> io::Result<u64> {
    let mut held = Vec::new();
    for (_, path) in files::numbered(folder, "parquet")? {
        if let Some(file) = files::if_present(fs::metadata(&path))? {
            held.push((file.modified()?, file.len(), path));
        }
    }
    held.sort_unstable();
    let mut held_bytes = held.iter().map(|(_, size, _)| size).sum();
    for (_, size, path) in held {
        if held_bytes <= limit_bytes {
            break;
        }
        files::remove(&path)?;
        held_bytes -= size;
    }
    Ok(held_bytes)
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};

    use super::*;

    #[test]
    fn what_was_read_longest_ago_makes_room_and_a_file_too_large_displaces_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let open = |limit_bytes| Cache::open(folder.path().into(), limit_bytes, 0).unwrap();
        let path = |number: u64| folder.path().join(format!("{number}.parquet"));
        let held = || Vec::from_iter((0..9).filter(|number| path(*number).exists()));
        let cache = open(350);
        for number in 1..=3 {
            cache.keep(&path(number), &[0; 100]).unwrap();
        }
        cache.note_read(&path(1));
        cache.keep(&path(4), &[0; 100]).unwrap();
        assert_eq!(held(), [1, 3, 4]);

        let (mut large, mut read) = (cache.keep(&path(5), &[7; 351]).unwrap(), Vec::new());
        large.rewind().and_then(|()| large.read_to_end(&mut read)).unwrap();
        assert_eq!((read, held()), (vec![7; 351], vec![1, 3, 4]));

        open(100);
        assert_eq!(held(), [4]);
    }
}
