//! Problems, comparisons, sessions and bots.

mod comparing;
mod demo;
mod finding;
mod month;
mod pages;
mod problems;
mod reading;

use prost::Message;
use serde_json::{Value, json};
use swarm_model::time::{SECOND, now};
use swarm_simulator::handmade::{EPOCH_SECONDS, Span, chat, request};

use crate::support::Store;

fn import(store: &Store, spans: &[Span]) {
    store.import(&store.file("spans.pb", request(spans).encode_to_vec()));
}

#[track_caller]
fn json_of(store: &Store, arguments: &[&str]) -> Value {
    serde_json::from_str(&store.run(&[arguments, &["--json"]].concat())).unwrap()
}

/// One field of each item of a list.
fn each<'v>(list: &'v Value, field: &str) -> Vec<&'v str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

/// A time for `Span::during`, this long before now.
fn ago(seconds: f64) -> f64 {
    (now() / SECOND) as f64 - EPOCH_SECONDS - seconds
}

/// A model call with a system prompt.
fn instructed(id: u64, prompt: &str) -> Span {
    let parts = json!([{"type": "text", "content": prompt}]);
    chat(id).with("gen_ai.system_instructions", parts.to_string()).saying("Go on.", "Done.")
}
