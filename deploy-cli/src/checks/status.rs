//! Whether each bot works right now, from its sandbox to the store.

use futures::future::join_all;
use swarm_model::error::Problem;

use super::check::{Check, Verdict, problem};
use super::collector;
use crate::error::{Error, Result};
use crate::fleet::Fleet;
use crate::name::BotName;
use crate::phase::Phase;
use crate::runtime::Runtime;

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
            match collector::store_and_exports(&self.setup).await {
                Ok(store) if runtime.docker().collector_answers().await => checks.extend(store),
                Ok(_) => checks.push(Check::failure("the collector answers", needs_repair())),
                Err(error) => checks.push(Check::failure("the collector answers", error)),
            }
        }
        Ok(checks)
    }

    /// Stops at the first failure, since each check needs the one before.
    async fn bot_status(&self, runtime: &Runtime<'_>, name: &BotName) -> Result<Vec<Check>> {
        let claim = |text| format!("{name}: {text}");
        if self.state.is_stopped(name) {
            let stopped = problem("it was stopped").hint(format!("run `swarm start {name}`"));
            return Ok(vec![Check::failure(claim("it runs"), stopped).advisory()]);
        }
        let mut checks = Vec::new();
        let mut passes = |check: Check| {
            let verdict = check.verdict;
            checks.push(check);
            verdict == Verdict::Ok
        };
        let runs = |text, holds: bool| {
            Check::that(claim(text), &holds.then_some(()).ok_or_else(needs_repair))
        };
        let phase = runtime.phase(&self.setup.sandbox(name)?).await?;
        let api = self.conversation(name)?;
        let _ = passes(runs("its sandbox runs", phase == Phase::Ready))
            && passes(runs("its API answers", api.is_open().await))
            && passes(Check::that(
                claim("it takes a turn"),
                &api.say("Reply with the word ready.").await,
            ))
            && self.setup.settings.tracing
            && passes(Check::that(claim("it is traced"), &api.tree(&self.setup).await));
        Ok(checks)
    }
}

fn needs_repair() -> Problem {
    problem("it does not").hint("run `swarm up`")
}
