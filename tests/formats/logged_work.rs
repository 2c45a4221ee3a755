//! Turns, model calls and tools that are known from log records.

use std::fs;

use serde_json::{Value, json};

use super::spans::{START, key_values, with};
use super::{imported, rows};
use crate::support::logs::logs;
use crate::support::{Store, corpus, entries, files_holding};

fn record(millisecond: u64, attributes: Value) -> Value {
    json!({ "timeUnixNano": START + millisecond * 1_000_000, "attributes": key_values(attributes) })
}

fn claude(millisecond: u64, event: &str, attributes: Value) -> Value {
    let common = json!({ "event.name": event, "session.id": "s", "prompt.id": "p" });
    let body = json!({ "body": { "stringValue": format!("claude_code.{event}") } });
    with(record(millisecond, with(common, attributes)), body)
}

fn codex(millisecond: u64, event: &str, attributes: Value) -> Value {
    let common = json!({ "event.name": format!("codex.{event}"), "conversation.id": "c", "model": "gpt-5.1" });
    record(millisecond, with(common, attributes))
}

#[test]
fn each_of_codexs_prompts_starts_a_turn_and_a_refused_request_fails_it() {
    let call = |at, tokens: &str| {
        codex(at, "sse_event", json!({ "input_token_count": tokens, "output_token_count": "1" }))
    };
    let tool = json!({ "tool_name": "exec_command", "call_id": "1", "duration_ms": "50", "arguments": "ls", "output": "a.txt" });
    let store = imported(&logs([
        codex(0, "user_prompt", json!({ "prompt": "List it." })),
        call(100, "10"),
        codex(200, "tool_result", tool),
        call(300, "20"),
        codex(400, "user_prompt", json!({ "prompt": "Again." })),
        codex(500, "api_request", json!({ "duration_ms": "50", "error.message": "over quota" })),
    ]));
    assert_eq!(
        rows(&store, "SELECT message, input_tokens, status FROM trees ORDER BY start_time"),
        json!([["List it.", 30, "ok"], ["Again.", null, "error"]])
    );
    let query = "SELECT input, output, duration_ms FROM spans WHERE kind = 'tool'";
    assert_eq!(rows(&store, query), json!([["ls", "a.txt", 50.0]]));
    assert_eq!(store.value("SELECT error FROM spans WHERE status = 'error'"), "over quota");
}

#[test]
fn subagents_that_start_together_are_linked_only_where_their_names_differ() {
    let subagent = |id: &str, name: &str| {
        let asked = json!({ "subagent_type": name, "prompt": id }).to_string();
        let tool = json!({ "tool_name": "Agent", "tool_use_id": id, "duration_ms": 400, "tool_input": asked });
        let call =
            json!({ "agent_id": id, "agent.name": name, "input_tokens": 1, "duration_ms": 100 });
        [claude(500, "tool_result", tool), claude(300, "api_request", call)]
    };
    let subagents = [subagent("a", "writer"), subagent("b", "Explore"), subagent("c", "Explore")];
    let prompt = claude(0, "user_prompt", json!({ "prompt": "Go." }));
    let store = imported(&logs(subagents.into_iter().flatten().chain([prompt])));
    assert_eq!(rows(&store, "SELECT turns, llm_calls FROM trees"), json!([[4, 3]]));
    let query = "SELECT to_bot, message FROM handoffs WHERE to_turn_id IS NOT NULL";
    assert_eq!(rows(&store, query), json!([["writer", "a"]]));
}

#[test]
fn a_title_is_no_reply_and_a_purge_of_the_tree_takes_its_other_records() {
    let call = |at, source: &str| {
        claude(
            at,
            "api_request",
            json!({ "input_tokens": 1, "duration_ms": 50, "query_source": source }),
        )
    };
    let store = imported(&logs([
        claude(0, "user_prompt", json!({ "prompt": "Go." })),
        claude(50, "tool_decision", json!({ "tool_parameters": "quince" })),
        call(100, "repl_main_thread"),
        claude(101, "assistant_response", json!({ "response": "Gone." })),
        call(200, "generate_session_title"),
        claude(201, "assistant_response", json!({ "response": "Going" })),
    ]));
    assert_eq!(rows(&store, "SELECT llm_calls, reply FROM trees"), json!([[2, "Gone."]]));
    let tree = store.value("SELECT tree_id FROM trees");
    store.run(&["purge", "--yes", "--tree", tree.as_str().unwrap()]);
    assert_eq!(store.value("SELECT count(*) FROM logs"), 0);
    assert_eq!(files_holding(&store.folder(), "quince"), [""; 0]);
}

#[test]
#[ignore = "needs SWARM_CORPUS"]
fn a_purge_of_a_recorded_subagent_takes_its_turn_and_the_records_of_its_streams() {
    let store = Store::new();
    store.import(&corpus().join("teams/codex"));
    let thread = store.value("SELECT session_id FROM turns WHERE bot = 'reviewer'");
    store.run(&["purge", "--yes", "--bot", "reviewer"]);
    assert_eq!(rows(&store, "SELECT bot FROM turns ORDER BY 1"), json!([["codex"], ["writer"]]));
    let thread = thread.as_str().unwrap();
    let left =
        format!("SELECT count(*) FROM logs WHERE span_id IS NULL AND attributes LIKE '%{thread}%'");
    assert_eq!(store.value(&left), 0);
}

#[test]
#[ignore = "needs SWARM_CORPUS"]
fn recorded_logs_are_a_tree_alone_and_add_no_span_to_their_traces() {
    for name in ["claude-content", "claude-send", "codex", "adk-a2a-logs"] {
        let folder = corpus().join("teams").join(name);
        let truth: Value =
            serde_json::from_slice(&fs::read(folder.join("truth.json")).unwrap()).unwrap();
        let files = entries(&folder);
        let import = |store: &Store, signal: &str| {
            let paths =
                files.iter().map(|it| it.to_str().unwrap()).filter(|it| it.ends_with(signal));
            store.run(&Vec::from_iter(["import"].into_iter().chain(paths)));
            rows(store, "SELECT count(*) FROM spans")
        };
        let (first, last) = (Store::new(), Store::new());
        let spans = import(&first, ".traces.pb");
        import(&last, ".logs.pb");
        let query = "SELECT llm_calls, input_tokens, message, handoffs, status FROM trees";
        let calls = truth["model_calls"].as_array().unwrap().len();
        let whole = json!([[calls, truth["input_tokens"], truth["message"], 2, "ok"]]);
        // ADK's logs have no tools, and so no handoffs.
        if name != "adk-a2a-logs" {
            assert_eq!(rows(&last, query), whole, "{name}");
        }
        assert_eq!(
            [&import(&first, ".logs.pb"), &import(&last, ".traces.pb")],
            [&spans; 2],
            "{name}"
        );

        let turns = "SELECT turn_id, bot, message, reply, llm_calls, spans FROM turns ORDER BY 1";
        assert_eq!(first.sql(turns), last.sql(turns), "{name}");
        assert_eq!(rows(&last, query), whole, "{name}");
    }
}
