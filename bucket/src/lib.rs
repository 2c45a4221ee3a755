//! The bucket or folder that several collectors share.
//!
//! ```text
//! masking-key
//! collectors/NAME/    manifest.json, spans/ and content/, as in that collector's own folder
//!                     status.json: its settings, and the purges that it has carried out
//! purges/NAME         what every collector must delete
//! ```
//!
//! Invariants:
//! - Only its own collector writes under `collectors/NAME/`, so nothing needs a coordinator.
//! - A manifest is written after the files that it lists, and those never change.

mod address;
mod fetch;
mod profile;
mod publish;
mod purges;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use swarm_model::error::{Diagnosis, ErrorKind};
use swarm_store::files;

pub use crate::address::Address;
pub use crate::fetch::{CollectorStatus, Member, Roster};
pub use crate::publish::{Publisher, has_published, is_publisher_record};
pub use crate::purges::{Lifetime, PostedOrder};

const COLLECTORS: &str = "collectors";
const MASKING_KEY: &str = "masking-key";
const STATUS_FILE: &str = "status.json";
/// How many objects are sent or fetched at once.
const TRANSFERS: usize = 4;

const PATIENCE: Duration = Duration::from_secs(20);

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no key for {0}")]
    NoKey(Address),
    #[error("there is no shared store at {0}")]
    Unused(Address),
    #[error("{0} is gone from the shared store")]
    Gone(String),
    #[error("cannot use {address}: {cause}")]
    Failed { address: Address, cause: String },
    #[error(transparent)]
    Store(#[from] swarm_store::Error),
}

impl Diagnosis for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::NoKey(_) => ErrorKind::Input,
            Self::Unused(_) => ErrorKind::NotFound,
            Self::Gone(_) | Self::Failed { .. } => ErrorKind::Unavailable,
            Self::Store(cause) => cause.kind(),
        }
    }

    fn hints(&self) -> Vec<String> {
        let hint = match self {
            Self::NoKey(_) => {
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE for a profile that holds keys, or AWS_METADATA_ENDPOINT for an EC2 role"
            }
            Self::Unused(_) => "check the URL; a collector's first start with --store makes one",
            Self::Gone(_) => {
                "try again, as it was probably just replaced; if not, restart its collector"
            }
            Self::Failed { .. } => "check the URL, AWS_ENDPOINT_URL and the keys",
            Self::Store(cause) => return cause.hints(),
        };
        vec![hint.into()]
    }
}

/// Cloning one is cheap.
#[derive(Clone, Debug)]
pub struct Bucket {
    address: Address,
    objects: Arc<dyn ObjectStore>,
    files_missed: Arc<AtomicU64>,
}

impl Bucket {
    /// Sends nothing yet.
    pub fn open(address: &Address) -> Result<Self> {
        Ok(Self {
            objects: address.objects()?,
            address: address.clone(),
            files_missed: Arc::default(),
        })
    }

    /// Makes this the key that all the collectors mask secrets with, unless they have one.
    pub async fn offer_masking_key(&self, key: &str) -> Result<()> {
        if self.get(&MASKING_KEY.into()).await?.is_some() {
            return Ok(());
        }
        let folder = self.address.folder();
        folder
            .iter()
            .try_for_each(|it| files::create_folder(it))
            .map_err(|cause| self.failed(cause))?;
        match self
            .objects
            .put_opts(&MASKING_KEY.into(), key.to_owned().into(), PutMode::Create.into())
            .await
        {
            // Again, for a folder's sake: this time it is private, and synced.
            Ok(_) => self.put(&MASKING_KEY.into(), key.into()).await.map(drop),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(()),
            Err(cause) => Err(self.failed(cause)),
        }
    }

    /// It also marks the place as a shared store, which a folder that is not mounted is not.
    pub async fn masking_key(&self) -> Result<String> {
        let key = self.get(&MASKING_KEY.into()).await?.unwrap_or_default();
        let key = String::from_utf8_lossy(&key).trim().to_owned();
        if key.is_empty() { Err(Error::Unused(self.address.clone())) } else { Ok(key) }
    }

    async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        match async { promptly(self.objects.get(path)).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(|cause| self.failed(cause)),
        }
    }

    /// Returns the object's version, if the bucket keeps versions.
    async fn put(&self, path: &Path, contents: Vec<u8>) -> Result<Option<String>> {
        let Some(folder) = self.address.folder() else {
            let put = self.objects.put(path, contents.into()).await;
            let version = put.map_err(|cause| self.failed(cause))?.version;
            return Ok(version.filter(|version| version != "null"));
        };
        // The library would not sync the file, and would hide a half-written one from the sweep.
        let file = folder.join(path.as_ref());
        let write = move || {
            file.parent().map_or(Ok(()), files::create_folder)?;
            files::replace(&file, &contents)
        };
        blocking(write).await.map(|()| None).map_err(|cause| self.failed(cause))
    }

    async fn delete(&self, paths: impl IntoIterator<Item = Path>) -> Result<()> {
        let paths = stream::iter(Vec::from_iter(paths)).map(Ok).boxed();
        let deleted = self.objects.delete_stream(paths).try_collect::<Vec<_>>().await;
        deleted.map(drop).map_err(|cause| self.failed(cause))
    }

    async fn list(&self, prefix: &Path) -> Result<Vec<ObjectMeta>> {
        let (mut pages, mut found) = (self.objects.list(Some(prefix)), Vec::new());
        while let Some(object) =
            promptly(pages.try_next()).await.map_err(|cause| self.failed(cause))?
        {
            found.push(object);
        }
        Ok(found)
    }

    fn failed(&self, cause: impl std::error::Error) -> Error {
        self.address.failed(cause)
    }
}

/// The path of a collector's file, which is named as in its own folder.
fn path_of(collector: &str, name: &str) -> Path {
    Path::from_iter([COLLECTORS, collector].into_iter().chain(name.split('/')))
}

/// Gives up on a server that has gone silent. The library's own limit must allow for large files.
async fn promptly<T>(
    answer: impl Future<Output = object_store::Result<T>>,
) -> object_store::Result<T> {
    let silent =
        |_| object_store::Error::Generic { store: "", source: "it does not answer".into() };
    tokio::time::timeout(PATIENCE, answer).await.map_err(silent)?
}

fn new_name() -> String {
    format!("{:016x}", rand::random::<u64>())
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
