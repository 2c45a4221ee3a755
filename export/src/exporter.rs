//! A store's exports, on request and continuously.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use swarm_model::time::{self, HOUR, Nanos, now};
use swarm_query::Reader;
use tokio::task::block_in_place;

use crate::deliver::deliver;
use crate::gather::{Gatherer, Load};
use crate::ledger::Ledger;
use crate::{Failure, Job, Result, Step, Tally, TargetStatus, backoff};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

/// There is one to a store, in the process that has it open.
pub struct Exporter {
    folder: PathBuf,
    reader: Reader,
    lanes: parking_lot::Mutex<HashMap<String, Arc<tokio::sync::Mutex<Lane>>>>,
}

/// Whoever holds a target's lane is its only sender.
#[derive(Default)]
struct Lane {
    watched_since: Option<Nanos>,
}

impl Exporter {
    pub fn new(folder: &Path, reader: Reader) -> Self {
        Self { folder: folder.to_owned(), reader, lanes: Default::default() }
    }

    /// Sends the next few trees. It can be cancelled at any point, and made again.
    pub async fn step(&self, job: &Job) -> Result<Step> {
        let lane = self.lane(job).lock_owned().await;
        let (mut ledger, load) = block_in_place(|| self.gather(job, lane.watched_since))?;
        match load.step.failure {
            None => deliver(load, &job.target, &mut ledger).await,
            Some(_) => Ok(load.step),
        }
    }

    /// Sends each tree as it settles, for ever.
    pub async fn watch(&self, mut job: Job) {
        self.lane(&job).lock().await.watched_since = Some(now());
        let target = job.target.name();
        let (mut pauses, mut last_error, mut revisited) = (backoff(), None, 0);
        loop {
            job.revisits = now() - revisited > HOUR;
            let error = match self.pass(job.clone()).await {
                Ok(failure) => failure.map(|failure| failure.message),
                Err(error) => Some(error.to_string()),
            };
            let pause = match &error {
                Some(_) => pauses.next(),
                None => {
                    pauses = backoff();
                    revisited = if job.revisits { now() } else { revisited };
                    None
                }
            };
            match (&error, &last_error) {
                (Some(cause), None) => {
                    tracing::warn!(%cause, "cannot export to {target}; trying on")
                }
                (None, Some(_)) => tracing::info!("exporting to {target} again"),
                _ => {}
            }
            last_error = error;
            tokio::time::sleep(pause.unwrap_or(WATCH_INTERVAL)).await;
        }
    }

    /// Brings each target's ledger up to date with the store. Call it before retention deletes, so
    /// that what goes unsent is counted, and afterwards, so that the ledger shrinks. This blocks.
    pub fn catch_up(&self) -> Result<()> {
        for name in Ledger::targets(&self.folder)? {
            Ledger::open(&self.folder, &name)?.catch_up(|| self.reader.view(), now())?;
        }
        Ok(())
    }

    /// Each target that was ever sent to. This blocks.
    pub fn status(&self) -> Result<Vec<TargetStatus>> {
        let status = |name: &String| {
            let ledger = Ledger::open(&self.folder, name)?;
            // A full disk must not hide the status.
            if let Err(cause) = ledger.catch_up(|| self.reader.view(), now()) {
                tracing::warn!(%cause, "the backlog of {name} may be out of date");
            }
            ledger.status()
        };
        Ledger::targets(&self.folder)?.iter().map(status).collect()
    }

    async fn pass(&self, mut job: Job) -> Result<Option<Failure>> {
        let mut all = Tally::default();
        let failure = loop {
            let Step { tally, next, failure, .. } = self.step(&job).await?;
            all.add(tally);
            match next.filter(|_| failure.is_none()) {
                Some(next) => job.after = next,
                None => break failure,
            }
        };
        let Tally { trees_set_aside, spans_bare, spans_dropped, .. } = all;
        if !trees_set_aside.is_empty() || spans_bare + spans_dropped > 0 {
            let target = job.target.name();
            tracing::warn!(?trees_set_aside, spans_bare, spans_dropped, "not all went to {target}");
        }
        Ok(failure)
    }

    fn lane(&self, job: &Job) -> Arc<tokio::sync::Mutex<Lane>> {
        self.lanes.lock().entry(job.target.name()).or_default().clone()
    }

    fn gather(&self, job: &Job, watched_since: Option<Nanos>) -> Result<(Ledger, Load)> {
        let only_tree = job.tree.as_ref().map(|id| self.reader.tree_id(id)).transpose()?;
        let open = if job.is_dry_run { Ledger::scratch } else { Ledger::open };
        let (ledger, now) = (open(&self.folder, &job.target.name())?, now());
        if job.starts_over {
            ledger.start_over()?;
        }
        let view = ledger.catch_up(|| self.reader.view(), now)?;
        let not_before = ledger.not_before()?;
        if not_before > now && !job.is_dry_run {
            let failure = Some(Failure {
                message: format!("it asked for no request before {}", time::instant(not_before)),
                is_transient: true,
                retry_after: Duration::from_nanos(not_before.abs_diff(now)),
            });
            let mut load = Load::default();
            load.step.failure = failure;
            return Ok((ledger, load));
        }
        let load =
            Gatherer { job, only_tree, view, ledger: &ledger, watched_since, now }.gather()?;
        Ok((ledger, load))
    }
}
