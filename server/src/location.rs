//! Which spans a command works on.

use std::path::{Path, PathBuf};

use swarm_bucket::Address;
use swarm_collector::VIEWS;
use swarm_store::Store;

/// A store's folder, and what that store has to do with a shared one.
#[derive(Clone, Debug)]
pub struct Location {
    /// The folder that the user named.
    pub data: PathBuf,
    pub(crate) role: Role,
}

#[derive(Clone, Debug)]
pub(crate) enum Role {
    Alone,
    /// It takes spans, and publishes them there.
    Publisher(Address),
    /// It mirrors what every collector has published there, and nothing else.
    View(Address),
}

impl Location {
    pub fn to_write(data: PathBuf, shared: Option<Address>) -> Self {
        Self { data, role: shared.map_or(Role::Alone, Role::Publisher) }
    }

    pub fn to_read(data: PathBuf, shared: Option<Address>) -> Self {
        Self { data, role: shared.map_or(Role::Alone, Role::View) }
    }

    /// The store's folder.
    pub fn folder(&self) -> PathBuf {
        match &self.role {
            Role::View(address) => self.data.join(VIEWS).join(address.digest()),
            _ => self.data.clone(),
        }
    }

    /// Whether there is plainly nothing to read.
    pub fn is_vacant(&self) -> bool {
        !self.is_view() && !Store::exists(&self.data)
    }

    pub(crate) fn is_view(&self) -> bool {
        matches!(self.role, Role::View(_))
    }
}

impl From<&Path> for Location {
    fn from(data: &Path) -> Self {
        Self { data: data.into(), role: Role::Alone }
    }
}

impl std::fmt::Display for Location {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.role {
            Role::View(address) => address.fmt(formatter),
            _ => self.data.display().fmt(formatter),
        }
    }
}
