//! Keeping up with files as they grow.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::mem;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::file::File;
use super::sniff::{Container, HEAD_BYTES};
use super::streams::Bookmark;
use super::{BUFFER_BYTES, Chosen, Importer, Input, Stopped, find, put_causes_first};
use crate::ids::Id;
use crate::transcript::Delegations;

/// How many of the calls that may yet start a subagent are kept between readings.
const CAUSES_KEPT: usize = 2_000;

/// How much of what was read must be unchanged, for a file to pass for one that was only added to.
const CHECKED_BYTES: u64 = 4 << 20;

/// How far each file has been read. It holds none of their text, so it may be saved.
#[derive(Default, Serialize, Deserialize)]
pub struct Follower {
    files: BTreeMap<String, Followed>,
    delegations: Delegations,
}

#[derive(Serialize, Deserialize)]
struct Followed {
    bytes: u64,
    modified: Option<SystemTime>,
    /// With a hash of the bytes just before it, which shows whether the file was only added to.
    bookmark: Option<(Bookmark, u64)>,
    /// For a subagent whose call was not known. Its file is read whole again once that is.
    awaited_cause: Option<Id>,
}

impl Follower {
    /// A name to save it under, which differs for each set of paths that is followed.
    pub fn file_name(paths: &[PathBuf]) -> String {
        let paths = BTreeSet::from_iter(
            paths.iter().map(|path| path.components().as_path().to_string_lossy()),
        );
        format!("followed-{:016x}.json", xxh3_64(Vec::from_iter(paths).join("\n").as_bytes()))
    }

    /// The files at or below the paths that are new or have changed. It forgets those that are gone.
    pub fn news(&mut self, paths: &[PathBuf]) -> Vec<Input> {
        let mut inputs = Vec::from_iter(paths.iter().flat_map(|path| find(path)).flatten());
        let mut earlier = mem::take(&mut self.files);
        self.files.extend(inputs.iter().filter_map(|input| earlier.remove_entry(&key(input))));
        self.files
            .retain(|_, known| !known.awaited_cause.is_some_and(|it| self.delegations.has(it)));
        inputs.retain(|input| {
            let known = self.files.get(&key(input));
            known.is_none_or(|known| (known.bytes, known.modified) != (input.bytes, input.modified))
        });
        put_causes_first(&mut inputs);
        inputs
    }

    /// Reads what is new in a file of JSON, and any other file whole.
    pub fn read(&mut self, input: &Input, importer: &mut Importer) -> Result<(), Stopped> {
        let known = self.files.remove(&key(input));
        importer.awaited_cause = known.as_ref().and_then(|known| known.awaited_cause);
        // A file that changed and did not grow was rewritten, perhaps far before its end.
        let earlier = known.filter(|it| it.bytes < input.bytes).and_then(|it| it.bookmark);
        mem::swap(&mut self.delegations, &mut importer.delegations);
        let bookmark = match read_from(&input.path, earlier, importer) {
            Ok(read) => read?,
            Err(error) => importer.problem(&input.path, error).map(|()| None)?,
        };
        mem::swap(&mut self.delegations, &mut importer.delegations);
        self.files.insert(
            key(input),
            Followed {
                bytes: input.bytes,
                modified: input.modified,
                bookmark,
                awaited_cause: importer.awaited_cause,
            },
        );
        Ok(())
    }

    /// What to save, once all that was read is stored.
    pub fn to_json(&mut self) -> Vec<u8> {
        self.delegations.keep_latest(CAUSES_KEPT);
        serde_json::to_vec(self).expect("plain data with keys that are text")
    }
}

fn key(input: &Input) -> String {
    input.path.to_string_lossy().into_owned()
}

fn read_from(
    path: &Path,
    earlier: Option<(Bookmark, u64)>,
    importer: &mut Importer,
) -> io::Result<Result<Option<(Bookmark, u64)>, Stopped>> {
    let mut opened = fs::File::open(path)?;
    if Container::of(&bytes_before(&mut opened, HEAD_BYTES)?) != Container::Text {
        opened.rewind()?;
        return Ok(importer.read(path, Chosen::Found, &mut opened).map(|()| None));
    }
    let start = match earlier {
        Some((bookmark, hash))
            if bookmark.is_whole() && hash == hash_before(&mut opened, &bookmark)? =>
        {
            bookmark
        }
        _ => Bookmark::default(),
    };
    opened.seek(SeekFrom::Start(start.offset))?;
    let mut input = BufReader::with_capacity(BUFFER_BYTES, &mut opened);
    let Ok(next) = File::new(importer, path).follow_json(&mut input, start) else {
        return Ok(Err(Stopped));
    };
    let hash = hash_before(&mut opened, &next)?;
    Ok(Ok(Some((next, hash))))
}

fn hash_before(file: &mut fs::File, bookmark: &Bookmark) -> io::Result<u64> {
    bytes_before(file, bookmark.offset).map(|bytes| xxh3_64(&bytes))
}

/// The last [`CHECKED_BYTES`] up to `end`, or as many of them as there are.
fn bytes_before(file: &mut fs::File, end: u64) -> io::Result<Vec<u8>> {
    let start = file.seek(SeekFrom::Start(end.saturating_sub(CHECKED_BYTES)))?;
    let mut bytes = Vec::new();
    file.take(end - start).read_to_end(&mut bytes)?;
    Ok(bytes)
}
