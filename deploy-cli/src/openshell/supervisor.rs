//! The host process that keeps one bot going: its Hermes, its port forwards and its denials.
//!
//! All of its files are in one folder. It holds a lock there for as long as it lives, so a process
//! id that has since gone to another program is never signalled.

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use backon::{ExponentialBuilder, Retryable};
use futures::future::join_all;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};
use swarm_gateway::{Denial, PROBE_HOST, denial_request};
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout};
use tokio::time::{Instant, sleep};
use url::Url;

use super::{KIT_FOLDER, cli, denials};
use crate::api::LOCAL;
use crate::error::{Error, Result};
use crate::files::{self, Readers};

const JOB: &str = "job.json";
const PID: &str = "pid";
const LAST_DENIAL: &str = "last-denial";
pub(super) const LOG: &str = "log";
/// Hermes can outlive the connection that started it, whether that was ours or the bash tool's.
pub(super) const STOP_HERMES: &str =
    "[ ! -e .hermes/gateway.pid ] || python -m hermes_cli.main gateway stop";
const MAX_LOG_BYTES: u64 = 32 << 20;
const MIN_PAUSE: Duration = Duration::from_millis(500);
const MAX_PAUSE: Duration = Duration::from_secs(30);

#[derive(Deserialize, Serialize)]
pub(super) struct Job {
    pub openshell: PathBuf,
    pub bot: String,
    pub sandbox: String,
    /// Where the host offers the bot's API, which has the same port inside.
    pub addresses: Vec<SocketAddr>,
    /// Where denials go, and the token to send them with.
    pub collector: Option<(Url, String)>,
    /// A digest of what Hermes reads only as it starts, so that a change there makes another job.
    pub fingerprint: String,
}

/// Whether a supervisor runs, and is doing this very job.
pub(super) fn is_doing(folder: &Path, job: &Job) -> Result<bool> {
    Ok(files::read(&folder.join(JOB))? == Some(job.to_json()?) && holder(folder)?.is_some())
}

/// Puts a job on record for the next supervisor.
pub(super) async fn assign(folder: &Path, job: &Job) -> Result<()> {
    // First, so that a supervisor that runs is always doing the job on record.
    stop(folder).await?;
    files::write(&folder.join(JOB), job.to_json()?, Readers::Owner)
}

pub(super) fn start(folder: &Path) -> Result<()> {
    let spawn = || {
        let (mut pid, log) = (File::create(folder.join(PID))?, open_log(folder)?);
        pid.lock()?;
        let mut command = std::process::Command::new(std::env::current_exe()?);
        // The lock goes with the file. In a group of its own, it outlasts the terminal.
        command.arg("supervise").arg(folder).stdin(pid.try_clone()?).process_group(0);
        write!(pid, "{}", command.stdout(log.try_clone()?).stderr(log).spawn()?.id())
    };
    spawn().map_err(Error::at(folder))
}

