//! A store whose segments are copies of other stores', which it follows by their manifests.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::At;
use crate::segment::{self, Entry, Segment};
use crate::{Error, Manifest, Part, Result, Seq, Snapshot, Store, files, lane};

/// A store that is mirrored, or once was.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Origin {
    name: String,
    /// After the last record that was ever mirrored from it.
    end: Seq,
    purges: u64,
}

/// A file that a mirror needs from another store.
pub struct Wanted {
    pub origin: String,
    /// Its path within that store.
    pub name: String,
    path: PathBuf,
    checksum: u32,
}

impl Wanted {
    pub fn is_saved(&self) -> bool {
        self.path.exists()
    }

    pub fn save(&self, contents: &[u8]) -> Result<()> {
        if crc32fast::hash(contents) != self.checksum {
            return Err(Error::DamagedCopy(format!("{}/{}", self.origin, self.name)));
        }
        let made = self.path.parent().map_or(Ok(()), files::create_folder);
        made.and_then(|()| files::replace(&self.path, contents)).at(&self.path)
    }
}

/// The step from what a mirror holds to what it should.
pub struct Change {
    next: Manifest,
    segments: Vec<Arc<Segment>>,
    /// The records that go, in order.
    pub removed: Vec<Seq>,
    /// Whether records come that a [`Bookmark`](crate::Bookmark) may already have passed.
    pub reaches_back: bool,
}

impl Manifest {
    /// The files of a mirror's segments, to be saved in `folder`.
    pub fn wanted(&self, folder: &Path, with_content: bool) -> Result<Vec<Wanted>> {
        let mut wanted = Vec::new();
        for entry in &self.segments {
            let lane = lane::of(entry.id);
            let origin = lane.checked_sub(1).and_then(|at| self.origins.get(at));
            let origin = &origin.ok_or(Error::NoMirror)?.name;
            let names = segment::names(entry.id - lane::start(lane));
            let all = itertools::izip!(names, segment::paths(folder, entry.id), entry.checksums);
            wanted.extend(all.take(1 + usize::from(with_content)).map(|(name, path, checksum)| {
                Wanted { origin: origin.clone(), name, path, checksum }
            }));
        }
        Ok(wanted)
    }

    /// Reads the segments whose files were saved in `folder`.
    pub fn snapshot(&self, folder: &Path) -> Snapshot {
        let segments = self.segments.iter().map(|entry| Segment::listed(folder, entry.clone()));
        Snapshot::new(segments.map(Part::from).collect(), self.log_start, self.epoch)
    }

    pub(crate) fn purges_followed(&self) -> u64 {
        self.origins.iter().map(|origin| origin.purges).sum()
    }

    fn with_segments(&self, segments: Vec<Entry>) -> Self {
        Self { segments, origins: self.origins.clone(), ..*self }
    }
}

impl Entry {
    fn in_lane(&self, lane: usize) -> Self {
        let [id, start, end] = [self.id, self.start, self.end].map(|it| lane::start(lane) + it);
        Self { id, start, end, ..self.clone() }
    }
}

impl Store {
    /// The manifest with which this store would mirror those named, and what of it is lacking.
    pub fn mirror_of<'a>(
        &self,
        stores: impl Iterator<Item = (&'a str, &'a Manifest)>,
    ) -> (Manifest, Manifest) {
        let held = self.manifest.lock();
        let mut next = held.with_segments(Vec::new());
        let held = HashMap::from_iter(held.segments.iter().map(|entry| (entry.id, entry)));
        for (name, theirs) in stores {
            let in_lane = |place| theirs.segments.iter().map(move |entry| entry.in_lane(place + 1));
            // A store that has gone back in time uses its numbers again, and so needs a new lane.
            let is_as_held = |entry: Entry| held.get(&entry.id).is_none_or(|old| **old == entry);
            let known = next.origins.iter().rposition(|origin| origin.name == name);
            let place =
                known.filter(|place| in_lane(*place).all(is_as_held)).unwrap_or_else(|| {
                    next.origins.push(Origin { name: name.into(), ..Origin::default() });
                    next.origins.len() - 1
                });
            let origin = &mut next.origins[place];
            origin.end = origin.end.max(lane::start(place + 1) + theirs.log_start);
            origin.purges = origin.purges.max(theirs.purges);
            next.segments.extend(in_lane(place));
        }
        next.segments.sort_by_key(|entry| entry.start);
        let lacking = next.segments.iter().filter(|entry| !held.contains_key(&entry.id));
        let lacking = next.with_segments(lacking.cloned().collect());
        (next, lacking)
    }

    /// Takes the lacking files from `incoming`, and works out what changes. Nothing, if all stays.
    pub fn prepare(&self, next: Manifest, incoming: &Path) -> Result<Option<Change>> {
        let held = self.manifest.lock();
        if (&held.segments, &held.origins) == (&next.segments, &next.origins) {
            return Ok(None);
        }
        let old = self.state.lock().segments.clone();
        let mut going = HashMap::from_iter(old.into_iter().map(|old| (old.entry.id, old)));
        let seen_end = |seq| held.origins.get(lane::of(seq) - 1).map_or(0, |origin| origin.end);
        let (mut segments, mut seen_again) = (Vec::new(), Vec::new());
        for entry in &next.segments {
            if let Some(kept) = going.remove(&entry.id) {
                segments.push(kept);
                continue;
            }
            let new = Segment::listed(&self.folder, entry.clone());
            for (from, to) in segment::paths(incoming, entry.id).iter().zip(&new.paths) {
                fs::rename(from, to).and_then(|()| files::sync_name(to)).at(to)?;
            }
            if entry.start < seen_end(entry.start) {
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
        let reaches_back = leaving - removed.len() < seen_again.len();
        Ok(Some(Change { next, segments, removed, reaches_back }))
    }

    pub fn apply(&self, change: &Change) -> Result<()> {
        let mut manifest = self.manifest.lock();
        let epoch = manifest.epoch + u64::from(change.reaches_back || !change.removed.is_empty());
        let next = Manifest { epoch, ..change.next.clone() };
        next.commit(&self.folder)?;
        *manifest = next;

        let kept = HashSet::from_iter(manifest.segments.iter().map(|entry| entry.id));
        let mut state = self.state.lock();
        state.epoch = epoch;
        let old = std::mem::replace(&mut state.segments, change.segments.clone());
        old.iter().filter(|old| !kept.contains(&old.entry.id)).for_each(|old| old.retire());
        Ok(())
    }

    /// Whether a mirrored store has purged since the last [`note_purge`](Self::note_purge) here.
    pub fn owes_purge(&self) -> bool {
        let manifest = self.manifest.lock();
        manifest.purges < manifest.purges_followed()
    }

    /// The manifest of just these parts of a mirror, by which another machine can read them.
    pub fn excerpt<'a>(&self, parts: impl IntoIterator<Item = &'a Part>) -> Result<Manifest> {
        let mirrored = |part: &Part| {
            let entry = part.segment().map(|segment| segment.entry.clone());
            entry.filter(|entry| lane::of(entry.id) > 0).ok_or(Error::NoMirror)
        };
        let entries = parts.into_iter().map(mirrored).try_collect()?;
        Ok(self.manifest.lock().with_segments(entries))
    }

    /// The manifest, with a snapshot that keeps its files from being deleted.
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
