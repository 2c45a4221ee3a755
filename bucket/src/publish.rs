//! Keeps a collector's part of the bucket the same as its store.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use swarm_store::{MANIFEST_FILE, Manifest, Part, Snapshot, files};
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    Bucket, CollectorStatus, Error, Result, STATUS_FILE, TRANSFERS, blocking, new_name, path_of,
};

/// A file that compaction replaced stays at least this long, for those who are reading it.
const GRACE: Duration = Duration::from_secs(5 * 60);

const RECORD_PREFIX: &str = "shared-";

pub struct Publisher {
    bucket: Bucket,
    path: PathBuf,
    record: Record,
    known: Known,
}

/// What a collector must remember of a shared store.
#[derive(Serialize, Deserialize)]
struct Record {
    name: String,
    /// Of the manifest that it last saw there, and of the one that it then sent.
    digests: [u64; 2],
    purges_done: BTreeSet<String>,
}

/// What the bucket is known to hold. Nothing is, at a start or after a failure.
#[derive(Default)]
struct Known {
    manifest: Manifest,
    status: Option<CollectorStatus>,
    sizes: HashMap<Path, u64>,
    last_sweep: Option<Sweep>,
}

struct Sweep {
    time: Instant,
    /// The unlisted files that it left for the next.
    spared: HashSet<Path>,
}

impl Known {
    fn is_sweep_due(&self) -> bool {
        self.last_sweep.as_ref().is_none_or(|sweep| sweep.time.elapsed() > GRACE)
    }
}

impl Publisher {
    /// `store` is the collector's own folder.
    pub fn new(bucket: Bucket, store: &std::path::Path) -> Result<Self> {
        let path = store.join(format!("{RECORD_PREFIX}{}.json", bucket.address.digest()));
        let json = files::read_if_present(&path).map_err(at(&path))?;
        // To lose it costs only a new name, and a second copy in the bucket.
        let record = json.and_then(|json| serde_json::from_slice(&json).ok());
        let new =
            || Record { name: collector_name(), digests: [0; 2], purges_done: BTreeSet::new() };
        Ok(Self { bucket, path, record: record.unwrap_or_else(new), known: Known::default() })
    }

    /// Whether it has ever reached this shared store.
    pub fn has_joined(&self) -> bool {
        self.path.exists()
    }

    pub fn name(&self) -> &str {
        &self.record.name
    }

    pub async fn purges_due(&mut self) -> Result<Vec<String>> {
        let mut names = self.bucket.purge_names().await?;
        self.record.purges_done.retain(|name| names.contains(name));
        names.retain(|name| !self.record.purges_done.contains(name));
        Ok(names)
    }

    pub fn note_purges_done(&mut self, names: Vec<String>) -> Result<()> {
        self.record.purges_done.extend(names);
        self.save()
    }

    /// Once this returns, the bucket has every segment that the manifest lists.
    pub async fn publish(&mut self, manifest: Manifest, snapshot: &Snapshot) -> Result<()> {
        if self.known.manifest == manifest && !self.known.is_sweep_due() {
            return Ok(());
        }
        let (mut known, json) = (std::mem::take(&mut self.known), manifest.to_json()?);
        // Deleted spans get no grace.
        if !self.claim(xxh3_64(&json)).await? || known.manifest.epoch != manifest.epoch {
            known = Known::default();
        }
        let is_sweep_due = known.is_sweep_due();
        if is_sweep_due {
            let objects = self.bucket.list(&self.path_of("")).await?;
            known.sizes = objects.into_iter().map(|it| (it.location, it.size)).collect();
        }
        self.upload(snapshot, &mut known.sizes).await?;
        self.bucket.put(&self.path_of(MANIFEST_FILE), json).await?;
        if is_sweep_due {
            known.last_sweep = Some(self.sweep(&manifest, snapshot, &known).await?);
        }
        self.known = Known { manifest, ..known };
        Ok(())
    }

    /// Call it after [`publish`](Self::publish), since it confirms the purges done so far.
    pub async fn publish_status(&mut self, settings: serde_json::Value) -> Result<()> {
        let status = CollectorStatus { settings, purges_done: self.record.purges_done.clone() };
        if self.known.status.as_ref() != Some(&status) {
            let json = serde_json::to_vec(&status).map_err(swarm_store::Error::from)?;
            self.bucket.put(&self.path_of(STATUS_FILE), json).await?;
            self.known.status = Some(status);
        }
        Ok(())
    }

