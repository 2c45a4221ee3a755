//! A store, and a collector on it.

mod collector;
mod files;
pub mod logs;
pub mod truth;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;
use tempfile::TempDir;

pub use self::collector::{Collector, PROTOBUF};
pub use self::files::files_holding;

const PATIENCE: Duration = Duration::from_secs(120);

/// A throwaway store, and the settings that every command on it gets.
pub struct Store {
    home: TempDir,
    settings: Vec<(String, String)>,
}

impl Store {
    pub fn new() -> Self {
        Self { home: TempDir::new().unwrap(), settings: Vec::new() }
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.settings.push((name.into(), value.to_string()));
        self
    }

    pub fn folder(&self) -> PathBuf {
        self.home.path().join("store")
    }

    /// Writes a file beside the store.
    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.home.path().join(name);
        fs::write(&path, contents).unwrap();
        path
    }

    /// `swarm`, cut off from the settings of whoever runs the tests.
    pub fn command(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_swarm"));
        command.args(arguments).current_dir(&self.home).stdin(Stdio::null()).env_clear();
        command
            .env("HOME", self.home.path())
            .env("SWARM_DATA", self.folder())
            .env("SWARM_STOP_TIMEOUT", "2m")
            .envs(self.settings.clone());
        command
    }

    /// The output of a command that must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        stdout_of(self.command(arguments).output().unwrap())
    }

    /// The error of a command that must fail.
    #[track_caller]
    pub fn fail(&self, arguments: &[&str]) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(!output.status.success(), "{arguments:?} succeeded");
        String::from_utf8(output.stderr).unwrap()
    }

    #[track_caller]
    pub fn import(&self, path: &Path) {
        self.run(&["import", path.to_str().unwrap()]);
    }

    #[track_caller]
    pub fn sql(&self, query: &str) -> Vec<Value> {
        serde_json::from_str(&self.run(&["sql", "--format", "json", query])).unwrap()
    }

    /// The one value that a query gives.
    #[track_caller]
    pub fn value(&self, query: &str) -> Value {
        let rows = self.sql(query);
        assert_eq!(rows.len(), 1, "{query}: {rows:?}");
        rows[0].as_object().unwrap().values().next().unwrap().clone()
    }

    /// Starts a collector on ports of its own.
    pub fn collect(&self) -> Collector {
        self.collect_with(&[])
    }

    pub fn collect_with(&self, flags: &[&str]) -> Collector {
        let mut command = self.command(["collect"]);
        command
            .args(flags)
            .envs(["SWARM_HTTP", "SWARM_GRPC", "SWARM_UI"].map(|name| (name, "127.0.0.1:0")));
        Collector::start(command)
    }

    pub fn operator_token(&self) -> String {
        fs::read_to_string(self.folder().join("operator-token")).unwrap()
    }
}

#[track_caller]
pub fn stdout_of(output: Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The recordings, for ignored tests.
pub fn corpus() -> PathBuf {
    env::var_os("SWARM_CORPUS").expect("SWARM_CORPUS names the folder of recordings").into()
}

/// A script under `tests/`, run by an interpreter with `tests/requirements` installed.
pub fn python(script: &str) -> Command {
    let mut command =
        Command::new(env::var_os("SWARM_PYTHON").expect("SWARM_PYTHON names an interpreter"));
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(script));
    command
}

/// The entries of a folder, in order.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths =
        Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(50));
    }
}
