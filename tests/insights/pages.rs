//! The same on the pages and through MCP.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use serde_json::{Value, json};
use swarm_simulator::handmade::{Span, agent, tool};

use super::{ago, import, instructed};
use crate::support::Store;

const MARKUP: &str = "<script>alert()</script>";
const TREES: [&str; 2] = ["0000000000000010", "0000000000000020"];

/// Three turns of one session, each with a new prompt, and with markup in every text.
fn scene() -> Store {
    let turn = |number: u64| -> [Span; 3] {
        let (id, start) = (0x10 * number, ago(600.0 - 100.0 * number as f64));
        let root = agent(id, MARKUP, MARKUP).with("gen_ai.conversation.id", MARKUP).of(MARKUP);
        let root = root.in_trace(id.into());
        let call_id = if number == 1 { 0xfeed << 48 } else { id + 1 };
        let model_call = instructed(call_id, &MARKUP.repeat(number as usize)).under(&root);
        let failure = tool(id + 2, MARKUP, &json!({}), &json!({"error": MARKUP})).under(&root);
        [model_call, failure, root].map(|span| span.during(start, start + 1.0))
    };
    let store = Store::new();
    import(&store, &Vec::from_iter((1..=3).flat_map(turn)));
    store
}

#[test]
fn each_page_gives_its_answer_and_trace_text_stays_text() {
    let store = scene();
    let problem = store.value("SELECT problem_id FROM problems");
    let collector = store.collect();
    let pages = [
        ("problems", vec![], "tool error"),
        ("problems", vec![("id", problem.as_str().unwrap())], "--acknowledge"),
        ("compare", vec![("bot", MARKUP)], "It changed its system prompt"),
        ("compare", vec![("left", TREES[0]), ("right", TREES[1])], r#"<tr class="same">"#),
        ("sessions", vec![], "/session?id="),
        ("session", vec![("id", MARKUP)], "3 turns"),
        ("bot", vec![("name", MARKUP)], "Failed turns"),
    ];
    for (name, query, phrase) in pages {
        let [page, panel] = ["", "/panels"].map(|folder| {
            let request = collector.get(&format!("{folder}/{name}")).query(&query);
            let response = request.bearer_auth(store.operator_token()).send().unwrap();
            response.error_for_status().unwrap().text().unwrap()
        });
        assert!(page.contains(&format!("/panels/{name}")), "{page}");
        assert!(panel.contains(phrase) && panel.contains("&lt;script&gt;"), "{panel}");
        assert!(!page.contains(MARKUP) && !panel.contains(MARKUP), "{name}");
    }
}

#[test]
fn each_mcp_tool_gives_its_answer() {
    let store = scene();
    let mut command = store.command(["mcp"]);
    let mut server = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut output = BufReader::new(server.stdout.take().unwrap()).lines();
    let mut ask = |method: &str, params: Value| {
        writeln!(
            input,
            "{}",
            json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        )
        .unwrap();
        output.next().unwrap().unwrap()
    };
    let client = json!({"name": "test", "version": "1"});
    ask(
        "initialize",
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}),
    );
    let calls = [
        ("problems", json!({"since": "1h"}), "tool_error"),
        ("compare", json!({"periods": ["1h..450s", "450s.."]}), "requests that failed"),
        ("compare_trees", json!({"left": TREES[0], "right": TREES[1]}), "1.0 s"),
        ("list_sessions", json!({}), "failed_turns"),
        ("read_session", json!({"id": MARKUP, "skip": 1}), TREES[1]),
        ("read_bot", json!({"name": MARKUP}), "prompt_diff"),
        ("list_trees", json!({"until": "450s", "sort": "oldest"}), TREES[0]),
        ("list_trees", json!({"sort": "size"}), "unknown variant"),
        ("search", json!({"text": "go on"}), "matched"),
        ("read_span", json!({"id": "feed"}), "in brief"),
        ("sql", json!({"saved": "cost-by-request", "until": "450s"}), TREES[0]),
        ("compare", json!({"periods": ["9h..5h", "5h.."], "at": "1h"}), "cannot be given with"),
        ("list_trees", json!({"bot": "ghost"}), "no bot is called"),
        ("read_bot", json!({"name": MARKUP}), "idle"),
        ("problems", json!({"rule": "loop"}), "unknown field"),
    ];
    for (name, arguments, phrase) in calls {
        let answer = ask("tools/call", json!({"name": name, "arguments": arguments}));
        assert!(answer.contains(phrase), "{answer}");
    }
    drop(input);
    assert!(server.wait().unwrap().success());
}

fn panel(store: &Store, path: &str) -> String {
    let collector = store.collect();
    let response = collector.get(path).bearer_auth(store.operator_token()).send().unwrap();
    response.error_for_status().unwrap().text().unwrap()
}

#[test]
fn the_open_findings_of_the_team_page_leave_out_what_was_muted() {
    let store = Store::new();
    import(&store, &[agent(1, "Go.", "").failed("no ink")]);
    let id = store.value("SELECT problem_id FROM problems");
    store.run(&["problems", id.as_str().unwrap(), "--mute"]);
    assert!(panel(&store, "/panels/findings").contains("no ink"));
    assert!(!panel(&store, "/panels/findings?brief=true").contains("no ink"));
}

#[test]
fn a_daily_bar_begins_at_the_readers_midnight() {
    let store = Store::new();
    import(&store, &[agent(1, "Go.", "Done.").during(0.0, 1.0)]);
    let path = "/panels/charts?since=2026-09-01T00:00Z&until=2026-10-01T00:00Z&minutes_east=-480";
    let charts = panel(&store, path);
    assert!(charts.contains("since=2026-09-21T08%3A00%3A00Z&amp;until=2026-09-22T08"), "{charts}");
}
