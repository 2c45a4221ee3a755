//! Whether each bot works right now, from its sandbox to the store.

use futures::future::join_all;

use super::{Check, Verdict, expect};
use crate::docker::Docker;
use crate::error::{Error, Result};
use crate::{BotName, Fleet, Phase, traces};

impl Fleet {
    /// Costs each bot one short turn, since only spans that arrive show that it is traced.
    pub async fn status(&self) -> Result<Vec<Check>> {
        let (runtime, names) = (self.runtime().await?, self.tracked()?);
        let mut checks = Vec::new();
        if names.is_empty() {
            checks.push(Check::that("there are bots", Err::<(), _>(Error::NoBots)));
        }
        for of_bot in join_all(names.iter().map(|name| self.bot_status(&runtime, name))).await {
            checks.extend(of_bot?);
        }
        if self.setup.settings.tracing {
            let runs = expect(runtime.collector_answers().await, "no\nhint: run `swarm up`");
            checks.push(Check::that("the collector answers", runs));
            checks.extend(traces::health(&self.setup).await);
        }
        Ok(checks)
    }

    /// Stops at the first failure, since each check needs the one before.
    async fn bot_status(&self, runtime: &Docker<'_>, name: &BotName) -> Result<Vec<Check>> {
        let mut checks = Vec::new();
        let mut passes = |claim, outcome| {
            let check = Check::that(format!("{name}: {claim}"), outcome);
            let passed = check.verdict == Verdict::Ok;
            checks.push(check);
            passed
        };
        let (phase, api) =
            (runtime.phase(&self.setup.sandbox(name)?).await?, self.conversation(name)?);
        let repair = "hint: run `swarm up`";
        let turn = async || api.say("Reply with the one word: ready").await.map(drop);
        let _ =
            passes(
                "its sandbox runs",
                expect(phase == Phase::Ready, format!("{phase:?}\n{repair}")),
            ) && passes("its API answers", expect(api.is_open().await, format!("no\n{repair}")))
                && passes("it takes a turn", turn().await.map_err(|error| error.to_string()))
                && self.setup.settings.tracing
                && passes(
                    "it is traced",
                    traces::has_session(&self.setup, name, &api.session_id).await,
                );
        Ok(checks)
    }
}
