//! Whether a bot that sends heartbeats is alive, and whether its routines run.

use serde::{Deserialize, Serialize};
use swarm_model::SpanId;
use swarm_model::heartbeat::{Health, LastHeartbeat, ScheduledRun};
use swarm_model::time::{self, MINUTE, Nanos, SECOND};

use super::{Finding, Rule};

/// Four heartbeats in a row must be missing.
const SILENCE_LIMIT: Nanos = 20 * SECOND;
/// It is longer than Hermes waits for a command.
const STEP_LIMIT: Nanos = 15 * MINUTE;
/// Hermes looks for routines that are due once a minute.
const ROUTINE_GRACE: Nanos = 3 * MINUTE;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BotHealth {
    pub bot: String,
    /// Unknown while no collector has listened for long enough to tell.
    pub health: Option<Health>,
    /// Whether its spans reach the store. Unknown for a bot that does not run.
    pub traced: Option<bool>,
    pub last_heartbeat: Nanos,
    pub routines: Vec<ScheduledRun>,
    pub findings: Vec<Finding>,
}

/// What the collector knows of a bot, beside its heartbeat.
#[derive(Clone, Copy)]
pub struct Observed {
    /// Since when a heartbeat would have been heard. Nothing, if no collector runs.
    pub listening_since: Option<Nanos>,
    /// When the slowest of the bot's open requests last began a step.
    pub last_progress: Option<Nanos>,
}

impl BotHealth {
    pub fn judge(last: LastHeartbeat, observed: Observed, now: Nanos) -> Self {
        let LastHeartbeat { heartbeat, time, since } = last;
        let mut it = Self {
            bot: heartbeat.bot,
            health: Some(heartbeat.health),
            traced: heartbeat.traced,
            last_heartbeat: time,
            routines: heartbeat.routines,
            findings: Vec::new(),
        };
        let stalled = observed.last_progress.filter(|step| now - step > STEP_LIMIT);
        match (heartbeat.health, stalled) {
            (Health::Stopped, _) => it.traced = None,
            (Health::Down, _) => it.mark_down(since, "its process has ended"),
            _ if now - time > SILENCE_LIMIT => it.judge_silence(observed.listening_since, now),
            (Health::Stuck, _) => it.find(Rule::BotStuck, since, "it runs, but does not answer"),
            (Health::Busy, Some(step)) => {
                it.health = Some(Health::Stuck);
                let lasted = time::duration(now - step);
                it.find(Rule::BotStuck, step, &format!("a turn has been on one step for {lasted}"));
            }
            _ => {}
        }
        if it.health.is_some() && it.traced == Some(false) {
            it.find(Rule::NotTraced, since, "it runs, but its spans do not reach the collector");
        }
        if !matches!(it.health, None | Some(Health::Stopped | Health::Starting)) {
            it.find_missed_routines(now);
        }
        it
    }

    fn judge_silence(&mut self, listening_since: Option<Nanos>, now: Nanos) {
        (self.health, self.traced) = (None, None);
        let (last, pause) = (self.last_heartbeat, time::duration(now - self.last_heartbeat));
        match listening_since {
            Some(since) if now - since > SILENCE_LIMIT => {
                self.mark_down(last, &format!("no heartbeat for {pause}"));
            }
            Some(_) => {}
            None => {
                self.traced = Some(false);
                let detail = format!("no collector is running; it was last heard {pause} ago");
                self.find(Rule::NotTraced, last, &detail);
            }
        }
    }

    fn mark_down(&mut self, since: Nanos, why: &str) {
        (self.health, self.traced) = (Some(Health::Down), None);
        self.find(Rule::BotDown, since, why);
    }

    fn find_missed_routines(&mut self, now: Nanos) {
        for run in self.routines.iter().filter(|run| now - run.due() > ROUTINE_GRACE) {
            let late = time::duration(now - run.due());
            let detail = format!("\"{}\" was due {late} ago, and has not run", run.name);
            let subject = (self.bot.as_str(), SpanId::default(), run.due());
            let finding = Finding::new(Rule::RoutineMissed, subject, &detail);
            self.findings.push(Finding { error: Some(run.name.clone()), ..finding });
        }
    }

    fn find(&mut self, rule: Rule, since: Nanos, detail: &str) {
        self.findings.push(Finding::new(rule, (&self.bot, SpanId::default(), since), detail));
    }
}
