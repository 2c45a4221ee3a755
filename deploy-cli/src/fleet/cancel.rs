//! Ends a request on every bot that it reached.

use std::collections::BTreeSet;

use futures::future::{join_all, try_join_all};

use super::Fleet;
use crate::error::{Error, Result};
use crate::traces;

impl Fleet {
    /// `id` is a session's id, or a tree's id or its start. Returns the bots that were reached.
    ///
    /// The gateway cuts the request's open model calls and handoffs, and refuses any further one.
    /// Each bot is then asked to break off whatever command it is running for the request.
    pub async fn cancel(&self, id: &str) -> Result<BTreeSet<String>> {
        if self.setup.settings.is_on_openshell() {
            return Err(Error::NeedsGateway("`swarm cancel`"));
        } else if self.tracked()?.is_empty() {
            return Err(Error::NoBots);
        }
        // The gateway knows whole ids. The store turns the start of one into that tree's sessions.
        let gateway = self.state.control_folder();
        let mut reached = gateway.cancel(&[id.into()]).await?;
        if reached.is_empty() && self.setup.settings.tracing {
            reached = gateway.cancel(&traces::open_sessions(&self.setup, id).await?).await?;
        }
        if reached.is_empty() {
            return Err(Error::NotRunning(id.into()));
        }
        try_join_all(reached.iter().map(|(bot, turns)| self.interrupt(bot, turns))).await?;
        Ok(reached.into_keys().collect())
    }

    async fn interrupt(&self, bot: &str, turns: &[String]) -> Result<()> {
        let api = self.conversation(&bot.parse()?)?;
        join_all(turns.iter().map(|turn| api.interrupt(turn))).await;
        Ok(())
    }
}
