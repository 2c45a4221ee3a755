//! Periods and orders, which every list takes.

use rand::prelude::*;
use serde_json::{Value, json};
use swarm_simulator::handmade::{Span, agent, chat, handoff, tool};

use super::{ago, each, import, json_of};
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
fn a_short_list_of_sessions_is_the_start_of_the_whole_one() {
    let (store, mut random) = (Store::new(), StdRng::seed_from_u64(1));
    let turns = (1..=600).flat_map(|number: u64| {
        let session = format!("s{}", random.random_range(0..200));
        let root = agent(2 * number, "Hello.", "Hi.").with("gen_ai.conversation.id", session);
        let start = random.random_range(0.0..9000.0);
        let root = root.in_trace(number.into()).of(["a", "b"].choose(&mut random).unwrap());
        let root = root.during(start, start + random.random_range(1.0..3000.0));
        let call = chat(2 * number + 1).tokens(random.random_range(1..50), 0);
        [call.under(&root).during(start, start + 1.0), root]
    });
    import(&store, &Vec::from_iter(turns));
    let until = "--until=2026-09-21T15:30Z";
    for choice in
        ["--sort=newest", "--sort=turns", "--sort=tokens", "--sort=cost", "--bot=a", until]
    {
        let first = |count| json_of(&store, &["sessions", choice, "-n", count]);
        let (few, all) = (first("7"), first("1000"));
        assert_eq!(few.as_array().unwrap()[..], all.as_array().unwrap()[..7], "{choice}");
    }
    let latest = "SELECT session_id FROM sessions ORDER BY end_time DESC LIMIT 1";
    assert_eq!(store.value(latest), listed(&store, "sessions -n 1", "session_id"));
}

#[test]
fn a_period_takes_long_work_that_went_wrong_in_it() {
    let root = agent(1, "Build it.", "").with("gen_ai.conversation.id", "build").failed("gave up");
    let call = handoff(2, "bob", "Help.", &json!({"error": "timed out"})).under(&root);
    let step = tool(3, "make", &json!({}), &json!({})).failed("no space").under(&root);
    let model_call = chat(4).tokens(500, 0).under(&root);
    let store = Store::new().with("SWARM_TOKEN_BUDGET", "100");
    import(&store, &[root, call, step, model_call].map(|it| it.during(ago(7200.0), ago(600.0))));
    for rule in ["request_failed", "handoff_failed", "over_budget"] {
        assert!(listed(&store, "findings --since 1h", "rule").contains(rule), "{rule}");
    }
    assert!(listed(&store, "problems --since 1h", "rule").contains("tool_error"));
    assert_eq!(listed(&store, "sessions --since 1h", "session_id"), "build");
    for (command, field) in [("findings", "rule"), ("problems", "rule"), ("sessions", "bot")] {
        assert_eq!(listed(&store, &format!("{command} --since 5m"), field), "", "{command}");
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
