//! Whether each bot is alive, at the cost of no model call.
//!
//! The collector judges that from heartbeats, for every interface. `ls` also asks each bot, so that
//! it is right at once after a change, and with no collector.

use futures::future::try_join_all;
use serde::Serialize;
use swarm_model::heartbeat::Health;

use super::Fleet;
use crate::api::{PROBE_TIMEOUT, Pulse};
use crate::error::Result;
use crate::name::BotName;
use crate::phase::Phase;
use crate::runtime::Runtime;
use crate::traces::{self, Judgement, Judgements};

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
    /// Whether its spans reach the store. `None` if tracing is off, or that is not known.
    pub traced: Option<bool>,
}

impl Fleet {
    pub async fn list(&self) -> Result<Vec<BotRow>> {
        let (runtime, names) = (self.runtime().await?, self.tracked()?);
        let judgements = if names.is_empty() { None } else { self.judgements(&runtime).await };
        let describe = async |name: &BotName| {
            let (api, sandbox) = (self.conversation(name)?, self.setup.sandbox(name)?);
            let (pulse, phase) = (api.pulse(PROBE_TIMEOUT).await, runtime.phase(&sandbox).await?);
            let answers = matches!(pulse, Pulse::Idle | Pulse::Working);
            let Judgement { health: judged, traced } = match &judgements {
                Some(all) => all.get(name.as_str()).copied().unwrap_or_default(),
                None => Judgement { health: None, traced: Some(false) },
            };
            // If the heartbeats of a bot that answers do not arrive, neither do its spans.
            let traced = if judged == Some(Health::Down) { Some(false) } else { traced };
            Result::<_>::Ok(BotRow {
                name: name.clone(),
                phase,
                sandbox,
                api_port: api.address.port(),
                answers,
                peers: names.iter().filter(|other| *other != name).cloned().collect(),
                health: match self.state.is_stopped(name) && !answers {
                    true => Health::Stopped,
                    false => brought_up_to_date(judged, pulse, phase),
                },
                traced: traced.filter(|_| answers && self.setup.settings.tracing),
            })
        };
        try_join_all(names.iter().map(describe)).await
    }

    /// Nothing, if no collector runs.
    async fn judgements(&self, runtime: &Runtime<'_>) -> Option<Judgements> {
        if !(self.setup.settings.tracing && runtime.docker().collector_answers().await) {
            return None;
        }
        Some(traces::judgements(&self.setup).await.unwrap_or_else(|error| {
            self.warn(&format!("cannot tell whether the bots are traced: {error}"));
            Judgements::new()
        }))
    }
}

/// The collector's judgement, unless what the bot does now disproves it.
fn brought_up_to_date(judged: Option<Health>, pulse: Pulse, phase: Phase) -> Health {
    match (pulse, judged) {
        (Pulse::Idle, _) => Health::Idle,
        (Pulse::Working, Some(Health::Stuck)) => Health::Stuck,
        // One slow answer is no fault.
        (Pulse::Working, _) | (Pulse::Silent, Some(Health::Idle | Health::Busy)) => Health::Busy,
        (_, Some(health @ (Health::Starting | Health::Stuck))) if phase == Phase::Ready => health,
        (Pulse::Absent, _) | (_, Some(Health::Down)) => Health::Down,
        (Pulse::Silent, _) => Health::Stuck,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_collectors_judgement_stands_unless_the_bot_disproves_it() {
        use Health::{Busy, Down, Idle, Starting, Stuck};
        for (judged, pulse, phase, expected) in [
            (Some(Idle), Pulse::Absent, Phase::Stopped, Down),
            (Some(Starting), Pulse::Absent, Phase::Ready, Starting),
            (Some(Starting), Pulse::Absent, Phase::Stopped, Down),
            (Some(Down), Pulse::Idle, Phase::Ready, Idle),
            (Some(Down), Pulse::Silent, Phase::Stuck, Down),
            (Some(Stuck), Pulse::Working, Phase::Ready, Stuck),
            (Some(Busy), Pulse::Silent, Phase::Ready, Busy),
            (None, Pulse::Silent, Phase::Ready, Stuck),
        ] {
            assert_eq!(brought_up_to_date(judged, pulse, phase), expected, "{judged:?} {phase:?}");
        }
    }
}
