//! Lists the stored findings, with those that depend on the clock or on the user's budget.

use std::cmp::Reverse;

use itertools::Itertools;
use swarm_index::View;
use swarm_model::time::{DAY, LATEST, Nanos};
use swarm_stitcher::findings::{self, BotHealth, Finding};

use crate::problems::Triage;
use crate::{Detail, Result, denials, health, load};

/// How far back a bot's rhythm is judged.
const RHYTHM_PERIOD: Nanos = 14 * DAY;
/// A turn that has been open for longer has more likely lost its end than is still waiting.
const LONGEST_WAIT: Nanos = DAY;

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
    found.extend(of_the_present(view, now)?);
    let rules = view.rules();
    let due = view.map_trees(since..Nanos::MAX, |trees| {
        Vec::from_iter(trees.iter().flat_map(|tree| findings::due_in(tree, rules, since, now)))
    })?;
    found.extend(due.into_iter().flatten());
    found.retain(|finding| triage.leaves_open(finding, finding.time));
    // Findings are large, and this sort moves only their keys until it knows the order.
    found.sort_by_cached_key(|finding| Reverse((finding.time, finding.rule, finding.span_id)));
    Ok(found)
}

/// Those that hold now, whenever they began, and that go away with their cause.
pub(crate) fn of_the_present(view: &View, now: Nanos) -> Result<Vec<Finding>> {
    let team = health::of_team(view, now)?;
    let mut found = [of_silence(view, &team, now)?, of_waits(view, now)?].concat();
    found.extend(team.into_iter().flat_map(|bot| bot.findings));
    Ok(found)
}

/// Silence is only a guess at what a heartbeat shows, so it is not held against a bot that has one.
pub(crate) fn of_silence(view: &View, team: &[BotHealth], now: Nanos) -> Result<Vec<Finding>> {
    let rhythms = view.rhythms(now - RHYTHM_PERIOD)?;
    let silent = findings::silent_bots(&rhythms, now);
    Ok(silent.filter(|finding| team.iter().all(|known| known.bot != finding.bot)).collect())
}

pub(crate) fn of_waits(view: &View, now: Nanos) -> Result<Vec<Finding>> {
    let open = view.open_turns_since(now - LONGEST_WAIT)?;
    let roots = Vec::from_iter(open.iter().map(|stored| stored.tree_id).unique());
    Ok(findings::mutual_waits(&load(view, &roots, Detail::Totals)?, now))
}
