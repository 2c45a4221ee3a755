//! The team as a whole, and what each command does to it.

use std::collections::BTreeSet;
use std::fs::File;

use futures::Stream;
use futures::future::try_join_all;
use serde::Serialize;
use swarm_gateway::Reach;

use crate::api::Conversation;
use crate::bot::{self, Bot};
use crate::docker::Docker;
use crate::error::{Error, Result};
use crate::inference::Key;
use crate::openshell::OpenShell;
use crate::reach::{self, Change};
use crate::runtime::Runtime;
use crate::state::{Item, State};
use crate::{BotName, Phase, Progress, Reporter, RuntimeKind, Setup, files, traces};

/// One deployment.
///
/// A command that changes it first checks everything that it can, and only then writes. If it is
/// interrupted after that, [`Fleet::up`] finishes the job.
pub struct Fleet {
    pub(crate) setup: Setup,
    pub(crate) state: State,
    pub(crate) report: Box<Reporter>,
}

/// A row of `swarm ls`.
#[derive(Serialize)]
pub struct Listing {
    pub name: BotName,
    pub sandbox: String,
    pub phase: Phase,
    pub api_port: u16,
    /// Whether Hermes answers on that port.
    pub answers: bool,
    pub peers: Vec<BotName>,
}

impl Fleet {
    pub fn open(mut setup: Setup, report: Box<Reporter>) -> Result<Self> {
        let (state, settings) = (State::open(setup.state.clone())?, &mut setup.settings);
        // Installing OpenShell later must not strand the bots that run on Docker.
        settings.runtime = match (settings.runtime, state.runtime()?) {
            (Some(asked), Some(in_use)) if asked != in_use => return Err(Error::OtherRuntime),
            (None, None) => settings.has_openshell().then_some(RuntimeKind::OpenShell),
            (asked, in_use) => asked.or(in_use),
        };
        Ok(Self { state, setup, report })
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Every bot that has been created and not removed.
    pub fn tracked(&self) -> Result<BTreeSet<BotName>> {
        self.state.tracked()
    }

    pub(crate) async fn runtime(&self) -> Result<Runtime<'_>> {
        let Self { setup, state, report } = self;
        Ok(match setup.settings.is_on_openshell() {
            true => Runtime::OpenShell(OpenShell::connect(setup, state, report).await?),
            false => Runtime::Docker(Docker::connect(setup, state, report).await?),
        })
    }

    /// Locks the deployment for any change but `up`, which alone takes over adopted bots.
    pub(crate) fn lock(&self) -> Result<File> {
        if self.state.awaits_takeover() { Err(Error::NotTakenOver) } else { self.state.lock() }
    }

    fn bot(&self, name: &BotName) -> Result<Bot> {
        self.require(name)?;
        Ok(self.team(&[name.clone()].into())?.remove(0))
    }

    pub(crate) fn team(&self, names: &BTreeSet<BotName>) -> Result<Vec<Bot>> {
        bot::team(&self.setup, &self.state, names)
    }

    /// A tracked bot whose sandbox runs.
    pub(crate) async fn running(&self, name: &BotName) -> Result<Bot> {
        let bot = self.bot(name)?;
        if self.state.awaits_takeover() {
            return Err(Error::NotTakenOver);
        } else if self.runtime().await?.phase(&bot.sandbox).await? != Phase::Ready {
            let problem = "its sandbox is not running".into();
            return Err(Error::NoAnswer { bot: bot.name, problem });
        }
        Ok(bot)
    }

    pub(crate) fn step(&self, text: &str) {
        (self.report)(Progress::Step(text));
    }

    /// The team that [`Self::up`] would leave.
    pub(crate) fn wanted(&self) -> Result<Vec<Bot>> {
        self.team(&(&self.tracked()? | &self.setup.settings.bots))
    }

    /// Creates, repairs or restores the team. On return every bot answers, and the collector has
    /// all that they recorded.
    pub async fn up(&self) -> Result<()> {
        let _lock = self.state.lock()?;
        let team = self.wanted()?;
        let runtime = self.preflight(&team).await?;
        self.start(&runtime, &team).await
    }

    pub async fn add(&self, name: &BotName, soul: Option<&str>) -> Result<()> {
        let _lock = self.lock()?;
        let mut names = self.tracked()?;
        if !names.insert(name.clone()) {
            return Err(Error::BotExists(name.clone()));
        }
        let runtime = self.preflight(&self.team(&names)?).await?;
        if let Some(soul) = soul {
            self.state.write(name, Item::Soul, soul)?;
        }
        self.start(&runtime, &self.team(&names)?).await
    }

