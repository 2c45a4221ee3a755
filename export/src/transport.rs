//! The requests to a target, and what their answers mean.

use std::time::Duration;

use chrono::{DateTime, Utc};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::Value;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::{one_line, root_cause};
use tokio::sync::OnceCell;
use tokio::task::block_in_place;

use crate::{Failure, Target};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_ANSWER_BYTES: usize = 64 << 10;
const MAX_GRAPHQL_BYTES: usize = 32 << 20;
/// What comes before the target's own words in an error.
pub(crate) const QUOTATION: &str = ", and said: ";

pub(crate) enum Answer {
    /// All but `dropped` of the spans, which OTLP says not to send again.
    Taken {
        dropped: i64,
        words: String,
    },
    /// It holds one or more of the spans already.
    Known,
    /// Something in the request is at fault.
    Refused {
        status: StatusCode,
        words: String,
    },
    Failed(Failure),
}

pub(crate) struct Transport<'t> {
    /// Made at the first request, since most steps make none and certificates are slow to load.
    http: OnceCell<Client>,
    pub target: &'t Target,
}

/// An answer, with at most so much of its body as was asked for.
struct Reply {
    status: StatusCode,
    is_page: bool,
    retry_after: Duration,
    body: Vec<u8>,
}

impl<'t> Transport<'t> {
    pub fn new(target: &'t Target) -> Self {
        Self { http: OnceCell::new(), target }
    }

    /// Posts an OTLP request in protobuf.
    pub async fn send(&self, request: Vec<u8>) -> Answer {
        tokio::time::sleep(self.target.limits().pause).await;
        let post = |http: &Client| {
            let post = http.post(self.target.url.clone());
            post.header(CONTENT_TYPE, "application/x-protobuf").body(request)
        };
        let reply = match self.exchange(post, MAX_ANSWER_BYTES).await {
            Ok(reply) => reply,
            Err(failure) => return Answer::Failed(failure),
        };
        match reply.status.as_u16() {
            200..300 if !reply.is_page => {
                let answer =
                    ExportTraceServiceResponse::decode(&reply.body[..]).unwrap_or_default();
                let partial = answer.partial_success.unwrap_or_default();
                let words = self.quote(&partial.error_message);
                Answer::Taken { dropped: partial.rejected_spans, words }
            }
            409 => Answer::Known,
            400 | 413 | 422 => {
                let words = self.quote(&String::from_utf8_lossy(&reply.body));
                Answer::Refused { status: reply.status, words }
            }
            _ => Answer::Failed(self.failure(&reply)),
        }
    }

    /// Puts a GraphQL query to Phoenix. There is no answer if the endpoint or the key allows none.
    pub async fn ask(&self, query: &str) -> Result<Option<Value>, Failure> {
        let get = |http: &Client| http.get(self.target.graphql_url()).query(&[("query", query)]);
        let reply = self.exchange(get, MAX_GRAPHQL_BYTES).await?;
        match reply.status.as_u16() {
            429 | 502..=504 => Err(self.failure(&reply)),
            _ => Ok(serde_json::from_slice(&reply.body).ok()),
        }
    }

    async fn exchange(
        &self,
        request: impl FnOnce(&Client) -> RequestBuilder,
        max_bytes: usize,
    ) -> Result<Reply, Failure> {
        let headers = self.target.header_map().map_err(|error| failure(Problem::of(&error)))?;
        let exchange = async {
            let http = self.http.get_or_try_init(async || block_in_place(|| self.client())).await?;
            let mut response = request(http).headers(headers).send().await?;
            let header = |name| response.headers().get(name)?.to_str().ok();
            let is_page = header(CONTENT_TYPE).is_some_and(|sort| sort.starts_with("text/html"));
            let retry_after = header(RETRY_AFTER).and_then(retry_after).unwrap_or_default();
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await?.filter(|_| body.len() < max_bytes) {
                body.extend(chunk);
            }
            Ok(Reply { status: response.status(), is_page, retry_after, body })
        };
        exchange.await.map_err(|error: reqwest::Error| {
            let cause = format!("no answer: {}", root_cause(&error.without_url()));
            failure(Problem::new(ErrorKind::Unavailable, cause))
        })
    }

    fn client(&self) -> reqwest::Result<Client> {
        // A redirect would take the key to a host that nobody named.
        let http = Client::builder()
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .tls_built_in_root_certs(self.target.url.scheme() == "https");
        if self.target.is_loopback() { http.no_proxy() } else { http }.build()
    }

    fn failure(&self, Reply { status, is_page, retry_after, body }: &Reply) -> Failure {
        // These name a quota, a plan or a workspace. A server's own error might repeat trace text.
        let is_quoted = status.is_client_error() && !is_page;
        let cause = match self.quote(&String::from_utf8_lossy(body)) {
            words if is_quoted && !words.is_empty() => {
                format!("it answered {status}{QUOTATION}{words}")
            }
            _ => format!("it answered {status}"),
        };
        let problem = match status.as_u16() {
            200..300 => Problem::input(cause).hint("that is a web page, so check the endpoint"),
            408 | 425 | 429 | 500.. => Problem::new(ErrorKind::Unavailable, cause),
            401 | 403 => Problem::new(ErrorKind::Denied, cause).hint("check the key"),
            _ => Problem::input(cause).hint("check the endpoint"),
        };
        Failure { problem, retry_after: *retry_after }
    }

    /// The target's words, without any key that it repeats.
    fn quote(&self, words: &str) -> String {
        let keys = self.target.headers.iter().filter_map(|(_, value)| value.rsplit(' ').next());
        let keys = keys.filter(|key| !key.is_empty() && **key != self.target.project);
        one_line(&keys.fold(words.to_owned(), |words, key| words.replace(key, "…")), 300)
    }
}

fn failure(problem: Problem) -> Failure {
    Failure { problem, retry_after: Duration::ZERO }
}

/// Seconds, or a date.
fn retry_after(value: &str) -> Option<Duration> {
    let until = || (DateTime::parse_from_rfc2822(value).ok()?.to_utc() - Utc::now()).to_std().ok();
    Some(value.parse().map(Duration::from_secs).ok().or_else(until)?.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_at_most_an_hour() {
        assert_eq!(retry_after("7"), Some(Duration::from_secs(7)));
        assert_eq!(retry_after("Fri, 01 Jan 2100 00:00:00 GMT"), Some(MAX_RETRY_AFTER));
        assert_eq!(retry_after("Thu, 01 Jan 1970 00:00:00 GMT"), None);
    }
}
