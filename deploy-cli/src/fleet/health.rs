//! Whether each bot is alive, at the cost of no model call.

use futures::future::try_join_all;
use serde::Serialize;
use swarm_gateway::BotActivity;
use swarm_model::time::{self, MINUTE, Nanos};

use super::Fleet;
use crate::api::Pulse;
use crate::error::Result;
use crate::name::BotName;
use crate::phase::Phase;
use crate::traces;

/// How long after a model call its span may still be on its way to the store.
const TRACE_DELAY: Nanos = MINUTE / 2;

/// A row of `swarm ls`.
#[derive(Serialize)]
pub struct BotRow {
    pub name: BotName,
    pub sandbox: String,
    pub phase: Phase,
    pub api_port: u16,
    /// Whether Hermes answers on that port.
    pub answers: bool,
    pub peers: Vec<BotName>,
    pub health: Health,
    /// Whether the store has its latest work. `None` if tracing is off, or that is not known.
    pub traced: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Idle,
    Busy,
    /// Hermes runs but does not answer, or a turn has been on one step for too long.
    Stuck,
    /// Hermes does not run, and nobody asked for that.
    Down,
    /// By `swarm stop`.
    Stopped,
}

impl Fleet {
    pub async fn list(&self) -> Result<Vec<BotRow>> {
        let (runtime, names) = (self.runtime().await?, self.tracked()?);
        let describe = async |name: &BotName| {
            let (api, sandbox) = (self.conversation(name)?, self.setup.sandbox(name)?);
            let pulse = api.pulse().await;
            Result::<_>::Ok(BotRow {
                name: name.clone(),
                phase: runtime.phase(&sandbox).await?,
                sandbox,
                api_port: api.address.port(),
                answers: matches!(pulse, Pulse::Idle | Pulse::Working),
                peers: names.iter().filter(|other| *other != name).cloned().collect(),
                health: match pulse {
                    Pulse::Idle => Health::Idle,
                    Pulse::Working => Health::Busy,
                    Pulse::Silent => Health::Stuck,
                    Pulse::Absent if self.state.is_stopped(name) => Health::Stopped,
                    Pulse::Absent => Health::Down,
                },
                traced: None,
            })
        };
        let mut rows = try_join_all(names.iter().map(describe)).await?;
        if !self.setup.settings.tracing || rows.is_empty() {
            return Ok(rows);
        } else if !runtime.docker().collector_answers().await {
            rows.iter_mut().for_each(|row| row.traced = Some(false));
        } else if let Err(error) = self.compare_with_store(&mut rows).await {
            self.warn(&format!("cannot tell whether the bots are traced: {error}"));
        }
        Ok(rows)
    }

    async fn compare_with_store(&self, rows: &mut [BotRow]) -> Result<()> {
        let activity = self.state.control_folder().activity()?;
        let last_heard = traces::last_heard(&self.setup).await?;
        let is_any_busy = rows.iter().any(|row| row.health == Health::Busy);
        let stalled = if is_any_busy { traces::stalled_bots(&self.setup).await? } else { vec![] };
        for row in rows {
            let name = row.name.to_string();
            let heard = last_heard.get(&name).copied();
            row.traced = activity.get(&name).and_then(|it| is_traced(it, heard, time::now()));
            if row.health == Health::Busy && stalled.contains(&name) {
                row.health = Health::Stuck;
            }
        }
        Ok(())
    }
}

/// The gateway sees every model call, so a call that the store lacks shows that spans are lost.
fn is_traced(activity: &BotActivity, last_heard: Option<Nanos>, now: Nanos) -> Option<bool> {
    let has_arrived = last_heard >= Some(activity.last_model_call? - TRACE_DELAY);
    let is_overdue = activity.open_calls == 0 && activity.last_active? < now - TRACE_DELAY;
    (has_arrived || is_overdue).then_some(has_arrived)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bot_is_untraced_only_once_its_last_calls_span_is_overdue() {
        let called = Some(10 * MINUTE);
        let done =
            BotActivity { last_model_call: called, last_active: called, ..Default::default() };
        assert_eq!(is_traced(&done, called, 20 * MINUTE), Some(true));
        assert_eq!(is_traced(&done, Some(MINUTE), 20 * MINUTE), Some(false));
        assert_eq!(is_traced(&done, None, 10 * MINUTE + 1), None);
        assert_eq!(is_traced(&BotActivity { open_calls: 1, ..done }, None, 20 * MINUTE), None);
        assert_eq!(is_traced(&BotActivity::default(), None, 20 * MINUTE), None);
    }
}
