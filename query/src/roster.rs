//! What each bot did last, what it is doing now, and whether it is quiet or broken.

use std::collections::BTreeMap;

use swarm_index::View;
use swarm_model::heartbeat::Health;
use swarm_model::named_enum;
use swarm_model::text::one_line;
use swarm_model::time::{self, MINUTE, Nanos};
use swarm_stitcher::findings::{BotHealth, Rhythm};
use swarm_stitcher::{Turn, TurnId, TurnStatus};

use crate::load::status_in_tree;
use crate::{Activity, Result, activity, findings, health};

/// OTLP tells of a span only once it ends, so an open turn that was heard this lately is busy.
const STILL_BUSY: Nanos = 2 * MINUTE;
/// With no heartbeat to say so, a span that has been open for longer has more likely lost its end.
const STILL_OPEN: Nanos = 30 * MINUTE;
const NAME_WIDTH: usize = 60;

named_enum! {
    /// How a bot is, by its heartbeats if it sends any, and else by its spans.
    #[derive(Default)]
    Condition {
        Starting = "starting",
        Idle = "idle",
        Busy = "busy",
        /// Its open work is a handoff.
        Waiting = "waiting",
        Stopped = "stopped",
        Stuck = "stuck",
        Down = "down",
        NotTraced = "not traced",
        /// It has the finding `bot_silent`.
        Silent = "silent",
        /// It was stopped or killed in its last turn.
        Interrupted = "interrupted",
        #[default]
        Unknown = "unknown",
    }
}

impl Condition {
    pub fn is_broken(self) -> bool {
        matches!(
            self,
            Self::Stuck | Self::Down | Self::NotTraced | Self::Silent | Self::Interrupted
        )
    }
}

#[derive(Clone, Debug, Default)]
pub struct BotState {
    pub name: String,
    pub condition: Condition,
    /// What it is doing, what is wrong with it, or when it last worked.
    pub remark: String,
    /// Absent unless it sends heartbeats.
    pub health: Option<BotHealth>,
    /// Absent until it has had a turn whose times were measured.
    pub history: Option<History>,
    /// The latest of its open work, if that is believed to be still going on.
    pub activity: Option<Activity>,
}

#[derive(Clone, Debug)]
pub struct History {
    pub rhythm: Rhythm,
    pub last_turn: Turn,
    pub last_tree_id: TurnId,
}

/// Every bot that has a history or sends heartbeats, by name.
pub fn roster(view: &View, now: Nanos) -> Result<Vec<BotState>> {
    let health = health::of_team(view, now)?;
    let silent = findings::of_silence(view, &health, now)?;
    let open = activity::open_work(view)?;
    let new_state = |name: &String| BotState { name: name.clone(), ..BotState::default() };
    let mut roster = BTreeMap::new();
    for rhythm in view.rhythms(0)? {
        let Some(last) = view.turn(rhythm.last_turn)? else { continue };
        let status = status_in_tree(view, last.tree_id, &last.facts.turn)?;
        let last_turn = Turn { status, ..last.facts.turn };
        let state = roster.entry(rhythm.bot.clone()).or_insert_with_key(new_state);
        state.history = Some(History { rhythm, last_turn, last_tree_id: last.tree_id });
    }
    for health in health {
        let state = roster.entry(health.bot.clone()).or_insert_with_key(new_state);
        state.health = Some(health);
    }
    for (name, state) in &mut roster {
        let latest = open.iter().filter(|it| it.bot == *name).max_by_key(|it| it.since);
        state.activity = latest.filter(|work| state.is_still_at(work, now)).cloned();
        state.condition = match &state.health {
            Some(health) => state.by_heartbeat(health),
            None => state.by_spans(silent.iter().any(|finding| finding.bot == *name), now),
        };
        state.remark = state.describe(now);
    }
    Ok(roster.into_values().collect())
}

impl BotState {
    /// The receiver of the handoff that it has open.
    pub fn waiting_on(&self) -> Option<&str> {
        self.activity.as_ref()?.waiting_on.as_deref()
    }

    fn is_still_at(&self, work: &Activity, now: Nanos) -> bool {
        match &self.health {
            Some(known) => matches!(known.health, Some(Health::Busy | Health::Stuck)),
            None => now - work.since < STILL_OPEN,
        }
    }

    fn at_work(&self) -> Condition {
        if self.waiting_on().is_some() { Condition::Waiting } else { Condition::Busy }
    }

    fn by_heartbeat(&self, known: &BotHealth) -> Condition {
        match known.health {
            Some(Health::Down) => Condition::Down,
            Some(Health::Stuck) => Condition::Stuck,
            _ if known.traced == Some(false) => Condition::NotTraced,
            Some(Health::Busy) => self.at_work(),
            Some(Health::Idle) => Condition::Idle,
            Some(Health::Starting) => Condition::Starting,
            Some(Health::Stopped) => Condition::Stopped,
            None => Condition::Unknown,
        }
    }

    fn by_spans(&self, is_silent: bool, now: Nanos) -> Condition {
        match self.history.as_ref().map(|it| (it.last_turn.status, it.rhythm.last_heard)) {
            _ if self.activity.is_some() => self.at_work(),
            _ if is_silent => Condition::Silent,
            Some((TurnStatus::Interrupted, _)) => Condition::Interrupted,
            Some((TurnStatus::Incomplete, heard)) if now - heard < STILL_BUSY => Condition::Busy,
            _ => Condition::Idle,
        }
    }

    fn describe(&self, now: Nanos) -> String {
        if let Some(work) = &self.activity {
            let lasted = time::duration((now - work.since).max(0));
            return format!("{} for {lasted}", one_line(&work.name, NAME_WIDTH));
        }
        if let Some(finding) = self.health.as_ref().and_then(|health| health.findings.first()) {
            return finding.detail.clone();
        }
        match self.history.as_ref().map(|history| now - history.rhythm.last_heard) {
            None => "no work yet".into(),
            Some(..STILL_BUSY) => "worked just now".into(),
            Some(pause) => format!("worked {} ago", time::duration(pause)),
        }
    }
}
