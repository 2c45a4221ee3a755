//! Runs bots in OpenShell's sandboxes, through its command line.
//!
//! OpenShell enforces the policies and adds the keys. A supervisor on the host keeps each bot
//! going. The bots' image and the collector are Docker's, as with the other runtime.

mod cli;
mod denials;
mod keys;
mod policy;
mod sandbox;
mod supervisor;

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::process::Stdio;

use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use self::cli::Cli;
use self::supervisor::Job;
pub use self::supervisor::supervise;
use crate::bot::Bot;
use crate::busy;
use crate::docker::Docker;
use crate::error::{Error, Result};
use crate::name::BotName;
use crate::output::{Log, Output};
use crate::phase::Phase;
use crate::progress::{Progress, Reporter};
use crate::settings::Setup;
use crate::state::{Item, State, digest};

/// Where a sandbox has its kit. Nothing can be mounted in one, so it is copied there.
pub(crate) const KIT_FOLDER: &str = "/sandbox/.swarm";
/// The first 0.0 release with `--detach` and all that we put in a policy.
const OLDEST_PATCH: u32 = 111;

pub(crate) struct OpenShell<'a> {
    pub docker: Docker<'a>,
    cli: Cli,
    version: String,
    owner: String,
    /// The address at which sandboxes find the host.
    host: IpAddr,
    setup: &'a Setup,
    state: &'a State,
    report: &'a Reporter,
}

impl<'a> OpenShell<'a> {
    pub(crate) async fn connect(
        setup: &'a Setup,
        state: &'a State,
        report: &'a Reporter,
    ) -> Result<Self> {
        let cli = Cli(setup.settings.openshell_bin.clone());
        let version = cli.call(&["--version"]).await?;
        let version = version.split_whitespace().last().unwrap_or_default().to_owned();
        // Fails if OpenShell's gateway is missing, which later calls would report as a missing sandbox.
        cli.call(&["sandbox", "list"]).await?;
        let mut docker = Docker::connect(setup, state, report).await?;
        // From 0.1 there is no bridge.
        let has_bridge = version.starts_with("0.0.") && !docker.is_virtual();
        let host = if has_bridge { setup.settings.bridge_ip } else { Ipv4Addr::LOCALHOST }.into();
        docker.take_spans_at(host);
        let owner = state.owner()?.unwrap_or_default();
        Ok(Self { docker, cli, version, owner, host, setup, state, report })
    }

    pub(crate) fn describe(&self) -> String {
        format!("OpenShell {} with {}", self.version, self.docker.describe())
    }

    pub(crate) async fn check(&self, team: &[Bot]) -> Result<()> {
        check_version(&self.version)?;
        std::net::TcpListener::bind((self.host, 0)).map_err(|_| Error::NoBridge(self.host))?;
        for bot in team {
            if !bot.extras.folders.is_empty() {
                let what = "be given a folder of the host's".into();
                return Err(Error::Unenforceable { bot: bot.name.clone(), what });
            }
            self.providers(bot)?;
            self.find(&bot.sandbox).await?;
        }
        self.docker.check(&[]).await
    }

    /// One bot at a time, since OpenShell has lost the output of commands that ran together.
    pub(crate) async fn converge(&self, team: &[Bot]) -> Result<()> {
        let image = self.docker.ensure_bot_image().await?;
        // The bash tool's bots send no token, so its collector's stand-in stays until all have one.
        let is_takeover = self.docker.is_adopting().await?;
        if !is_takeover {
            self.docker.converge(&[]).await?;
        }
        for bot in team {
            let providers = self.providers(bot)?;
            self.ensure_sandbox(bot, team, &image, &providers).await?;
            self.apply_policy(bot, team).await?;
            self.prune(&bot.name, &bot.sandbox, &providers).await?;
        }
        // Up to here no bot was restarted or had its files changed, so `adopt --undo` still works.
        self.state.claim(true)?;
        for bot in team {
            let providers = self.providers(bot)?;
            let kit = self.send_kit(bot, team).await?;
            // Hermes gets a placeholder only for a key that the policy binds as it starts.
            let policy = self.policy(bot, team)?.to_string();
            let bound = providers.iter().filter(|provider| policy.contains(&provider.name));
            let keys = bound.map(|provider| (&provider.name, &provider.value));
            let job = self.job(bot, digest(&(kit, keys.collect_vec())))?;
            let folder = self.folder(&bot.name);
            if !bot.is_stopped && !supervisor::is_doing(&folder, &job)? {
                busy::let_finish(self.setup, team, self.report).await?;
                supervisor::assign(&folder, &job).await?;
                self.restart(bot).await?;
                self.step(&format!("started {}", bot.name));
            }
        }
        if is_takeover { self.docker.converge(&[]).await } else { Ok(()) }
    }

