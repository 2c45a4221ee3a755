//! Posts each problem that has new findings to a webhook, at a bounded rate.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use itertools::Itertools;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};
use serde_json::json;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::{count, root_cause};
use swarm_model::time::{DAY, HOUR, MINUTE, Nanos, now};
use swarm_query::FindingFilter;
use swarm_query::problems::{ProblemFilter, ProblemGroup, Signature};
use swarm_stitcher::findings::Finding;
use swarm_store::files;
use url::Url;

use crate::node::Node;
use crate::{Error, Result, blocking};

const INTERVAL: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Older findings, as in an import, are no news.
const NEWS_PERIOD: Nanos = DAY;
/// After a problem is posted, its next findings wait this long, and are then posted as one.
const REPEAT_PAUSE: Nanos = 10 * MINUTE;
/// No more posts than this are made within that pause, however many problems there are.
const MAX_POSTS: usize = 30;

/// How the posting of findings is going.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WebhookStatus {
    /// Findings that are yet to be posted.
    pub backlog: usize,
    /// Why the latest post failed, if it did.
    pub last_error: Option<String>,
}

struct Alerts {
    node: Node,
    http: reqwest::Client,
    webhook: Url,
    path: PathBuf,
    /// When each finding that was posted was last seen.
    posted: BTreeMap<String, Nanos>,
    /// Until when the findings of a problem are held back, by its id.
    paused_until: HashMap<String, Nanos>,
    status: WebhookStatus,
}

/// Loads what was posted before, and returns the job that posts the rest.
pub(crate) fn job(node: Node, webhook: Url) -> Result<impl Future<Output = ()>> {
    let path = node.folder().join("alerted.json");
    let posted = read_posted(node.folder(), &path).map_err(Error::file(&path))?;
    let http = reqwest::Client::builder()
        .timeout(TIMEOUT)
        .redirect(reqwest::redirect::Policy::none())
        .build();
    let mut alerts = Alerts {
        node,
        http: http.map_err(Problem::input)?,
        webhook,
        path,
        posted,
        paused_until: HashMap::new(),
        status: WebhookStatus::default(),
    };
    Ok(async move {
        loop {
            if let Err(cause) = alerts.post_new().await
                && alerts.status.last_error.replace(cause.to_string()).is_none()
            {
                tracing::warn!(%cause, "cannot post findings to the webhook; trying on");
            }
            *alerts.node.webhook.lock() = Some(alerts.status.clone());
            tokio::time::sleep(INTERVAL).await;
        }
    })
}

/// A damaged file is set aside, and the last day's findings are then posted again.
fn read_posted(store: &Path, path: &Path) -> io::Result<BTreeMap<String, Nanos>> {
    match files::read_if_present(path)?.map(|json| serde_json::from_slice(&json)) {
        Some(Ok(posted)) => Ok(posted),
        Some(Err(_)) => files::set_aside(store, path).map(|_| BTreeMap::new()),
        None => Ok(BTreeMap::new()),
    }
}

impl Alerts {
    async fn post_new(&mut self) -> Result<()> {
        let (reader, now) = (self.node.reader.clone(), now());
        let news =
            FindingFilter { since: Some(news_since(now)), open: true, ..FindingFilter::default() };
        let mut findings = blocking(move || reader.filtered_findings(&news, now)).await?;
        findings.retain(|finding| match self.posted.get_mut(&key(finding)) {
            Some(last_seen) => {
                *last_seen = now;
                false
            }
            None => true,
        });
        self.status.backlog = findings.len();
        self.paused_until.retain(|_, until| *until > now);
        let mut by_problem =
            findings.iter().rev().into_group_map_by(|it| Signature::from(*it).id());
        by_problem.retain(|id, _| !self.paused_until.contains_key(id));
        let room = MAX_POSTS - self.paused_until.len();
        let due =
            Vec::from_iter(by_problem.into_iter().k_smallest_by_key(room, |(_, it)| it[0].time));
        if due.is_empty() {
            return Ok(());
        }
        let reader = self.node.reader.clone();
        let filter = ProblemFilter { since: Some(now - NEWS_PERIOD), ..ProblemFilter::default() };
        let problems = blocking(move || reader.problems(&filter, now)).await?;
        for (id, equal) in due {
            let problem = problems.iter().find(|problem| problem.problem_id == id);
            self.post(equal[0], &payload(equal[0], equal.len(), problem)).await?;
            self.paused_until.insert(id, now + REPEAT_PAUSE);
            self.posted.extend(equal.iter().map(|finding| (key(finding), now)));
            self.posted.retain(|_, last_seen| *last_seen > now - 30 * NEWS_PERIOD);
            self.status.backlog -= equal.len();
            let json = serde_json::to_vec(&self.posted).map_err(Error::file(&self.path))?;
            tokio::task::block_in_place(|| files::replace(&self.path, &json))
                .map_err(Error::file(&self.path))?;
        }
        Ok(())
    }