    /// Makes sure that the name is this collector's alone, and records the manifest to come.
    /// Returns whether the bucket has a manifest that it sent.
    async fn claim(&mut self, next: u64) -> Result<bool> {
        let found = self.bucket.get(&self.path_of(MANIFEST_FILE)).await?;
        if found.is_none() {
            self.bucket.masking_key().await?;
        }
        let is_damaged = |json: &[u8]| {
            matches!(Manifest::parse(json, &self.path), Err(swarm_store::Error::Unreadable { .. }))
        };
        let found = found.filter(|json| !is_damaged(json)).map(|json| xxh3_64(&json));
        let own = found.filter(|digest| self.record.digests.contains(digest));
        if own != found {
            // It may hold spans that this folder lacks, if that was restored or copied.
            tracing::warn!(
                old_name = self.name(),
                "the shared store holds another state of this collector; publishing under a new name"
            );
            self.record.name = collector_name();
        }
        self.record.digests = [own.unwrap_or(next), next];
        self.save()?;
        Ok(own.is_some())
    }

    /// Sends the segments that are not there whole.
    async fn upload(&self, snapshot: &Snapshot, sizes: &mut HashMap<Path, u64>) -> Result<()> {
        let is_there = |part: &Part| {
            let held = self.paths_of(part).filter_map(|path| sizes.get(&path));
            held.sum::<u64>() == part.disk_bytes()
        };
        let lacking = Vec::from_iter(snapshot.parts().iter().filter(|it| !is_there(it)).cloned());
        let send = |part: Part| async move {
            let (paths, mut sent) = (Vec::from_iter(self.paths_of(&part)), Vec::new());
            for (path, contents) in
                paths.into_iter().zip(blocking(move || part.file_contents()).await?)
            {
                let size = contents.len() as u64;
                self.bucket.put(&path, contents).await?;
                sent.push((path, size));
            }
            Ok::<_, Error>(sent)
        };
        sizes.extend(stream::iter(lacking).map(send).buffered(TRANSFERS).try_concat().await?);
        Ok(())
    }

    /// Deletes the unlisted files that the last sweep spared; or all, if there was none.
    async fn sweep(
        &self,
        manifest: &Manifest,
        snapshot: &Snapshot,
        known: &Known,
    ) -> Result<Sweep> {
        let mut listed =
            HashSet::from_iter(snapshot.parts().iter().flat_map(|it| self.paths_of(it)));
        listed.extend([MANIFEST_FILE, STATUS_FILE].map(|name| self.path_of(name)));
        // What is damaged or missing here may be the last good copy there.
        listed.extend(manifest.lost_files().map(|name| self.path_of(&name)));
        let is_set_aside = |path: &Path| {
            let name = PathBuf::from_iter(path.as_ref().split('/').skip(2));
            self.path.with_file_name(files::DAMAGED).join(name).exists()
        };
        let unlisted = known
            .sizes
            .keys()
            .filter(|path| !listed.contains(path) && !is_set_aside(path))
            .cloned();
        let is_doomed =
            |path: &Path| known.last_sweep.as_ref().is_none_or(|it| it.spared.contains(path));
        let (doomed, spared): (HashSet<_>, _) = unlisted.partition(is_doomed);
        self.bucket.delete(doomed).await?;
        Ok(Sweep { time: Instant::now(), spared })
    }

    fn path_of(&self, name: &str) -> Path {
        path_of(self.name(), name)
    }

    fn paths_of(&self, part: &Part) -> impl Iterator<Item = Path> + use<'_> {
        part.file_names().into_iter().flatten().map(|name| self.path_of(&name))
    }

    fn save(&self) -> Result<()> {
        let json = serde_json::to_vec(&self.record).map_err(swarm_store::Error::from)?;
        files::replace(&self.path, &json).map_err(at(&self.path))
    }
}

/// Whether the store in this folder has ever published to a shared one.
pub fn has_published(store: &std::path::Path) -> bool {
    let mut files = std::fs::read_dir(store).into_iter().flatten().flatten();
    files.any(|file| is_publisher_record(&file.file_name().to_string_lossy()))
}

/// Whether a file in a store's folder is one that gives it its name in a shared store.
pub fn is_publisher_record(file_name: &str) -> bool {
    file_name.starts_with(RECORD_PREFIX)
}

/// It starts with the host's name, where that is known, so that a person can tell which it is.
fn collector_name() -> String {
    let host = std::fs::read_to_string("/etc/hostname").unwrap_or_default();
    let host = host.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '-').next();
    format!("{}-{}", host.filter(|host| !host.is_empty()).unwrap_or("host"), new_name())
}

fn at(path: &std::path::Path) -> impl FnOnce(std::io::Error) -> Error {
    |cause| swarm_store::Error::Io { path: path.to_owned(), cause }.into()
}
