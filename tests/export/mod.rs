//! `swarm export`, and continuous export by `swarm collect`.

mod atif;
mod delivery;
mod ledger;
mod phoenix;
pub mod real_phoenix;
mod settings;
mod shape;
pub mod stand_in;

use std::path::PathBuf;
use std::process::Command;

use prost::Message;
use rusqlite::Connection;
use serde_json::{Value, json};
use swarm_model::time::{SECOND, now};
use swarm_simulator::handmade::{EPOCH_SECONDS, Span, agent, chat, handoff, request};

use crate::support::{Store, corpus};

/// A turn of `ann`'s, its model call and its handoff; then the turn of `bob`'s that this caused,
/// and its model call. They end `age` seconds ago.
fn team(age: f64) -> [Span; 5] {
    let start = (now() / SECOND) as f64 - EPOCH_SECONDS - age - 10.0;
    let during = |span: Span, from: f64, to: f64| span.during(start + from, start + to);
    let ann = agent(1, "Get it signed.", "It is signed.").with("session.id", "team/1").of("ann");
    let bob = agent(4, "Please sign.", "Signed.").of("bob").in_trace(2);
    let call = handoff(3, "bob", "Please sign.", &json!({"reply": "Signed."}));
    [
        during(ann.clone().tokens(100, 10), 0.0, 10.0),
        during(chat(2).saying("Get it signed.", "Asking.").tokens(100, 10).under(&ann), 1.0, 2.0),
        during(call.under(&ann), 3.0, 9.0),
        during(bob.clone(), 4.0, 8.0),
        during(chat(5).saying("Please sign.", "Signed.").tokens(50, 5).under(&bob), 5.0, 7.0),
    ]
}

const TEAM: &str = "ann\n  chat small\n  message_teammate\n    bob\n      chat small\n";

fn import<'s>(store: &Store, spans: impl IntoIterator<Item = &'s Span>) {
    store.import(&store.file("spans.pb", request(spans).encode_to_vec()));
}

fn ledger(store: &Store) -> Connection {
    Connection::open(store.folder().join("exports.sqlite")).unwrap()
}

/// The state of the store's only target.
fn status(store: &Store) -> Value {
    serde_json::from_str::<Value>(&store.run(&["store", "--json"])).unwrap()["exports"][0].clone()
}

fn recording(hermes: &str, path: &str) -> PathBuf {
    corpus().join(format!("hermes/hermes-{hermes}_relay-0.7.3_stock/{path}"))
}

/// A program from the venv that holds Phoenix and Harbor.
fn venv_program(name: &str) -> Command {
    let venv = std::env::var_os("SWARM_PHOENIX_VENV").expect("SWARM_PHOENIX_VENV names a venv");
    Command::new(PathBuf::from(venv).join("bin").join(name))
}
