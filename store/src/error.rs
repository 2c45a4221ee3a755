use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::error::ArrowError;
use swarm_model::error::{Diagnosis, ErrorKind, Problem};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another swarm process is using the store in {0}")]
    InUse(PathBuf),
    #[error("{path} has format {format}, from a newer swarm")]
    Newer { path: PathBuf, format: u32 },
    #[error("{path} is damaged ({cause})")]
    Unreadable { path: PathBuf, cause: serde_json::Error },
    /// The next read leaves its segment out, and then succeeds.
    #[error("{0} is damaged or missing")]
    Damaged(PathBuf),
    #[error("{0} is damaged in the shared store")]
    DamagedCopy(String),
    /// A mirror could not get a file from the store that has it.
    #[error(transparent)]
    Unfetched(Problem),
    #[error("these spans are in no shared store")]
    NoMirror,
    #[error("the disk is nearly full ({free_mib} MiB free)")]
    DiskFull { free_mib: u64 },
    /// The failure that a group of appends shared.
    #[error(transparent)]
    Shared(Arc<Error>),
    #[error("{path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

impl Diagnosis for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::InUse(_) => ErrorKind::Unavailable,
            Self::NoMirror => ErrorKind::Input,
            Self::Shared(cause) => cause.kind(),
            Self::Unfetched(cause) => cause.kind(),
            Self::Json(_) | Self::Arrow(_) => ErrorKind::Internal,
            Self::Newer { .. }
            | Self::Unreadable { .. }
            | Self::Damaged(_)
            | Self::DamagedCopy(_)
            | Self::DiskFull { .. }
            | Self::Io { .. } => ErrorKind::Storage,
        }
    }

    fn hints(&self) -> Vec<String> {
        let hint = match self {
            Self::InUse(_) => "stop that one, or choose another folder with --data",
            Self::Newer { .. } => "upgrade swarm",
            Self::Damaged(_) => "try again; `swarm check` says what is lost",
            Self::DamagedCopy(_) => {
                "delete it there, and restart its collector, which sends it again"
            }
            Self::NoMirror => "name one with --store",
            Self::DiskFull { .. } => "free some room, or delete spans with `swarm purge`",
            Self::Shared(cause) => return cause.hints(),
            Self::Unfetched(cause) => return cause.hints(),
            _ => return Vec::new(),
        };
        vec![hint.into()]
    }
}

/// Names the file that an error came from.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for std::result::Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause: cause.into() })
    }
}
