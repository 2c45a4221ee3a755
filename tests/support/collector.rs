//! A running `swarm collect`.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use prost::Message;
use reqwest::blocking::{Client, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};

use swarm_simulator::handmade::Request;

pub const PROTOBUF: &str = "application/x-protobuf";

/// Dropping one is `kill -9`.
pub struct Collector {
    pub http: String,
    pub grpc: String,
    pub ui: String,
    pub client: Client,
    process: Child,
}

impl Collector {
    pub fn start(mut command: Command) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines =
            BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
        let greeting = Vec::from_iter(lines.by_ref().take_while(|line| {
            !["collecting into", "viewing"].iter().any(|last| line.starts_with(last))
        }));
        let urls: HashMap<_, _> =
            greeting.iter().filter_map(|line| line.split_once(": ")).collect();
        assert!(!urls.contains_key("error"), "{greeting:?}");
        let url = |name| urls.get(name).map(|url| url.to_string()).unwrap_or_default();
        let client = Client::builder()
            .no_proxy()
            .tls_built_in_root_certs(false)
            .timeout(super::PATIENCE)
            .build()
            .unwrap();
        let collector =
            Self { http: url("http"), grpc: url("grpc"), ui: url("ui"), client, process };
        std::thread::spawn(move || lines.for_each(|line| eprintln!("collector: {line}")));
        collector
    }

    pub fn post(&self, path: &str, content_type: &str, body: impl Into<Vec<u8>>) -> RequestBuilder {
        self.client
            .post(format!("{}{path}", self.http))
            .header("content-type", content_type)
            .body(body.into())
    }

    pub fn request(&self, request: &Request) -> RequestBuilder {
        self.post("/v1/traces", PROTOBUF, request.encode_to_vec())
    }

    /// Sends a request that must be accepted.
    #[track_caller]
    pub fn send(&self, request: &Request) {
        self.send_bytes(request.encode_to_vec());
    }

    #[track_caller]
    pub fn send_bytes(&self, request: Vec<u8>) {
        let response = self.post("/v1/traces", PROTOBUF, request).send().unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text());
    }

    /// Sends OTLP/JSON logs, and returns the reply.
    #[track_caller]
    pub fn send_logs(&self, request: &serde_json::Value) -> serde_json::Value {
        let response = self.post("/v1/logs", "application/json", request.to_string()).send();
        response.unwrap().error_for_status().unwrap().json().unwrap()
    }

    pub fn get(&self, ui_path: &str) -> RequestBuilder {
        self.client.get(format!("{}{ui_path}", self.ui))
    }

    /// Sends SIGTERM, which must end it cleanly.
    #[track_caller]
    pub fn stop(mut self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
        assert!(self.process.wait().unwrap().success());
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
