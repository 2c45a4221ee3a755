//! The settings that name export targets, and the targets' metrics.

use std::env;
use std::time::Duration;

use clap::Args;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use swarm_export::{Dialect, Job, Patience, Target, TargetStatus};
use swarm_model::time::Nanos;

use crate::settings::{path, text_of};
use crate::{Error, Result};

const PROJECT: &str = "hermes-swarm";
const PHOENIX: &str = "http://localhost:6006";
const LANGSMITH: &str = "https://api.smith.langchain.com";

/// Where trees are sent, and when. A setting that is blank is not set.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Export")]
pub struct Exports {
    /// Phoenix's address. PHOENIX_API_KEY holds its key, if it needs one
    #[arg(long, env = "PHOENIX_COLLECTOR_ENDPOINT", value_name = "URL", hide_env_values = true)]
    phoenix_endpoint: Option<String>,
    /// The project in Phoenix [default: hermes-swarm]
    #[arg(long, env = "PHOENIX_PROJECT_NAME", value_name = "NAME")]
    phoenix_project: Option<String>,
    /// A file that holds LangSmith's key, in place of LANGSMITH_API_KEY
    #[arg(long, env = "LANGSMITH_KEY_FILE", value_name = "FILE")]
    langsmith_key_file: Option<String>,
    /// The project in LangSmith [default: hermes-swarm]
    #[arg(long, env = "LANGSMITH_PROJECT", value_name = "NAME")]
    langsmith_project: Option<String>,
    /// LangSmith's address [default: https://api.smith.langchain.com]
    #[arg(long, env = "LANGSMITH_ENDPOINT", value_name = "URL", hide_env_values = true)]
    langsmith_endpoint: Option<String>,
    /// The address of any other OTLP/HTTP receiver
    #[arg(long, env = "SWARM_EXPORT_OTLP", value_name = "URL", hide_env_values = true)]
    otlp_endpoint: Option<String>,
    /// Headers for that receiver, as NAME=VALUE,NAME=VALUE
    #[arg(long, env = "SWARM_EXPORT_HEADERS", value_name = "HEADERS", hide_env_values = true)]
    otlp_headers: Option<String>,
    /// Move trees that are too old for LangSmith to the present
    #[arg(long, env = "SWARM_EXPORT_SHIFT_OLD", value_parser = clap::builder::BoolishValueParser::new())]
    shift_old: bool,
    /// How long a complete tree must be unchanged before it is sent
    #[arg(long, env = "SWARM_EXPORT_QUIET", value_name = "TIME", default_value = "30s", value_parser = humantime::parse_duration)]
    export_quiet: Duration,
    /// How long an incomplete tree must be unchanged before it is sent as it is
    #[arg(long, env = "SWARM_EXPORT_HOLD", value_name = "TIME", default_value = "30m", value_parser = humantime::parse_duration)]
    export_hold: Duration,
}

impl Exports {
    /// A job for all that is settled. `endpoint` overrules the target's setting.
    pub fn job(&self, dialect: Dialect, endpoint: Option<&str>) -> Result<Job> {
        let mut target = match dialect {
            Dialect::Phoenix => self.phoenix(endpoint)?,
            Dialect::LangSmith => self.langsmith(endpoint)?,
            Dialect::Otlp => self.otlp(endpoint)?,
        };
        target.shifts_old = self.shift_old;
        let [quiet, hold] = [self.export_quiet, self.export_hold]
            .map(|time| Nanos::try_from(time.as_nanos()).unwrap_or(Nanos::MAX));
        Ok(Job::everything(target, Patience { quiet, hold }))
    }

    /// A job for each target that is named. A key alone names none.
    pub(crate) fn continuous(&self) -> Result<Vec<Job>> {
        let of_langsmith =
            [&self.langsmith_key_file, &self.langsmith_project, &self.langsmith_endpoint];
        let mut is_langsmith_on = of_langsmith.into_iter().any(|setting| set(setting).is_some());
        // The bash recipe's settings name a project whether or not LangSmith is used.
        if is_langsmith_on && self.langsmith_key()?.is_none() {
            tracing::warn!("not exporting to LangSmith, for want of a key");
            is_langsmith_on = false;
        }
        let targets = [
            (Dialect::Phoenix, set(&self.phoenix_endpoint).is_some()),
            (Dialect::LangSmith, is_langsmith_on),
            (Dialect::Otlp, set(&self.otlp_endpoint).is_some()),
        ];
        let named = targets.into_iter().filter(|(_, is_on)| *is_on);
        named.map(|(dialect, _)| self.job(dialect, None)).collect()
    }

