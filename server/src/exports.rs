//! The settings that name export targets, and the targets' metrics.
//!
//! People's shells often hold LangSmith's or Phoenix's variables for their own programs, so only
//! swarm's own settings start an export: a flag, or a name with `SWARM_` before it. The vendors'
//! names in `swarm.env` are loaded with that prefix.

mod account;

use std::collections::BTreeMap;
use std::time::Duration;

use clap::Args;
use percent_encoding::percent_decode_str;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use swarm_export::{Dialect, Job, Patience, Target, TargetStatus};
use swarm_model::error::Problem;
use swarm_model::time::Nanos;

pub use self::account::own_name;
use self::account::{Account, Choice, LANGSMITH, OWN_PREFIX, PHOENIX, is_same_service};
use crate::Result;

/// Where trees are sent, and when. A setting that is blank is not set.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Export")]
pub struct Exports {
    /// Phoenix's address. PHOENIX_API_KEY holds its key, if it needs one
    #[arg(long, env = "SWARM_PHOENIX_COLLECTOR_ENDPOINT", value_name = "URL")]
    #[arg(hide_env_values = true)]
    phoenix_endpoint: Option<String>,
    /// The project in Phoenix [default: hermes-swarm]
    #[arg(long, env = "SWARM_PHOENIX_PROJECT_NAME", value_name = "NAME")]
    phoenix_project: Option<String>,
    /// A file that holds LangSmith's key, in place of LANGSMITH_API_KEY
    #[arg(long, env = "SWARM_LANGSMITH_KEY_FILE", value_name = "FILE")]
    langsmith_key_file: Option<String>,
    /// The project in LangSmith [default: hermes-swarm]
    #[arg(long, env = "SWARM_LANGSMITH_PROJECT", value_name = "NAME")]
    langsmith_project: Option<String>,
    /// LangSmith's address [default: https://api.smith.langchain.com]
    #[arg(long, env = "SWARM_LANGSMITH_ENDPOINT", value_name = "URL", hide_env_values = true)]
    langsmith_endpoint: Option<String>,
    /// The address of any other OTLP/HTTP receiver
    #[arg(long, env = "SWARM_EXPORT_OTLP", value_name = "URL", hide_env_values = true)]
    otlp_endpoint: Option<String>,
    /// Headers for that receiver, as NAME=VALUE,NAME=VALUE, with values percent-encoded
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
            Dialect::Phoenix => PHOENIX.choose(self.own_phoenix(), endpoint)??.target()?,
            Dialect::LangSmith => LANGSMITH.choose(self.own_langsmith(), endpoint)??.target()?,
            Dialect::Otlp => self.otlp(endpoint)?,
        };
        target.shifts_old = self.shift_old;
        let [quiet, hold] = [self.export_quiet, self.export_hold]
            .map(|time| Nanos::try_from(time.as_nanos()).unwrap_or(Nanos::MAX));
        Ok(Job::everything(target, Patience { quiet, hold }))
    }

    /// A job for each target that swarm's own settings turn on.
    pub(crate) fn continuous(&self) -> Result<Vec<Job>> {
        let vendors = self.vendors_turned_on()?.into_iter().flatten().map(|it| it.dialect());
        let otlp = set(&self.otlp_endpoint).map(|_| Dialect::Otlp);
        vendors.chain(otlp).map(|dialect| self.job(dialect, None)).collect()
    }

    /// Why each target that is turned on, and is not among [`Self::continuous`], gets nothing.
    pub(crate) fn faults(&self) -> Result<Vec<Problem>> {
        Ok(self.vendors_turned_on()?.into_iter().filter_map(|choice| choice.err()).collect())
    }

    /// The settings with which a collector that lacks this shell exports as one in it would.
    pub fn resolved_settings(&self) -> Result<BTreeMap<String, String>> {
        Ok(self.vendors_turned_on()?.iter().flatten().flat_map(Choice::settings).collect())
    }

    fn vendors_turned_on(&self) -> Result<Vec<std::result::Result<Choice, Problem>>> {
        let accounts = [(&PHOENIX, self.own_phoenix()), (&LANGSMITH, self.own_langsmith())];
        let turned_on = accounts.into_iter().filter(|(vendor, own)| vendor.is_turned_on_by(own));
        turned_on.map(|(vendor, own)| vendor.choose(own, None)).collect()
    }

    fn own_phoenix(&self) -> Account {
        let account = PHOENIX.account(OWN_PREFIX);
        Account {
            endpoint: set(&self.phoenix_endpoint),
            project: set(&self.phoenix_project).or(account.project),
            ..account
        }
    }

    fn own_langsmith(&self) -> Account {
        let account = LANGSMITH.account(OWN_PREFIX);
        Account {
            endpoint: set(&self.langsmith_endpoint).or(account.endpoint),
            project: set(&self.langsmith_project).or(account.project),
            key_file: set(&self.langsmith_key_file),
            ..account
        }
    }

    fn otlp(&self, endpoint: Option<&str>) -> Result<Target> {
        let configured = set(&self.otlp_endpoint);
        let endpoint = endpoint.or(configured.as_deref()).ok_or_else(|| {
            Problem::input("no OTLP receiver is named")
                .hint("give --endpoint, or set SWARM_EXPORT_OTLP")
        })?;
        // The headers hold the configured receiver's key.
        let are_its_own = configured.as_ref().is_none_or(|it| is_same_service(it, endpoint));
        let headers = set(&self.otlp_headers).filter(|_| are_its_own).unwrap_or_default();
        let mut target = Target::new(Dialect::Otlp, endpoint, "")?;
        for header in headers.split_terminator(',') {
            let (name, value) = header.split_once('=').ok_or_else(|| {
                Problem::input("write each of SWARM_EXPORT_HEADERS as NAME=VALUE")
            })?;
            let value = percent_decode_str(value.trim()).decode_utf8_lossy();
            target = target.with_header(name.trim(), &value)?;
        }
        Ok(target)
    }
}

fn set(setting: &Option<String>) -> Option<String> {
    setting.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned)
}

type ByTarget<M> = Family<[(&'static str, String); 1], M>;

/// Each target's state as it is now, for one scrape.
pub(crate) fn metrics(targets: Vec<TargetStatus>) -> Registry {
    let [sent, deleted] = [(); 2].map(|()| ByTarget::<Counter>::default());
    let [backlog, set_aside] = [(); 2].map(|()| ByTarget::<Gauge>::default());
    let failing = Family::<[(&str, String); 2], Gauge>::default();
    let escaped = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', " ");
    for status in targets {
        let label = ("target", escaped(&status.target));
        let labels = [label.clone()];
        sent.get_or_create(&labels).inc_by(status.spans_sent.cast_unsigned());
        deleted.get_or_create(&labels).inc_by(status.deleted_unsent.cast_unsigned());
        backlog.get_or_create(&labels).set(status.backlog);
        set_aside.get_or_create(&labels).set(status.set_aside);
        let error = ("error", escaped(status.public_error().unwrap_or_default()));
        failing.get_or_create(&[label, error]).set(status.last_error.is_some().into());
    }
    let mut registry = Registry::with_prefix("swarm_export");
    registry.register("spans", "Spans that the target took", sent);
    registry.register(
        "deleted_unsent_trees",
        "Trees that were deleted before they were sent",
        deleted,
    );
    registry.register("backlog_trees", "Trees that are yet to be sent", backlog);
    registry.register("set_aside_trees", "Trees that the target cannot take", set_aside);
    registry.register("failing", "Whether the latest request failed, and why", failing);
    registry
}
