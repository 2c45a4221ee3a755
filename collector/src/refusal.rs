//! Why a request was not stored, and whether sending it again can help.

use http::StatusCode;
use swarm_formats::DecodeError;
use swarm_store::PackError;
use tonic::Code;

use crate::MAX_REQUEST_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Malformed(String),
    #[error("a request may be at most {} MiB, as sent and once unpacked", MAX_REQUEST_BYTES >> 20)]
    TooLarge,
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("this address needs a valid ingest token: send `Authorization: Bearer <token>`")]
    Unauthenticated,
    #[error("web pages may not send spans")]
    FromWebPage,
    #[error("swarm does not store metrics or profiles; switch this exporter off")]
    OtherSignal,
    /// Worth retrying, as are those that follow.
    #[error("too many requests are waiting")]
    Busy,
    #[error("the request did not arrive whole in time")]
    Interrupted,
    #[error("cannot store spans: {0}")]
    Storage(swarm_store::Error),
    #[error("cannot store a heartbeat: {0}")]
    Heartbeat(std::io::Error),
    #[error("a fault in swarm interrupted the request: {0}")]
    Internal(#[from] tokio::task::JoinError),
}

impl Refusal {
    /// The label under which it is counted, and its code in each protocol.
    pub fn codes(&self) -> (&'static str, StatusCode, Code) {
        match self {
            Self::Malformed(_) => ("malformed", StatusCode::BAD_REQUEST, Code::InvalidArgument),
            Self::TooLarge => ("too_large", StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted),
            Self::Unsupported(_) => {
                ("unsupported", StatusCode::UNSUPPORTED_MEDIA_TYPE, Code::Unimplemented)
            }
            Self::Unauthenticated => {
                ("unauthenticated", StatusCode::UNAUTHORIZED, Code::Unauthenticated)
            }
            Self::FromWebPage => ("web_page", StatusCode::FORBIDDEN, Code::PermissionDenied),
            Self::OtherSignal => ("other_signal", StatusCode::NOT_FOUND, Code::Unimplemented),
            Self::Busy => ("busy", StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable),
            Self::Interrupted => {
                ("interrupted", StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable)
            }
            Self::Storage(_) | Self::Heartbeat(_) => {
                ("storage", StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable)
            }
            Self::Internal(_) => ("internal", StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable),
        }
    }
}

impl From<PackError> for Refusal {
    fn from(cause: PackError) -> Self {
        Self::Malformed(cause.to_string())
    }
}

impl From<DecodeError> for Refusal {
    fn from(cause: DecodeError) -> Self {
        Self::Malformed(cause.to_string())
    }
}
