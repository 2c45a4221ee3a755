//! The manual's way to read the files in DuckDB agrees with `swarm sql`.

use serde_json::Value;
use swarm_simulator::handmade::{Span, chat, request};

use super::team;
use crate::support::{Store, corpus, python, stdout_of};

const SUMS: &str =
    "SELECT bot, kind, count(*) AS spans, sum(input_tokens) AS input, sum(output_tokens) AS output
                    FROM spans GROUP BY 1, 2 ORDER BY 1, 2";

fn in_duckdb(store: &Store, query: &str) -> Vec<Value> {
    let output = python("commands/manual_views.py").arg(query).current_dir(store.folder()).output();
    serde_json::from_str(&stdout_of(output.unwrap())).unwrap()
}

#[track_caller]
fn assert_same_sums_despite_copies(store: &Store) {
    assert_eq!(in_duckdb(store, SUMS), store.sql(SUMS));
    let records = in_duckdb(store, "SELECT count(*) AS n FROM records")[0]["n"].as_i64();
    assert!(records > store.value("SELECT count(*) FROM spans").as_i64());
}

#[test]
#[ignore = "needs Python with DuckDB"]
fn copies_and_senders_are_merged_as_swarm_merges_them() {
    let store = Store::new();
    let collector = store.collect();
    let send_as = |bot: &str, spans: &[Span]| {
        let token = store.run(&["token", "issue", bot]);
        assert_eq!(
            collector.request(&request(spans)).bearer_auth(token.trim()).send().unwrap().status(),
            200
        );
    };
    let call = || chat(9).in_trace(9).of("ann").saying(&"A long prompt. ".repeat(20), "Yes.");
    collector.send(&request(&team()));
    collector.send(&request(&team()));
    collector.send(&request([&call().tokens(1, 1)]));
    collector.send(&request([&chat(8).tokens(5, 1).open_since(0.0), &chat(8).tokens(500, 9)]));
    send_as("ann", &[call().with("gen_ai.usage.input_tokens", 70)]);
    send_as("bob", &[call().tokens(500, 50)]);
    collector.stop();
    assert_same_sums_despite_copies(&store);

    let prompts =
        "SELECT DISTINCT body->'attributes'->>'gen_ai.input.messages' AS prompt FROM records
                   WHERE span_id = '0000000000000009'";
    let ours = "SELECT DISTINCT attributes->>'gen_ai.input.messages' AS prompt FROM spans WHERE bot = 'ann'";
    assert_eq!(in_duckdb(&store, prompts), store.sql(ours));
}

#[test]
#[ignore = "needs the corpus, and Python with DuckDB"]
fn a_deployed_teams_store_has_the_same_sums() {
    let store = Store::new();
    std::fs::create_dir(store.folder()).unwrap();
    let mut unpack = std::process::Command::new("tar");
    unpack
        .args(["--strip-components=1", "-xf"])
        .arg(corpus().join("cases/deployed-team.store.tar.xz"));
    stdout_of(unpack.current_dir(store.folder()).output().unwrap());
    // A command upgrades the files before it answers, and a stop empties the log into them.
    store.run(&["traces"]);
    store.collect().stop();
    assert_same_sums_despite_copies(&store);
}
