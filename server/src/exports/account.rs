//! Chooses a vendor's endpoint and key from swarm's own settings and from the shell's, such that a
//! key goes only to the endpoint that it was given for.

use std::env;

use swarm_export::{Dialect, Target};
use swarm_model::error::Problem;
use url::Url;

use super::set;
use crate::settings::{path, text_of};
use crate::{Error, Result};

pub(super) const OWN_PREFIX: &str = "SWARM_";
const USUAL_PROJECT: &str = "hermes-swarm";

/// A service, and the variables that its own libraries read. The first name that is set counts.
pub(super) struct Vendor {
    dialect: Dialect,
    title: &'static str,
    usual_endpoint: &'static str,
    needs_key: bool,
    endpoint: &'static [&'static str],
    project: &'static [&'static str],
    key: &'static [&'static str],
    key_file: &'static [&'static str],
    workspace: &'static [&'static str],
}

pub(super) static PHOENIX: Vendor = Vendor {
    dialect: Dialect::Phoenix,
    title: "Phoenix",
    usual_endpoint: "http://localhost:6006",
    needs_key: false,
    endpoint: &["PHOENIX_COLLECTOR_ENDPOINT"],
    project: &["PHOENIX_PROJECT_NAME", "PHOENIX_PROJECT"],
    key: &["PHOENIX_API_KEY"],
    key_file: &[],
    workspace: &[],
};

pub(super) static LANGSMITH: Vendor = Vendor {
    dialect: Dialect::LangSmith,
    title: "LangSmith",
    usual_endpoint: "https://api.smith.langchain.com",
    needs_key: true,
    endpoint: &["LANGSMITH_ENDPOINT", "LANGCHAIN_ENDPOINT"],
    project: &["LANGSMITH_PROJECT", "LANGCHAIN_PROJECT"],
    key: &["LANGSMITH_API_KEY", "LANGCHAIN_API_KEY"],
    key_file: &["LANGSMITH_KEY_FILE"],
    workspace: &["LANGSMITH_WORKSPACE_ID", "LANGCHAIN_WORKSPACE_ID"],
};

/// The name under which a line of `swarm.env` is loaded: a vendor's gains `SWARM_`.
pub fn own_name(name: &str) -> String {
    let names = [&PHOENIX, &LANGSMITH]
        .map(|it| [it.endpoint, it.project, it.key, it.key_file, it.workspace].concat());
    if names.concat().contains(&name) { format!("{OWN_PREFIX}{name}") } else { name.into() }
}

/// What one source of settings, swarm's own or the shell, says about a vendor.
pub(super) struct Account {
    pub endpoint: Option<String>,
    pub project: Option<String>,
    pub key: Option<String>,
    pub key_file: Option<String>,
    pub workspace: Option<String>,
}

/// The settings that an export to a vendor uses.
pub(super) struct Choice {
    vendor: &'static Vendor,
    endpoint: String,
    project: String,
    key: Option<String>,
    workspace: Option<String>,
}

impl Vendor {
    /// Reads the vendor's variables, with `prefix` before each name.
    pub fn account(&self, prefix: &str) -> Account {
        let first = |names: &[&str]| {
            names.iter().find_map(|name| set(&env::var(format!("{prefix}{name}")).ok()))
        };
        Account {
            endpoint: first(self.endpoint),
            project: first(self.project),
            key: first(self.key),
            key_file: first(self.key_file),
            workspace: first(self.workspace),
        }
    }

    /// A project alone is not enough: the bash recipe's settings name one even if it is not used.
    pub fn is_turned_on_by(&self, own: &Account) -> bool {
        own.endpoint.is_some()
            || own.key_file.is_some()
            || self.needs_key && own.key.is_some() && own.project.is_some()
    }

