//! A store whose segments are copies of other stores', which it follows by their manifests.
//!
//! It keeps their spans files, which say what changed even once the other store has deleted them.
//! Their content files it only caches.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::error::At;
use crate::manifest::{Entry, MirroredStore, raise};
use crate::rewrite::{self, Edit};
use crate::segment::fetch::{Fetch, Fetcher, Origin};
use crate::segment::{self, SPANS, Segment};
use crate::{Error, Manifest, Part, Result, Seq, Snapshot, Store, files, slot};

/// What a store needs to be a mirror.
pub(crate) struct Following {
    fetcher: Arc<Fetcher>,
    /// The stale segments that a failed [`Store::prepare`] had read again, by their published ids.
    /// Among many, one is likely to be replaced before its turn, and that must not undo the rest.
    reread: Mutex<HashMap<u64, Entry>>,
}

/// A file that a mirror needs from another store.
pub struct Wanted {
    /// The name of the store that has it.
    pub store: String,
    /// Its path within that store.
    pub name: String,
    path: PathBuf,
    checksum: u32,
}

impl Wanted {
    /// Both files of a published segment, to be saved in `folder`.
    pub(crate) fn of(store: &str, entry: &Entry, folder: &Path) -> [Self; 2] {
        let names = segment::names(entry.id - slot::start(slot::of(entry.id)));
        let paths = segment::paths(folder, entry.id);
        std::array::from_fn(|file| Self {
            store: store.into(),
            name: names[file].clone(),
            path: paths[file].clone(),
            checksum: entry.checksums[file],
        })
    }

    pub fn is_saved(&self) -> bool {
        self.path.exists()
    }

    pub(crate) fn check(&self, contents: &[u8]) -> Result<()> {
        if crc32fast::hash(contents) != self.checksum {
            return Err(Error::DamagedCopy(format!("{}/{}", self.store, self.name)));
        }
        Ok(())
    }

    pub fn save(&self, contents: &[u8]) -> Result<()> {
        self.check(contents)?;
        let made = self.path.parent().map_or(Ok(()), files::create_folder);
        made.and_then(|()| files::replace(&self.path, contents)).at(&self.path)
    }
}

/// The step from what a mirror holds to what it should.
pub struct Change {
    mirrored: Vec<MirroredStore>,
    segments: Vec<Arc<Segment>>,
    /// The records that go, in order.
    pub removed: Vec<Seq>,
    /// Whether records come, or are altered, that a [`Bookmark`](crate::Bookmark) may already have passed.
    pub reaches_back: bool,
}

impl Manifest {
    /// The files of a mirror's segments, to be saved in `folder`.
    pub fn wanted(&self, folder: &Path, with_content: bool) -> Result<Vec<Wanted>> {
        let mut wanted = Vec::new();
        for entry in &self.segments {
            let both = Wanted::of(self.publisher_of(entry)?, entry, folder);
            wanted.extend(both.into_iter().take(1 + usize::from(with_content)));
        }
        Ok(wanted)
    }

    /// Whether any segment must be read again, which takes its content.
    pub fn has_stale_segments(&self) -> bool {
        self.segments.iter().any(Entry::is_stale)
    }

    /// The name of the store from which a mirror has a segment.
    fn publisher_of(&self, entry: &Entry) -> Result<&str> {
        let index = slot::of(entry.seqs.start).checked_sub(1);
        Ok(&index.and_then(|at| self.mirrored.get(at)).ok_or(Error::NoMirror)?.name)
    }

    /// Reads the segments whose files were saved in `folder`.
    pub fn snapshot(&self, folder: &Path) -> Result<Snapshot> {
        let part = |entry: &Entry| {
            let segment = Segment::listed(folder, entry.clone());
            match entry.is_stale() {
                true => rewrite::records_of(&[segment], &Edit::None).map(Part::from),
                false => Ok(segment.into()),
            }
        };
        let parts = self.segments.iter().map(part).try_collect()?;
        Ok(Snapshot::new(parts, self.log_start, self.epoch))
    }

    pub(crate) fn purges_followed(&self) -> u64 {
        self.mirrored.iter().map(|store| store.purges).sum()
    }

    fn with_segments(&self, segments: Vec<Entry>) -> Self {
        Self { segments, mirrored: self.mirrored.clone(), losses: Vec::new(), ..*self }
    }
}

