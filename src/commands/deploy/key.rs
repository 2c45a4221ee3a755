//! `swarm key`: chooses an endpoint and a model, and saves the key that goes with them.

use std::io::{self, IsTerminal};
use std::path::{PathBuf, absolute};

use anyhow::{Context, bail, ensure};
use itertools::Itertools;
use reqwest::Url;
use swarm_deploy::{BotName, Endpoint, Error, Key, Progress, Provider, Setup, Trial};
use swarm_model::error::{Diagnosis, Problem};

use super::options::{Options, show};
use crate::{settings, terminal};

/// Saved for a server that needs no key, since Hermes must send something.
const NO_KEY: &str = "none";
const SHOWN_MODELS: usize = 20;

#[derive(clap::Args)]
pub struct SaveKey {
    /// Whose key it is: nvidia, openai, openrouter, ollama, vllm, an endpoint's URL, or ngc
    /// [default: the endpoint that is set]
    #[arg(value_name = "WHOSE", default_value = "inference", hide_default_value = true, value_parser = owner)]
    owner: Owner,
    /// The model to use there
    #[arg(long)]
    model: Option<String>,
    /// Give this bot alone the endpoint and the key
    #[arg(long)]
    bot: Option<BotName>,
    /// Replace the saved key even if the endpoint cannot confirm the new one
    #[arg(long)]
    force: bool,
    /// Where the NGC key goes
    #[arg(long, env, default_value = "~/.secrets/ngc.key", value_parser = settings::path)]
    ngc_key_file: PathBuf,
    #[command(flatten)]
    options: Options,
}

#[derive(Clone)]
enum Owner {
    /// The endpoint that the settings name.
    Configured,
    Provider(Provider),
    Url(Url),
    Ngc,
}

fn owner(text: &str) -> Result<Owner, String> {
    let name = text.to_lowercase();
    match Provider::ALL.into_iter().find(|provider| provider.name() == name) {
        Some(provider) => Ok(Owner::Provider(provider)),
        None if name == "inference" => Ok(Owner::Configured),
        None if name == "ngc" || name == "vss" => Ok(Owner::Ngc),
        None if name.contains("://") => Ok(Owner::Url(swarm_deploy::web_url(text)?)),
        None => Err(format!("write {}, or an endpoint's URL", provider_names())),
    }
}

fn provider_names() -> String {
    Provider::ALL.iter().map(|provider| provider.name()).join(", ")
}

impl SaveKey {
    pub async fn run(self) -> anyhow::Result<()> {
        if let Owner::Ngc = self.owner {
            read_key(true)?.save(&absolute(&self.ngc_key_file)?)?;
            return Ok(terminal::print(format_args!("saved {}", self.ngc_key_file.display()))?);
        }
        let setup = self.options.setup()?;
        let before = Endpoint::of(&setup, self.bot.as_ref())?;
        let (url, provider) = choose_endpoint(self.owner, &before)?;
        let is_new = !before.is_chosen || url != before.url;
        let mut endpoint = Endpoint { url, ..before.clone() };
        if let Some(bot) = self.bot.as_ref().filter(|_| before.key_file == setup.inference_key) {
            endpoint.key_file.set_file_name(format!("inference-{bot}.key"));
        }

        let key = read_key(provider.is_none_or(Provider::needs_key))?;
        if let Some(model) = self.model {
            endpoint.model = model;
        } else if endpoint.url != before.url {
            endpoint.model = choose_model(provider, &Trial::new(&endpoint, &key)?).await?;
        }
        // First, so that a wrong key does not replace a good one.
        let needs_proof = !self.force && endpoint.key_file.metadata().is_ok_and(|it| it.len() > 0);
        try_key(&Trial::new(&endpoint, &key)?, needs_proof).await?;

        // Bound before it is saved, so that the key is never in its file without its endpoint.
        key.bind(&endpoint.key_file, &endpoint.url)?;
        key.save(&endpoint.key_file)?;
        if is_new || endpoint != before {
            remember(&setup, self.bot.as_ref(), &endpoint)?;
        }
        Ok(terminal::print(format_args!("saved {}; next: swarm up", endpoint.key_file.display()))?)
    }
}

