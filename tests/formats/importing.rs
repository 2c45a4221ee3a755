use std::fs::{self, File};
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use super::rows;
use super::spans::{request, span};
use crate::support::{Store, stdout_of};

fn line(number: u64) -> String {
    format!("{}\n", request(&[span(number, 0, json!({}))]))
}

#[test]
fn bad_files_and_lines_are_named_and_the_rest_is_imported() {
    let store = Store::new();
    store.file(
        "mixed.jsonl",
        [line(1), "{\"resourceSpans\": [\n".into(), line(0), line(2)].concat(),
    );
    store.file("notes\x1b[2J.txt", "Nothing here.");
    let output =
        store.command(["import", "absent", "mixed.jsonl", "notes\x1b[2J.txt"]).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    insta::assert_snapshot!(String::from_utf8([output.stderr, output.stdout].concat()).unwrap(), @r"
    error: absent: No such file or directory (os error 2)
    error: mixed.jsonl: 1 span refused: a span id must be 8 bytes, not all zero
    error: mixed.jsonl: line 2: the JSON that starts here is cut short
    error: notes�[2J.txt: not a trace in any format that swarm reads
    imported 2 spans from 1 file, with 4 problems
    ");
    assert_eq!(store.value("SELECT count(*) FROM spans"), 2);
}

#[test]
fn the_whole_lines_of_a_compressed_file_that_was_not_finished_are_imported() {
    for lines in [2, 200] {
        let (store, mut packed) = (Store::new(), GzEncoder::new(Vec::new(), Compression::fast()));
        packed.write_all(String::from_iter((1..=lines).map(line)).as_bytes()).unwrap();
        packed.flush().unwrap();
        store.file("spans.gz", packed.get_ref());
        assert!(store.fail(&["import", "spans.gz"]).contains("spans.gz"));
        assert_eq!(store.value("SELECT count(*) FROM spans"), lines);
    }
}

#[test]
fn a_folder_may_hold_other_files_but_not_only_those() {
    let store = Store::new();
    let folder = store.folder().with_file_name("runs");
    fs::create_dir(&folder).unwrap();
    store.file("runs/settings.json", "{}");
    assert!(store.fail(&["import", "runs"]).contains("found no spans"));
    store.file("runs/trace", line(1));
    assert_eq!(store.run(&["import", "runs"]), "imported 1 span from 1 file\n");
}

#[test]
fn standard_input_goes_through_a_running_collector() {
    let store = Store::new();
    let _collector = store.collect();
    let input = File::open(store.file("input", line(1))).unwrap();
    stdout_of(store.command(["import", "-"]).stdin(input).output().unwrap());
    assert_eq!(store.value("SELECT count(*) FROM spans"), 1);
}

#[test]
fn events_take_their_bot_from_the_flag_or_else_the_file() {
    let store = Store::new();
    let start = |id| json!({ "atof_version": "0.1", "kind": "scope", "scope_category": "start", "uuid": id, "timestamp": 1 });
    store.import(&store.file("critic.events.jsonl", start("a").to_string()));
    store.file("events.jsonl", start("b").to_string());
    store.run(&["import", "--bot", "reviewer", "events.jsonl"]);
    assert_eq!(
        rows(&store, "SELECT bot, source FROM spans ORDER BY 1"),
        json!([["critic", "atof"], ["reviewer", "atof"]])
    );
}

#[test]
fn a_run_keeps_the_name_of_its_file() {
    let store = Store::new();
    fs::create_dir(store.folder().with_file_name("trial-7")).unwrap();
    let steps = json!([{ "step_id": 1, "source": "user", "message": "Go." }]);
    store.file("trial-7/run.json", json!({ "steps": steps }).to_string());
    store.run(&["import", "./trial-7"]);
    let name = store.value("SELECT resource ->> 'swarm.source.file' FROM spans");
    assert_eq!(name, "trial-7/run.json");
}
