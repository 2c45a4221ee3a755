//! Runs a real Phoenix, and reads it back through its API.

use std::env;
use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;

use reqwest::blocking::Client;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::venv_program;
use crate::support::stdout_of;

/// Its usual address, which is free in a new network namespace.
pub const PHOENIX: &str = "http://127.0.0.1:6006";

/// Phoenix listens for gRPC on every interface, so a test that starts it runs again where there is
/// only loopback. `variable` tells that run from the first.
pub fn run_again_isolated(variable: &str, value: impl AsRef<OsStr>) {
    let mut again = Command::new("unshare");
    again.args(["--net", "sh", "-ec", r#"ip link set lo up; exec "$@""#, "sh"]);
    again.arg(env::current_exe().unwrap()).args(["--ignored", "--nocapture", "--exact"]);
    again.arg(std::thread::current().name().unwrap()).env(variable, value);
    assert!(stdout_of(again.output().unwrap()).contains("1 passed"));
}

/// Cheap enough to poll.
pub fn count_in(project: &str) -> usize {
    let query = json!({"query": "{ projects { edges { node { name recordCount } } } }"});
    let answer = client().post(format!("{PHOENIX}/graphql")).json(&query).send().unwrap();
    let answer: Value = answer.json().unwrap();
    let mut projects = answer["data"]["projects"]["edges"].as_array().unwrap().iter();
    let found = projects.find(|edge| edge["node"]["name"] == project);
    found.map_or(0, |edge| edge["node"]["recordCount"].as_u64().unwrap() as usize)
}

pub fn spans_of(project: &str) -> Vec<Value> {
    let page = client().get(format!("{PHOENIX}/v1/projects/{project}/spans?limit=1000")).send();
    page.unwrap().json::<Value>().unwrap()["data"].as_array().unwrap().clone()
}

pub fn client() -> Client {
    Client::builder().no_proxy().tls_built_in_root_certs(false).timeout(None).build().unwrap()
}

pub struct Phoenix {
    process: Child,
    folder: Rc<TempDir>,
}

impl Phoenix {
    pub fn start() -> Self {
        Self::start_in(TempDir::new().unwrap().into())
    }

    /// What it has taken and not yet stored is lost.
    pub fn restart(self) -> Self {
        let folder = self.folder.clone();
        drop(self);
        Self::start_in(folder)
    }

    fn start_in(folder: Rc<TempDir>) -> Self {
        let mut command = venv_program("phoenix");
        command.arg("serve").env("PHOENIX_WORKING_DIR", folder.path()).envs([
            ("PHOENIX_HOST", "127.0.0.1"),
            ("PHOENIX_TELEMETRY_ENABLED", "false"),
            ("PHOENIX_ALLOW_EXTERNAL_RESOURCES", "false"),
            ("PHOENIX_DISABLE_AGENT_ASSISTANT", "true"),
        ]);
        let mut process = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let mut log = log.inspect(|line| eprintln!("phoenix: {line}"));
        let phoenix = Self { process, folder };
        assert!(log.any(|line| line.contains("Uvicorn running")));
        std::thread::spawn(|| log.count());
        phoenix
    }
}

impl Drop for Phoenix {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