impl Entry {
    fn in_slot(&self, slot: usize) -> Self {
        let base = slot::start(slot);
        let seqs = base + self.seqs.start..base + self.seqs.end;
        Self { id: base + self.id, seqs, ..self.clone() }
    }
}

impl Store {
    /// Makes this a mirror, which gets content files by `fetch` and keeps at most `cache_bytes` of
    /// them. It may lack segments until the next [`apply`](Self::apply).
    pub fn follow(&mut self, fetch: Fetch, cache_bytes: u64) -> Result<()> {
        let fetcher = Fetcher::new(&self.folder, fetch, cache_bytes, self.options.reserve_bytes)?;
        self.following = Some(Following { fetcher: fetcher.into(), reread: Mutex::default() });
        // Those that another version took in are taken in afresh, since their content may be gone.
        let (stale, current): (Vec<_>, Vec<_>) =
            self.segments().into_iter().partition(|segment| segment.entry.is_stale());
        let manifest = self.manifest.lock().clone();
        let current = current.iter().map(|it| self.mirrored_segment(&it.entry, &manifest));
        let current: Vec<_> = current.try_collect()?;
        self.commit(|manifest, segments| {
            *segments = current;
            if !stale.is_empty() {
                raise(&mut manifest.epoch);
            }
        })?;
        stale.iter().try_for_each(|segment| segment.delete())
    }

