//! Lists the stored findings, with those that depend on the clock or on the user's budget.

use std::cmp::Reverse;

use swarm_index::View;
use swarm_model::time::{DAY, LATEST, Nanos};
use swarm_stitcher::findings::{self, Finding, Rhythm};

use crate::problems::Triage;
use crate::{Result, denials};

/// How far back a bot's rhythm is judged.
const RHYTHM_PERIOD: Nanos = 14 * DAY;

/// What is wrong now with the work since an instant, newest first.
pub(crate) fn since(view: &View, since: Nanos, now: Nanos) -> Result<Vec<Finding>> {
    left_open(view, &Triage::default(), since, now)
}

/// Those of them that the operator's decisions do not cover.
pub(crate) fn left_open(
    view: &View,
    triage: &Triage,
    since: Nanos,
    now: Nanos,
) -> Result<Vec<Finding>> {
    // Equal denials share a finding, and a decision may cover only the earlier ones.
    let mut denials = denials::between(view, since..LATEST, None)?;
    denials.retain(|denial| triage.leaves_open(denial, denial.time));
    let mut found = findings::of_denials(&denials);
    found.extend(findings::silent_bots(&recent_rhythms(view, now)?, now));
    view.each_tree(since..Nanos::MAX, |tree| {
        found.extend(findings::due_in(tree, view.rules(), since, now));
    })?;
    found.retain(|finding| triage.leaves_open(finding, finding.time));
    found.sort_by_key(|finding| Reverse((finding.time, finding.rule, finding.span_id)));
    Ok(found)
}

pub(crate) fn recent_rhythms(view: &View, now: Nanos) -> Result<Vec<Rhythm>> {
    Ok(view.rhythms(now - RHYTHM_PERIOD)?)
}
