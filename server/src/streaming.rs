//! An answer that is sent while it is made, and so can fail after its status has gone out.
//!
//! A client that accepts trailers gets the failure in one. For any other the connection is cut, so
//! that a part of a result never passes for the whole.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::StreamExt;
use http::header::{CONTENT_TYPE, TE, TRAILER};
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode, percent_encode};
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::root_cause;
use swarm_query::sql::ResultStream;

use crate::{Error, Result};

/// Holds a [`Problem`] as percent-encoded JSON.
const FAILURE: HeaderName = HeaderName::from_static("swarm-error");

pub(crate) fn respond(
    request: &HeaderMap,
    content_type: &'static str,
    pieces: ResultStream,
) -> Response {
    let takes_trailers = request.get(TE).is_some_and(|value| value == "trailers");
    let frames = pieces.map(move |piece| match piece {
        Ok(piece) => Ok(Frame::data(piece)),
        Err(error) => match trailer(&Problem::of(&error)).filter(|_| takes_trailers) {
            Some(failure) => Ok(Frame::trailers(HeaderMap::from_iter([(FAILURE, failure)]))),
            None => Err(error),
        },
    });
    let headers =
        [(CONTENT_TYPE, HeaderValue::from_static(content_type)), (TRAILER, FAILURE.into())];
    (headers, Body::new(StreamBody::new(frames))).into_response()
}

fn trailer(problem: &Problem) -> Option<HeaderValue> {
    let json = serde_json::to_vec(problem).ok()?;
    percent_encode(&json, NON_ALPHANUMERIC).to_string().try_into().ok()
}

/// The body of an answer, piece by piece. Dropping it stops the work that makes it.
pub struct Download(pub(crate) Body);

impl Download {
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        let frame = self.0.frame().await.transpose().map_err(|cause| {
            let cause = format!("the collector's answer was cut short: {}", root_cause(&cause));
            Problem::new(ErrorKind::Unavailable, cause).hint("it may have just stopped; try again")
        })?;
        let trailers = match frame.map(Frame::into_data) {
            Some(Ok(piece)) => return Ok(Some(piece)),
            Some(Err(frame)) => frame.into_trailers().unwrap_or_default(),
            None => return Ok(None),
        };
        let Some(failure) = trailers.get(FAILURE) else { return Ok(None) };
        let json = Vec::from_iter(percent_decode(failure.as_bytes()));
        Err(serde_json::from_slice::<Problem>(&json).map_err(Error::Answer)?.into())
    }

    pub async fn whole(mut self) -> Result<Vec<u8>> {
        let mut whole = Vec::new();
        while let Some(piece) = self.next().await? {
            whole.extend_from_slice(&piece);
        }
        Ok(whole)
    }
}
