//! The server's errors, and how any error travels through the API.

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use swarm_model::error::{Diagnosis, ErrorKind, Problem};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("port {} is already in use", address.port())]
    PortInUse { address: SocketAddr, flag: &'static str },
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: io::Error },
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("the collector at {url} does not answer")]
    Unreachable { url: String, hint: &'static str },
    #[error("the newest spans are not in the shared store: {0}")]
    Unpublished(String),
    #[error("the collector's answer cannot be read: {0}")]
    Answer(serde_json::Error),
    /// What the API answered, or an error that needs no variant of its own.
    #[error(transparent)]
    Problem(#[from] Problem),
    #[error(transparent)]
    Bucket(#[from] swarm_bucket::Error),
    #[error(transparent)]
    Store(#[from] swarm_store::Error),
    #[error(transparent)]
    Index(#[from] swarm_index::Error),
    #[error(transparent)]
    Collector(#[from] swarm_collector::Error),
    #[error(transparent)]
    Query(#[from] swarm_query::Error),
    #[error(transparent)]
    Export(#[from] swarm_export::Error),
}

impl Error {
    pub(crate) fn file<E: ToString>(path: impl Into<PathBuf>) -> impl FnOnce(E) -> Self {
        |cause| Self::File { path: path.into(), cause: cause.to_string() }
    }
}

impl Diagnosis for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::Listen { .. } => ErrorKind::Input,
            Self::PortInUse { .. } | Self::Unreachable { .. } | Self::Unpublished(_) => {
                ErrorKind::Unavailable
            }
            Self::File { .. } => ErrorKind::Storage,
            Self::Answer(_) => ErrorKind::Internal,
            Self::Problem(cause) => cause.kind(),
            Self::Bucket(cause) => cause.kind(),
            Self::Store(cause) | Self::Index(swarm_index::Error::Store(cause)) => cause.kind(),
            Self::Index(_) => ErrorKind::Storage,
            Self::Collector(cause) => cause.kind(),
            Self::Query(cause) => cause.kind(),
            Self::Export(cause) => cause.kind(),
        }
    }

    fn hints(&self) -> Vec<String> {
        let hint = match self {
            Self::PortInUse { flag, .. } => {
                &format!("stop the other collector, or choose another address with --{flag}")
            }
            Self::Unreachable { hint, .. } => *hint,
            Self::Unpublished(_) => {
                "they are safe here, and `swarm collect --store` publishes them"
            }
            Self::Answer(_) => "is it the same version of swarm?",
            Self::Problem(cause) => return cause.hints(),
            Self::Bucket(cause) => return cause.hints(),
            Self::Store(cause) | Self::Index(swarm_index::Error::Store(cause)) => {
                return cause.hints();
            }
            Self::Collector(cause) => return cause.hints(),
            Self::Query(cause) => return cause.hints(),
            Self::Export(cause) => return cause.hints(),
            _ => return Vec::new(),
        };
        vec![hint.into()]
    }
}

/// The body is a [`Problem`], as JSON.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.kind().http_status());
        (status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), Json(Problem::of(&self)))
            .into_response()
    }
}

/// Reads an answer that is no success. One that no handler made, such as a refusal of the token or
/// of a malformed parameter, is plain text, and has the kind of its status.
pub(crate) fn problem_in(status: StatusCode, body: &[u8]) -> Problem {
    serde_json::from_slice(body).unwrap_or_else(|_| {
        let kind = match status.as_u16() {
            401 | 403 => ErrorKind::Denied,
            404 => ErrorKind::NotFound,
            400..500 => ErrorKind::Input,
            502..=504 => ErrorKind::Unavailable,
            _ => ErrorKind::Internal,
        };
        match String::from_utf8_lossy(body).trim() {
            "" => Problem::new(kind, status),
            text => Problem::new(kind, text),
        }
    })
}
