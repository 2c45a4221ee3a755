//! What must hold before `up` or `add` changes anything.

use swarm_gateway::has_price;

use super::Fleet;
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::files::{self, Readers};
use crate::inference::{Endpoint, Trial};
use crate::runtime::Runtime;
use crate::state::digest;

impl Fleet {
    pub(super) async fn preflight(&self, team: &[Bot]) -> Result<Runtime<'_>> {
        self.check_budgets(team)?;
        self.check_proxies()?;
        let endpoints = self.endpoints(team)?;
        let runtime = self.runtime().await?;
        runtime.check(team).await?;
        for endpoint in endpoints {
            match self.try_endpoint(endpoint).await {
                Err(doubt) if doubt.is_only_a_doubt() => self.warn(&doubt.with_hints()),
                outcome => outcome?,
            }
        }
        Ok(runtime)
    }

    /// The team's distinct endpoints, provided that each has a key that was meant for it.
    pub(crate) fn endpoints<'t>(&self, team: &'t [Bot]) -> Result<Vec<&'t Endpoint>> {
        let (shared, mut distinct) = (Endpoint::of(&self.setup, None)?, Vec::new());
        for Bot { name, endpoint, .. } in team {
            if endpoint.borrows_key_of(&shared) {
                return Err(Error::NoOwnKey(name.clone()));
            } else if !distinct.contains(&endpoint) {
                endpoint.key()?;
                distinct.push(endpoint);
            }
        }
        Ok(distinct)
    }

    /// Refuses a budget that could never be reached, or that nothing would enforce.
    pub(crate) fn check_budgets(&self, team: &[Bot]) -> Result<()> {
        let limits = self.setup.settings.limits.to_enforce();
        if self.setup.settings.is_on_openshell()
            && let Some(setting) = self.setup.settings.limits.needing_gateway()
        {
            return Err(Error::NotEnforced(setting));
        }
        let is_in_dollars = limits.request_budget.usd.or(limits.daily_budget.usd).is_some();
        let mut models = team.iter().map(|bot| &bot.endpoint.model);
        match models.find(|model| is_in_dollars && !has_price(&self.setup.prices, model)) {
            Some(model) => Err(Error::NoPrice(model.clone())),
            None => Ok(()),
        }
    }

    /// Refuses a proxy that the gateway cannot use. OpenShell's bots do not pass through it.
    pub(crate) fn check_proxies(&self) -> Result<()> {
        let is_usable =
            self.setup.settings.is_on_openshell() || self.setup.proxies.are_plain_http();
        if is_usable { Ok(()) } else { Err(Error::UnusableProxy) }
    }

    /// The real call is made only for an endpoint, model or key that has not passed it before, or
    /// for a key that may since have been revoked.
    async fn try_endpoint(&self, endpoint: &Endpoint) -> Result<()> {
        let key = endpoint.key()?;
        let trial = Trial::new(endpoint, &key)?;
        let passed = self.state.folder.join("tried").join(digest(&(endpoint, key.expose())));
        if !passed.exists() || trial.is_refused_the_list().await {
            trial.call_tool().await?;
            files::write(&passed, "", Readers::Owner)?;
        }
        trial.check_context().await
    }
}
