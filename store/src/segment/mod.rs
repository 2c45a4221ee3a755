//! A segment: a run of records as two Parquet files, `spans/<id>` and `content/<id>`.
//!
//! Pieces are shared only within a segment, which is deleted or rewritten whole. While its files
//! are being written or deleted, the spans file is named `spans/<id>.draft`. So what a crash left
//! can be told from a segment that has lost one of its files.

pub(crate) mod describe;
pub(crate) mod fetch;
mod filters;
pub(crate) mod holes;
mod layout;
mod pages;
mod read;
mod write;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use parking_lot::RwLock;

use self::fetch::Origin;
use crate::error::At;
use crate::manifest::Entry;
use crate::parquet_file::ParquetFile;
use crate::{Error, Result, files, slot};

pub(crate) const FOLDERS: [&str; 2] = ["spans", "content"];
pub(crate) const SPANS: usize = 0;
const CONTENT: usize = 1;
const DRAFT: &str = "draft";

static CONTENT_SCHEMA: LazyLock<SchemaRef> =
    LazyLock::new(|| Arc::new(Schema::new(vec![Field::new("text", DataType::Utf8, false)])));

/// Names one file of one [`Segment`] in this process's caches. A path would not do, since a store
/// that is restored can have other contents at the same path.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FileId(u64);

impl FileId {
    fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

pub(crate) struct Segment {
    pub entry: Entry,
    pub paths: [PathBuf; 2],
    file_ids: [FileId; 2],
    /// Whether each file was found to match its checksum, which is tested when it is first read.
    is_checked: [AtomicBool; 2],
    is_faulty: AtomicBool,
    /// Handles to the files once they are deleted, for the readers that still have the segment.
    deleted: RwLock<Option<[Option<ParquetFile>; 2]>>,
    origin: Option<Origin>,
}

impl Segment {
    pub fn listed(store: &Path, entry: Entry) -> Arc<Self> {
        Self::with_origin(store, entry, None)
    }

    pub fn with_origin(store: &Path, entry: Entry, origin: Option<Origin>) -> Arc<Self> {
        Arc::new(Self {
            paths: paths(store, entry.id),
            file_ids: [FileId::new(), FileId::new()],
            entry,
            is_checked: Default::default(),
            is_faulty: false.into(),
            deleted: RwLock::default(),
            origin,
        })
    }

    /// The files that must be on this disk. A mirror can fetch the content.
    pub fn required_paths(&self) -> &[PathBuf] {
        if slot::of(self.entry.seqs.start) > 0 { &self.paths[..CONTENT] } else { &self.paths }
    }

    /// Deletes the files at once. Those who are reading the segment can go on doing so.
    pub fn delete(&self) -> Result<()> {
        let mut deleted = self.deleted.write();
        *deleted = Some(self.paths.each_ref().map(|path| File::open(path).ok().map(Into::into)));
        remove_files(&self.paths)
    }

    /// Whether a read, or [`verify`](Self::verify), found a file damaged or missing.
    pub fn is_faulty(&self) -> bool {
        self.is_faulty.load(Ordering::Relaxed)
    }

    /// Tests the required files afresh, and returns those that are damaged or missing.
    pub fn verify(&self) -> Result<Vec<&Path>> {
        let mut faulty = Vec::new();
        for (file, path) in self.required_paths().iter().enumerate() {
            self.is_checked[file].store(false, Ordering::Relaxed);
            if self.open_if_intact(file)?.is_none() {
                faulty.push(path.as_path());
            }
        }
        self.is_faulty.store(!faulty.is_empty(), Ordering::Relaxed);
        Ok(faulty)
    }

    pub fn contents(&self) -> Result<Vec<Vec<u8>>> {
        let read = |file: usize| {
            let mut bytes = Vec::new();
            self.open(file)?.read_to_end(&mut bytes).at(&self.paths[file])?;
            Ok(bytes)
        };
        [SPANS, CONTENT].into_iter().map(read).collect()
    }

    /// Spares files that this process has just written their first test.
    fn trust(&self) {
        self.is_checked.iter().for_each(|is_checked| is_checked.store(true, Ordering::Relaxed));
    }

    fn open(&self, file: usize) -> Result<ParquetFile> {
        match &self.origin {
            Some(origin) if file == CONTENT => origin.open_content(self),
            _ => self.open_if_intact(file)?.ok_or_else(|| self.fault(file)),
        }
    }

    /// Parquet would read some damage as data, so each file is checked whole, once.
    fn open_if_intact(&self, file: usize) -> Result<Option<ParquetFile>> {
        let path = &self.paths[file];
        let opened = match &*self.deleted.read() {
            Some(handles) => handles[file].clone(),
            None => files::if_present(File::open(path)).at(path)?.map(Into::into),
        };
        let Some(opened) = opened else { return Ok(None) };
        if !self.is_checked[file].load(Ordering::Relaxed) {
            if checksum(opened.clone()).at(path)? != self.entry.checksums[file] {
                return Ok(None);
            }
            self.is_checked[file].store(true, Ordering::Relaxed);
        }
        Ok(Some(opened))
    }

    fn fault(&self, file: usize) -> Error {
        self.is_faulty.store(true, Ordering::Relaxed);
        Error::Damaged(self.paths[file].clone())
    }
}

/// The id of every segment that has a file in a store.
pub(crate) fn ids_in(store: &Path) -> Result<BTreeSet<u64>> {
    let mut ids = BTreeSet::new();
    for folder in FOLDERS.map(|name| store.join(name)) {
        ids.extend(files::numbered(&folder, "parquet").at(&folder)?.into_iter().map(|(id, _)| id));
    }
    Ok(ids)
}

/// Deletes the segments that a crash left half written or half deleted.
pub(crate) fn remove_drafts(store: &Path) -> Result<()> {
    for (id, draft) in files::numbered(&store.join(FOLDERS[SPANS]), DRAFT).at(store)? {
        let paths = paths(store, id);
        match paths[SPANS].exists() {
            true => fs::remove_file(&draft).at(&draft)?,
            false => remove_files(&paths)?,
        }
    }
    Ok(())
}

pub(crate) fn names(id: u64) -> [String; 2] {
    FOLDERS.map(|folder| format!("{folder}/{id:08}.parquet"))
}

pub(crate) fn paths(store: &Path, id: u64) -> [PathBuf; 2] {
    names(id).map(|name| store.join(name))
}

pub(crate) fn remove_files(paths: &[PathBuf; 2]) -> Result<()> {
    let draft = draft_path(paths);
    files::if_present(fs::rename(&paths[SPANS], &draft)).at(&paths[SPANS])?;
    [&paths[CONTENT], &draft].into_iter().try_for_each(|path| files::remove(path).at(path))
}

fn draft_path(paths: &[PathBuf; 2]) -> PathBuf {
    paths[SPANS].with_extension(DRAFT)
}

fn checksum(mut file: impl Read) -> io::Result<u32> {
    let (mut hasher, mut block) = (crc32fast::Hasher::new(), vec![0; 128 << 10]);
    loop {
        match file.read(&mut block)? {
            0 => return Ok(hasher.finalize()),
            length => hasher.update(&block[..length]),
        }
    }
}
