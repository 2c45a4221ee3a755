//! Posts each new finding to a webhook, once.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use swarm_model::time::{DAY, Nanos, now};
use swarm_stitcher::findings::Finding;
use swarm_store::files;
use url::Url;

use crate::node::Node;
use crate::{Error, Result, blocking};

const INTERVAL: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Older findings, as in an import, are no news.
const NEWS_PERIOD: Nanos = DAY;

struct Alerts {
    node: Node,
    webhook: Url,
    path: PathBuf,
    /// When each finding that was posted was last seen.
    posted: BTreeMap<String, Nanos>,
}

/// Loads what was posted before, and returns the job that posts the rest.
pub(crate) fn job(node: Node, webhook: Url) -> Result<impl Future<Output = ()>> {
    let path = node.folder().join("alerted.json");
    let json = files::read_if_present(&path).map_err(Error::file(&path))?;
    let posted =
        json.map(|json| serde_json::from_slice(&json)).transpose().map_err(Error::file(&path))?;
    let http = reqwest::Client::builder()
        .timeout(TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .build();
    let http = http.map_err(|cause| Error::Setting(cause.to_string()))?;
    let mut alerts = Alerts { node, webhook, path, posted: posted.unwrap_or_default() };
    Ok(async move {
        let mut was_failing = false;
        loop {
            let outcome = alerts.post_new(&http).await;
            if let (Err(cause), false) = (&outcome, was_failing) {
                tracing::warn!(%cause, "cannot post findings to the webhook; trying on");
            }
            was_failing = outcome.is_err();
            tokio::time::sleep(INTERVAL).await;
        }
    })
}

impl Alerts {
    async fn post_new(&mut self, http: &reqwest::Client) -> Result<()> {
        let (reader, now) = (self.node.reader.clone(), now());
        let findings = blocking(move || reader.findings(now - NEWS_PERIOD, now)).await?;
        for finding in findings.iter().rev() {
            let key = format!("{} {}", finding.rule, finding.span_id);
            if let Some(seen) = self.posted.get_mut(&key) {
                *seen = now;
                continue;
            }
            let sent = http.post(self.webhook.clone()).json(&payload(finding)).send().await;
            // A webhook's URL is its secret.
            let status =
                sent.map_err(|cause| Error::Refused(cause.without_url().to_string()))?.status();
            if matches!(status.as_u16(), 400 | 413 | 422) {
                // It will never take this one, which must not hold up the rest.
                tracing::warn!(%status, finding = key, "the webhook refused a finding");
            } else if !status.is_success() {
                return Err(Error::Refused(format!("it answered {status}")));
            }
            self.posted.insert(key, now);
            self.posted.retain(|_, seen| *seen > now - 30 * NEWS_PERIOD);
            let json = serde_json::to_vec(&self.posted).map_err(Error::file(&self.path))?;
            tokio::task::block_in_place(|| files::replace(&self.path, &json))
                .map_err(Error::file(&self.path))?;
        }
        Ok(())
    }
}

/// Chat services show `text`, and read `<…>` in it as a link or a mention.
fn payload(finding: &Finding) -> serde_json::Value {
    let text = format!("{} at {}: {}", finding.rule, finding.bot, finding.detail);
    json!({"text": text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"), "finding": finding})
}
