//! Every format, through the network and through `swarm import`.

mod atif;
mod dialects;
mod importing;
mod logged_work;
mod logs;
mod otlp;
mod recordings;
mod senders;
mod spans;
mod tokens;
mod transcripts;

use serde_json::Value;

use crate::support::Store;

const JSON: &str = "application/json";

/// A query's result as a list of lists, to compare with a `json!` literal.
#[track_caller]
fn rows(store: &Store, query: &str) -> Value {
    let cells = |row: &Value| Value::from_iter(row.as_object().unwrap().values().cloned());
    store.sql(query).iter().map(cells).collect()
}

/// A new store that holds one document.
#[track_caller]
fn imported(document: &Value) -> Store {
    let store = Store::new();
    store.import(&store.file("document.json", document.to_string()));
    store
}
