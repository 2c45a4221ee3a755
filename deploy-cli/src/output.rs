//! What comes out of a sandbox on either runtime: a command's output, and its log.

use std::time::Duration;

use futures::stream::BoxStream;
use itertools::Itertools;
use swarm_model::text::one_line;
use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};
use crate::phase::Phase;

const START_TIMEOUT: Duration = Duration::from_secs(120);
pub(crate) const COMMAND_TIMEOUT: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
pub(crate) const MAX_TRANSFER_BYTES: usize = 1 << 30;
/// How much of its log is shown for something that does not start.
pub(crate) const LOG_LINES: usize = 12;

/// The result of a command that ran in a sandbox.
pub(crate) struct Output {
    pub succeeded: bool,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl Output {
    /// All that it printed, trimmed.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&[&self.stdout[..], &self.stderr].concat()).trim().into()
    }
}

pub(crate) fn stdout_of(output: Output) -> Result<Vec<u8>> {
    if output.succeeded {
        return Ok(output.stdout);
    }
    let complaint = String::from_utf8_lossy(&output.stderr);
    let last_line = complaint.trim_end().lines().last().unwrap_or("it was stopped");
    Err(Error::trying("copy the bot's files")(one_line(last_line, 300)))
}

pub(crate) type Log = BoxStream<'static, Result<String>>;

/// Polls until `is_ready`, but gives up as soon as `name` has stopped.
pub(crate) async fn wait_or_show_log(
    name: &str,
    is_ready: impl AsyncFn() -> bool,
    phase: impl AsyncFn() -> Result<Phase>,
    log: impl FnOnce() -> Result<Log>,
) -> Result<()> {
    let deadline = Instant::now() + START_TIMEOUT;
    let problem = loop {
        if is_ready().await {
            return Ok(());
        } else if phase().await? != Phase::Ready {
            break "stopped as it started";
        } else if Instant::now() > deadline {
            break "does not answer";
        }
        sleep(POLL_INTERVAL).await;
    };
    let log: String = futures::TryStreamExt::try_collect(log()?).await?;
    let log = log.lines().map(|line| format!("  {}", one_line(line, 300))).join("\n");
    Err(Error::NotReady { name: name.into(), problem, log })
}