pub(super) async fn stop(folder: &Path) -> Result<()> {
    let deadline = Instant::now() + MAX_PAUSE;
    while let Some(group) = holder(folder)? {
        if Instant::now() > deadline {
            return Err(Error::at(&folder.join(PID))(io::Error::other("cannot end that process")));
        }
        // It may have gone already, and the lock is what tells.
        let _ = kill_process_group(group, Signal::KILL);
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

fn holder(folder: &Path) -> Result<Option<Pid>> {
    let path = folder.join(PID);
    let file = files::if_present(File::open(&path)).map_err(Error::at(&path))?;
    if file.is_none_or(|file| file.try_lock().is_ok()) {
        return Ok(None);
    }
    Ok(files::require(&path)?.parse().ok().and_then(Pid::from_raw))
}

fn open_log(folder: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(folder.join(LOG))
}

/// Does the job in `folder` until it is killed.
pub async fn supervise(folder: &Path) -> Result<()> {
    let job: Job = serde_json::from_str(&files::require(&folder.join(JOB))?)
        .map_err(Error::trying("read the supervisor's job"))?;
    let launch = format!("{STOP_HERMES}; exec python {KIT_FOLDER}/launch.py");
    let hermes = cli::exec(&job.sandbox, &["sh", "-c", &launch]);
    let run_hermes = async || cli::command(&job.openshell).args(&hermes).status().await.map(drop);
    let forward =
        async |address| keep_up("a port forward", async || job.forward(address).await).await;
    tokio::join!(
        keep_up("Hermes", run_hermes),
        join_all(job.addresses.iter().map(forward)),
        keep_up("the denial log", async || job.report_denials(folder).await),
        limit_log(folder),
    );
    Ok(())
}

/// Runs a task again whenever it ends, with longer pauses if it keeps ending at once.
async fn keep_up(what: &str, task: impl AsyncFn() -> io::Result<()>) {
    let mut pause = MIN_PAUSE;
    loop {
        let began = Instant::now();
        let problem = task().await.err().map(|error| error.to_string());
        pause = if began.elapsed() > MAX_PAUSE { MIN_PAUSE } else { MAX_PAUSE.min(pause * 2) };
        tracing::warn!(problem, "{what} ended, and starts again in {pause:?}");
        sleep(pause).await;
    }
}

/// Keeps the log small. It is copied and emptied, not renamed, since each child has it open.
async fn limit_log(folder: &Path) {
    let log = folder.join(LOG);
    loop {
        if log.metadata().is_ok_and(|about| about.len() > MAX_LOG_BYTES)
            && let Err(error) = fs::copy(&log, log.with_extension("old")).and(File::create(&log))
        {
            tracing::warn!(%error, "cannot shorten the log");
        }
        sleep(MAX_PAUSE).await;
    }
}

impl Job {
    fn to_json(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::trying("describe a bot"))
    }

    fn start(&self, arguments: &[&str]) -> io::Result<(Child, Lines<BufReader<ChildStdout>>)> {
        let mut child =
            cli::command(&self.openshell).args(arguments).stdout(Stdio::piped()).spawn()?;
        let lines = BufReader::new(child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?).lines();
        Ok((child, lines))
    }

    async fn forward(&self, address: &SocketAddr) -> io::Result<()> {
        let (port, local) = (address.port().to_string(), address.to_string());
        let (_child, mut lines) = self.start(&[
            "forward",
            "service",
            &self.sandbox,
            "--target-port",
            &port,
            "--local",
            &local,
        ])?;
        while let Some(line) = lines.next_line().await? {
            // There is one for each poll of a Hermes that does not start, and they would hide why.
            if !line.contains("Connection refused") {
                writeln!(io::stdout(), "{line}")?;
            }
        }
        Ok(())
    }

    async fn report_denials(&self, folder: &Path) -> io::Result<()> {
        let Some((collector, token)) = &self.collector else { return std::future::pending().await };
        let (_child, mut lines) =
            self.start(&["logs", &self.sandbox, "--tail", "--source", "sandbox"])?;
        // The log begins with lines that an earlier run has reported.
        let mark = folder.join(LAST_DENIAL);
        let reported = fs::read_to_string(&mark).ok().and_then(|text| text.parse().ok());
        let is_new =
            |denial: &Denial| Some(millis(denial.time)) > reported && denial.host != PROBE_HOST;
        while let Some(line) = lines.next_line().await? {
            let Some(denial) = denials::parse(&line).filter(is_new) else { continue };
            let time = millis(denial.time).to_string();
            let request = denial_request(&LOCAL, collector, &self.bot, Some(token), &[denial]);
            let send = async || {
                let request = request.try_clone().expect("the body is in memory");
                request.send().await?.error_for_status()
            };
            send.retry(ExponentialBuilder::new()).await.map_err(io::Error::other)?;
            fs::write(&mark, time)?;
        }
        Ok(())
    }
}

fn millis(time: SystemTime) -> u128 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis()
}
