//! What a bot says of itself every few seconds. It is no span: only each bot's latest is kept.

use serde::{Deserialize, Serialize};

use crate::named_enum;
use crate::time::{LATEST, Nanos, SECOND};

named_enum! {
    Health {
        /// It does not take messages yet.
        Starting = "starting",
        Idle = "idle",
        Busy = "busy",
        /// It runs but does not answer, or its work has been on one step for too long.
        Stuck = "stuck",
        /// It does not run, and nobody asked for that.
        Down = "down",
        /// On purpose, which is no fault.
        Stopped = "stopped",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Heartbeat {
    /// An ingest token overrides it.
    #[serde(default)]
    pub bot: String,
    pub health: Health,
    /// Whether its spans reach the collector, if it can tell.
    pub traced: Option<bool>,
    #[serde(default)]
    pub routines: Vec<ScheduledRun>,
}

/// A routine's next run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduledRun {
    pub name: String,
    /// In seconds since 1970.
    pub next_run: f64,
}

impl ScheduledRun {
    pub fn due(&self) -> Nanos {
        (self.next_run as Nanos).clamp(0, LATEST / SECOND) * SECOND
    }
}

/// A bot's latest heartbeat. Its times are by the collector's clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastHeartbeat {
    pub heartbeat: Heartbeat,
    pub time: Nanos,
    /// Since when the bot has reported the same faults, or none. It tells one outage from the next.
    pub since: Nanos,
}

impl LastHeartbeat {
    pub fn after(earlier: Option<&Self>, mut heartbeat: Heartbeat, now: Nanos) -> Self {
        heartbeat.health = match (earlier.map(|it| it.heartbeat.health), heartbeat.health) {
            // A bot that crashes again and again is always about to start.
            (Some(Health::Down), Health::Starting) => Health::Down,
            // To stop a bot may take killing it.
            (Some(Health::Stopped), Health::Down) => Health::Stopped,
            (_, reported) => reported,
        };
        let faults = |it: &Heartbeat| {
            (it.health == Health::Down, it.health == Health::Stuck, it.traced == Some(false))
        };
        let unchanged = earlier.filter(|it| faults(&it.heartbeat) == faults(&heartbeat));
        Self { heartbeat, time: now, since: unchanged.map_or(now, |it| it.since) }
    }
}
