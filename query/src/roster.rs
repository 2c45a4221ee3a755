//! What each bot did last, and is doing now.

use swarm_index::View;
use swarm_model::time::Nanos;
use swarm_stitcher::findings::{Rhythm, silent_bots};
use swarm_stitcher::{Turn, TurnId};

use crate::{Activity, Result, activity, findings};

#[derive(Clone, Debug)]
pub struct BotState {
    pub rhythm: Rhythm,
    pub last_turn: Turn,
    pub last_tree_id: TurnId,
    /// Whether it has the finding `bot_silent`.
    pub is_silent: bool,
    /// The latest of its open work.
    pub activity: Option<Activity>,
}

/// Every bot with a turn whose times were measured, by name.
pub fn roster(view: &View, now: Nanos) -> Result<Vec<BotState>> {
    let recent = findings::recent_rhythms(view, now)?;
    let silent = Vec::from_iter(silent_bots(&recent, now).map(|finding| finding.bot));
    let open = activity::open_work(view)?;
    let mut roster = Vec::new();
    for rhythm in view.rhythms(0)? {
        let Some(last) = view.turn(rhythm.last_turn)? else { continue };
        let own_work = open.iter().filter(|work| work.bot == rhythm.bot);
        roster.push(BotState {
            last_turn: last.facts.turn,
            last_tree_id: last.tree_id,
            is_silent: silent.contains(&rhythm.bot),
            activity: own_work.max_by_key(|work| work.since).cloned(),
            rhythm,
        });
    }
    Ok(roster)
}