    async fn preflight(&self, team: &[Bot]) -> Result<Runtime<'_>> {
        let runtime = self.runtime().await?;
        runtime.check(team).await?;
        let key = Key::read(&self.setup.inference_key)?;
        if let Err(doubt) = key.try_on(&self.setup.settings.inference_base_url).await? {
            (self.report)(Progress::Warning(&doubt));
        }
        Ok(runtime)
    }

    fn enrol(&self, team: &[Bot]) -> Result<()> {
        team.iter().try_for_each(|bot| {
            bot.enrol(&self.state)?;
            traces::admit(&self.setup, &self.state, &bot.name)
        })
    }

    async fn start(&self, runtime: &Runtime<'_>, team: &[Bot]) -> Result<()> {
        self.state.claim(self.setup.settings.is_on_openshell())?;
        self.enrol(team)?;
        runtime.converge(team).await?;
        try_join_all(team.iter().map(|bot| self.settle(runtime, bot))).await?;
        team.iter().try_for_each(|bot| self.write_profile(bot))
    }

    pub(crate) async fn settle(&self, runtime: &Runtime<'_>, bot: &Bot) -> Result<()> {
        let api = self.conversation(&bot.name)?;
        runtime.wait(bot, async || api.is_open().await).await?;
        let catch_up = ["python", &runtime.in_kit("ship.py")];
        if self.setup.settings.tracing && !runtime.exec(bot, &catch_up).await?.succeeded {
            return Err(Error::NotCaughtUp(bot.name.clone()));
        }
        Ok(())
    }

    /// Removes these bots with all that they remember. Their traces stay.
    pub async fn remove(&self, leaving: &BTreeSet<BotName>) -> Result<()> {
        let _lock = self.lock()?;
        let staying = self.team(&(&self.tracked()? - leaving))?;
        let runtime = self.runtime().await?;
        self.enrol(&staying)?;
        runtime.remove(leaving, &staying).await?;
        leaving.iter().try_for_each(|name| {
            traces::expel(&self.setup, &self.state, name)?;
            self.remove_profile(name)?;
            self.state.forget(name)
        })
    }

    /// Removes every bot and the collector. The traces stay.
    pub async fn remove_all(&self) -> Result<()> {
        self.remove(&self.tracked()?).await?;
        let _lock = self.lock()?;
        self.runtime().await?.docker().remove_services().await
    }

    pub async fn list(&self) -> Result<Vec<Listing>> {
        let (runtime, names) = (self.runtime().await?, self.tracked()?);
        let describe = async |name: &BotName| {
            let (api, sandbox) = (self.conversation(name)?, self.setup.sandbox(name)?);
            Ok(Listing {
                name: name.clone(),
                phase: runtime.phase(&sandbox).await?,
                sandbox,
                api_port: api.address.port(),
                answers: api.is_open().await,
                peers: names.iter().filter(|other| *other != name).cloned().collect(),
            })
        };
        try_join_all(names.iter().map(describe)).await
    }

    /// Opens a new session with a bot.
    pub fn conversation(&self, name: &BotName) -> Result<Conversation> {
        let known = self.state.port(name)?.zip(self.state.read(name, Item::ApiKey)?);
        let (port, key) = known.ok_or_else(|| Error::UnknownBot(name.clone()))?;
        Ok(Conversation::new(name.clone(), self.setup.api_address(port), key))
    }

    pub async fn logs(
        &self,
        name: &BotName,
        lines: usize,
        follow: bool,
    ) -> Result<impl Stream<Item = Result<String>>> {
        let (runtime, bot) = (self.runtime().await?, self.bot(name)?);
        match runtime.phase(&bot.sandbox).await? {
            Phase::Missing => Err(Error::UnknownBot(name.clone())),
            _ => runtime.logs(&bot, lines, follow),
        }
    }

    pub fn require(&self, name: &BotName) -> Result<()> {
        self.tracked()?.contains(name).then_some(()).ok_or_else(|| Error::UnknownBot(name.clone()))
    }

    /// All that a bot can reach now: the policy in force, not the files it would be made from.
    pub fn reach(&self, name: &BotName) -> Result<Vec<Reach>> {
        self.require(name)?;
        Ok(reach::read(&self.setup, &self.state.path(name, Item::Policy))?.reach())
    }

    /// Changes what a bot can reach, from its next request.
    pub async fn change_reach(&self, name: &BotName, change: Change<'_>) -> Result<()> {
        self.require(name)?;
        let _lock = self.lock()?;
        let (runtime, names) = (self.runtime().await?, self.tracked()?);
        // So that a fault in another file is found before the change is on record.
        self.team(&names)?;
        let items = [Item::AddedRules, Item::RemovedRules, Item::Policy];
        let before: Vec<_> =
            items.iter().map(|it| self.state.read(name, *it)).collect::<Result<_>>()?;
        reach::record(&self.setup, &self.state, name, change)?;
        let apply = async { runtime.apply_policy(&self.bot(name)?, &self.team(&names)?).await };
        let outcome = apply.await;
        // A change that stayed on record would make every later `up` fail too.
        for (item, text) in items.into_iter().zip(before).filter(|_| outcome.is_err()) {
            match text {
                Some(text) => self.state.write(name, item, &text)?,
                None => files::remove(&self.state.path(name, item))?,
            }
        }
        outcome
    }
}
