//! One OTLP/HTTP request, and what its answer means.

use std::time::Duration;

use chrono::{DateTime, Utc};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use prost::Message;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::redirect::Policy;
use reqwest::{Client, Response, StatusCode};
use swarm_model::text::{one_line, root_cause};

use crate::{Error, Failure, Result, Target};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);
const MAX_ANSWER_BYTES: usize = 64 << 10;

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
    http: Client,
    pub target: &'t Target,
}

impl<'t> Transport<'t> {
    pub fn new(target: &'t Target) -> Result<Self> {
        // A redirect would take the key to a host that nobody named.
        let mut http = Client::builder()
            .default_headers(target.header_map()?)
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            .tls_built_in_root_certs(target.url.scheme() == "https");
        if target.is_loopback() {
            http = http.no_proxy();
        }
        Ok(Self { http: http.build().map_err(Error::Client)?, target })
    }

    pub async fn send(&self, request: &ExportTraceServiceRequest) -> Answer {
        tokio::time::sleep(self.target.limits().pause).await;
        let post = self.http.post(self.target.url.clone());
        let post = post.header(CONTENT_TYPE, "application/x-protobuf");
        let answer = async { self.read(post.body(request.encode_to_vec()).send().await?).await };
        answer.await.unwrap_or_else(|error| {
            let cause = root_cause(&error.without_url());
            failed(format!("no answer: {cause}"), true, Duration::ZERO)
        })
    }

    async fn read(&self, mut response: Response) -> reqwest::Result<Answer> {
        let header = |name| response.headers().get(name)?.to_str().ok();
        let is_page = header(CONTENT_TYPE).is_some_and(|sort| sort.starts_with("text/html"));
        let wait = header(RETRY_AFTER).and_then(retry_after).unwrap_or_default();
        let (status, mut body) = (response.status(), Vec::new());
        while let Some(chunk) = response.chunk().await?.filter(|_| body.len() < MAX_ANSWER_BYTES) {
            body.extend(chunk);
        }
        let lasting = |advice| failed(format!("it answered {status}; {advice}"), false, wait);
        Ok(match status.as_u16() {
            200..300 if is_page => lasting("that is a web page, so check the endpoint"),
            200..300 => {
                let answer = ExportTraceServiceResponse::decode(&body[..]).unwrap_or_default();
                let partial = answer.partial_success.unwrap_or_default();
                let words = self.quote(&partial.error_message);
                Answer::Taken { dropped: partial.rejected_spans, words }
            }
            409 => Answer::Known,
            400 | 413 | 422 => {
                Answer::Refused { status, words: self.quote(&String::from_utf8_lossy(&body)) }
            }
            408 | 425 | 429 | 500.. => failed(format!("it answered {status}"), true, wait),
            401 | 403 => lasting("check the key"),
            _ => lasting("check the endpoint"),
        })
    }

    /// The target's words, without any key that it repeats.
    fn quote(&self, words: &str) -> String {
        let keys = self.target.headers.iter().filter_map(|(_, value)| value.rsplit(' ').next());
        let keys = keys.filter(|key| !key.is_empty() && **key != self.target.project);
        one_line(&keys.fold(words.to_owned(), |words, key| words.replace(key, "…")), 300)
    }
}

fn failed(message: String, is_transient: bool, retry_after: Duration) -> Answer {
    Answer::Failed(Failure { message, is_transient, retry_after })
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
