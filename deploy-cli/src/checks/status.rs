//! Whether each bot works right now, from its sandbox to the store.

use futures::future::join_all;

use super::{Check, Outcome, expect};
use crate::error::{Error, Result};
use crate::runtime::Runtime;
use crate::{BotName, Fleet, Phase, traces};

const REPAIR: &str = "hint: run `swarm up`";

impl Fleet {
    /// Costs each bot one short turn, since only spans that arrive show that it is traced.
    pub async fn status(&self) -> Result<Vec<Check>> {
        let (runtime, names) = (self.runtime().await?, self.tracked()?);
        let mut checks = Vec::new();
        if names.is_empty() {
            checks.push(Check::failure("there are bots", Error::NoBots));
        }
        for of_bot in join_all(names.iter().map(|name| self.bot_status(&runtime, name))).await {
            checks.extend(of_bot?);
        }
        if self.setup.settings.tracing {
            match traces::health(&self.setup).await {
                Ok(health) if runtime.docker().collector_answers().await => checks.extend(health),
                Ok(_) => checks.push(Check::failure("the collector answers", REPAIR)),
                Err(error) => checks.push(Check::failure("the collector answers", error)),
            }
        }
        Ok(checks)
    }

    /// Stops at the first failure, since each check needs the one before.
    async fn bot_status(&self, runtime: &Runtime<'_>, name: &BotName) -> Result<Vec<Check>> {
        let mut checks = Vec::new();
        let mut passes = |claim, outcome: Outcome| {
            checks.push(Check::that(format!("{name}: {claim}"), outcome.as_ref()));
            outcome.is_ok()
        };
        let outcome = |result: Result<String>| result.map(drop).map_err(|error| error.to_string());
        let phase = runtime.phase(&self.setup.sandbox(name)?).await?;
        let api = self.conversation(name)?;
        let _ = passes("its sandbox runs", expect(phase == Phase::Ready, REPAIR))
            && passes("its API answers", expect(api.is_open().await, REPAIR))
            && passes("it takes a turn", outcome(api.say("Reply with the word ready.").await))
            && self.setup.settings.tracing
            && passes("it is traced", outcome(api.tree(&self.setup).await));
        Ok(checks)
    }
}
