//! The corpus's hard cases, each with the answers that its `expected.json` lists, and its teams.

use std::fs;
use std::process::Command;

use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::{Store, corpus, entries};

#[derive(Deserialize)]
struct Check {
    input: String,
    what: String,
    sql: String,
    expect: Vec<Value>,
}

#[test]
#[ignore = "needs the corpus"]
fn each_hard_case_gives_the_expected_answers() {
    let folder = corpus().join("cases");
    let checks: Vec<Check> =
        serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    assert!(checks.len() > 50);
    for (input, checks) in checks.iter().into_group_map_by(|check| &check.input) {
        let (store, path) = (Store::new(), folder.join(input));
        if input.contains(".store.") {
            let home = store.folder().with_file_name("");
            assert!(
                Command::new("tar")
                    .arg("-xf")
                    .arg(path)
                    .arg("-C")
                    .arg(home)
                    .status()
                    .unwrap()
                    .success()
            );
        } else {
            // Some inputs are partly bad on purpose, and so end with an error.
            store.command(["import".as_ref(), path.as_os_str()]).output().unwrap();
        }
        for check in checks {
            assert_eq!(store.sql(&check.sql), check.expect, "{input}: {}", check.what);
        }
    }
}

#[test]
#[ignore = "needs the corpus"]
fn each_recorded_team_has_its_true_requests_calls_and_tokens() {
    let query = "SELECT (SELECT count(*) FROM trees) AS trees, count(*) AS calls, sum(input_tokens) AS tokens FROM llm_calls";
    for recording in entries(&corpus().join("teams")).into_iter().filter(|it| it.is_dir()) {
        let is_wanted = |name: &str| name.ends_with(".traces.pb") || name.ends_with("transcripts");
        let files = entries(&recording).into_iter();
        let traces = Vec::from_iter(files.filter(|file| is_wanted(&file.to_string_lossy())));
        if traces.is_empty() {
            continue;
        }
        let store = Store::new();
        assert!(store.command(["import"]).args(traces).output().unwrap().status.success());
        let truth: Value =
            serde_json::from_slice(&fs::read(recording.join("truth.json")).unwrap()).unwrap();
        // The turn of a handoff that nothing can tell from another is a tree of its own.
        let unknowable =
            truth["handoffs"].as_array().unwrap().iter().filter(|it| it["knowable"] == false);
        let requests = truth["requests"].as_u64().unwrap_or(1);
        let found = store.sql(query).remove(0);
        let trees = requests..=requests + unknowable.count() as u64;
        assert!(
            trees.contains(&found["trees"].as_u64().unwrap()),
            "{}: {found}",
            recording.display()
        );
        let calls = truth["model_calls"].as_array().unwrap().len();
        let counts = json!([found["calls"], found["tokens"]]);
        assert_eq!(counts, json!([calls, truth["input_tokens"]]), "{}", recording.display());
    }
}
