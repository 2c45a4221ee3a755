//! Stores that released versions wrote.

use std::fs;
use std::process::Command;

use serde::Deserialize;
use serde_json::Value;
use swarm_simulator::handmade::{request, span};

use super::{records, status};
use crate::support::{Store, corpus, entries, stdout_of, wait_until};

/// What must hold of a store in the corpus, in every later version.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expected {
    queries: Vec<Query>,
    ingest_token_of_scout: String,
    /// The recording, within the corpus, whose spans were purged.
    purged: String,
    exported_to: String,
    spans_exported: u64,
}

#[derive(Deserialize)]
struct Query {
    sql: String,
    rows: Vec<Value>,
}

/// A fresh copy of each store in the corpus.
fn released_stores() -> Vec<(Store, Expected)> {
    let archives = entries(&corpus().join("stores"));
    assert!(!archives.is_empty());
    let unpack = |archive| {
        let store = Store::new();
        let mut tar = Command::new("tar");
        tar.args(["--strip-components=1", "-xf"])
            .arg(archive)
            .current_dir(store.folder().parent().unwrap());
        stdout_of(tar.output().unwrap());
        let expected = fs::read(store.folder().with_file_name("expected.json")).unwrap();
        (store, serde_json::from_slice(&expected).unwrap())
    };
    archives.iter().map(unpack).collect()
}

impl Expected {
    #[track_caller]
    fn assert_rows_in(&self, store: &Store) {
        for Query { sql, rows } in &self.queries {
            let found = store.sql(sql);
            assert_eq!(found.len(), rows.len(), "{sql}");
            found.iter().zip(rows).for_each(|(found, row)| assert_eq!(found, row, "{sql}"));
        }
    }
}

fn is_upgraded(store: &Store) -> bool {
    let manifest = fs::read(store.folder().join("manifest.json")).unwrap();
    let manifest: Value = serde_json::from_slice(&manifest).unwrap();
    let is_current = |segment: &Value| segment["reading"] == swarm_model::READING_VERSION;
    manifest["is_rereading"] == false
        && manifest["segments"].as_array().unwrap().iter().all(is_current)
}

#[test]
#[ignore = "needs the corpus"]
fn a_released_store_keeps_its_spans_tokens_purges_and_exports() {
    for (store, expected) in released_stores() {
        expected.assert_rows_in(&store);
        assert!(is_upgraded(&store));

        let export = &status(&store)["exports"][0];
        assert!(export["target"].as_str().unwrap().contains(&expected.exported_to), "{export}");
        assert_eq!(export["spans_sent"], expected.spans_exported);

        let before = records(&store);
        let _all_refused = store.command(["import"]).arg(corpus().join(&expected.purged)).output();
        assert_eq!(records(&store), before);

        let collector = store.collect();
        let signed = collector.request(&request([&span(1, "new")]));
        assert_eq!(
            signed.bearer_auth(&expected.ingest_token_of_scout).send().unwrap().status(),
            200
        );
        assert_eq!(store.value("SELECT bot FROM spans WHERE name = 'new'"), "scout");
    }
}

#[test]
#[ignore = "needs the corpus"]
fn a_collector_upgrades_a_released_store_even_if_it_is_killed_or_the_manifest_is_lost() {
    for loses_manifest in [false, true] {
        for (store, expected) in released_stores() {
            if loses_manifest {
                fs::remove_file(store.folder().join("manifest.json")).unwrap();
            }
            drop(store.collect());
            let _collector = store.collect();
            wait_until("it is upgraded", || is_upgraded(&store));
            expected.assert_rows_in(&store);
        }
    }
}
