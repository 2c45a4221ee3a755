//! A store's exports, on request and continuously.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::time::{self, HOUR, Nanos, now};
use swarm_query::Reader;
use tokio::task::block_in_place;

use crate::deliver::deliver;
use crate::gather::Gatherer;
use crate::ledger::{self, Ledger};
use crate::transport::Transport;
use crate::{Error, Failure, Job, Result, Step, Tally, TargetStatus, backoff, read_back};

const WATCH_INTERVAL: Duration = Duration::from_secs(2);

/// There is one to a store, in the process that has it open.
pub struct Exporter {
    folder: PathBuf,
    reader: Reader,
    /// Whoever holds a target's lock is its only sender.
    targets: parking_lot::Mutex<HashMap<String, Arc<tokio::sync::Mutex<TargetState>>>>,
}

#[derive(Default)]
struct TargetState {
    /// Since when it has been exported to continuously.
    watched_since: Option<Nanos>,
}

impl Exporter {
    pub fn new(folder: &Path, reader: Reader) -> Self {
        Self { folder: folder.to_owned(), reader, targets: Default::default() }
    }

    /// Sends the next few trees. It can be cancelled at any point, and made again.
    pub async fn step(&self, job: &Job) -> Result<Step> {
        let state = self.state_of(job).lock_owned().await;
        match self.try_step(job, state.watched_since).await {
            Err(Error::DamagedLedger) => {
                block_in_place(|| ledger::set_aside_if_damaged(&self.folder))?;
                self.try_step(job, state.watched_since).await
            }
            outcome => outcome,
        }
    }

    /// Sends each tree as it settles, for ever.
    pub async fn watch(&self, mut job: Job) {
        self.state_of(&job).lock().await.watched_since = Some(now());
        let target = job.target.name();
        let (mut pauses, mut last_error, mut revisited) = (backoff(), None, 0);
        loop {
            job.revisits = now() - revisited > HOUR;
            let error = match self.pass(job.clone()).await {
                Ok(failure) => failure.map(|failure| failure.to_string()),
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
        self.for_each_target(|ledger| ledger.catch_up(|| self.reader.view(), now()).map(drop))?;
        Ok(())
    }

    /// Each target that was ever sent to. This blocks.
    pub fn status(&self) -> Result<Vec<TargetStatus>> {
        // A full disk must not hide the status.
        if let Err(cause) = self.catch_up() {
            tracing::warn!(%cause, "the backlogs of the exports may be out of date");
        }
        self.for_each_target(Ledger::status)
    }

    fn for_each_target<T>(&self, work: impl Fn(&Ledger) -> Result<T>) -> Result<Vec<T>> {
        let all = || {
            let names = Ledger::targets(&self.folder)?;
            names.iter().map(|name| work(&Ledger::open(&self.folder, name)?)).collect()
        };
        match all() {
            Err(Error::DamagedLedger) => {
                ledger::set_aside_if_damaged(&self.folder).and_then(|()| all())
            }
            outcome => outcome,
        }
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
        let (Tally { trees_set_aside, spans_bare, spans_dropped, spans_lost, .. }, target) =
            (all, job.target.name());
        if !trees_set_aside.is_empty() || spans_bare + spans_dropped > 0 {
            tracing::warn!(?trees_set_aside, spans_bare, spans_dropped, "not all went to {target}");
        }
        if spans_lost > 0 {
            tracing::info!(spans_lost, "sending again what {target} took and did not store");
        }
        Ok(failure)
    }

    fn state_of(&self, job: &Job) -> Arc<tokio::sync::Mutex<TargetState>> {
        self.targets.lock().entry(job.target.name()).or_default().clone()
    }

    async fn try_step(&self, job: &Job, watched_since: Option<Nanos>) -> Result<Step> {
        let mut ledger = block_in_place(|| self.ledger_for(job))?;
        let (transport, mut tally) = (Transport::new(&job.target), Tally::default());
        let mut failure = None;
        if !job.is_dry_run {
            failure = block_in_place(|| ledger.not_before()).map(too_early)?;
        }
        if !job.is_dry_run && failure.is_none() {
            failure = read_back::confirm(&transport, &mut ledger, &mut tally).await?;
            block_in_place(|| failure.iter().try_for_each(|it| ledger.note_failure(it)))?;
        }
        let mut step = Step { failure, ..Step::default() };
        if step.failure.is_none() {
            let shipment = block_in_place(|| {
                let only_tree = job.tree.as_ref().map(|id| self.reader.tree_id(id)).transpose()?;
                let (reader, now) = (&self.reader, now());
                let view = ledger.catch_up(|| reader.view(), now)?;
                Gatherer { job, only_tree, view, ledger: &ledger, watched_since, now }.gather()
            })?;
            step = deliver(shipment, &transport, &mut ledger).await?;
        }
        step.tally.add(tally);
        block_in_place(|| {
            step.unconfirmed_since = ledger.unconfirmed_since()?.filter(|_| !job.is_dry_run);
            step.has_had_spans = ledger.has_delivered()?;
            Ok(step)
        })
    }

    fn ledger_for(&self, job: &Job) -> Result<Ledger> {
        let open = if job.is_dry_run { Ledger::scratch } else { Ledger::open };
        let ledger = open(&self.folder, &job.target.name())?;
        if job.starts_over {
            ledger.start_over()?;
        }
        Ok(ledger)
    }
}

/// The failure of a step that comes before the time that the target named with `Retry-After`.
fn too_early(not_before: Nanos) -> Option<Failure> {
    let wait = u64::try_from(not_before - now()).ok()?;
    let cause = format!("it asked for no request before {}", time::instant(not_before));
    let problem = Problem::new(ErrorKind::Unavailable, cause);
    Some(Failure { problem, retry_after: Duration::from_nanos(wait) })
}
