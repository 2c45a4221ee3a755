//! A mirror keeps only the spans file of each segment. The content file is fetched when it is read.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use bytes::Bytes;
use parking_lot::Mutex;
use swarm_model::error::Problem;
use tempfile::TempDir;

use super::{CONTENT, FOLDERS, SPANS, Segment};
use crate::cache::Cache;
use crate::error::At;
use crate::manifest::Entry;
use crate::parquet_file::ParquetFile;
use crate::rewrite::{self, Edit};
use crate::{Error, Result, Wanted, files};

/// The folder, in a mirror's, for the files from which a content file is being made.
const SCRATCH: &str = "scratch";

/// Gets a file from the store that has it. It may block.
pub type Fetch = Box<dyn Fn(&Wanted) -> std::result::Result<Bytes, Problem> + Send + Sync>;

/// Where a mirror gets content files, and where it keeps them.
pub(crate) struct Fetcher {
    fetch: Fetch,
    cache: Cache,
    scratch: PathBuf,
}

/// The store that published a mirror's segment.
pub(crate) struct Origin {
    store: String,
    fetcher: Arc<Fetcher>,
    /// Held while the content file is opened, so that its readers share one download.
    opening: Mutex<()>,
}

impl Fetcher {
    pub fn new(mirror: &Path, fetch: Fetch, cache_bytes: u64, reserve_bytes: u64) -> Result<Self> {
        let scratch = mirror.join(SCRATCH);
        // What a crash left there may hold text that has since been purged.
        files::if_present(fs::remove_dir_all(&scratch)).at(&scratch)?;
        files::create_folder(&scratch).at(&scratch)?;
        let cache = Cache::open(mirror.join(FOLDERS[CONTENT]), cache_bytes, reserve_bytes)?;
        Ok(Self { fetch, cache, scratch })
    }
}

impl Origin {
    pub fn new(store: &str, fetcher: &Arc<Fetcher>) -> Self {
        Self { store: store.into(), fetcher: fetcher.clone(), opening: Mutex::default() }
    }

    /// Writes to `folder` the spans file that today's code makes of a stale segment, under a new
    /// id. Returns its entry and its content.
    pub fn reread(&self, stale: &Entry, id: u64, folder: &Path) -> Result<(Entry, Vec<u8>)> {
        for file in Wanted::of(&self.store, stale, folder).iter().filter(|it| !it.is_saved()) {
            file.save(&self.fetch(file)?)?;
        }
        let old = [Segment::listed(folder, stale.clone())];
        let records = rewrite::records_of(&old, &Edit::None)?;
        let new = Segment::write(folder, id, stale.seqs.clone(), &records, vec![stale.id])?;
        let content = fs::read(&new.paths[CONTENT]).at(&new.paths[CONTENT])?;
        for path in [&old[0].paths[CONTENT], &new.paths[CONTENT]] {
            files::remove(path).at(path)?;
        }
        Ok((Entry { published: Some(stale.clone().into()), ..new.entry.clone() }, content))
    }

    pub(super) fn open_content(&self, segment: &Segment) -> Result<ParquetFile> {
        let (cache, path) = (&self.fetcher.cache, &segment.paths[CONTENT]);
        let _opening = self.opening.lock();
        if let Some(cached) = segment.open_if_intact(CONTENT)? {
            cache.note_read(path);
            return Ok(cached);
        }
        let content = self.content_of(segment)?;
        // Under this lock, so that a slow reader cannot bring back what a purge has deleted.
        let deleted = segment.deleted.read();
        let file =
            if deleted.is_some() { cache.lend(&content) } else { cache.keep(path, &content) };
        segment.is_checked[CONTENT].store(file.is_ok(), Ordering::Relaxed);
        Ok(file?.into())
    }

    fn content_of(&self, segment: &Segment) -> Result<Bytes> {
        let (entry, scratch) = (&segment.entry, &self.fetcher.scratch);
        let Some(stale) = &entry.published else {
            let file = &Wanted::of(&self.store, entry, scratch)[CONTENT];
            let content = self.fetch(file)?;
            return file.check(&content).map(|()| content);
        };
        let folder = TempDir::new_in(scratch).at(scratch)?;
        let (again, content) = self.reread(stale, entry.id, folder.path())?;
        if again.checksums[CONTENT] != entry.checksums[CONTENT] {
            // Another swarm made the spans file, and cut the text otherwise. Without that file the
            // mirror drops the segment, and takes it in afresh.
            files::remove(&segment.paths[SPANS]).at(&segment.paths[SPANS])?;
            return Err(segment.fault(SPANS));
        }
        Ok(content.into())
    }

    fn fetch(&self, file: &Wanted) -> Result<Bytes> {
        (self.fetcher.fetch)(file).map_err(Error::Unfetched)
    }
}
