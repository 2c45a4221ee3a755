//! What the operator has decided about problems. The file holds ids and times, and no trace text.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::named_enum;
use swarm_model::time::{DAY, Nanos};
use swarm_store::files;

use super::Signature;
use crate::Result;

const FILE_NAME: &str = "problems.json";
const VERSION: u64 = 1;
/// How far back from a problem's last time a decision lists the earlier ones, and how many at most.
const LONGEST_WORK: Nanos = DAY;
const MAX_RECENT: usize = 1000;

named_enum! {
    State {
        Open = "open",
        /// It was resolved, or was an outage that was acknowledged, and has happened again.
        Reopened = "reopened",
        /// It stays on the list of problems, and raises no alarm.
        Acknowledged = "acknowledged",
        /// It is not listed either.
        Muted = "muted",
        Resolved = "resolved",
    }
}

impl State {
    pub fn needs_attention(self) -> bool {
        matches!(self, Self::Open | Self::Reopened)
    }
}

#[derive(Serialize, Deserialize)]
struct Decision {
    state: State,
    /// When the problem had last happened, by its bot's clock. The operator's clock would hide a
    /// return that was already on its way, or that a slow clock dates too early.
    last_seen: Nanos,
    /// Its latest times up to then, in order. Work is dated by its start, so a slow request that
    /// fails after the decision may lie among them.
    recent: Vec<Nanos>,
}

impl Decision {
    fn covers(&self, time: Nanos) -> bool {
        let is_too_old_to_tell = time < self.last_seen - LONGEST_WORK
            || self.recent.len() == MAX_RECENT && time < self.recent[0];
        is_too_old_to_tell || self.recent.binary_search(&time).is_ok()
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Triage {
    version: u64,
    problems: BTreeMap<String, Decision>,
}

impl Triage {
    /// A damaged file is set aside, which opens every problem again and so hides nothing.
    pub fn read(store: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Stamp {
            version: u64,
        }
        let path = store.join(FILE_NAME);
        let Some(json) = files::read_if_present(&path).map_err(failure(&path))? else {
            return Ok(Self::default());
        };
        if serde_json::from_slice(&json).is_ok_and(|it: Stamp| it.version > VERSION) {
            return Err(failure(&path)("a newer swarm wrote it").hint("upgrade swarm").into());
        }
        serde_json::from_slice(&json).or_else(|_| {
            files::if_present(files::set_aside(store, &path)).map_err(failure(&path))?;
            Ok(Self::default())
        })
    }

    /// Once this returns, the decisions survive power loss.
    pub fn write(mut self, store: &Path) -> Result<()> {
        self.version = VERSION;
        let path = store.join(FILE_NAME);
        let json = serde_json::to_vec_pretty(&self).map_err(failure(&path))?;
        Ok(files::replace(&path, &json).map_err(failure(&path))?)
    }

    /// The state of a problem that happened at these times.
    pub fn state(&self, signature: &Signature, times: &[Nanos]) -> State {
        let Some(decision) = self.problems.get(&signature.id()) else { return State::Open };
        let has_returned = times.iter().any(|time| match signature.is_of_the_present() {
            true => *time > decision.last_seen,
            false => !decision.covers(*time),
        });
        match decision.state {
            State::Resolved if has_returned => State::Reopened,
            // To know of one outage is not to know of the next.
            State::Acknowledged if has_returned && signature.is_of_the_present() => State::Reopened,
            state => state,
        }
    }

    /// Whether no decision covers what happened at an instant.
    pub fn leaves_open(&self, occurrence: impl Into<Signature>, time: Nanos) -> bool {
        self.problems.is_empty() || self.state(&occurrence.into(), &[time]).needs_attention()
    }

    pub fn decide(&mut self, id: &str, state: State, times: &[Nanos]) {
        let last_seen = times.iter().copied().max().unwrap_or_default();
        let recent = times.iter().copied().filter(|time| *time >= last_seen - LONGEST_WORK);
        let recent = recent.sorted_unstable().dedup().tail(MAX_RECENT).collect();
        match state.needs_attention() {
            true => self.problems.remove(id),
            false => self.problems.insert(id.to_owned(), Decision { state, last_seen, recent }),
        };
    }

    /// Forgets the resolved problems of which nothing is stored any more.
    pub fn forget_unless(&mut self, is_stored: impl Fn(&str) -> bool) {
        self.problems.retain(|id, decision| decision.state != State::Resolved || is_stored(id));
    }
}

fn failure<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> Problem {
    move |cause| Problem::new(ErrorKind::Storage, format!("cannot use {}: {cause}", path.display()))
}