    fn phoenix(&self, endpoint: Option<&str>) -> Result<Target> {
        let endpoint = endpoint.or(set(&self.phoenix_endpoint)).unwrap_or(PHOENIX);
        let project = set(&self.phoenix_project).unwrap_or(PROJECT);
        let target = Target::new(Dialect::Phoenix, endpoint, project)?;
        Ok(match key_in("PHOENIX_API_KEY") {
            Some(key) => target.with_header("authorization", &format!("Bearer {key}"))?,
            None => target,
        })
    }

    fn langsmith(&self, endpoint: Option<&str>) -> Result<Target> {
        let endpoint = endpoint.or(set(&self.langsmith_endpoint)).unwrap_or(LANGSMITH);
        let project = set(&self.langsmith_project).unwrap_or(PROJECT);
        let lack = "no key for LangSmith\n\
                    hint: put it in the file that LANGSMITH_KEY_FILE names, or in LANGSMITH_API_KEY";
        let key = self.langsmith_key()?.ok_or_else(|| Error::Setting(lack.into()))?;
        let target = Target::new(Dialect::LangSmith, endpoint, project)?;
        Ok(target.with_header("x-api-key", &key)?.with_header("langsmith-project", project)?)
    }

    /// A file that is named is the only place to look, so that no other account gets the traces.
    fn langsmith_key(&self) -> Result<Option<String>> {
        let Some(name) = set(&self.langsmith_key_file) else {
            return Ok(key_in("LANGSMITH_API_KEY").or_else(|| key_in("LANGCHAIN_API_KEY")));
        };
        let file = path(name).map_err(Error::file(name))?;
        let text = file.exists().then(|| text_of(&file)).transpose()?;
        if set(&text).is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::file(file)("it holds more than a key"));
        }
        Ok(set(&text).map(str::to_owned))
    }

    fn otlp(&self, endpoint: Option<&str>) -> Result<Target> {
        let lack = "no OTLP receiver is named\nhint: give --endpoint, or set SWARM_EXPORT_OTLP";
        let endpoint = endpoint.or(set(&self.otlp_endpoint));
        let endpoint = endpoint.ok_or_else(|| Error::Setting(lack.into()))?;
        let mut headers =
            set(&self.otlp_headers).into_iter().flat_map(|all| all.split_terminator(','));
        headers.try_fold(Target::new(Dialect::Otlp, endpoint, "")?, |target, header| {
            let bad = || Error::Setting("write each of SWARM_EXPORT_HEADERS as NAME=VALUE".into());
            let (name, value) = header.split_once('=').ok_or_else(bad)?;
            Ok(target.with_header(name.trim(), value.trim())?)
        })
    }
}

fn set(setting: &Option<String>) -> Option<&str> {
    setting.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn key_in(variable: &str) -> Option<String> {
    set(&env::var(variable).ok()).map(str::to_owned)
}

type ByTarget<M> = Family<[(&'static str, String); 1], M>;

/// Each target's state as it is now, for one scrape.
pub(crate) fn metrics(targets: Vec<TargetStatus>) -> Registry {
    let sent = ByTarget::<Counter>::default();
    let [backlog, set_aside] = [(); 2].map(|()| ByTarget::<Gauge>::default());
    let failing = Family::<[(&str, String); 2], Gauge>::default();
    let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', " ");
    for status in targets {
        let label = ("target", escaped(&status.target));
        let labels = [label.clone()];
        sent.get_or_create(&labels).inc_by(status.spans_sent.cast_unsigned());
        backlog.get_or_create(&labels).set(status.backlog);
        set_aside.get_or_create(&labels).set(status.set_aside);
        let error = ("error", escaped(status.last_error.as_deref().unwrap_or_default()));
        failing.get_or_create(&[label, error]).set(status.last_error.is_some().into());
    }
    let mut registry = Registry::with_prefix("swarm_export");
    registry.register("spans", "Spans that the target took", sent);
    registry.register("backlog_trees", "Trees that are yet to be sent", backlog);
    registry.register("set_aside_trees", "Trees that the target cannot take", set_aside);
    registry.register("failing", "Whether the latest request failed, and why", failing);
    registry
}
