//! A collector that is left alone.

mod access;
mod backups;
mod crashes;
mod deletion;
mod heartbeats;
mod operation;
mod overload;
mod starting;
mod upgrade;

use std::net::TcpListener;

use serde_json::Value;

use crate::support::Store;

/// For a test that needs a collector's address before the collector says it.
fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

fn status(store: &Store) -> Value {
    serde_json::from_str(&store.run(&["store", "--json"])).unwrap()
}

fn records(store: &Store) -> u64 {
    status(store)["records"].as_u64().unwrap()
}