    /// Succeeds if there is no reason to post this finding again.
    async fn post(&mut self, finding: &Finding, payload: &serde_json::Value) -> Result<()> {
        let unavailable = |cause| Problem::new(ErrorKind::Unavailable, cause);
        let sent = self.http.post(self.webhook.clone()).json(payload).send().await;
        // A webhook's URL is its secret.
        let status = sent.map_err(|cause| unavailable(root_cause(&cause.without_url())))?.status();
        self.status.last_error = match status.as_u16() {
            200..300 => None,
            // It will never take this one, which must not hold up the rest.
            400 | 413 | 422 => {
                tracing::warn!(%status, finding = key(finding), "the webhook refused a finding");
                Some(format!("it refused a finding with {status}"))
            }
            _ => return Err(unavailable(format!("it answered {status}")).into()),
        };
        Ok(())
    }
}

/// Where the news begins, which is on the hour. Equal denials of one hour are a finding that is known
/// by the first of them, so a start within that hour would make the rest look like a new finding.
fn news_since(now: Nanos) -> Nanos {
    ((now - NEWS_PERIOD) / HOUR + 1) * HOUR
}

/// What a finding is remembered by.
fn key(finding: &Finding) -> String {
    match finding.span() {
        Some(span) => format!("{} {span}", finding.rule),
        None => format!("{} {}", Signature::from(finding).id(), finding.time),
    }
}

/// Chat services show `text`, and read `<…>` in it as a link or a mention.
fn payload(finding: &Finding, times: usize, problem: Option<&ProblemGroup>) -> serde_json::Value {
    let mut text = format!("{} at {}: {}", finding.rule, finding.bot, finding.detail);
    if times > 1 {
        text += &format!(" ({} times)", count(times as i64));
    }
    if let Some(ProblemGroup { problem_id, state, .. }) = problem {
        text += &format!(" [{state} problem {problem_id}]");
    }
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({"text": text, "finding": finding, "count": times, "problem": problem})
}

/// The webhook's state as it is now, for one scrape.
pub(crate) fn metrics(status: Option<WebhookStatus>) -> Registry {
    let mut registry = Registry::with_prefix("swarm_webhook");
    if let Some(WebhookStatus { backlog, last_error }) = status {
        let (waiting, failing) = (Gauge::<i64>::default(), Gauge::<i64>::default());
        waiting.set(backlog as i64);
        failing.set(last_error.is_some().into());
        registry.register("backlog_findings", "Findings that are yet to be posted", waiting);
        registry.register("failing", "Whether the latest post failed", failing);
    }
    registry
}

#[cfg(test)]
mod tests {
    use swarm_model::SpanId;
    use swarm_stitcher::Denial;
    use swarm_stitcher::findings::of_denials;

    use super::*;

    #[test]
    fn a_burst_of_denials_stays_one_finding_until_it_is_no_news() {
        let denial = |minute: i64| {
            let fields = json!({"span_id": SpanId(minute as u64), "bot": "a", "time": 2 * DAY + minute * MINUTE});
            serde_json::from_value::<Denial>(fields).unwrap()
        };
        let keys = (2 * DAY..4 * DAY).step_by(MINUTE as usize).flat_map(|now| {
            let news = (10..20).map(denial).filter(|it| it.time >= news_since(now));
            Vec::from_iter(of_denials(&Vec::from_iter(news)).iter().map(key))
        });
        assert_eq!(keys.unique().count(), 1);
    }
}
