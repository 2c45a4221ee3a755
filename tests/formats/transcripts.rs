use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use super::rows;
use crate::support::{Store, files_holding, wait_until};

/// A line of a Claude Code session, or of its one subagent.
fn line(second: u32, is_subagent: bool, kind: &str, content: Value) -> String {
    let usage = json!({ "input_tokens": 100, "output_tokens": 10 });
    let message = json!({ "id": format!("reply-{second}"), "model": "claude-sonnet-4-5", "content": content, "usage": usage });
    let line = json!({
        "type": kind, "sessionId": "s", "parentUuid": null, "message": message,
        "timestamp": format!("2026-03-01T10:00:{second:02}Z"),
        "isSidechain": is_subagent, "agentId": is_subagent.then_some("a1"),
    });
    format!("{line}\n")
}

fn asking() -> String {
    let input = json!({ "subagent_type": "reviewer", "prompt": "Look." });
    let call = json!([{ "type": "tool_use", "id": "t", "name": "Agent", "input": input }]);
    line(1, false, "user", "Review it, with DB_PASSWORD=marmalade".into())
        + &line(2, false, "assistant", call)
}

fn subagent() -> String {
    line(3, true, "user", "Look.".into()) + &line(4, true, "assistant", "Fine.".into())
}

fn answering() -> String {
    let result = json!([{ "type": "tool_result", "tool_use_id": "t", "content": "Fine." }]);
    line(5, false, "user", result) + &line(6, false, "assistant", "It is fine.".into())
}

fn projects() -> Store {
    let store = Store::new();
    fs::create_dir_all(store.folder().with_file_name("projects/s/subagents")).unwrap();
    store
}

#[track_caller]
fn assert_is_one_whole_tree(store: &Store) {
    assert_eq!(
        rows(store, "SELECT root_bot, reply, status, turns, input_tokens, cost_usd > 0 FROM trees"),
        json!([["claude-code", "It is fine.", "ok", 2, 300, true]])
    );
    assert_eq!(
        rows(store, "SELECT from_bot, to_bot FROM handoffs"),
        json!([["claude-code", "reviewer"]])
    );
    assert_eq!(files_holding(&store.folder(), "marmalade"), [""; 0]);
}

#[test]
fn a_folder_of_transcripts_gives_a_tree_for_each_request() {
    let store = projects();
    store.file("projects/s.jsonl", asking() + &answering());
    store.file("projects/s/subagents/agent-a1.jsonl", subagent());
    store.run(&["import", "projects"]);
    assert_is_one_whole_tree(&store);
}

/// Dropping it is `kill -9`.
struct Following(Child);

impl Following {
    fn until_calls(store: &Store, calls: i64) -> Self {
        let command = store
            .command(["import", "--follow", "projects"])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let following = Self(command.unwrap());
        wait_for_calls(store, calls);
        following
    }
}

impl Drop for Following {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn wait_for_calls(store: &Store, calls: i64) {
    wait_until("the calls are imported", || store.value("SELECT count(*) FROM llm_calls") == calls);
}

#[test]
fn following_keeps_up_with_growing_and_new_files_across_a_restart() {
    let store = projects();
    let session = store.file("projects/s.jsonl", asking());
    drop(Following::until_calls(&store, 1));
    store.file("projects/s/subagents/agent-a1.jsonl", subagent());
    let _following = Following::until_calls(&store, 2);
    File::options().append(true).open(session).unwrap().write_all(answering().as_bytes()).unwrap();
    wait_for_calls(&store, 3);
    assert_is_one_whole_tree(&store);
}
