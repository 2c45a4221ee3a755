//! The keys that a bot never holds. Each is a provider in OpenShell, for which the bot has a
//! placeholder in a variable. The proxy swaps the two, at the endpoints that the policy binds.

use itertools::Itertools;
use serde_json::json;
use url::Url;

use super::OpenShell;
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::files::{self, Readers};
use crate::name::BotName;
use crate::reach;
use crate::state::digest;

const RECORD: &str = "providers";

pub(super) struct Provider {
    pub name: String,
    variable: String,
    pub value: String,
    pub url: Url,
}

impl OpenShell<'_> {
    pub(super) fn providers(&self, bot: &Bot) -> Result<Vec<Provider>> {
        let provider = |variable: String, value, url| {
            let name = format!("{}-{}", bot.sandbox, digest(&(&self.owner, &variable)));
            Provider { name, variable, value, url }
        };
        let key = bot.endpoint.key()?.expose().to_owned();
        let inference = provider("INFERENCE_API_KEY".into(), key, reach::inference_url(bot));
        let named = bot.extras.secrets.iter().map(|secret| {
            provider(secret.variable(), secret.value.clone(), secret.injection.url.clone())
        });
        let providers = Vec::from_iter([inference].into_iter().chain(named));
        if !providers.iter().map(|provider| provider.url.origin()).all_unique() {
            let what = "give two keys to one host and port".into();
            return Err(Error::Unenforceable { bot: bot.name.clone(), what });
        }
        // They would share a provider, and one's host would be sent the other's key.
        if let Some(variable) = providers.iter().map(|it| &it.variable).duplicates().next() {
            let what = format!("have two secrets that are both called {variable}");
            return Err(Error::Unenforceable { bot: bot.name.clone(), what });
        }
        Ok(providers)
    }

    pub(super) async fn store(&self, bot: &BotName, providers: &[Provider]) -> Result<()> {
        // First, so that an interrupted command leaves no key that `rm` would miss.
        let names = providers.iter().map(|provider| provider.name.clone());
        self.record(bot, self.recorded(bot)?.into_iter().chain(names).unique())?;
        for Provider { name, variable, value, .. } in providers {
            let action = match self.cli.call(&["provider", "get", name]).await {
                Ok(_) => vec!["provider", "update", name],
                Err(_) => {
                    self.import_profile(bot, name, variable).await?;
                    vec!["provider", "create", "--name", name, "--type", name]
                }
            };
            let arguments = [&action[..], &["--credential", variable]].concat();
            self.cli.call_with(&arguments, Some((variable, value))).await?;
        }
        Ok(())
    }

    /// It has no endpoints, so it adds nothing to what the bot's policy allows.
    async fn import_profile(&self, bot: &BotName, name: &str, variable: &str) -> Result<()> {
        if self.cli.call(&["provider", "profile", "export", name]).await.is_ok() {
            return Ok(());
        }
        let credential = json!({ "name": "key", "env_vars": [variable], "required": true });
        let profile = json!({ "id": name, "display_name": name, "credentials": [credential] });
        let file = self.hand_over(bot, "profile.yaml", &profile)?;
        self.cli.call(&["provider", "profile", "import", "--file", &file]).await.map(drop)
    }

    /// Deletes a bot's providers, apart from these. `sandbox` is where they may be attached.
    pub(super) async fn prune(
        &self,
        bot: &BotName,
        sandbox: &str,
        kept: &[Provider],
    ) -> Result<()> {
        let is_kept = |name: &String| kept.iter().any(|provider| provider.name == *name);
        let (kept, stale): (Vec<_>, Vec<_>) = self.recorded(bot)?.into_iter().partition(is_kept);
        for name in &stale {
            self.cli.if_found(&["sandbox", "provider", "detach", sandbox, name]).await?;
            self.cli.if_found(&["provider", "delete", name]).await?;
            self.cli.if_found(&["provider", "profile", "delete", name]).await?;
        }
        self.record(bot, kept.into_iter())
    }

    fn recorded(&self, bot: &BotName) -> Result<Vec<String>> {
        let text = files::read(&self.folder(bot).join(RECORD))?.unwrap_or_default();
        Ok(text.lines().map(String::from).collect())
    }

    fn record(&self, bot: &BotName, mut names: impl Iterator<Item = String>) -> Result<()> {
        files::write(&self.folder(bot).join(RECORD), names.join("\n"), Readers::Owner)
    }
}
