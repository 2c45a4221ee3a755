//! One view of every collector's spans: a mirror of their segments, stitched like any store.

use std::fs;
use std::time::{Duration, Instant};

use swarm_bucket::{Bucket, Member, Roster};
use swarm_collector::Purge;
use swarm_dashboards::saved;
use swarm_model::error::{ErrorKind, Problem};
use swarm_store::{Fetch, files};
use tokio::runtime::Handle;
use tokio::sync::Mutex;

use super::retrying::while_files_go;
use super::{TeamSettings, purging};
use crate::node::Node;
use crate::{Error, Location, Result, blocking};

const SETTINGS_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Viewing {
    pub(super) bucket: Bucket,
    /// Held while the mirror changes.
    roster: Mutex<Roster>,
    own_settings: TeamSettings,
    /// Its own, with those that the collectors had published when it began.
    pub settings: TeamSettings,
    /// When the collectors' settings were last looked at, and how they then differed from these.
    differences: parking_lot::Mutex<(Instant, Vec<String>)>,
}

impl Viewing {
    pub async fn begin(
        bucket: Bucket,
        location: &Location,
        own_settings: TeamSettings,
    ) -> Result<Self> {
        // The user's saved queries serve for each of their views.
        let link = saved::folder(&location.folder());
        if !link.is_symlink() {
            std::os::unix::fs::symlink(saved::folder("../..".as_ref()), &link)
                .map_err(Error::file(link))?;
        }
        let (settings, differences) =
            own_settings.clone().with_published(&bucket.statuses().await?);
        differences.iter().for_each(|difference| tracing::warn!("{difference}"));
        let differences = (Instant::now(), differences).into();
        Ok(Self { bucket, roster: Mutex::default(), own_settings, settings, differences })
    }

    /// How its store gets text. Call it within the runtime.
    pub fn fetch(&self) -> Fetch {
        self.bucket.fetch_on(Handle::current())
    }

    pub async fn refresh(&self, node: &Node) -> Result<()> {
        if self.differences.lock().0.elapsed() > SETTINGS_INTERVAL {
            self.compare_settings().await?;
        }
        while_files_go(&self.bucket, |_| self.follow(node)).await
    }

    /// Takes in what the collectors list now. What is done before a failure stays done.
    async fn follow(&self, node: &Node) -> Result<()> {
        let mut roster = self.roster.lock().await;
        self.bucket.refresh(&mut roster).await?;
        let (next, lacking) = node.index.store().mirror_of(roster.manifests());
        // It outlasts an interruption, so that a long first download goes on where it stopped.
        let incoming = node.folder().join("incoming");
        self.bucket.download(&lacking, &incoming, false).await?;
        let index = node.index.clone();
        blocking(move || {
            index.mirror(next, &incoming)?;
            files::if_present(fs::remove_dir_all(&incoming)).map_err(Error::file(incoming))?;
            // Stitching reads the new text, which is there now and may not be by the next read.
            index.view().map(drop).map_err(Error::from)
        })
        .await?;
        // Stitching leaves out a segment whose file it finds damaged, and no answer may lack one.
        if node.index.store().mirror_of(roster.manifests()).1.records() > 0 {
            let problem = Problem::new(ErrorKind::Storage, "a file of this view was damaged");
            return Err(problem.hint("try again; it will be fetched again").into());
        }
        Ok(())
    }

    pub async fn members(&self) -> Vec<Member> {
        self.roster.lock().await.members().collect()
    }

    /// Where the collectors' settings differ from one another, or from those in force here.
    pub fn differences(&self) -> Vec<String> {
        self.differences.lock().1.clone()
    }

    /// Has the collectors delete the spans, and waits until they have.
    pub async fn purge(&self, node: &Node, purge: Purge) -> Result<usize> {
        purging::purge(&self.bucket, node, purge).await
    }

    pub async fn beyond_purge(&self) -> Result<Vec<String>> {
        let statuses = self.bucket.statuses().await?;
        let silent = self.members().await.into_iter().filter(|it| !statuses.contains_key(&it.name));
        let unpublished = silent.map(|Member { name, .. }| {
            format!("whatever {name} has not published; it only imports, or runs an older swarm")
        });
        let mut places = Vec::from_iter(unpublished);
        for (name, manifest) in self.roster.lock().await.manifests() {
            let lost = manifest.lost_files();
            places
                .extend(lost.map(|file| format!("{file} of {name}, which has lost that segment")));
        }
        places.push("other readers' copies, until each is next used".into());
        Ok(places)
    }

    async fn compare_settings(&self) -> Result<()> {
        let statuses = self.bucket.statuses().await?;
        let (latest, mut differences) = self.own_settings.clone().with_published(&statuses);
        if serde_json::json!(latest) != serde_json::json!(self.settings) {
            differences.push(
                "the collectors' settings have changed; restart this view to use them".into(),
            );
        }
        let (checked, known) = &mut *self.differences.lock();
        differences.iter().filter(|it| !known.contains(it)).for_each(|it| tracing::warn!("{it}"));
        (*checked, *known) = (Instant::now(), differences);
        Ok(())
    }
}
