//! Real frameworks, and the real NeMo Relay, sending to a running collector.

use std::env;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use super::rows;
use crate::support::{Collector, Store, stdout_of, wait_until};

const QUESTION: &str = "Refund order 17.";
const ANSWER: &str = "Order 17 is refunded.";

fn program(name: &str, store: &Store, collector: &Collector) -> Command {
    let python = env::var_os("SWARM_FRAMEWORKS_PYTHON").expect("see .ci/setup.d/formats.sh");
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/programs").join(name);
    let mut command = Command::new(python);
    command.arg("-B").arg(script).arg(&collector.http).stdin(Stdio::null());
    // No key or tracing setting of whoever runs the tests may send anything elsewhere.
    command
        .env_clear()
        .env("HOME", store.folder().join(".."))
        .current_dir(store.folder().join(".."));
    command
}

#[track_caller]
fn assert_handoff_is_one_tree(name: &str) -> Store {
    let store = Store::new();
    let collector = store.collect();
    stdout_of(program(name, &store, &collector).output().unwrap());
    assert_eq!(
        rows(&store, "SELECT input_tokens, output_tokens, errors FROM trees"),
        json!([[700, 70, 0]])
    );
    let query = "SELECT bot, input_tokens, message, reply FROM turns WHERE llm_calls > 0 ORDER BY start_time";
    let turns = json!([["triage", 100, QUESTION, null], ["billing", 600, QUESTION, ANSWER]]);
    assert_eq!(rows(&store, query), turns);
    store
}

#[test]
#[ignore = "needs SWARM_FRAMEWORKS_PYTHON"]
fn a_handoff_in_the_openai_agents_sdk_is_one_tree() {
    assert_handoff_is_one_tree("openai_agents_handoff.py");
}

#[test]
#[ignore = "needs SWARM_FRAMEWORKS_PYTHON"]
fn a_handoff_in_langgraph_is_one_tree() {
    let store = assert_handoff_is_one_tree("langgraph_handoff.py");
    assert_eq!(rows(&store, "SELECT message, reply FROM trees"), json!([[QUESTION, ANSWER]]));
}

#[test]
#[ignore = "needs SWARM_FRAMEWORKS_PYTHON"]
fn the_example_of_two_frameworks_is_one_tree() {
    let store = Store::new();
    let collector = store.collect();
    let mut planner = program("../../../examples/two-frameworks/planner.py", &store, &collector);
    stdout_of(planner.env("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.http).output().unwrap());
    let trees = rows(&store, "SELECT bot_names, llm_calls, message FROM trees");
    assert_eq!(trees, json!([["planner,reviewer", 4, "Are the release notes ready?"]]));
    let routes = rows(&store, "SELECT from_bot, tool_name, to_bot, linked FROM routes");
    assert_eq!(routes, json!([["planner", "ask_reviewer", "reviewer", 1]]));
}

#[track_caller]
fn assert_relays_run(store: &Store) {
    let tree =
        rows(store, "SELECT root_bot, message, reply, input_tokens, handoffs, spans FROM trees");
    assert_eq!(tree, json!([["researcher", "Is it safe?", "It is safe.", 300, 1, 4]]));
}

#[test]
#[ignore = "needs SWARM_FRAMEWORKS_PYTHON"]
fn relays_run_counts_once_as_atif_alone_and_in_every_format_at_once() {
    for outputs in [&["atif"][..], &["atif", "otlp", "http_post", "ndjson"]] {
        let store = Store::new();
        let collector = store.collect();
        stdout_of(program("relay_run.py", &store, &collector).args(outputs).output().unwrap());
        assert_relays_run(&store);
    }
}

#[test]
#[ignore = "needs SWARM_FRAMEWORKS_PYTHON"]
fn relays_stream_of_events_shows_work_while_it_is_open() {
    for transport in ["http_post", "ndjson"] {
        let store = Store::new();
        let collector = store.collect();
        let mut relay = program("relay_run.py", &store, &collector)
            .arg(transport)
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let activity = || rows(&store, "SELECT bot, name, waiting_on FROM activity");
        wait_until("the call is open", || {
            activity() == json!([["researcher", "message_teammate", "reviewer"]])
        });
        drop(relay.stdin.take());
        assert!(relay.wait().unwrap().success());
        wait_until("the run has ended", || activity() == json!([]));
        assert_relays_run(&store);
    }
}

#[test]
#[ignore = "needs SWARM_FRAMEWORKS_PYTHON"]
fn a_langgraph_run_with_a_failed_tool_reads_the_same_under_either_tracer() {
    for tracer in ["openinference", "langsmith"] {
        let store = Store::new();
        let collector = store.collect();
        stdout_of(program("failing_tool.py", &store, &collector).arg(tracer).output().unwrap());
        let tree = rows(&store, "SELECT message, reply, llm_calls, input_tokens FROM trees");
        assert_eq!(tree, json!([[QUESTION, ANSWER, 2, 600]]), "{tracer}");
        let faults = rows(&store, "SELECT tool_name, error FROM spans WHERE verdict = 'failed'");
        assert_eq!(faults, json!([["refund", "Заказа 17 нет"]]), "{tracer}");
    }
}

/// Runs the Claude Agent SDK with the manual's settings, and `more`.
#[track_caller]
fn assert_claude_is_one_tree(more: &[(&str, &str)]) {
    let store = Store::new();
    let collector = store.collect();
    let settings = [
        ("CLAUDE_CODE_ENABLE_TELEMETRY", "1"),
        ("OTEL_LOGS_EXPORTER", "otlp"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &collector.http),
        ("OTEL_LOG_USER_PROMPTS", "1"),
        ("OTEL_LOG_TOOL_DETAILS", "1"),
    ];
    let mut claude = program("claude_subagent.py", &store, &collector);
    stdout_of(claude.envs(settings).envs(more.iter().copied()).output().unwrap());

    let check = || {
        let query = "SELECT bots, llm_calls, input_tokens, message, reply, status FROM trees";
        assert_eq!(rows(&store, query), json!([[2, 4, 1500, QUESTION, ANSWER, "ok"]]));
        let query = "SELECT to_bot, message FROM handoffs WHERE to_turn_id IS NOT NULL";
        assert_eq!(rows(&store, query), json!([["reviewer", "Was order 17 paid?"]]));
    };
    check();
    assert_eq!(store.value("SELECT count(*) FROM spans WHERE kind = 'tool'"), 2);
    store.import(&store.folder().join("../.claude/projects"));
    check();
}

#[test]
#[ignore = "needs SWARM_FRAMEWORKS_PYTHON"]
fn the_claude_agent_sdks_logs_alone_are_one_tree() {
    assert_claude_is_one_tree(&[]);
}

#[test]
#[ignore = "needs SWARM_FRAMEWORKS_PYTHON"]
fn the_claude_agent_sdks_logs_and_traces_count_once() {
    let traces = [("CLAUDE_CODE_ENHANCED_TELEMETRY_BETA", "1"), ("OTEL_TRACES_EXPORTER", "otlp")];
    assert_claude_is_one_tree(&traces);
}