    fn job(&self, bot: &Bot, fingerprint: String) -> Result<Job> {
        let hosts = [self.setup.settings.host_api_addr, self.host].into_iter().unique();
        let collector = format!("http://127.0.0.1:{}", self.setup.settings.otlp_port).parse().ok();
        Ok(Job {
            openshell: self.cli.0.clone(),
            bot: bot.name.to_string(),
            sandbox: bot.sandbox.clone(),
            addresses: hosts.map(|host| (host, bot.api_port).into()).collect(),
            collector: collector.zip(self.ingest_token(bot)?),
            fingerprint,
        })
    }

    fn ingest_token(&self, bot: &Bot) -> Result<Option<String>> {
        Ok(self.state.read(&bot.name, Item::IngestToken)?.filter(|_| self.setup.settings.tracing))
    }

    pub(crate) async fn remove(&self, leaving: &BTreeSet<BotName>, staying: &[Bot]) -> Result<()> {
        for name in leaving {
            let sandbox = self.setup.sandbox(name)?;
            supervisor::stop(&self.folder(name)).await?;
            self.delete_sandbox(&sandbox).await?;
            // At once, or the collector would take its silence for an outage.
            crate::traces::note_stopped(self.setup, name)?;
            self.prune(name, &sandbox, &[]).await?;
        }
        for bot in staying {
            if self.phase(&bot.sandbox).await? == Phase::Ready {
                self.apply_policy(bot, staying).await?;
                self.send_kit(bot, staying).await?;
            }
        }
        Ok(())
    }

    /// Ends the bot's Hermes. Its sandbox stays, since its files are there.
    pub(crate) async fn stop(&self, bot: &Bot) -> Result<()> {
        supervisor::stop(&self.folder(&bot.name)).await?;
        self.run(bot, &["sh", "-c", supervisor::STOP_HERMES], &[], 1 << 20).await.map(drop)
    }

    pub(crate) async fn restart(&self, bot: &Bot) -> Result<()> {
        // First, so that the old Hermes' answers are not taken for the new one's.
        self.stop(bot).await?;
        supervisor::start(&self.folder(&bot.name))
    }

    pub(crate) async fn run(
        &self,
        bot: &Bot,
        command: &[&str],
        input: &[u8],
        max_bytes: usize,
    ) -> Result<Output> {
        self.cli.exec(&bot.sandbox, command, input, max_bytes).await
    }

    pub(crate) fn logs(&self, bot: &Bot, lines: usize, follow: bool) -> Result<Log> {
        let log = self.folder(&bot.name).join(supervisor::LOG);
        let mut tail = cli::command("tail".as_ref());
        tail.args(["-n", &lines.to_string()]).args(follow.then_some("-F")).arg(&log);
        let mut tail = tail.stdout(Stdio::piped()).spawn().map_err(Error::at(&log))?;
        let split = |pipe| FramedRead::new(pipe, AnyDelimiterCodec::new(b"\n".into(), Vec::new()));
        let text = futures::stream::iter(tail.stdout.take()).flat_map(split).map_ok(move |line| {
            let _runs_while_it_is_read = &tail;
            format!("{}\n", String::from_utf8_lossy(&line))
        });
        Ok(text.map_err(|error| Error::trying("read the log")(error)).boxed())
    }

    fn folder(&self, bot: &BotName) -> PathBuf {
        self.state.path(bot, Item::Supervisor)
    }

    fn step(&self, text: &str) {
        (self.report)(Progress::Step(text));
    }
}

fn check_version(version: &str) -> Result<()> {
    let numbers =
        version.trim_start_matches('v').split(['.', '-', '+']).map_while(|part| part.parse().ok());
    match numbers.collect::<Vec<u32>>()[..] {
        [0, 0, ..OLDEST_PATCH, ..] => Err(Error::OldOpenShell(version.into())),
        [0, 0 | 1, _, ..] => Ok(()),
        _ => Err(Error::UnknownOpenShell(version.into())),
    }
}

#[cfg(test)]
mod tests {
    use swarm_model::error::Diagnosis;

    use super::*;

    #[test]
    fn a_version_that_cannot_work_is_refused_with_a_way_that_keeps_the_sandboxes() {
        for good in ["0.0.111", "0.0.116", "0.1.0", "0.1.11-dev.3+gabc"] {
            assert!(check_version(good).is_ok(), "{good}");
        }
        for bad in ["0.0.101", "0.0.99-rc1", "0.2.0", "1.0.0", "dev"] {
            assert!(check_version(bad).unwrap_err().hints()[0].contains("0.0.116"), "{bad}");
        }
    }
}
