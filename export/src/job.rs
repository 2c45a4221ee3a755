//! What to export, and how it went.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use serde::{Deserialize, Serialize};
use swarm_model::error::Problem;
use swarm_model::named_enum;
use swarm_model::time::Nanos;
use swarm_query::Revision;

use crate::{Patience, Target};

/// One pass over the trees that a target has not had, which is made in steps.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    pub target: Target,
    pub patience: Patience,
    /// Only the tree that holds this id.
    pub tree: Option<String>,
    /// Only the trees that began in this period.
    pub period: Range<Nanos>,
    /// Counts, in one step, and neither sends nor records.
    pub is_dry_run: bool,
    /// First takes all that was sent to be lost.
    pub starts_over: bool,
    /// Also looks at the trees that met an [`Obstacle`] before.
    pub revisits: bool,
    /// How far the pass has come.
    pub after: Revision,
}

impl Job {
    pub fn everything(target: Target, patience: Patience) -> Self {
        Self {
            target,
            patience,
            tree: None,
            period: 0..Nanos::MAX,
            is_dry_run: false,
            starts_over: false,
            revisits: true,
            after: 0,
        }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Step {
    pub tally: Tally,
    /// The next step's [`Job::after`], unless the pass is over.
    pub next: Option<Revision>,
    /// How many trees the pass has yet to look at.
    pub trees_left: i64,
    pub failure: Option<Failure>,
    /// When the earliest span was sent that the target took, and has yet to store.
    pub unconfirmed_since: Option<Nanos>,
    /// Whether the target has had any span that is still in the store.
    pub has_had_spans: bool,
}

named_enum! {
    /// Why a tree is set aside.
    Obstacle {
        TooOld = "too_old",
        TooLarge = "too_large",
        Refused = "refused",
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub trees: i64,
    pub spans: i64,
    /// Of `spans`, those that the target took only without their content.
    pub spans_bare: i64,
    /// The target said that it had these already.
    pub spans_known: i64,
    /// The target dropped these from requests that it took.
    pub spans_dropped: i64,
    /// The target took these earlier and did not store them, so they are to be sent again.
    pub spans_lost: i64,
    pub trees_unsettled: i64,
    pub trees_set_aside: BTreeMap<Obstacle, i64>,
    /// The target's last words on something that it would not take.
    pub complaint: Option<String>,
}

impl Tally {
    pub fn add(&mut self, step: Self) {
        self.trees += step.trees;
        self.spans += step.spans;
        self.spans_bare += step.spans_bare;
        self.spans_known += step.spans_known;
        self.spans_dropped += step.spans_dropped;
        self.spans_lost += step.spans_lost;
        self.trees_unsettled += step.trees_unsettled;
        for (obstacle, trees) in step.trees_set_aside {
            *self.trees_set_aside.entry(obstacle).or_default() += trees;
        }
        self.complaint = step.complaint.or(self.complaint.take());
    }

    pub(crate) fn set_aside(&mut self, obstacle: Obstacle) {
        *self.trees_set_aside.entry(obstacle).or_default() += 1;
    }
}

/// The target takes nothing at present.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    /// It holds no key and no trace text. Its kind says whether trying again may help.
    pub problem: Problem,
    pub retry_after: Duration,
}

/// On one line, for a log or a status.
impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}", self.problem)?;
        self.problem.hints.iter().try_for_each(|hint| write!(formatter, "; {hint}"))
    }
}

/// The pauses between failures, without end.
pub fn backoff() -> impl Iterator<Item = Duration> {
    let pauses = ExponentialBuilder::new().with_min_delay(Duration::from_millis(500));
    pauses.with_max_delay(Duration::from_secs(10)).with_jitter().without_max_times().build()
}
