use std::fmt::Display;
use std::path::{Path, PathBuf};

use swarm_model::error::{Diagnosis, ErrorKind};

use crate::config::Address;

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {path}: {fault}")]
    File { path: PathBuf, fault: String },
    #[error("cannot listen for {bot} on {address}: {cause}")]
    Listen { bot: String, address: Address, cause: std::io::Error },
    #[error("the gateway does not answer")]
    NoAnswer,
    #[error("several bots have a session of that name: {}", .0.join(", "))]
    AmbiguousSession(Vec<String>),
}

impl Error {
    /// For `map_err`: names the file that a fault is in.
    pub(crate) fn in_file<E: Display>(path: &Path) -> impl FnOnce(E) -> Self {
        move |fault| Self::File { path: path.into(), fault: fault.to_string() }
    }
}

impl Diagnosis for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::File { .. } | Self::AmbiguousSession(_) => ErrorKind::Input,
            Self::Listen { .. } | Self::NoAnswer => ErrorKind::Unavailable,
        }
    }

    fn hints(&self) -> Vec<String> {
        match self {
            Self::NoAnswer => vec!["run `swarm up`".into()],
            Self::AmbiguousSession(_) => vec!["give the tree's id, from `swarm traces`".into()],
            Self::File { .. } | Self::Listen { .. } => Vec::new(),
        }
    }
}
