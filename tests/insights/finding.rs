//! Periods and orders, which every list takes.

use serde_json::{Value, json};
use swarm_simulator::handmade::{Span, agent, chat, handoff};

use super::{each, import, json_of};
use crate::support::Store;

/// Three failed requests, a minute apart from 23:13:20 in Tokyo. The second is the dearest.
fn store() -> Store {
    let request = |(minute, name, tokens): (u64, &str, i64)| -> [Span; 3] {
        let (id, start) = (0x10 * (minute + 1), 60.0 * minute as f64);
        let root = agent(id, name, "").with("gen_ai.conversation.id", name).in_trace(id.into());
        let model_call = chat(id + 1).tokens(tokens, 0).under(&root);
        let call = handoff(id + 2, name, "Hello.", &json!({"reply": "Hello."})).under(&root);
        [model_call, call, root.failed(name)].map(|span| span.during(start, start + 1.0))
    };
    let store = Store::new().with("TZ", "JST-9");
    import(&store, [(0, "a", 20), (1, "b", 30), (2, "c", 10)].map(request).as_flattened());
    store
}

/// One field of each item that a command lists.
fn listed(store: &Store, command: &str, field: &str) -> String {
    let output = store.command(command.split(' ')).arg("--json").output().unwrap();
    each(&serde_json::from_slice::<Value>(&output.stdout).unwrap(), field).concat()
}

#[test]
fn a_minute_that_the_clocks_repeat_is_the_first_of_the_two() {
    let store = Store::new().with("TZ", "EST5EDT,M3.2.0,M11.1.0");
    let refusal = store.fail(&["traces", "--since", "2026-11-01T01:30", "--until", "2026-01-01"]);
    assert!(refusal.contains("since 2026-11-01T01:30:00-04:00"), "{refusal}");
}

#[test]
fn every_command_reads_and_writes_times_in_the_local_zone() {
    let (store, period) = (store(), "--since 2026-09-21T23:14 --until 2026-09-21T14:15Z");
    for (command, field) in [
        ("traces", "message"),
        ("findings", "error"),
        ("problems", "error"),
        ("sessions", "session_id"),
        ("sql --saved cost-by-request", "message"),
    ] {
        assert_eq!(listed(&store, &format!("{command} {period}"), field), "b", "{command}");
    }
    assert_eq!(listed(&store, "traces --at 2026-09-21T23:14", "message"), "b");
    assert_eq!(json_of(&store, &["bot", "solo", "--until", "2026-09-21 23:15"])["turns"], 2);
    for command in ["traces", "problems", "sessions"] {
        assert!(store.run(&[command]).contains("2026-09-21T23:14:2"), "{command}");
    }
}

#[test]
fn every_list_is_sorted() {
    let store = store();
    for (command, field, expected) in [
        ("findings --sort oldest", "error", "abc"),
        ("findings --sort waste", "error", "bac"),
        ("problems --sort last-seen", "error", "cba"),
        ("problems --sort waste", "error", "bac"),
        ("sessions --limit 2", "session_id", "cb"),
        ("sessions --sort tokens --limit 2", "session_id", "ba"),
    ] {
        assert_eq!(listed(&store, command, field), expected, "{command}");
    }
}

#[test]
fn a_backwards_period_and_an_unknown_bot_are_refused() {
    let store = store();
    let refusal = |command: String| {
        let output = store.command(command.split(' ')).output().unwrap();
        assert_eq!(output.status.code(), Some(2), "{command}");
        String::from_utf8(output.stderr).unwrap()
    };
    for command in
        ["traces", "findings", "problems", "sessions", "routes", "bot solo", "sql --saved loops"]
    {
        assert!(refusal(format!("{command} --since 1h --until 2h")).contains("must end after"));
    }
    for command in ["findings", "problems --bot", "sessions --bot"] {
        assert!(refusal(format!("{command} sole")).contains("the store has solo"));
    }
}

#[test]
fn an_end_alone_bounds_routes_and_moves_the_period_of_a_saved_query() {
    let store = store();
    let saved = "sql --saved cost-by-request --until";
    assert_eq!(listed(&store, &format!("{saved} 2026-09-21T23:15"), "message"), "ba");
    assert_eq!(listed(&store, &format!("{saved} 2026-09-22T23:15"), "message"), "c");
    assert_eq!(listed(&store, "routes --until 2026-09-21T23:14", "to_bot"), "a");
}
