//! An error's kind decides its HTTP status and its exit code, and its hints reach the user.

use std::fs;

use serde_json::{Value, json};

use super::{store_of, team};
use crate::support::Store;

fn exit_code(store: &Store, arguments: &[&str]) -> Option<i32> {
    store.command(arguments).output().unwrap().status.code()
}

#[test]
fn the_api_gives_an_errors_kind_cause_and_hints_apart() {
    let store = store_of(&team());
    let collector = store.collect();
    let answer =
        collector.get("/api/trees/nope").bearer_auth(store.operator_token()).send().unwrap();
    assert_eq!(answer.status(), 404);
    let expected = json!({
        "kind": "not_found",
        "cause": "no tree, turn, trace or span has the id \"nope\"",
        "hints": ["`swarm traces` lists trees"],
    });
    assert_eq!(answer.json::<Value>().unwrap(), expected);
    assert!(
        store.fail(&["traces", "--tree", "nope"]).ends_with("\nhint: `swarm traces` lists trees\n")
    );
    assert_eq!(exit_code(&store, &["traces", "--tree", "nope"]), Some(1));
    assert_eq!(exit_code(&store, &["sql", "SELEKT"]), Some(2));
}

#[test]
fn a_file_that_cannot_be_read_is_not_the_fault_of_the_query() {
    let store = store_of(&team());
    let collector = store.collect();
    store.sql("SELECT count(*) FROM trees");
    for file in crate::support::entries(&store.folder().join("spans")) {
        fs::write(file, "damaged").unwrap();
    }
    let request = collector.client.post(format!("{}/api/sql", collector.ui));
    let answer =
        request.bearer_auth(store.operator_token()).body("SELECT * FROM spans").send().unwrap();
    assert_eq!(answer.status(), 500);
    assert_eq!(answer.json::<Value>().unwrap()["kind"], "storage");
}

#[test]
fn findings_that_cannot_be_listed_are_no_finding() {
    let store = Store::new();
    assert!(matches!(exit_code(&store, &["findings"]), Some(2 | 3)));
    let store = store_of(&team());
    fs::remove_dir_all(store.folder().join("spans")).unwrap();
    fs::write(store.folder().join("spans"), "no folder").unwrap();
    assert_eq!(exit_code(&store, &["findings"]), Some(3));
}
