//! Where bots run. The methods of [`Runtime`] are all that the rest of the crate asks of one.

use std::collections::BTreeSet;

use futures::StreamExt;
use tokio::time::timeout;

use crate::bot::Bot;
use crate::docker::Docker;
use crate::error::{Error, Result};
use crate::kit;
use crate::name::BotName;
use crate::openshell::{self, OpenShell};
use crate::output::{
    COMMAND_TIMEOUT, LOG_LINES, Log, MAX_TRANSFER_BYTES, Output, stdout_of, wait_or_show_log,
};
use crate::phase::Phase;

const MAX_OUTPUT_BYTES: usize = 16 << 20;

pub(crate) enum Runtime<'a> {
    Docker(Docker<'a>),
    OpenShell(OpenShell<'a>),
}

macro_rules! on_either {
    ($runtime:expr, $it:ident => $call:expr) => {
        match $runtime {
            Runtime::Docker($it) => $call,
            Runtime::OpenShell($it) => $call,
        }
    };
}

impl Runtime<'_> {
    pub fn describe(&self) -> String {
        on_either!(self, it => it.describe())
    }

    /// Finds whatever would stop this team from running, before anything is changed.
    pub async fn check(&self, team: &[Bot]) -> Result<()> {
        on_either!(self, it => it.check(team).await)
    }

    /// Leaves this team and its services running.
    pub async fn converge(&self, team: &[Bot]) -> Result<()> {
        on_either!(self, it => it.converge(team).await)
    }

    /// Removes these bots with their files, and tells those that stay. None of them is restarted.
    pub async fn remove(&self, leaving: &BTreeSet<BotName>, staying: &[Bot]) -> Result<()> {
        on_either!(self, it => it.remove(leaving, staying).await)
    }

    /// Puts a bot's policy in force, from its next request.
    pub async fn apply_policy(&self, bot: &Bot, team: &[Bot]) -> Result<()> {
        match self {
            Self::Docker(docker) => docker.apply_policy(bot, team),
            Self::OpenShell(openshell) => openshell.apply_policy(bot, team).await,
        }
    }

    pub async fn phase(&self, sandbox: &str) -> Result<Phase> {
        on_either!(self, it => it.phase(sandbox).await)
    }

    pub async fn stop(&self, bot: &Bot) -> Result<()> {
        on_either!(self, it => it.stop(bot).await)
    }

    /// Starts a bot, whether or not it runs.
    pub async fn restart(&self, bot: &Bot) -> Result<()> {
        on_either!(self, it => it.restart(bot).await)
    }

    pub fn logs(&self, bot: &Bot, lines: usize, follow: bool) -> Result<Log> {
        match self {
            Self::Docker(docker) => Ok(docker.logs(&bot.sandbox, lines, follow).boxed()),
            Self::OpenShell(openshell) => openshell.logs(bot, lines, follow),
        }
    }

    /// Polls until `is_ready`, or fails with the end of the bot's log.
    pub async fn wait(&self, bot: &Bot, is_ready: impl AsyncFn() -> bool) -> Result<()> {
        let phase = async || self.phase(&bot.sandbox).await;
        wait_or_show_log(&bot.sandbox, is_ready, phase, || self.logs(bot, LOG_LINES, false)).await
    }

    /// The engine that runs the collector.
    pub fn docker(&self) -> &Docker<'_> {
        match self {
            Self::Docker(docker) => docker,
            Self::OpenShell(openshell) => &openshell.docker,
        }
    }

    /// The path of a file of the kit, in a sandbox.
    pub fn in_kit(&self, name: &str) -> String {
        match self {
            Self::Docker(_) => format!("{}/{name}", kit::FOLDER),
            Self::OpenShell(_) => format!("{}/{name}", openshell::KIT_FOLDER),
        }
    }

    /// Runs a command in a bot's sandbox, as the bot.
    pub async fn exec(&self, bot: &Bot, command: &[&str]) -> Result<Output> {
        self.run(bot, command, &[], MAX_OUTPUT_BYTES).await
    }

    /// The same for a command that must succeed: gives it `input`, and returns its output.
    pub async fn transfer(&self, bot: &Bot, command: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        stdout_of(self.run(bot, command, input, MAX_TRANSFER_BYTES).await?)
    }

    async fn run(
        &self,
        bot: &Bot,
        command: &[&str],
        input: &[u8],
        max_bytes: usize,
    ) -> Result<Output> {
        match self {
            Self::Docker(docker) => {
                let ran = timeout(COMMAND_TIMEOUT, docker.run(bot, command, input, max_bytes));
                ran.await.map_err(Error::trying("run a command in a bot"))?
            }
            // A long input takes many calls there, and each has the limit.
            Self::OpenShell(openshell) => openshell.run(bot, command, input, max_bytes).await,
        }
    }
}
