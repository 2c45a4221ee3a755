//! Sends one bot's denials to the collector, without ever holding up a request.

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::{RequestBuilder, StatusCode};
use tokio::sync::{mpsc, watch};

use crate::denial::{Denial, denial_request};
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
    pub fn start(client: reqwest::Client, settings: watch::Receiver<Arc<Settings>>) -> Self {
        let (sender, queue) = mpsc::channel(MAX_QUEUED);
        tokio::spawn(drain(queue, client, settings));
        Self(sender)
    }

    pub fn report(&self, bot: &str, denial: Denial) {
        let Denial { host, port, rule, reason, .. } = &denial;
        tracing::warn!(bot, host, port, rule, reason, "denied");
        if self.0.try_send(denial).is_err() {
            tracing::warn!(bot, "that denial is not sent to the collector: its queue is full");
        }
    }
}

async fn drain(
    mut queue: mpsc::Receiver<Denial>,
    client: reqwest::Client,
    settings: watch::Receiver<Arc<Settings>>,
) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
        let now = settings.borrow().clone();
        if let Some(collector) = &now.shared.collector {
            let token = now.ingest_token.as_deref();
            let request = denial_request(&client, collector, &now.bot, token, &batch);
            // Retrying with a replaced token or address would only hold up the queue.
            let is_current = || {
                let latest = settings.borrow();
                latest.ingest_token == now.ingest_token
                    && latest.shared.collector == now.shared.collector
            };
            let sending = (|| send(&request)).retry(RETRIES);
            if let Err(error) = sending.when(|error| may_pass(error) && is_current()).await {
                let (bot, denials) = (&now.bot, batch.len());
                tracing::warn!(bot, denials, %error, "the collector did not take denials");
            }
        }
        batch.clear();
    }
}

async fn send(request: &RequestBuilder) -> reqwest::Result<()> {
    let request = request.try_clone().expect("the body is in memory");
    request.timeout(SEND_TIMEOUT).send().await?.error_for_status().map(drop)
}

/// That includes 401, since the collector may not have read a new bot's token yet.
fn may_pass(error: &reqwest::Error) -> bool {
    error.status().is_none_or(|status| {
        status.is_server_error()
            || matches!(status, StatusCode::UNAUTHORIZED | StatusCode::TOO_MANY_REQUESTS)
    })
}
