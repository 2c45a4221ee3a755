//! Whether each bot that sends heartbeats is alive. Every interface gets its answer from here.

use swarm_index::View;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::heartbeat::Health;
use swarm_model::time::Nanos;
use swarm_stitcher::findings::{BotHealth, Observed};

use crate::{Result, activity};

/// By name.
pub(crate) fn of_team(view: &View, now: Nanos) -> Result<Vec<BotHealth>> {
    let unreadable = |cause| Problem::new(ErrorKind::Storage, format!("heartbeats: {cause}"));
    let latest = view.heartbeats().latest(now).map_err(unreadable)?;
    let is_any_busy = latest.iter().any(|last| last.heartbeat.health == Health::Busy);
    let open = if is_any_busy { activity::open_work(view)? } else { Vec::new() };
    let listening_since = view.heartbeats().listening_since(now);
    let judged = latest.into_iter().map(|last| {
        let own_work = open.iter().filter(|work| work.bot == last.heartbeat.bot);
        let last_progress = own_work.map(|work| work.last_progress).min();
        BotHealth::judge(last, Observed { listening_since, last_progress }, now)
    });
    Ok(judged.collect())
}
