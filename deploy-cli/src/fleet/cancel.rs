//! Ends a request on every bot that it reached.
//!
//! The gateway cuts the request's open model calls and handoffs, and refuses any further one. Each
//! bot is then asked to break off whatever command it is running for the request.

use std::collections::BTreeSet;

use futures::future::{join_all, try_join_all};
use swarm_gateway::{CancelTarget, Label};

use super::Fleet;
use crate::api::{Conversation, NewTurn};
use crate::error::{Error, Result};
use crate::traces;

impl Fleet {
    /// `id` is a session's id, or a tree's id or its start. Returns the bots that were reached.
    pub async fn cancel(&self, id: &str) -> Result<BTreeSet<String>> {
        // The gateway knows whole ids. The store turns the start of one into that tree's turns.
        let mut reached = self.end(CancelTarget::Ids(vec![id.into()])).await?;
        if reached.is_empty() && self.setup.settings.tracing {
            let turns = traces::turns_of_open_tree(&self.setup, id).await?;
            reached = self.end(CancelTarget::Ids(turns)).await?;
        }
        if reached.is_empty() { Err(Error::NotRunning(id.into())) } else { Ok(reached) }
    }

    /// Ends the request that a message began, however far it has got.
    pub async fn cancel_turn(&self, conversation: &Conversation, turn: &NewTurn) -> Result<()> {
        // Hermes trims a session's id.
        let session = Label::id(conversation.session_id.trim().as_bytes());
        let label = Label { session, turn: Some(turn.0.clone()) };
        let bot = conversation.bot.to_string();
        self.end(CancelTarget::FirstTurn { bot, label }).await.map(drop)
    }

    async fn end(&self, target: CancelTarget) -> Result<BTreeSet<String>> {
        if self.setup.settings.is_on_openshell() {
            return Err(Error::NeedsGateway("`swarm cancel`"));
        } else if self.tracked()?.is_empty() {
            return Err(Error::NoBots);
        }
        let reached = self.state.control_folder().cancel(&target).await?;
        try_join_all(reached.iter().map(|(bot, turns)| self.interrupt(bot, turns))).await?;
        Ok(reached.into_keys().collect())
    }

    async fn interrupt(&self, bot: &str, turns: &[String]) -> Result<()> {
        let api = self.conversation(&bot.parse()?)?;
        join_all(turns.iter().map(|turn| api.interrupt(turn))).await;
        Ok(())
    }
}
