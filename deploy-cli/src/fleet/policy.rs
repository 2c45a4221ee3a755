//! Shows and changes what a running bot can reach.

use swarm_gateway::Reach;

use super::Fleet;
use crate::error::Result;
use crate::files;
use crate::name::BotName;
use crate::rules::{self, Change};
use crate::state::Item;

impl Fleet {
    /// All that a bot can reach now: the policy in force, not the files it would be made from.
    pub fn reach(&self, name: &BotName) -> Result<Vec<Reach>> {
        self.require(name)?;
        Ok(rules::read(&self.setup, &self.state.path(name, Item::Policy))?.reach())
    }

    /// Changes what a bot can reach, from its next request.
    pub async fn change_reach(&self, name: &BotName, change: Change<'_>) -> Result<()> {
        self.require(name)?;
        let _lock = self.lock()?;
        let (runtime, names) = (self.runtime().await?, self.tracked()?);
        // So that a fault in another file is found before the change is on record.
        self.team_to_write(&names)?;
        let items = [Item::AddedRules, Item::RemovedRules, Item::Policy];
        let before: Vec<_> =
            items.iter().map(|it| self.state.read(name, *it)).collect::<Result<_>>()?;
        rules::record(&self.setup, &self.state, name, change)?;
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
