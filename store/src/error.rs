use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::error::ArrowError;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "another swarm process is using the store in {0}\n\
         hint: stop that one, or choose another folder with --data"
    )]
    InUse(PathBuf),
    #[error("the store in {folder} has format {format}, from a newer swarm\nhint: upgrade swarm")]
    Newer { folder: PathBuf, format: u32 },
    #[error("{path} is {fault}, so the store cannot open\nhint: restore that file from a backup")]
    Manifest { path: PathBuf, fault: String },
    /// The next read sets the file aside, and then succeeds without it.
    #[error("{0} is damaged\nhint: try again; it will be moved to the store's `damaged` folder")]
    Damaged(PathBuf),
    #[error(
        "{0} is damaged in the shared store\n\
         hint: delete it there, and restart its collector, which sends it again"
    )]
    DamagedCopy(String),
    #[error("these spans are in no shared store\nhint: name one with --store")]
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

/// Names the file that an error came from.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for std::result::Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { path: path.to_owned(), cause: cause.into() })
    }
}
