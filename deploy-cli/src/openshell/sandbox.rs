//! A bot's sandbox: whose it is, its policy and its kit.

use backon::{ConstantBuilder, Retryable};
use serde_json::{Value, json};

use super::cli::Sandbox;
use super::keys::Provider;
use super::{KIT_FOLDER, OpenShell};
use crate::archive::{self, Entry};
use crate::bot::Bot;
use crate::error::{Error, Result};
use crate::files::{self, Readers};
use crate::kit::{self, Fit};
use crate::name::BotName;
use crate::output::{MAX_TRANSFER_BYTES, stdout_of};
use crate::phase::Phase;
use crate::state::{Item, digest};

const OWNER_LABEL: &str = "swarm.owner";
/// How many times, a second apart, OpenShell is asked whether it has finished.
const PATIENCE: ConstantBuilder = ConstantBuilder::new().with_max_times(180);

impl OpenShell<'_> {
    /// The sandbox of that name. It is an error if that is not this deployment's.
    pub(super) async fn find(&self, name: &str) -> Result<Option<Sandbox>> {
        let Some(sandbox) = self.cli.sandbox(name).await? else { return Ok(None) };
        let is_ours = match sandbox.labels.get(OWNER_LABEL) {
            Some(label) => *label == self.label(),
            None => self.is_from_the_bash_tool(name, &sandbox).await?,
        };
        is_ours.then_some(Some(sandbox)).ok_or_else(|| Error::ForeignSandbox(name.into()))
    }

    /// A digest of the owner token, which itself is too long for a label.
    fn label(&self) -> String {
        digest(&self.owner)
    }

    /// The bash tool sets no label. It leaves the owner token in its state folder and the sandbox.
    async fn is_from_the_bash_tool(&self, name: &str, sandbox: &Sandbox) -> Result<bool> {
        let claim = files::read(&self.state.folder.join("owned").join(name))?;
        if claim.is_none_or(|claim| claim.trim() != self.owner) {
            return Ok(false);
        }
        // The mark can be read only while the sandbox runs, and the bot can delete it.
        let recognised = self.state.folder.join(format!("adopted/{name}.id"));
        if sandbox.id.is_some() && files::read(&recognised)? == sandbox.id {
            return Ok(true);
        } else if sandbox.phase() != Phase::Ready {
            return Err(Error::WrongPhase { sandbox: name.into(), phase: sandbox.phase() });
        }
        let mark = self.cli.exec(name, &["cat", ".hermes/.swarm-owner"], &[], 1 << 20).await?;
        let is_marked = mark.stdout.trim_ascii() == self.owner.as_bytes();
        if is_marked && let Some(id) = &sandbox.id {
            files::write(&recognised, id, Readers::Owner)?;
        }
        Ok(is_marked)
    }

    pub(crate) async fn phase(&self, name: &str) -> Result<Phase> {
        Ok(self.cli.sandbox(name).await?.map_or(Phase::Missing, |sandbox| sandbox.phase()))
    }

    /// A sandbox that exists is never replaced, since the bot's files would go with it.
    pub(super) async fn ensure_sandbox(
        &self,
        bot: &Bot,
        team: &[Bot],
        image: &str,
        providers: &[Provider],
    ) -> Result<()> {
        let name = bot.sandbox.as_str();
        match self.phase(name).await? {
            Phase::Missing => self.create(bot, team, image, providers).await?,
            Phase::Stopped => drop(self.cli.call(&["sandbox", "start", name]).await?),
            // From 0.1, one whose main process was killed can be started too. If this one cannot,
            // its phase is the better error.
            Phase::Stuck => drop(self.cli.call(&["sandbox", "start", name]).await),
            _ => {}
        }
        self.await_phase(name, Phase::Ready).await
    }

    async fn create(
        &self,
        bot: &Bot,
        team: &[Bot],
        image: &str,
        providers: &[Provider],
    ) -> Result<()> {
        self.store(&bot.name, providers).await?;
        let settings = &self.setup.settings;
        let policy = self.hand_over(&bot.name, "policy.yaml", &self.policy(bot, team)?)?;
        // Docker refuses a limit above what it has.
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as f64;
        let mut options = vec![
            format!("--name={}", bot.sandbox),
            format!("--from={image}"),
            format!("--policy={policy}"),
            format!("--cpu={}", settings.sandbox_cpu.min(cores)),
            format!("--memory={}Mi", settings.sandbox_memory.0 >> 20),
            format!("--label={OWNER_LABEL}={}", self.label()),
        ];
        options.extend(providers.iter().map(|provider| format!("--provider={}", provider.name)));
        let mut arguments =
            vec!["sandbox", "create", "--detach", "--no-tty", "--no-auto-providers"];
        arguments.extend(options.iter().map(String::as_str).chain(["--", "sleep", "infinity"]));
        self.cli.call(&arguments).await?;
        self.step(&format!("created {}", bot.sandbox));
        Ok(())
    }

    pub(super) async fn delete_sandbox(&self, name: &str) -> Result<()> {
        match self.find(name).await {
            Ok(None) | Err(Error::ForeignSandbox(_)) => return Ok(()),
            found => found?,
        };
        self.cli.call(&["sandbox", "delete", name]).await?;
        self.await_phase(name, Phase::Missing).await
    }

    async fn await_phase(&self, name: &str, wanted: Phase) -> Result<()> {
        let is_there = async || match self.phase(name).await? {
            phase if phase == wanted => Ok(()),
            phase => Err(Error::WrongPhase { sandbox: name.into(), phase }),
        };
        let may_pass = |error: &Error| match error {
            Error::WrongPhase { phase, .. } => wanted == Phase::Missing || *phase != Phase::Stuck,
            _ => false,
        };
        is_there.retry(PATIENCE).when(may_pass).await
    }

    /// Only the network sections can change in a live sandbox, so the rest stays as it is there.
    pub(crate) async fn apply_policy(&self, bot: &Bot, team: &[Bot]) -> Result<()> {
        self.find(&bot.sandbox).await?;
        let providers = self.providers(bot)?;
        self.store(&bot.name, &providers).await?;
        for provider in &providers {
            let attach = ["sandbox", "provider", "attach", &bot.sandbox, &provider.name];
            // It fails if the sandbox reports its status meanwhile, as a new one does.
            (|| self.cli.call(&attach)).retry(ConstantBuilder::new()).await?;
        }
        let wanted = self.policy(bot, team)?;
        let mut live: Value = self.cli.json(&["policy", "get", &bot.sandbox, "--base"]).await?;
        let mut policy = live["policy"].as_object_mut().map(std::mem::take).unwrap_or_default();
        for section in ["network_policies", "network_middlewares"] {
            policy.insert(section.into(), wanted.get(section).cloned().unwrap_or(json!({})));
        }
        let file = self.hand_over(&bot.name, "policy.yaml", &policy.into())?;
        self.cli.call(&["policy", "set", &bot.sandbox, "--policy", &file, "--wait"]).await?;
        self.state.write(&bot.name, Item::Policy, &format!("{wanted:#}"))
    }

    /// Writes a file for the command line to read. JSON is YAML.
    pub(super) fn hand_over(&self, bot: &BotName, name: &str, content: &Value) -> Result<String> {
        let file = self.folder(bot).join(name);
        files::write(&file, format!("{content:#}"), Readers::Owner)?;
        Ok(file.display().to_string())
    }

    /// Returns a digest of the part that Hermes reads as it starts.
    pub(super) async fn send_kit(&self, bot: &Bot, team: &[Bot]) -> Result<String> {
        self.keep_first_settings(bot).await?;
        let mut files = kit::read_at_start(self.setup, bot, Fit::OpenShell);
        files.push(("ingest.token", self.ingest_token(bot)?.unwrap_or_default().into()));
        let fingerprint = digest(&files);
        files.extend(kit::read_each_turn(self.setup, bot, team, Fit::OpenShell));
        let entries = Vec::from_iter(files.into_iter().map(|(name, it)| Entry::new(name, it)));
        let archive = archive::pack(&entries).map_err(Error::trying("pack a bot's kit"))?;
        let unpack = ["sh", "-c", r#"mkdir -p "$0" && tar -xmC "$0""#, KIT_FOLDER];
        stdout_of(self.run(bot, &unpack, &archive, MAX_TRANSFER_BYTES).await?)?;
        Ok(fingerprint)
    }

    /// `launch.py` replaces these files, to which a user of the bash tool may have added.
    async fn keep_first_settings(&self, bot: &Bot) -> Result<()> {
        let copy = self.state.folder.join(format!("adopted/{}.tar", bot.name));
        if copy.exists() || !self.state.folder.join("owned").join(&bot.sandbox).exists() {
            return Ok(());
        }
        let pack =
            ["tar", "-cC", ".hermes", "--ignore-failed-read", "config.yaml", ".env", "SOUL.md"];
        let archive = stdout_of(self.run(bot, &pack, &[], MAX_TRANSFER_BYTES).await?)?;
        files::write(&copy, archive, Readers::Owner)?;
        self.step(&format!("kept {}'s earlier settings in {}", bot.name, copy.display()));
        Ok(())
    }
}
