//! Reads what the collectors have published.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::mpsc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{GetOptions, ObjectMeta, ObjectStoreExt};
use serde::{Deserialize, Serialize};
use swarm_model::error::{ErrorKind, Problem};
use swarm_store::{Fetch, MANIFEST_FILE, Manifest, Wanted};
use tokio::runtime::Handle;

use crate::{
    Bucket, COLLECTORS, Error, Result, STATUS_FILE, TRANSFERS, blocking, path_of, promptly,
};

/// Each collector's manifest, as last seen.
#[derive(Default)]
pub struct Roster(BTreeMap<String, (ObjectMeta, Manifest)>);

/// A collector of a shared store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    pub records: u64,
    /// When it last published a change, in nanoseconds.
    pub published: i64,
}

/// What a collector says about itself. There is none for a folder that has only imported, or whose
/// collector still writes format 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CollectorStatus {
    /// Those of its settings that shape what a reader shows.
    pub settings: serde_json::Value,
    /// The orders that it has carried out. It has also published all that it had before each.
    pub purges_done: BTreeSet<String>,
}

impl Roster {
    pub fn manifests(&self) -> impl Iterator<Item = (&str, &Manifest)> {
        self.0.iter().map(|(name, (_, manifest))| (name.as_str(), manifest))
    }

    pub fn members(&self) -> impl Iterator<Item = Member> {
        self.0.iter().map(|(name, (object, manifest))| Member {
            name: name.clone(),
            records: manifest.records(),
            published: object.last_modified.timestamp_nanos_opt().unwrap_or_default(),
        })
    }
}

impl Bucket {
    /// Brings a roster up to date. Only the manifests that have changed are fetched.
    pub async fn refresh(&self, roster: &mut Roster) -> Result<()> {
        let names = self.collector_names().await?;
        let mut known = std::mem::take(&mut roster.0);
        let fetches = names.into_iter().map(|name| {
            let known = known.remove(&name);
            async move { Ok::<_, Error>(self.manifest(&name, known).await?.map(|it| (name, it))) }
        });
        let found: Vec<_> = stream::iter(fetches).buffered(4 * TRANSFERS).try_collect().await?;
        roster.0.extend(found.into_iter().flatten());
        Ok(())
    }

    /// By each collector's name.
    pub async fn statuses(&self) -> Result<BTreeMap<String, CollectorStatus>> {
        let fetch = |name: String| async move {
            let json = self.get(&path_of(&name, STATUS_FILE)).await?;
            // One that is damaged has confirmed nothing.
            Ok::<_, Error>(
                json.map(|json| (name, serde_json::from_slice(&json).unwrap_or_default())),
            )
        };
        let fetches = stream::iter(self.collector_names().await?).map(fetch);
        let found: Vec<_> = fetches.buffered(4 * TRANSFERS).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn collector_names(&self) -> Result<Vec<String>> {
        let listing = promptly(self.objects.list_with_delimiter(Some(&COLLECTORS.into()))).await;
        let folders = listing.map_err(|cause| self.failed(cause))?.common_prefixes;
        if folders.is_empty() {
            self.masking_key().await?;
        }
        Ok(folders.iter().filter_map(|folder| folder.filename()).map(String::from).collect())
    }

    /// Nothing, if the collector has yet to publish one.
    async fn manifest(
        &self,
        collector: &str,
        known: Option<(ObjectMeta, Manifest)>,
    ) -> Result<Option<(ObjectMeta, Manifest)>> {
        let tag = known.as_ref().and_then(|(object, _)| object.e_tag.clone());
        let fetch = async {
            let options = GetOptions::new().with_if_none_match(tag);
            let found =
                promptly(self.objects.get_opts(&path_of(collector, MANIFEST_FILE), options))
                    .await?;
            Ok((found.meta.clone(), found.bytes().await?))
        };
        let folder = format!("{}/{COLLECTORS}/{collector}", self.address);
        match fetch.await {
            Ok((object, json)) => Ok(Some((object, Manifest::parse(&json, folder.as_ref())?))),
            Err(object_store::Error::NotModified { .. }) => Ok(known),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(cause) => Err(self.failed(cause)),
        }
    }

    /// The collectors that still have any file of these segments of a mirror.
    pub async fn collectors_holding(&self, segments: &Manifest) -> Result<BTreeSet<String>> {
        let mut holders = BTreeSet::new();
        for file in segments.wanted(Path::new(""), true)? {
            if holders.contains(&file.store) {
                continue;
            }
            match promptly(self.objects.head(&path_of(&file.store, &file.name))).await {
                Ok(_) => _ = holders.insert(file.store),
                Err(object_store::Error::NotFound { .. }) => {}
                Err(cause) => return Err(self.failed(cause)),
            }
        }
        Ok(holders)
    }

    /// Saves the files of a mirror's segments in `folder`, apart from those already there.
    pub async fn download(
        &self,
        segments: &Manifest,
        folder: &Path,
        with_content: bool,
    ) -> Result<()> {
        let mut files = segments.wanted(folder, with_content)?;
        files.retain(|file| !file.is_saved());
        let download = |file: Wanted| async move {
            let contents = self.require(path_of(&file.store, &file.name)).await?;
            Ok(blocking(move || file.save(&contents)).await?)
        };
        stream::iter(files).map(Ok).try_for_each_concurrent(TRANSFERS, download).await
    }

    /// How a mirror gets a file in the middle of a read, on a thread that may block.
    pub fn fetch_on(&self, runtime: Handle) -> Fetch {
        let bucket = self.clone();
        Box::new(move |file| {
            let (bucket, path) = (bucket.clone(), path_of(&file.store, &file.name));
            // Unlike `block_on`, this ends without a panic if the runtime shuts down meanwhile.
            let (answer, answered) = mpsc::channel();
            runtime.spawn(async move { answer.send(bucket.require(path).await).is_ok() });
            let stopping = |_| Problem::new(ErrorKind::Unavailable, "swarm is stopping");
            answered.recv().map_err(stopping)?.map_err(|cause| Problem::of(&cause))
        })
    }

    /// How often a file of a manifest was found to be gone. If this rose while some work failed,
    /// a newer manifest is likely to help.
    pub fn files_missed(&self) -> u64 {
        self.files_missed.load(Ordering::Relaxed)
    }

    async fn require(&self, path: object_store::path::Path) -> Result<Bytes> {
        self.get(&path).await?.ok_or_else(|| {
            self.files_missed.fetch_add(1, Ordering::Relaxed);
            Error::Gone(path.to_string())
        })
    }
}
