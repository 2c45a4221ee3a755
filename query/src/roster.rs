//! What each bot did last, and is doing now.

use std::collections::BTreeMap;

use swarm_index::View;
use swarm_model::heartbeat::Health;
use swarm_model::time::Nanos;
use swarm_stitcher::findings::{BotHealth, Rhythm};
use swarm_stitcher::{Turn, TurnId};

use crate::{Activity, Result, activity, findings, health};

#[derive(Clone, Debug, Default)]
pub struct BotState {
    pub name: String,
    /// Absent unless it sends heartbeats.
    pub health: Option<BotHealth>,
    /// Absent until it has had a turn whose times were measured.
    pub history: Option<History>,
    /// Whether it has the finding `bot_silent`.
    pub is_silent: bool,
    /// The latest of its open work.
    pub activity: Option<Activity>,
}

#[derive(Clone, Debug)]
pub struct History {
    pub rhythm: Rhythm,
    pub last_turn: Turn,
    pub last_tree_id: TurnId,
}

/// Every bot that has a history, or is meant to be running, by name.
pub fn roster(view: &View, now: Nanos) -> Result<Vec<BotState>> {
    let health = health::of_team(view, now)?;
    let silent = findings::of_silence(view, &health, now)?;
    let open = activity::open_work(view)?;
    let new_state = |name: &String| BotState {
        name: name.clone(),
        is_silent: silent.iter().any(|finding| finding.bot == *name),
        activity: open.iter().filter(|it| it.bot == *name).max_by_key(|it| it.since).cloned(),
        ..BotState::default()
    };
    let mut roster = BTreeMap::new();
    for rhythm in view.rhythms(0)? {
        let Some(last) = view.turn(rhythm.last_turn)? else { continue };
        let state = roster.entry(rhythm.bot.clone()).or_insert_with_key(new_state);
        state.history =
            Some(History { rhythm, last_turn: last.facts.turn, last_tree_id: last.tree_id });
    }
    for health in health {
        if health.health != Some(Health::Stopped) || roster.contains_key(&health.bot) {
            let state = roster.entry(health.bot.clone()).or_insert_with_key(new_state);
            state.health = Some(health);
        }
    }
    Ok(roster.into_values().collect())
}
