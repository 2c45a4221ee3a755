//! A collector that is left alone.

mod access;
mod crashes;
mod deletion;
mod operation;
mod overload;
mod upgrade;

use serde_json::Value;

use crate::support::Store;

fn status(store: &Store) -> Value {
    serde_json::from_str(&store.run(&["store", "--json"])).unwrap()
}

fn records(store: &Store) -> u64 {
    status(store)["records"].as_u64().unwrap()
}
