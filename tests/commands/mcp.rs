//! `swarm mcp` keeps its answers short, and its arguments strict.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};
use swarm_simulator::handmade::{agent, chat, tool};

use super::store_of;
use crate::support::Store;

/// The response to one call of a tool.
fn call(store: &Store, tool: &str, arguments: Value) -> Value {
    let mut server =
        store.command(["mcp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let greeting = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let messages = [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": greeting}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}),
    ];
    messages
        .iter()
        .for_each(|message| writeln!(server.stdin.as_ref().unwrap(), "{message}").unwrap());
    let response = BufReader::new(server.stdout.take().unwrap()).lines().nth(1).unwrap().unwrap();
    server.wait().unwrap();
    serde_json::from_str(&response).unwrap()
}

pub fn text(store: &Store, tool: &str, arguments: Value) -> String {
    let response = call(store, tool, arguments);
    assert_ne!(response["result"]["isError"], true, "{response}");
    response["result"]["content"][0]["text"].as_str().unwrap().to_owned()
}

fn store() -> Store {
    let turn = agent(1, "Go.", "Done.");
    let said = |role: &str, content: &str| json!({"role": role, "parts": [{"type": "text", "content": content}]});
    let prompt = json!([
        said("user", &"history ".repeat(125_000)),
        said("assistant", "And?"),
        said("user", "The news.")
    ]);
    let answer = json!([{"role": "assistant", "parts": [
        {"type": "text", "content": "I will look."},
        {"type": "tool_call", "id": "a", "name": "terminal", "arguments": {"command": "ls /srv"}},
    ]}]);
    let model_call = chat(2).with("gen_ai.input.messages", prompt.to_string()).under(&turn);
    let model_call = model_call.with("gen_ai.output.messages", answer.to_string());
    let listing =
        tool(3, "terminal", &json!({"command": "ls /srv"}), &json!({"output": "report.txt"}))
            .under(&turn);
    store_of(&[model_call, listing, turn])
}

#[test]
fn a_tree_has_each_steps_id_and_arguments() {
    let tree = text(&store(), "read_tree", json!({"id": "0000000000000001"}));
    let steps = tree.split_once("Steps:\n").unwrap().1.lines();
    let steps = Vec::from_iter(steps.map(|step| serde_json::from_str::<Value>(step).unwrap()));
    assert_eq!(
        [&steps[0]["span_id"], &steps[1]["span_id"]],
        ["0000000000000002", "0000000000000003"]
    );
    assert_eq!(steps[1]["arguments"], "ls /srv");
    assert_eq!([&steps[0]["commentary"], &steps[1]["result"]], ["I will look.", "report.txt"]);
}

#[test]
fn a_model_call_is_a_few_kilobytes_unless_it_is_asked_for_whole() {
    let (store, id) = (store(), "0000000000000002");
    let brief = text(&store, "read_span", json!({"id": id}));
    assert!(
        brief.len() < 4000 && brief.contains("The news.") && !brief.contains("history"),
        "{brief}"
    );
    assert!(
        text(&store, "read_span", json!({"id": id, "whole": true})).contains("history history")
    );
}

#[test]
fn an_endless_result_gives_its_first_page() {
    let page = text(&Store::new(), "sql", json!({"query": "SELECT * FROM range(9000000000000)"}));
    assert!(page.starts_with("{\"value\":0}\n") && page.contains("again with offset="));
}

#[test]
fn an_unknown_argument_is_refused_by_name() {
    let store = Store::new();
    for tool in ["list_trees", "findings", "schema", "sql"] {
        let response = call(&store, tool, json!({"bots": "critic"}));
        assert!(response.to_string().contains("unknown field `bots`"), "{response}");
    }
}
