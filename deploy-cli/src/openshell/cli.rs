//! The `openshell` program. Its gateway, workspace and certificates are its own to find.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use itertools::Itertools;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use swarm_model::text::one_line;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use crate::error::{Error, Result};
use crate::output::{COMMAND_TIMEOUT, MAX_TRANSFER_BYTES, Output};
use crate::phase::Phase;

/// The gateway takes no message of more than 1 MiB.
const CHUNK_BYTES: usize = 512 << 10;

/// Hermes is in one place in our image, and in another in the bash tool's.
const ENTER: &str = "cd /sandbox && export HOME=/sandbox HERMES_HOME=/sandbox/.hermes \
     PATH=/opt/hermes/.venv/bin:/sandbox/.hermes/hermes-agent/venv/bin:$PATH && exec \"$@\"";
/// A policy admits Python and its children, so a command must be one to reach what the bot does.
const AS_CHILD: &str = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))";

pub(super) struct Cli(pub PathBuf);

#[derive(Deserialize)]
pub(super) struct Sandbox {
    pub id: Option<String>,
    phase: String,
    #[serde(default)]
    pub labels: HashMap<String, String>,
}

impl Sandbox {
    pub fn phase(&self) -> Phase {
        match self.phase.as_str() {
            "Ready" => Phase::Ready,
            "Provisioning" | "Starting" => Phase::Restarting,
            "Stopped" | "Completed" => Phase::Stopped,
            _ => Phase::Stuck,
        }
    }
}

/// The arguments that run a command in a sandbox.
pub(super) fn exec<'a>(sandbox: &'a str, command: &[&'a str]) -> Vec<&'a str> {
    let exec = ["sandbox", "exec", "--name", sandbox, "--no-tty", "--", "sh", "-c", ENTER, "sh"];
    [&exec, command].concat()
}

pub(super) fn command(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env("NO_COLOR", "1").stdin(Stdio::null()).kill_on_drop(true);
    command
}

impl Cli {
    pub async fn call(&self, arguments: &[&str]) -> Result<String> {
        self.call_with(arguments, None).await
    }

    /// A secret goes as a variable, which unlike an argument other users cannot see.
    pub async fn call_with(
        &self,
        arguments: &[&str],
        secret: Option<(&str, &str)>,
    ) -> Result<String> {
        let output =
            run(command(&self.0).args(arguments).envs(secret), &[], MAX_TRANSFER_BYTES).await?;
        if !output.succeeded {
            let action = arguments.iter().take(2).join(" ");
            let problem = output.text().replace(['│', '×'], "").split_whitespace().join(" ");
            let problem = one_line(problem.trim_start_matches("Error: "), 600);
            return Err(Error::OpenShell { action, problem });
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }

    pub async fn json<T: DeserializeOwned>(&self, arguments: &[&str]) -> Result<T> {
        let text = self.call(&[arguments, &["-o", "json"]].concat()).await?;
        serde_json::from_str(&text).map_err(Error::trying("read OpenShell's answer"))
    }

    /// By name, since the two lines of OpenShell page and wrap their lists differently.
    pub async fn sandbox(&self, name: &str) -> Result<Option<Sandbox>> {
        if_found(self.json(&["sandbox", "get", name]).await)
    }

    /// For a call whose subject may be gone already.
    pub async fn if_found(&self, arguments: &[&str]) -> Result<()> {
        if_found(self.call(arguments).await).map(drop)
    }

    pub async fn exec(
        &self,
        sandbox: &str,
        words: &[&str],
        input: &[u8],
        max_bytes: usize,
    ) -> Result<Output> {
        let call = async |words: &[&str], input| {
            run(command(&self.0).args(exec(sandbox, words)), input, max_bytes).await
        };
        let words = [&["python", "-Sc", AS_CHILD], words].concat();
        if input.len() <= CHUNK_BYTES {
            return call(&words, input).await;
        }
        let staged = format!("/sandbox/.swarm-input-{}", crate::state::random_hex::<8>());
        for chunk in input.chunks(CHUNK_BYTES) {
            let appended = call(&["sh", "-c", r#"cat >> "$0""#, &staged], chunk).await?;
            if !appended.succeeded {
                return Ok(appended);
            }
        }
        let from_staged = ["sh", "-c", r#"exec < "$0" && rm "$0" && exec "$@""#, &staged];
        call(&[&from_staged[..], &words].concat(), &[]).await
    }
}

fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::OpenShell { problem, .. }) if problem.contains("not found") => Ok(None),
        other => other.map(Some),
    }
}

async fn run(command: &mut Command, input: &[u8], max_bytes: usize) -> Result<Output> {
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = piped.spawn().map_err(|error| Error::NoOpenShell(error.to_string()))?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let feed = async {
        if let Some(mut stdin) = stdin {
            // If it stops reading, its exit code says why.
            let _ = stdin.write_all(input).await;
        }
        Ok(())
    };
    let all = async {
        let ((), stdout, stderr, status) =
            tokio::try_join!(feed, read(stdout, max_bytes), read(stderr, max_bytes), child.wait())?;
        Ok(Output { succeeded: status.success(), stdout, stderr })
    };
    let finished = tokio::time::timeout(COMMAND_TIMEOUT, all).await.map_err(std::io::Error::from);
    finished.flatten().map_err(Error::trying("run openshell"))
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, max_bytes: usize) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe
        && pipe.take(max_bytes as u64 + 1).read_to_end(&mut bytes).await? > max_bytes
    {
        return Err(std::io::Error::other("it printed too much"));
    }
    Ok(bytes)
}
