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
use crate::docker::Docker;
use crate::error::{Error, Result};
use crate::runtime::{Log, Output};
use crate::state::{Item, State, digest};
use crate::{BotName, Phase, Progress, Reporter, Setup};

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
        // So that a gateway that is not found is never taken for a sandbox that is not.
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
        let patch = self.version.strip_prefix("0.0.").and_then(|patch| patch.parse::<u32>().ok());
        if patch.is_some_and(|patch| patch < OLDEST_PATCH) {
            let problem = format!("it is older than 0.0.{OLDEST_PATCH}\nhint: upgrade it");
            return Err(Error::trying("use this OpenShell")(problem));
        }
        std::net::TcpListener::bind((self.host, 0)).map_err(|_| Error::NoBridge(self.host))?;
        for bot in team {
            self.providers(bot)?;
            self.find(&bot.sandbox).await?;
        }
        self.docker.check(&[]).await
    }

    /// One bot at a time, since OpenShell has lost the output of commands that ran together.
    pub(crate) async fn converge(&self, team: &[Bot]) -> Result<()> {
        let image = self.docker.converge_without_bots().await?;
        for bot in team {
            let providers = self.providers(bot)?;
            self.ensure_sandbox(bot, team, &image, &providers).await?;
            self.apply_policy(bot, team).await?;
            self.prune(&bot.name, &bot.sandbox, &providers).await?;
            let kit = self.send_kit(bot, team).await?;
            // Hermes gets a placeholder only for a key that the policy binds as it starts.
            let policy = self.policy(bot, team)?.to_string();
            let bound = providers.iter().filter(|provider| policy.contains(&provider.name));
            let keys = bound.map(|provider| (&provider.name, &provider.value));
            let job = self.job(bot, digest(&(kit, keys.collect_vec())))?;
            if !supervisor::assign(&self.folder(&bot.name), &job).await? {
                self.restart(bot).await?;
                self.step(&format!("started {}", bot.name));
            }
        }
        Ok(())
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

    pub(crate) async fn restart(&self, bot: &Bot) -> Result<()> {
        let folder = self.folder(&bot.name);
        supervisor::stop(&folder).await?;
        // Here as well, so that the old one's answers are not taken for the new one's.
        self.run(bot, &["sh", "-c", supervisor::STOP_HERMES], &[], 1 << 20).await?;
        supervisor::start(&folder)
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
