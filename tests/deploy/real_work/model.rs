//! Runs `model.py`, and reads its log.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::support::python;

pub const LOG: &str = "served.jsonl";

pub struct Model {
    pub base_url: String,
    log: PathBuf,
    process: Child,
}

impl Model {
    pub fn start(log: &Path) -> Self {
        let mut command = python("deploy/real_work/model.py");
        let mut process = command.arg(log).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { base_url: format!("http://127.0.0.1:{port}/v1"), log: log.into(), process }
    }

    pub fn served(&self) -> Vec<Value> {
        served(&self.log)
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Every call, the failed ones too, but for one whose line is still being written.
pub fn served(log: &Path) -> Vec<Value> {
    let log = fs::read_to_string(log).unwrap();
    let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}
