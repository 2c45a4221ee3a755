//! How a command finds the collector that has its store open.
//!
//! The collector leaves an announcement in the store's folder. A copy of the folder has that too,
//! yet is a store of its own, and a command on it must never reach the original's collector.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use axum::extract::{Query, State};
use axum::routing::get;
use axum::{Json, Router};
use http::StatusCode;
use serde::{Deserialize, Serialize};
use swarm_model::error::{ErrorKind, Problem};
use swarm_store::{Store, files};
use tokio::net::TcpStream;
use url::Url;

use crate::{Error, Result};

pub(crate) const FILE_NAME: &str = "collector.json";
pub(crate) const TOKEN_FILE: &str = "operator-token";
const PROBE_PREFIX: &str = ".probe";
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Announcement {
    pub api: Url,
    /// The PEM certificate of `api`, if that was made for commands to trust.
    #[serde(default)]
    pub certificate: Option<String>,
    pub dashboard: Option<Url>,
    /// File locks do not cross a Mac's Docker VM, so such a store is never opened from outside.
    pub in_container: bool,
    /// Whether the process takes no spans, and so ends when a collector wants the store.
    #[serde(default)]
    pub gives_way: bool,
    /// The store's folder, as the process sees it.
    #[serde(default)]
    pub folder: Option<FolderId>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FolderId {
    path: String,
    device_and_inode: (u64, u64),
}

impl FolderId {
    pub fn of(folder: &Path) -> Result<Self> {
        let path = folder.canonicalize().map_err(Error::file(folder))?;
        let metadata = fs::metadata(&path).map_err(Error::file(folder))?;
        let device_and_inode = (metadata.dev(), metadata.ino());
        Ok(Self { path: path.display().to_string(), device_and_inode })
    }
}

impl Announcement {
    /// One that is damaged is set aside. A collector that is running soon writes it again.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        let json = files::read_if_present(&path).map_err(Error::file(&path))?;
        let parsed = json.map(|json| serde_json::from_slice(&json).ok());
        if parsed == Some(None) {
            files::if_present(files::set_aside(folder, &path)).map_err(Error::file(&path))?;
        }
        Ok(parsed.flatten())
    }

    /// That of a collector in a container which has this very folder, and not its original.
    pub async fn of_container(folder: &Path) -> Result<Option<Self>> {
        let Some(found) = Self::read(folder)?.filter(|found| found.in_container) else {
            return Ok(None);
        };
        Ok(found.is_about(folder).await?.then_some(found))
    }

    /// That of a process which has the store open, and answers. What a killed collector left may
    /// stand for a while after another process has taken its lock.
    pub async fn of_lock_holder(folder: &Path) -> Result<Option<Self>> {
        let Some(found) = Self::read(folder)? else { return Ok(None) };
        let addresses = found.api.socket_addrs(|| None).unwrap_or_default();
        let is_holder = Store::is_in_use(folder)
            && TcpStream::connect(&*addresses).await.is_ok()
            && found.is_about(folder).await?;
        Ok(is_holder.then_some(found))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let path = folder.join(FILE_NAME);
        let json = serde_json::to_vec(self).map_err(Error::file(&path))?;
        files::replace(&path, &json).map_err(Error::file(&path))
    }

    /// Whether its process has this folder. In a VM, the same folder has another inode and may have
    /// another path, so the process is asked whether it can see a file that is put there.
    async fn is_about(&self, folder: &Path) -> Result<bool> {
        let here = FolderId::of(folder)?;
        if self.folder.as_ref().is_some_and(|it| it.device_and_inode == here.device_and_inode) {
            return Ok(true);
        }
        let probe = tempfile::Builder::new().prefix(PROBE_PREFIX).tempfile_in(folder);
        let probe = probe.map_err(Error::file(folder))?;
        let name = probe.path().file_name().unwrap_or_default().to_string_lossy().into();
        let mut url = self.api.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "sees"]);
        }
        let question = http_client(Some(self))?.get(url).query(&Probe { name });
        let token = operator_token(folder).unwrap_or_default();
        Ok(match question.bearer_auth(token).timeout(PROBE_TIMEOUT).send().await {
            // Version 0.1 cannot be asked. On Linux its lock shows, even from a container.
            Ok(answer) if answer.status() == StatusCode::NOT_FOUND => {
                Store::is_in_use(folder) || !cfg!(target_os = "linux")
            }
            Ok(answer) => answer.json().await.unwrap_or(false),
            Err(_) => self.folder.as_ref().is_some_and(|it| it.path == here.path),
        })
    }
}

#[derive(Serialize, Deserialize)]
struct Probe {
    name: String,
}

pub(crate) fn routes(folder: PathBuf) -> Router {
    async fn sees(
        State(folder): State<PathBuf>,
        Query(Probe { name }): Query<Probe>,
    ) -> Json<bool> {
        Json(name.starts_with(PROBE_PREFIX) && !name.contains('/') && folder.join(name).exists())
    }
    Router::new().route("/api/sees", get(sees)).with_state(folder)
}

/// A client for the API that was announced, if one was.
pub(crate) fn http_client(announcement: Option<&Announcement>) -> Result<reqwest::Client> {
    let pem = announcement.and_then(|found| found.certificate.as_ref());
    let is_tls = announcement.is_some_and(|found| found.api.scheme() == "https");
    let build = || {
        // The token must not go to a proxy, and loading root certificates takes longer than a query.
        let mut builder =
            reqwest::Client::builder().no_proxy().tls_built_in_root_certs(is_tls && pem.is_none());
        if let Some(pem) = pem {
            builder = builder.add_root_certificate(reqwest::Certificate::from_pem(pem.as_bytes())?);
        }
        builder.build()
    };
    Ok(build().map_err(|cause| Problem::new(ErrorKind::Internal, cause))?)
}

/// Whether a running process serves the store in this folder.
pub async fn is_served(folder: &Path) -> Result<bool> {
    Ok(Announcement::of_container(folder).await?.is_some()
        || Announcement::of_lock_holder(folder).await?.is_some())
}

/// Lets commands open a store themselves, once its collector has gone.
pub fn withdraw(folder: &Path) -> Result<()> {
    let path = folder.join(FILE_NAME);
    files::remove(&path).map_err(Error::file(path))
}

pub(crate) fn operator_token(folder: &Path) -> Result<String> {
    let path = folder.join(TOKEN_FILE);
    Ok(fs::read_to_string(&path).map_err(Error::file(path))?.trim().to_owned())
}

/// The address of a running collector's dashboard, with the token that opens it.
pub fn dashboard_url(folder: &Path) -> Result<Option<Url>> {
    let Some(mut url) = Announcement::read(folder)?.and_then(|found| found.dashboard) else {
        return Ok(None);
    };
    url.query_pairs_mut().append_pair("token", &operator_token(folder)?);
    Ok(Some(url))
}