    /// The manifest with which this store would mirror those named, and what of it is lacking.
    pub fn mirror_of<'a>(
        &self,
        stores: impl Iterator<Item = (&'a str, &'a Manifest)>,
    ) -> (Manifest, Manifest) {
        let held = self.manifest.lock();
        let mut next = held.with_segments(Vec::new());
        let held = held.segments.iter().map(Entry::as_published);
        let held = HashMap::from_iter(held.map(|entry| (entry.id, entry)));
        for (name, theirs) in stores {
            let in_slot = |index| theirs.segments.iter().map(move |entry| entry.in_slot(index + 1));
            // A store that has gone back in time uses its numbers again, and so needs a new slot.
            let is_as_held = |entry: Entry| held.get(&entry.id).is_none_or(|old| **old == entry);
            let known = next.mirrored.iter().rposition(|store| store.name == name);
            let index =
                known.filter(|index| in_slot(*index).all(is_as_held)).unwrap_or_else(|| {
                    next.mirrored.push(MirroredStore { name: name.into(), ..Default::default() });
                    next.mirrored.len() - 1
                });
            let store = &mut next.mirrored[index];
            store.end = store.end.max(slot::start(index + 1) + theirs.log_start);
            store.purges = store.purges.max(theirs.purges);
            store.redactions = store.redactions.max(theirs.redactions);
            next.segments.extend(in_slot(index));
        }
        next.segments.sort_by_key(|entry| entry.seqs.start);
        let lacking = next.segments.iter().filter(|entry| !held.contains_key(&entry.id));
        let lacking = next.with_segments(lacking.cloned().collect());
        (next, lacking)
    }

    /// Takes the lacking spans files from `incoming`, and works out what changes. Nothing, if all stays.
    pub fn prepare(&self, next: Manifest, incoming: &Path) -> Result<Option<Change>> {
        let (old, known) = (self.segments(), self.manifest.lock().mirrored.clone());
        let published = old.iter().map(|segment| segment.entry.as_published());
        if published.eq(&next.segments) && known == next.mirrored {
            return Ok(None);
        }
        let mut going =
            HashMap::from_iter(old.into_iter().map(|old| (old.entry.as_published().id, old)));
        let lacking = next.segments.iter().filter(|entry| !going.contains_key(&entry.id));
        let reread = self.reread_stale(lacking, &next, incoming)?;
        let seen_end = |seq| known.get(slot::of(seq) - 1).map_or(0, |store| store.end);
        let (mut segments, mut seen_again) = (Vec::new(), Vec::new());
        for entry in &next.segments {
            if let Some(kept) = going.remove(&entry.id) {
                segments.push(kept);
                continue;
            }
            let current = reread.get(&entry.id).filter(|_| entry.is_stale()).unwrap_or(entry);
            let new = self.take_in(current, &next, incoming)?;
            if entry.seqs.start < seen_end(entry.seqs.start) {
                seen_again.extend(new.seqs()?.into_iter().filter(|seq| *seq < seen_end(*seq)));
            }
            segments.push(new);
        }
        // Compaction moves records from one segment to another, which removes none.
        let mut removed: Vec<_> =
            going.values().map(|old| old.seqs()).flatten_ok().try_collect()?;
        let leaving = removed.len();
        removed.retain(|seq| seen_again.binary_search(seq).is_err());
        removed.sort_unstable();
        let is_redacted =
            known.iter().zip(&next.mirrored).any(|(was, is)| was.redactions != is.redactions);
        let reaches_back = is_redacted || leaving - removed.len() < seen_again.len();
        Ok(Some(Change { mirrored: next.mirrored, segments, removed, reaches_back }))
    }

    /// Reads again the new segments that another version wrote, and returns what became of each.
    fn reread_stale<'a>(
        &self,
        lacking: impl Iterator<Item = &'a Entry>,
        next: &Manifest,
        incoming: &Path,
    ) -> Result<HashMap<u64, Entry>> {
        let mut done = self.following()?.reread.lock();
        for stale in lacking.filter(|entry| entry.is_stale()) {
            if done.get(&stale.id).is_none_or(|entry| entry.as_published() != stale) {
                let origin = self.origin_of(stale, next)?;
                done.insert(stale.id, origin.reread(stale, self.new_segment_id(), incoming)?.0);
            }
        }
        Ok(std::mem::take(&mut *done))
    }

    /// Moves a downloaded spans file into the store.
    fn take_in(&self, entry: &Entry, next: &Manifest, incoming: &Path) -> Result<Arc<Segment>> {
        let segment = self.mirrored_segment(entry, next)?;
        let (from, to) = (&segment::paths(incoming, entry.id)[SPANS], &segment.paths[SPANS]);
        fs::rename(from, to).and_then(|()| files::sync_name(to)).at(to)?;
        Ok(segment)
    }

    fn mirrored_segment(&self, entry: &Entry, manifest: &Manifest) -> Result<Arc<Segment>> {
        let origin = self.origin_of(entry, manifest)?;
        Ok(Segment::with_origin(&self.folder, entry.clone(), Some(origin)))
    }

    fn origin_of(&self, entry: &Entry, manifest: &Manifest) -> Result<Origin> {
        Ok(Origin::new(manifest.publisher_of(entry)?, &self.following()?.fetcher))
    }

    fn following(&self) -> Result<&Following> {
        self.following.as_ref().ok_or(Error::NoMirror)
    }

    pub fn apply(&self, change: &Change) -> Result<()> {
        let old = self.commit(|manifest, segments| {
            manifest.mirrored.clone_from(&change.mirrored);
            if change.reaches_back || !change.removed.is_empty() {
                raise(&mut manifest.epoch);
            }
            std::mem::replace(segments, change.segments.clone())
        })?;
        let kept = HashSet::from_iter(change.segments.iter().map(|segment| segment.entry.id));
        old.iter().filter(|old| !kept.contains(&old.entry.id)).try_for_each(|old| old.delete())
    }

    /// Whether a mirrored store has purged since the last [`note_purge`](Self::note_purge) here.
    pub fn owes_purge(&self) -> bool {
        let manifest = self.manifest.lock();
        manifest.purges < manifest.purges_followed()
    }

    /// The manifest of just these parts of a mirror, by which another machine can read them.
    pub fn excerpt<'a>(&self, parts: impl IntoIterator<Item = &'a Part>) -> Result<Manifest> {
        let mirrored = |part: &Part| {
            let entry = part.segment().map(|segment| segment.entry.as_published().clone());
            entry.filter(|entry| slot::of(entry.id) > 0).ok_or(Error::NoMirror)
        };
        let entries = parts.into_iter().map(mirrored).try_collect()?;
        Ok(self.manifest.lock().with_segments(entries))
    }

    /// The manifest, with a snapshot from which its files can be read even once they are replaced.
    pub fn committed(&self) -> (Manifest, Snapshot) {
        let manifest = self.manifest.lock();
        (manifest.clone(), self.snapshot())
    }
}

impl Part {
    /// The paths of its files within the store. There are none while it is in memory.
    pub fn file_names(&self) -> Option<[String; 2]> {
        Some(segment::names(self.segment()?.entry.id))
    }

    /// What those files hold, once checked.
    pub fn file_contents(&self) -> Result<Vec<Vec<u8>>> {
        self.segment().map_or(Ok(Vec::new()), Segment::contents)
    }
}
