//! The requests that a bot gets again and again.

use std::cmp::Reverse;

use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_model::heartbeat::ScheduledRun;
use swarm_model::time::Nanos;
use swarm_stitcher::{Totals, Turn, TurnId, TurnStatus};

/// How often a request with no routine's name must come in the same words to be taken for one.
const UNNAMED_RUNS: usize = 3;
const MAX_ROUTINES: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Routine {
    /// Its name, or else the start of its message.
    pub title: String,
    pub is_named: bool,
    pub runs: i64,
    pub failed_runs: i64,
    /// The median time from one run to the next.
    pub interval: Option<Nanos>,
    /// These three are absent if it is scheduled, and did not run in the period.
    pub last_time: Option<Nanos>,
    pub last_status: Option<TurnStatus>,
    pub last_tree_id: Option<TurnId>,
    /// When it is due, as the bot's heartbeat says.
    pub next_time: Option<Nanos>,
    /// The bot's own, over all the runs.
    #[serde(flatten)]
    pub totals: Totals,
}

/// What the runs of one routine have in common.
#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    Name(String),
    MessageDigest(u64),
}

/// A bot's requests, sorted by the routine that each may be a run of.
#[derive(Default)]
pub(super) struct Runs(HashMap<Likeness, Vec<Turn>>);

impl Runs {
    /// Roots are added in order of start.
    pub fn add(&mut self, root: Turn) {
        let words = root.message.as_ref().map(|said| Likeness::MessageDigest(said.digest));
        if let Some(likeness) = root.routine.clone().map(Likeness::Name).or(words) {
            self.0.entry(likeness).or_default().push(root);
        }
    }

    /// Those with a name come first, and then those that ran most often. Of the named, those that
    /// did not run come first, since they are the likeliest to be looked for.
    pub fn routines(&self, schedule: &[ScheduledRun]) -> Vec<Routine> {
        let routines = self.0.values().filter_map(|runs| Routine::of(runs, schedule));
        let has_run = |name: &String| self.0.contains_key(&Likeness::Name(name.clone()));
        let not_run = schedule.iter().filter(|it| !has_run(&it.name)).map(Routine::without_runs);
        let rank = |it: &Routine| Reverse((it.is_named, it.runs == 0, it.runs, it.last_time));
        let routines = routines.chain(not_run).sorted_by_key(rank);
        routines.take(MAX_ROUTINES).collect()
    }
}

impl Routine {
    fn without_runs(scheduled: &ScheduledRun) -> Self {
        let (title, next_time) = (scheduled.name.clone(), Some(scheduled.due()));
        Self { title, is_named: true, next_time, ..Self::default() }
    }

    fn of(runs: &[Turn], schedule: &[ScheduledRun]) -> Option<Self> {
        let last = runs.last().filter(|it| it.routine.is_some() || runs.len() >= UNNAMED_RUNS)?;
        let pauses = runs.iter().tuple_windows().map(|(a, b)| b.start_time - a.start_time);
        let scheduled = schedule.iter().find(|run| last.routine.as_ref() == Some(&run.name));
        Some(Self {
            title: last.routine.clone().or_else(|| Some(last.message.as_ref()?.text.clone()))?,
            is_named: last.routine.is_some(),
            runs: runs.len() as i64,
            failed_runs: runs.iter().filter(|run| run.status.is_failure()).count() as i64,
            interval: pauses.sorted_unstable().nth((runs.len() - 1) / 2),
            last_time: Some(last.start_time),
            last_status: Some(last.status),
            last_tree_id: Some(last.turn_id),
            next_time: scheduled.map(ScheduledRun::due),
            totals: runs.iter().map(|run| run.totals).sum(),
        })
    }
}
