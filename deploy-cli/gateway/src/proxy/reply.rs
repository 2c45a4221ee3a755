//! The replies that the gateway makes itself.

use std::error::Error;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::{Either, Full};
use hyper::ext::ReasonPhrase;
use serde_json::json;

use super::metered::ReplyBody;
use crate::destination::Destination;
use crate::error::BoxError;
use crate::policy::Refusal;
use crate::settings::Settings;

pub type Reply = Response<Either<ReplyBody, Full<Bytes>>>;

pub enum Failure {
    /// The policy does not allow the request.
    Refused(Refusal),
    /// The policy allows it, but one of the team's limits does not.
    Limited {
        refusal: Refusal,
        turn: Option<String>,
    },
    Unreachable(BoxError),
}

impl Failure {
    pub fn unreachable(error: impl Into<BoxError>) -> Self {
        Self::Unreachable(error.into())
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::unreachable(error)
    }
}

pub fn empty() -> Reply {
    Response::new(Either::Right(Full::default()))
}

/// The body has the fields of OpenShell's refusal, and two more.
pub fn refused(settings: &Settings, Refusal { rule, reason }: &Refusal) -> Reply {
    let Settings { bot, policy_hint, .. } = settings;
    let body = json!({
        "error": "policy_denied",
        "detail": format!("the network policy of {bot} does not allow this request"),
        "reason": reason,
        "rule": rule,
        "hint": format!("to allow it, the operator must change {policy_hint}"),
    });
    let mut reply = error(StatusCode::FORBIDDEN, &body);
    // When a CONNECT is refused, most clients show only the status line.
    if let Ok(phrase) = ReasonPhrase::try_from(format!("Forbidden by {policy_hint}")) {
        reply.extensions_mut().insert(phrase);
    }
    reply
}

/// The body has the form of OpenAI's errors, which is what callers of models and bots can read.
pub fn limited(Refusal { rule, reason }: &Refusal) -> Reply {
    let body = json!({ "error": { "type": "swarm_limit", "code": rule, "message": reason } });
    // Not 429, which clients would retry.
    error(StatusCode::FORBIDDEN, &body)
}

pub fn unreachable(to: &Destination, failure: &(dyn Error + 'static)) -> Reply {
    let cause = std::iter::successors(Some(failure), |&error| error.source()).last();
    let detail = format!("cannot reach {to}: {}", cause.unwrap_or(failure));
    error(StatusCode::BAD_GATEWAY, &json!({ "error": "upstream_unreachable", "detail": detail }))
}

pub fn not_a_proxy_request() -> Reply {
    let detail = "this is a proxy: send CONNECT HOST:PORT, or a whole http or https URL";
    error(StatusCode::BAD_REQUEST, &json!({ "error": "bad_request", "detail": detail }))
}

fn error(status: StatusCode, body: &serde_json::Value) -> Reply {
    let mut reply = Response::new(Either::Right(format!("{body}\n").into()));
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    reply
}
