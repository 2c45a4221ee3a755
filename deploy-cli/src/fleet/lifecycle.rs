//! Creating, stopping, starting and removing bots.

use std::collections::BTreeSet;
use std::path::PathBuf;

use futures::future::try_join_all;

use super::Fleet;
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::name::BotName;
use crate::runtime::Runtime;
use crate::state::Item;
use crate::{busy, files, traces};

/// Who a new bot is.
pub enum Soul {
    /// Read again at each `up`, so that an edit reaches the bot.
    File(PathBuf),
    Text(String),
}

impl Fleet {
    /// Creates, repairs or restores the team. On return every bot answers, and the collector has
    /// all that they recorded.
    pub async fn up(&self) -> Result<()> {
        let _lock = self.state.lock()?;
        let mut team = self.wanted()?;
        let runtime = self.preflight(&team).await?;
        for bot in &mut team {
            self.state.set_stopped(&bot.name, false)?;
            bot.is_stopped = false;
        }
        self.converge(&runtime, &team).await
    }

    pub async fn add(&self, name: &BotName, soul: Option<Soul>) -> Result<()> {
        let _lock = self.lock()?;
        let mut names = self.tracked()?;
        if !names.insert(name.clone()) {
            return Err(Error::BotExists(name.clone()));
        }
        let runtime = self.preflight(&self.team_to_write(&names)?).await?;
        // Before anything is written, so that no bot is on record while it cannot yet be started.
        busy::let_finish(&self.setup, &self.team(&self.tracked()?)?, &self.report).await?;
        match soul {
            Some(Soul::File(file)) => {
                self.state.write(name, Item::Soul, &files::require(&file)?)?;
                self.state.write(name, Item::SoulSource, &file.display().to_string())?;
            }
            Some(Soul::Text(text)) => self.state.write(name, Item::Soul, &text)?,
            None => {}
        }
        self.converge(&runtime, &self.team(&names)?).await
    }

    /// Stops these bots. They keep their files and memories.
    pub async fn stop(&self, names: &BTreeSet<BotName>) -> Result<()> {
        let (_lock, bots, runtime) = (self.lock()?, self.existing(names)?, self.runtime().await?);
        busy::let_finish(&self.setup, &bots, &self.report).await?;
        names.iter().try_for_each(|name| self.state.set_stopped(name, true))?;
        let stop = async |bot: &Bot| {
            runtime.stop(bot).await?;
            traces::note_stopped(&self.setup, &bot.name)
        };
        try_join_all(bots.iter().map(stop)).await.map(drop)
    }

    /// Starts those of these bots that do not answer, as they were. Settings are `up`'s to apply.
    pub async fn start(&self, names: &BTreeSet<BotName>) -> Result<()> {
        let mut silent = BTreeSet::new();
        for name in names {
            if !self.conversation(name)?.is_open().await {
                silent.insert(name.clone());
            }
        }
        self.restart(&silent).await
    }

    pub async fn restart(&self, names: &BTreeSet<BotName>) -> Result<()> {
        let (_lock, bots, runtime) = (self.lock()?, self.existing(names)?, self.runtime().await?);
        busy::let_finish(&self.setup, &bots, &self.report).await?;
        try_join_all(bots.iter().map(|bot| self.restart_one(&runtime, bot))).await.map(drop)
    }

    /// Removes these bots with all that they remember. Their traces stay.
    pub async fn remove(&self, leaving: &BTreeSet<BotName>) -> Result<()> {
        let _lock = self.lock()?;
        let staying = self.team_to_write(&(&self.tracked()? - leaving))?;
        if !staying.is_empty() {
            self.check_proxies()?;
        }
        let runtime = self.runtime().await?;
        self.enrol(&staying)?;
        runtime.remove(leaving, &staying).await?;
        leaving.iter().try_for_each(|name| {
            traces::revoke_token(&self.setup, &self.state, name)?;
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

    pub(crate) async fn restart_one(&self, runtime: &Runtime<'_>, bot: &Bot) -> Result<()> {
        self.state.set_stopped(&bot.name, false)?;
        runtime.restart(bot).await?;
        self.wait_until_ready(runtime, bot).await
    }

    fn existing(&self, names: &BTreeSet<BotName>) -> Result<Vec<Bot>> {
        names.iter().map(|name| self.bot(name)).collect()
    }

    fn enrol(&self, team: &[Bot]) -> Result<()> {
        team.iter().try_for_each(|bot| {
            bot.enrol(&self.state)?;
            traces::issue_token(&self.setup, &self.state, &bot.name)
        })
    }

    async fn converge(&self, runtime: &Runtime<'_>, team: &[Bot]) -> Result<()> {
        // A takeover claims the folder later, at its first step that cannot be undone.
        if !self.state.awaits_takeover() {
            self.state.claim(self.setup.settings.is_on_openshell())?;
        }
        self.state.set_settings_file(self.setup.settings_file.as_ref().map(|it| &*it.path))?;
        self.enrol(team)?;
        runtime.converge(team).await?;
        let running = team.iter().filter(|bot| !bot.is_stopped);
        try_join_all(running.map(|bot| self.wait_until_ready(runtime, bot))).await?;
        team.iter().try_for_each(|bot| self.write_profile(bot))
    }

    /// Waits until a bot answers, and the collector has all that it recorded.
    async fn wait_until_ready(&self, runtime: &Runtime<'_>, bot: &Bot) -> Result<()> {
        let api = self.conversation(&bot.name)?;
        runtime.wait(bot, async || api.is_open().await).await?;
        let catch_up = ["python", &runtime.in_kit("ship.py")];
        if self.setup.settings.tracing && !runtime.exec(bot, &catch_up).await?.succeeded {
            return Err(Error::NotCaughtUp(bot.name.clone()));
        }
        Ok(())
    }
}
