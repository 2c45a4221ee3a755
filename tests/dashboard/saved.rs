//! Each saved query gives the answer that its title promises.

use std::fs;

use serde_json::{Value, json};
use swarm_simulator::handmade::{agent, request};

use super::scene::{self, ANSWERED_TREE, FAILED_TREE, ago};
use crate::support::Store;

fn rows(store: &Store, arguments: &[&str]) -> Vec<Value> {
    serde_json::from_str(&store.run(&[&["sql", "--json"], arguments].concat())).unwrap()
}

#[test]
fn our_queries_answer_their_questions() {
    let store = Store::new();
    let collector = scene::collect(&store);
    let long_ago =
        agent(0x40, "Hi.", "Hi.").of("sleeper").in_trace(7).during(ago(2e5), ago(2e5 - 1.0));
    collector.send(&request(&[long_ago]));
    let expected = json!({
        "blocked": {"host": "paste.example", "bot": "reviewer", "requests": 1, "tree_id": ANSWERED_TREE},
        "cost-by-bot": {"bot": "researcher", "input_tokens": 3000, "calls_without_cost": 0},
        "cost-by-request": {"tree_id": ANSWERED_TREE, "output_tokens": 110},
        "cost-by-routine": {"routine": null, "root_bot": "researcher", "runs": 1, "failed": 0},
        "loops": {"tree_id": FAILED_TREE, "rule": "repeated_tool_call"},
        "lost-or-doubled": {"tree_id": FAILED_TREE, "rule": "handoff_failed"},
        "model-change": {"old_model": "gpt-4o", "new_model": "gpt-4o-mini", "old_median_ms": 2000.0, "median_ms": 1000.0},
        "requests-over-time": {"tokens": 3110},
        "secrets-seen": {"bots": "reviewer", "spans": 1, "tree_id": ANSWERED_TREE},
        "silent-bots": {"bot": "sleeper", "turns": 1},
        "slowest-requests": {"tree_id": ANSWERED_TREE, "model_ms": 4000.0, "tool_ms": 3000.0, "longest_step": "reviewer: read_file"},
        "unanswered-handoffs": {"tree_id": FAILED_TREE, "to_bot": "critic", "message": "What would put buyers off?"},
        "who-hands-to-whom": {"from_bot": "researcher", "to_bot": "reviewer", "failed": 0, "median_ms": 6000.0},
    });
    for listed in rows(&store, &["--list"]) {
        let name = listed["name"].as_str().unwrap();
        let (answer, wanted) =
            (rows(&store, &["--saved", name]), expected[name].as_object().unwrap());
        let fits = |row: &&Value| wanted.iter().all(|(column, value)| row[column] == *value);
        assert_eq!(answer.iter().filter(fits).count(), 1, "{name}: {answer:#?}");
    }
    assert_eq!(rows(&store, &["--saved", "unanswered-handoffs"]).len(), 2);
    assert_eq!(rows(&store, &["--saved", "cost-by-request"]).len(), 3);
    assert_eq!(rows(&store, &["--saved", "cost-by-request", "--since", "7d"]).len(), 4);
}

#[test]
fn the_users_files_win_and_a_bad_one_spoils_only_itself() {
    let store = Store::new();
    let folder = store.folder().join("queries");
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("Loops.SQL"), "\u{feff}-- My loops\r\nSELECT 7 AS n;\r\n").unwrap();
    fs::write(folder.join("wide.sql"), b"\xff\xfeS\0").unwrap();

    assert_eq!(rows(&store, &["--saved", "loops"]), [json!({"n": 7})]);
    assert!(store.run(&["sql", "--list"]).contains("My loops"));
    let error = store.fail(&["sql", "--saved", "wide"]);
    assert!(error.contains("wide.sql") && error.contains("UTF-8"), "{error}");
    assert!(store.fail(&["sql", "--saved", "other"]).contains("no saved query"));
}
