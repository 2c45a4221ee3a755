//! Sends one bot's denials to the collector, without ever holding up a request.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::{RequestBuilder, StatusCode};
use tokio::sync::{mpsc, watch};
use url::Url;

use crate::denial::{Denial, PROBE_HOST, denial_request};
use crate::settings::Settings;

/// Each is at most a few kilobytes. When the queue is full, new denials are only logged.
const MAX_QUEUED: usize = 1024;
const MAX_BATCH: usize = 128;
const SEND_TIMEOUT: Duration = Duration::from_secs(10);
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .with_total_delay(Some(Duration::from_secs(3600)))
    .without_max_times();

#[derive(Clone)]
pub struct Reporter(mpsc::Sender<Denial>);

impl Reporter {
    pub fn start(settings: watch::Receiver<Arc<Settings>>) -> Self {
        let (sender, queue) = mpsc::channel(MAX_QUEUED);
        tokio::spawn(drain(queue, settings));
        Self(sender)
    }

    pub fn report(&self, bot: &str, denial: Denial) {
        let Denial { host, port, rule, reason, .. } = &denial;
        tracing::warn!(bot, host, port, rule, reason, "denied");
        if host != PROBE_HOST && self.0.try_send(denial).is_err() {
            tracing::warn!(bot, "that denial is not sent to the collector: its queue is full");
        }
    }
}

async fn drain(mut queue: mpsc::Receiver<Denial>, settings: watch::Receiver<Arc<Settings>>) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
        // Settings that changed while the batch waited may hold the token that it lacked.
        loop {
            let used = settings.borrow().clone();
            let is_current = || recipient(&settings.borrow()) == recipient(&used);
            let (Some(collector), token) = recipient(&used) else { break };
            let request =
                denial_request(&used.shared.collector_client, collector, &used.bot, token, &batch);
            let sending = (|| send(&request)).retry(RETRIES);
            let Err(error) = sending.when(|error| may_pass(error) && is_current()).await else {
                break;
            };
            if is_current() {
                let (bot, denials) = (&used.bot, batch.len());
                tracing::warn!(bot, denials, %error, "the collector did not take denials");
                break;
            }
        }
        batch.clear();
    }
}

fn recipient(settings: &Settings) -> (Option<&Url>, Option<&str>) {
    (settings.shared.collector.as_ref(), settings.ingest_token.as_deref())
}

async fn send(request: &RequestBuilder) -> reqwest::Result<()> {
    let request = request.try_clone().expect("the body is in memory");
    request.timeout(SEND_TIMEOUT).send().await?.error_for_status().map(drop)
}

/// Whether trying again may work. That includes 401, since the collector may not have read a new
/// bot's token yet.
fn may_pass(error: &reqwest::Error) -> bool {
    error.status().is_none_or(|status| {
        status.is_server_error()
            || matches!(status, StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS)
    })
}