    /// The inner error says that no key is known to belong to the endpoint. That stops an export,
    /// but unlike a key file that cannot be read, it does not stop a collector.
    pub fn choose(
        &'static self,
        own: Account,
        named_endpoint: Option<&str>,
    ) -> Result<std::result::Result<Choice, Problem>> {
        let (shell, title, setting) = (self.account(""), self.title, self.endpoint[0]);
        let own_endpoint = named_endpoint.or(own.endpoint.as_deref());
        let endpoint = own_endpoint.or(shell.endpoint.as_deref()).unwrap_or(self.usual_endpoint);
        if own.names_a_key()
            && own_endpoint.is_none()
            && !is_same_service(endpoint, self.usual_endpoint)
        {
            let cause = format!(
                "swarm's settings have a key for {title}, but only the shell has an endpoint"
            );
            let hint = format!("set {setting} in swarm.env to the endpoint that the key is for");
            return Ok(Err(Problem::input(cause).hint(hint)));
        }
        let holder = if own.names_a_key() { &own } else { &shell };
        let is_for_it = holder.endpoint.as_ref().is_none_or(|it| is_same_service(it, endpoint));
        let key = if is_for_it { holder.read_key()? } else { None };
        if key.is_none() && self.needs_key {
            let cause = match holder.names_a_key() && !is_for_it {
                true => format!("the key for {title} was given for another endpoint"),
                false => format!("no key for {title}"),
            };
            let hint = format!(
                "in swarm.env, set {} beside {setting}",
                [self.key_file, &self.key[..1]].concat().join(" or ")
            );
            return Ok(Err(Problem::input(cause).hint(hint)));
        }
        Ok(Ok(Choice {
            vendor: self,
            endpoint: endpoint.into(),
            workspace: own.workspace.clone().or(holder.workspace.clone()),
            project: own.project.or(shell.project).unwrap_or(USUAL_PROJECT.into()),
            key,
        }))
    }
}

impl Account {
    fn names_a_key(&self) -> bool {
        self.key.is_some() || self.key_file.is_some()
    }

    /// A file that is named is the only place to look, so that no other account gets the traces.
    fn read_key(&self) -> Result<Option<String>> {
        let Some(name) = &self.key_file else { return Ok(self.key.clone()) };
        let file = path(name).map_err(Error::file(name))?;
        let key = set(&file.exists().then(|| text_of(&file)).transpose()?);
        if key.as_ref().is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Problem::input(format!("{} holds more than a key", file.display())).into());
        }
        Ok(key)
    }
}

impl Choice {
    pub fn dialect(&self) -> Dialect {
        self.vendor.dialect
    }

    pub fn target(&self) -> Result<Target> {
        let headers = match self.dialect() {
            Dialect::LangSmith => vec![
                ("x-api-key", self.key.clone()),
                ("langsmith-project", Some(self.project.clone())),
                ("x-tenant-id", self.workspace.clone()),
            ],
            _ => vec![("authorization", self.key.as_ref().map(|key| format!("Bearer {key}")))],
        };
        let mut target = Target::new(self.dialect(), &self.endpoint, &self.project)?;
        for (name, value) in headers.into_iter().filter_map(|(name, it)| Some((name, it?))) {
            target = target.with_header(name, &value)?;
        }
        Ok(target)
    }

    /// The same choice as swarm's own settings, by name.
    pub fn settings(&self) -> impl Iterator<Item = (String, String)> {
        let values = [
            (self.vendor.endpoint, Some(&self.endpoint)),
            (self.vendor.project, Some(&self.project)),
            (self.vendor.key, self.key.as_ref()),
            (self.vendor.workspace, self.workspace.as_ref()),
        ];
        values.into_iter().filter_map(|(names, it)| Some((own_name(names.first()?), it?.clone())))
    }
}

/// Whether two endpoints have one scheme, host and port.
pub(super) fn is_same_service(one: &str, other: &str) -> bool {
    let origin = |endpoint| Url::parse(endpoint).ok().map(|url| url.origin());
    origin(one) == origin(other)
}
