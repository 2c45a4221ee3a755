//! `swarm mcp`, through the official Python client.

use super::scene;
use crate::support::{Store, python, stdout_of};

#[test]
#[ignore = "needs the Python MCP client"]
fn the_official_client_finds_a_tree_and_reads_it() {
    let store = Store::new();
    scene::collect(&store).stop();
    let mut client = python("dashboard/mcp_client.py");
    stdout_of(client.arg(env!("CARGO_BIN_EXE_swarm")).arg(store.folder()).output().unwrap());
}
