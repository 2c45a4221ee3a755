//! Starts workers, keeps them warm between queries, and says why one died.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::Signal;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::one_line;
use tokio::io::{AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::time::Instant;

use super::protocol::{self, FromWorker, ToWorker};
use super::{WORKER_COMMAND, internal, out_of_memory};

/// How long a worker waits for another query. After that its memory is given back.
const IDLE_TIME: Duration = Duration::from_secs(60);

/// The workers that wait for a query, each with the time at which it is ended.
static IDLE: Mutex<Vec<(Worker, Instant)>> = Mutex::new(Vec::new());

/// Dropping one kills its process.
pub(super) struct Worker {
    process: Child,
    output: BufReader<ChildStdout>,
    pub input: Input,
}

/// The way to a worker, which several threads share.
#[derive(Clone)]
pub(super) struct Input(Arc<Mutex<UnixStream>>);

impl Input {
    /// Blocks. Returns whether the worker is still there.
    pub fn send(&self, message: &ToWorker, payload: &[u8]) -> bool {
        protocol::send(&mut *self.0.lock(), message, payload).is_ok()
    }
}

impl Worker {
    /// An idle worker, or else a new one.
    pub fn take() -> Result<Self, Problem> {
        while let Some((mut worker, _)) = IDLE.lock().pop() {
            if matches!(worker.process.try_wait(), Ok(None)) {
                return Ok(worker);
            }
        }
        Self::start().map_err(|cause| {
            Problem::new(ErrorKind::Unavailable, format!("cannot start a process for SQL: {cause}"))
        })
    }

    pub fn keep_for_later(self) {
        let end = Instant::now() + IDLE_TIME;
        IDLE.lock().push((self, end));
        tokio::spawn(async move {
            tokio::time::sleep_until(end).await;
            IDLE.lock().retain(|(_, its_end)| *its_end > end);
        });
    }

    pub async fn receive(&mut self) -> Result<(FromWorker, Vec<u8>), Problem> {
        match protocol::receive_async(&mut self.output).await {
            Ok(frame) => Ok(frame),
            Err(_) => Err(self.cause_of_death().await.unwrap_or_else(internal)),
        }
    }

    fn start() -> io::Result<Self> {
        // A socket has a larger buffer than a pipe, and whole tables pass through it.
        let (ours, theirs) = UnixStream::pair()?;
        let mut command = Command::new(this_program()?);
        // It needs no setting, and should hold no key.
        command.arg0("swarm").arg(WORKER_COMMAND).env_clear().kill_on_drop(true);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = command.spawn()?;
        let output = BufReader::new(process.stdout.take().expect("the output is piped"));
        Ok(Self { process, output, input: Input(Arc::new(Mutex::new(ours))) })
    }

    /// Rust aborts when memory or stack runs out, and only its last words tell the two apart.
    async fn cause_of_death(&mut self) -> io::Result<Problem> {
        let mut last_words = String::new();
        let stderr = self.process.stderr.as_mut().expect("the errors are piped");
        stderr.read_to_string(&mut last_words).await?;
        let status = self.process.wait().await?;
        // The kernel kills a process when the machine or the container has no memory left.
        let was_killed = status.signal() == Some(Signal::KILL.as_raw());
        Ok(if last_words.contains("overflowed its stack") {
            Problem::new(ErrorKind::Limit, "the query is nested too deeply")
                .hint("shorten its longest chain of operators, joins or subqueries")
        } else if was_killed || last_words.contains("allocat") {
            out_of_memory()
        } else {
            internal(one_line(&format!("{status} {last_words}"), 500))
        })
    }
}

fn this_program() -> io::Result<PathBuf> {
    // This link still leads to the running version after an upgrade has replaced the file.
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}
