//! Whether each bot that sends heartbeats is alive. Every interface gets its answer from here.

use itertools::Itertools;
use swarm_index::View;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::heartbeat::Health;
use swarm_model::time::Nanos;
use swarm_stitcher::findings::{BotHealth, Observed};

use crate::{Activity, Result, activity};

/// By name.
pub(crate) fn of_team(view: &View, now: Nanos) -> Result<Vec<BotHealth>> {
    let unreadable = |cause| Problem::new(ErrorKind::Storage, format!("heartbeats: {cause}"));
    let latest = view.heartbeats().latest(now).map_err(unreadable)?;
    let is_any_busy = latest.iter().any(|last| last.heartbeat.health == Health::Busy);
    let open = if is_any_busy { activity::open_work(view)? } else { Vec::new() };
    let listening_since = view.heartbeats().listening_since(now);
    let judged = latest.into_iter().map(|last| {
        let last_progress = last_progress(&last.heartbeat.bot, &open);
        BotHealth::judge(last, Observed { listening_since, last_progress }, now)
    });
    Ok(judged.collect())
}

/// A turn that waits for a subagent or a teammate makes progress for as long as that one does.
fn last_progress(bot: &str, open: &[Activity]) -> Option<Nanos> {
    let steps = open.iter().map(|work| (work.tree_id, work.since));
    let latest_by_tree = steps.into_grouping_map().max();
    open.iter().filter(|work| work.bot == bot).map(|work| latest_by_tree[&work.tree_id]).min()
}
