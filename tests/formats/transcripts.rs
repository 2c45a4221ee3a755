use std::fs::{self, File};
use std::io::Write;
use std::process::{Child, Stdio};

use itertools::Itertools;
use serde_json::{Value, json};

use super::rows;
use crate::support::{Store, corpus, entries, files_holding, wait_until};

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

#[test]
fn a_transcript_that_has_grown_does_not_undo_a_redaction() {
    for first in [asking().lines().next().unwrap().to_owned() + "\n", asking()] {
        let store = projects();
        store.file("projects/s.jsonl", first);
        store.run(&["import", "projects"]);
        store.run(&["purge", "--yes", "--redact", "--text", "review it"]);
        store.file("projects/s.jsonl", asking() + &answering());
        store.file("projects/s/subagents/agent-a1.jsonl", subagent());
        store.run(&["import", "projects"]);
        assert_is_one_whole_tree(&store);
        assert_eq!(
            store.run(&["purge", "--dry-run", "--text", "review it"]),
            "would delete 0 spans\n"
        );
    }
}

#[test]
fn a_redaction_goes_on_in_the_later_turns_of_a_transcript_that_had_ended() {
    let store = projects();
    store.file("projects/s.jsonl", asking() + &answering());
    store.run(&["import", "projects"]);
    store.run(&["purge", "--yes", "--redact", "--text", "review it"]);
    let again = line(7, false, "user", "Review it again.".into());
    store.file("projects/s.jsonl", asking() + &answering() + &again);
    store.run(&["import", "projects"]);
    let latest = store.value("SELECT message FROM trees ORDER BY start_time DESC LIMIT 1");
    assert_eq!(latest, "[redacted] again.");
    assert_eq!(store.run(&["purge", "--dry-run", "--text", "review it"]), "would delete 0 spans\n");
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

#[test]
fn a_transcript_that_was_read_at_every_length_ends_as_if_it_was_read_once() {
    let call = json!([{ "type": "tool_use", "id": "t", "name": "Bash", "input": {} }]);
    let refused = |second| {
        let line = line(second, false, "assistant", "API Error: 529".into());
        line.replace("claude-sonnet-4-5", "<synthetic>").replacen(
            '{',
            r#"{"isApiErrorMessage":true,"#,
            1,
        )
    };
    let lines = [
        line(1, false, "user", "One.".into()),
        refused(2),
        line(3, false, "assistant", "Recovered.".into()),
        line(4, false, "user", "Two.".into()),
        line(5, false, "assistant", "I will look.".into()),
        refused(6),
        line(7, false, "user", "Three.".into()),
        line(8, false, "assistant", "I will look.".into()),
        line(8, false, "assistant", call),
    ];
    let (once, repeatedly) = (projects(), projects());
    once.file("projects/s.jsonl", lines.concat());
    for length in 1..=lines.len() {
        repeatedly.file(&format!("projects/{length}.jsonl"), lines[..length].concat());
    }
    for store in [&once, &repeatedly] {
        store.run(&["import", "projects"]);
    }
    assert_eq!(
        rows(&repeatedly, "SELECT status FROM turns ORDER BY start_time"),
        json!([["ok"], ["error"], ["incomplete"]])
    );
    let turns =
        "SELECT turn_id, message, reply, end_time, input_tokens, errors FROM turns ORDER BY 1";
    let spans = "SELECT span_id, status, error, end_time, input, output FROM spans ORDER BY 1";
    for query in [turns, spans] {
        assert_eq!(repeatedly.sql(query), once.sql(query));
    }
}

#[test]
fn following_opens_a_turn_again_that_seemed_to_have_ended() {
    let store = projects();
    let start = line(1, false, "user", "Go.".into()) + &line(2, false, "assistant", "Well.".into());
    store.file("projects/s.jsonl", &start);
    let _following = Following::until_calls(&store, 1);
    let call = json!([{ "type": "tool_use", "id": "t", "name": "Bash", "input": {} }]);
    store.file("projects/s.jsonl", start + &line(3, false, "assistant", call));
    wait_for_calls(&store, 2);
    assert_eq!(
        rows(&store, "SELECT message, reply, status FROM turns"),
        json!([["Go.", null, "incomplete"]])
    );
}

#[test]
fn a_guess_at_a_secret_cannot_be_tested_against_an_id() {
    let ids = ["marmalade", "gooseberry"].map(|secret| {
        let store = projects();
        store.file("projects/s.jsonl", asking().replace("marmalade", secret));
        store.run(&["import", "projects"]);
        store.sql("SELECT trace_id, span_id FROM spans ORDER BY 2")
    });
    assert_eq!(ids[0], ids[1]);
}

#[test]
#[ignore = "needs SWARM_CORPUS"]
fn a_recorded_run_counts_once_from_any_mix_of_logs_traces_and_transcripts() {
    for name in ["claude-logs", "claude-content", "claude-send", "codex"] {
        let folder = corpus().join("teams").join(name);
        let truth: Value =
            serde_json::from_slice(&fs::read(folder.join("truth.json")).unwrap()).unwrap();
        let calls = truth["model_calls"].as_array().unwrap().len();
        let whole = json!([[calls, truth["input_tokens"], truth["output_tokens"], 2, "ok"]]);
        let files = entries(&folder);
        for kinds in [".logs.pb", ".traces.pb", "transcripts"].into_iter().powerset() {
            let paths = files.iter().map(|path| path.to_str().unwrap());
            let paths =
                Vec::from_iter(paths.filter(|path| kinds.iter().any(|it| path.ends_with(it))));
            if !paths.is_empty() {
                let store = Store::new();
                store.run(&[&["import"], &paths[..]].concat());
                let query =
                    "SELECT llm_calls, input_tokens, output_tokens, handoffs, status FROM trees";
                assert_eq!(rows(&store, query), whole, "{name}: {kinds:?}");
            }
        }
    }
}

#[test]
#[ignore = "needs SWARM_CORPUS"]
fn a_recorded_transcript_that_is_cut_anywhere_hides_none_of_its_traces_tokens() {
    let folder = corpus().join("teams/claude-content");
    let store = projects();
    let files = entries(&folder);
    let sent = files.iter().map(|path| path.to_str().unwrap()).filter(|it| it.ends_with(".pb"));
    store.run(&Vec::from_iter(["import"].into_iter().chain(sent)));
    let totals = "SELECT count(*), sum(input_tokens), sum(output_tokens) FROM llm_calls";
    let whole = rows(&store, totals);

    let session = entries(&folder.join("transcripts")).into_iter().find(|path| path.is_file());
    let mut written = String::new();
    for line in fs::read_to_string(session.unwrap()).unwrap().split_inclusive('\n') {
        written += line;
        if serde_json::from_str::<Value>(line).unwrap()["type"] == "assistant" {
            store.import(&store.file("projects/s.jsonl", &written));
            assert_eq!(rows(&store, totals), whole, "{line}");
            assert_eq!(store.value("SELECT count(*) FROM trees"), 1, "{line}");
        }
    }
}
