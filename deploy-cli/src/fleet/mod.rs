//! The team as a whole, and what each command does to it.

mod cancel;
mod health;
mod lifecycle;
mod policy;
mod preflight;
mod video;

use std::collections::BTreeSet;
use std::fs::File;

use futures::Stream;

pub use self::health::BotRow;
pub use self::lifecycle::Soul;
use crate::api::Conversation;
use crate::bot::{self, Bot};
use crate::docker::Docker;
use crate::error::{Error, Result};
use crate::name::BotName;
use crate::openshell::OpenShell;
use crate::phase::Phase;
use crate::progress::{Progress, Reporter};
use crate::runtime::Runtime;
use crate::settings::{RuntimeKind, Setup};
use crate::state::{Item, State};
use crate::{inference, reach};

/// One deployment.
///
/// A command that changes it first checks everything that it can, and only then writes. If it is
/// interrupted after that, [`Fleet::up`] finishes the job.
pub struct Fleet {
    pub(crate) setup: Setup,
    pub(crate) state: State,
    pub(crate) report: Box<Reporter>,
}

impl Fleet {
    pub fn open(mut setup: Setup, report: Box<Reporter>) -> Result<Self> {
        let state = State::open(setup.state.clone())?;
        check_settings_file(&setup, &state)?;
        let settings = &mut setup.settings;
        // Installing OpenShell later must not strand the bots that run on Docker.
        settings.runtime = match (settings.runtime, state.runtime()?) {
            (Some(asked), Some(in_use)) if asked != in_use => return Err(Error::OtherRuntime),
            (None, None) => settings.has_openshell().then_some(RuntimeKind::OpenShell),
            (asked, in_use) => asked.or(in_use),
        };
        for host in state.tracked()?.iter().filter_map(|bot| reach::model_host(&state, bot)) {
            inference::keep_released_default(settings, &host);
        }
        Ok(Self { state, setup, report })
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }

    /// Every bot that has been created and not removed.
    pub fn tracked(&self) -> Result<BTreeSet<BotName>> {
        self.state.tracked()
    }

    pub fn require(&self, name: &BotName) -> Result<()> {
        self.tracked()?.contains(name).then_some(()).ok_or_else(|| Error::UnknownBot(name.clone()))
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

    pub(crate) async fn runtime(&self) -> Result<Runtime<'_>> {
        let Self { setup, state, report } = self;
        Ok(match setup.settings.is_on_openshell() {
            true => Runtime::OpenShell(OpenShell::connect(setup, state, report).await?),
            false => Runtime::Docker(Docker::connect(setup, state, report).await?),
        })
    }

    /// Locks the deployment for any change but `up`, which alone takes over adopted bots.
    fn lock(&self) -> Result<File> {
        if self.state.awaits_takeover() { Err(Error::NotTakenOver) } else { self.state.lock() }
    }

    fn bot(&self, name: &BotName) -> Result<Bot> {
        self.require(name)?;
        Ok(self.team(&[name.clone()].into())?.remove(0))
    }

    pub(crate) fn team(&self, names: &BTreeSet<BotName>) -> Result<Vec<Bot>> {
        bot::team(&self.setup, &self.state, names)
    }

    /// The same, for a command that will rewrite the bots' files from the settings in force.
    fn team_to_write(&self, names: &BTreeSet<BotName>) -> Result<Vec<Bot>> {
        let team = self.team(names)?;
        // Settings that came from a shell, or from a file that is not on record, may be absent.
        for bot in team.iter().filter(|bot| !bot.endpoint.is_chosen) {
            let is_other = |host: &String| Some(host.as_str()) != bot.endpoint.url.host_str();
            if let Some(host) = reach::model_host(&self.state, &bot.name).filter(is_other) {
                return Err(Error::SettingsMissing { bot: bot.name.clone(), host });
            }
        }
        Ok(team)
    }

    /// The team that [`Self::up`] would leave.
    pub(crate) fn wanted(&self) -> Result<Vec<Bot>> {
        self.team_to_write(&(&self.tracked()? | &self.setup.settings.bots))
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

    pub(crate) fn warn(&self, text: &str) {
        (self.report)(Progress::Warning(text));
    }
}

/// Refuses to act on bots under a settings file that merely happens to be in the current folder.
fn check_settings_file(setup: &Setup, state: &State) -> Result<()> {
    let Some(own) = state.settings_file()? else { return Ok(()) };
    let is_meant = setup.settings_file.as_ref().is_some_and(|in_force| {
        // If the deployment's own file is gone, the one in force is taken to be it, moved.
        let is_own = |own| in_force.path.canonicalize().is_ok_and(|path| path == own);
        in_force.is_named || own.canonicalize().map_or(true, is_own)
    });
    if is_meant || state.tracked()?.is_empty() { Ok(()) } else { Err(Error::OtherSettings(own)) }
}