fn choose_endpoint(given: Owner, set: &Endpoint) -> anyhow::Result<(Url, Option<Provider>)> {
    match given {
        Owner::Provider(provider) => Ok((provider.base_url(), Some(provider))),
        Owner::Url(url) => Ok((url, None)),
        Owner::Configured if set.is_chosen => Ok((set.url.clone(), None)),
        Owner::Configured | Owner::Ngc => {
            let choices = format!("{}, or an endpoint's URL", provider_names());
            let unknown =
                Problem::input("no endpoint is set, so swarm cannot tell whose key this is")
                    .hint(format!("run `swarm key WHOSE`, with one of {choices}"));
            let answer = ask(&format!("Whose key is it? Write {choices}."), unknown)?;
            choose_endpoint(owner(&answer).map_err(Problem::input)?, set)
        }
    }
}

async fn choose_model(provider: Option<Provider>, trial: &Trial<'_>) -> anyhow::Result<String> {
    if let Some(usual) = provider.and_then(Provider::usual_model) {
        return Ok(usual.into());
    }
    let models = trial.models().await;
    let listed = match &models[..] {
        [only] => return Ok(only.clone()),
        [] => "lists none for this key".into(),
        _ if models.len() > SHOWN_MODELS => format!("lists {}", models.len()),
        _ => format!("lists {}", models.join(", ")),
    };
    let unknown = Problem::input(format!("no model is chosen, and the endpoint {listed}"));
    ask(&format!("Which model? The endpoint {listed}."), unknown.hint("name one with --model"))
}

/// A fault of the server's is only warned of, since it can be put right later with the same key.
/// With `needs_proof`, the server must at least have taken the key and answered.
async fn try_key(trial: &Trial<'_>, needs_proof: bool) -> anyhow::Result<()> {
    let warn = |error: Error| show(Progress::Warning(&error.with_hints()));
    match trial.call_tool().await {
        Ok(()) => {}
        Err(refusal @ Error::WrongKey(_)) => bail!(refusal),
        Err(error @ Error::NoToolCall { .. }) => warn(error),
        Err(error) if needs_proof => {
            let kept = Problem::new(error.kind(), format!("the saved key was kept: {error}"));
            let kept = Problem { hints: error.hints(), ..kept };
            bail!(kept.hint("to replace it all the same, pass --force"));
        }
        Err(error) => warn(error),
    }
    trial.check_context().await.unwrap_or_else(warn);
    Ok(())
}

fn remember(setup: &Setup, bot: Option<&BotName>, endpoint: &Endpoint) -> anyhow::Result<()> {
    let name = |setting: &str| bot.map_or(setting.into(), |bot| bot.setting(setting));
    let mut changed = vec![
        (name("INFERENCE_BASE_URL"), endpoint.url.to_string()),
        (name("INFERENCE_MODEL"), endpoint.model.clone()),
    ];
    changed
        .extend(bot.map(|_| (name("INFERENCE_KEY_FILE"), endpoint.key_file.display().to_string())));
    let in_force = setup.settings_file.as_ref().map(|file| file.path.clone());
    let file = in_force.unwrap_or_else(|| setup.inputs.join("swarm.env"));
    swarm_deploy::save_settings(&file, &changed)?;
    let Endpoint { model, url, .. } = endpoint;
    show(Progress::Step(&format!("set {model} at {url} in {}", file.display())));
    Ok(())
}

fn read_key(is_needed: bool) -> anyhow::Result<Key> {
    let text = match io::stdin().is_terminal() {
        true if is_needed => rpassword::prompt_password("key (not shown): ")?,
        true => rpassword::prompt_password("key (not shown), or nothing if it needs none: ")?,
        false => io::read_to_string(io::stdin())?,
    };
    Ok(Key::new(if !is_needed && text.trim().is_empty() { NO_KEY } else { &text })?)
}

/// Asks at a terminal. Elsewhere, standard input holds the key, and so there is nobody to ask.
fn ask(question: &str, unanswered: Problem) -> anyhow::Result<String> {
    ensure!(io::stdin().is_terminal(), unanswered);
    terminal::note(question);
    let answer = io::stdin().lines().next().transpose()?.map(|line| line.trim().to_owned());
    answer.filter(|answer| !answer.is_empty()).context(unanswered)
}
