use serde_json::{Value, json};

use super::spans::with;
use super::{JSON, imported, rows};
use crate::support::Store;

fn trajectory(agent: &str, steps: Value) -> Value {
    json!({ "schema_version": "ATIF-v1.7", "agent": { "name": agent }, "steps": steps })
}

fn says(source: &str, message: &str) -> Value {
    json!({ "source": source, "message": message })
}

fn at(time: &str, step: Value) -> Value {
    with(step, json!({ "timestamp": format!("2026-05-01T{time}Z") }))
}

fn calls(tool: &str, arguments: Value, result: Value) -> Value {
    let call = json!({ "tool_call_id": tool, "function_name": tool, "arguments": arguments });
    let results = [with(result, json!({ "source_call_id": tool }))];
    with(says("agent", ""), json!({ "tool_calls": [call], "observation": { "results": results } }))
}

fn delegates(tool: &str, reference: Value) -> Value {
    calls(tool, json!({}), json!({ "subagent_trajectory_ref": [reference] }))
}

fn exchange(agent: &str) -> Value {
    trajectory(agent, json!([says("user", "work"), says("agent", "done")]))
}

const CALLERS: &str = "SELECT to_bot, s.tool_name, link FROM handoffs h JOIN spans s ON h.call_span_id = s.span_id ORDER BY 2";

#[test]
fn embedded_subagents_go_under_their_calls_and_a_second_import_adds_nothing() {
    for session in [json!("shared"), Value::Null] {
        let child =
            |id| with(exchange("helper"), json!({ "trajectory_id": id, "session_id": session }));
        let steps = ["a", "b"].map(|id| delegates(id, json!({ "trajectory_id": id })));
        let more =
            json!({ "session_id": session, "subagent_trajectories": [child("b"), child("a")] });
        let document = with(trajectory("lead", json!(steps)), more);
        let store = imported(&document);
        let first = store.sql("SELECT * FROM tree_spans ORDER BY span_id");
        assert_eq!(first.len(), 9);
        assert_eq!(
            rows(&store, CALLERS),
            json!([["helper", "a", "context"], ["helper", "b", "context"]])
        );
        store.import(&store.file("document.json", format!("{document:#}")));
        assert_eq!(store.sql("SELECT * FROM tree_spans ORDER BY span_id"), first);
    }
}

#[test]
fn a_step_that_calls_no_model_has_no_model_call() {
    let dispatch = with(calls("route", json!({}), json!({})), json!({ "llm_call_count": 0 }));
    let store = imported(&trajectory("bot", json!([says("user", "go"), dispatch])));
    assert_eq!(rows(&store, "SELECT kind FROM spans ORDER BY 1"), json!([["agent"], ["tool"]]));
}

#[test]
fn only_measured_durations_are_known() {
    let mut timed = at("11:00:00", calls("timed", json!({}), json!({})));
    timed["tool_calls"][0]["extra"] = json!({ "invocation": { "start_timestamp": 1_777_633_200.25, "end_timestamp": 1_777_633_202.25 } });
    let untimed = at("12:00:00", calls("untimed", json!({}), json!({})));
    let steps = json!([
        at("10:00:00", says("user", "go")),
        timed,
        untimed,
        at("13:00:00", says("agent", "done"))
    ]);
    let store = imported(&trajectory("bot", steps));
    let known =
        rows(&store, "SELECT tool_name, duration_ms FROM spans WHERE duration_ms IS NOT NULL");
    assert_eq!(known, json!([["timed", 2000.0]]));
    assert_eq!(store.value("SELECT duration_ms FROM trees"), Value::Null);
}

#[test]
fn a_subagent_that_recovers_leaves_a_good_tree_with_one_error() {
    let failure = json!({ "content": "no such file", "extra": { "is_error": true } });
    let steps = json!([
        calls("bad", json!({}), failure),
        calls("good", json!({}), json!({ "content": "ok" }))
    ]);
    let child = with(trajectory("helper", steps), json!({ "trajectory_id": "c" }));
    let parent = trajectory(
        "lead",
        json!([delegates("ask", json!({ "trajectory_id": "c" })), says("agent", "done")]),
    );
    let store = imported(&with(parent, json!({ "subagent_trajectories": [child] })));
    assert_eq!(
        rows(&store, "SELECT tool_name FROM spans WHERE status = 'error'"),
        json!([["bad"]])
    );
    assert_eq!(rows(&store, "SELECT status, errors FROM trees"), json!([["ok", 1]]));
}

#[test]
fn a_repeated_user_step_is_one_turn() {
    let answer = with(says("agent", "hello"), json!({ "extra": null }));
    let store =
        imported(&trajectory("bot", json!([says("user", "hi"), says("user", "hi"), answer])));
    assert_eq!(rows(&store, "SELECT message, reply FROM turns"), json!([["hi", "hello"]]));
}

#[test]
fn files_imported_apart_and_then_together_become_one_tree() {
    let summarises = json!({ "observation": { "results": [{ "subagent_trajectory_ref": [{ "trajectory_path": "summary.json" }] }] } });
    let steps = json!([
        delegates("ask", json!({ "trajectory_path": "child.json" })),
        with(says("system", ""), summarises)
    ]);
    let store = Store::new();
    let files = [
        (
            "main.json",
            with(trajectory("lead", steps), json!({ "continued_trajectory_ref": "next.json" })),
        ),
        ("next.json", exchange("lead")),
        ("child.json", exchange("helper")),
        ("summary.json", exchange("summariser")),
    ];
    let paths = files.map(|(name, document)| store.file(name, document.to_string()));
    paths.iter().for_each(|path| store.import(path));
    assert_eq!(store.value("SELECT count(*) FROM trees"), 4, "a path is never opened");
    store.run(&["import", "child.json", "main.json", "next.json", "summary.json"]);
    assert_eq!(
        rows(&store, "SELECT root_bot, turns, llm_calls FROM trees"),
        json!([["lead", 4, 4]])
    );
    assert_eq!(rows(&store, CALLERS)[0], json!(["helper", "ask", "context"]));
}

#[test]
fn trajectories_of_two_bots_are_linked_by_their_content() {
    let asks = calls(
        "message_teammate",
        json!({ "teammate": "reviewer", "message": "Check it." }),
        json!({ "content": "Fine." }),
    );
    let sender = [
        at("10:00:00", says("user", "go")),
        at("10:00:01", asks),
        at("10:00:09", says("agent", "done")),
    ];
    let receiver =
        [at("10:00:02", says("user", "Check it.")), at("10:00:06", says("agent", "Fine."))];
    let store = Store::new();
    let collector = store.collect();
    for document in
        [trajectory("reviewer", json!(receiver)), trajectory("researcher", json!(sender))]
    {
        assert_eq!(
            collector.post("/v1/atif", JSON, document.to_string()).send().unwrap().status(),
            200
        );
    }
    assert_eq!(rows(&store, CALLERS), json!([["reviewer", "message_teammate", "content"]]));
}
