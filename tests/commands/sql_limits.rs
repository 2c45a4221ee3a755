//! No query harms the collector, runs on, or gives a part of its result for the whole.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use itertools::Itertools;
use serde_json::Value;
use swarm_simulator::handmade::{agent, chat, request};

use super::{store_of, team};
use crate::support::{Store, wait_until};

const ENDLESS: &str = "SELECT sum(a.value % (b.value + 1)) FROM range(9000000) a, range(9000000) b";

#[test]
fn a_query_past_a_limit_gets_an_error_and_the_collector_goes_on() {
    let store = store_of(&team()).with("SWARM_SQL_MEMORY", "32MiB").with("SWARM_SQL_TIMEOUT", "3s");
    let collector = store.collect();
    let doubling = (1..40)
        .map(|n| format!("t{n} AS (SELECT * FROM t{0} UNION ALL SELECT * FROM t{0})", n - 1));
    let queries = [
        format!("SELECT 1{}", "+1".repeat(50_000)),
        format!(
            "WITH t0 AS (SELECT bot FROM spans), {} SELECT count(*) FROM t39",
            doubling.format(", ")
        ),
        "SELECT length(repeat(name, 200000000)) FROM spans WHERE name = 'chat' LIMIT 1".into(),
        "SELECT value, count(*) FROM range(1000000000) GROUP BY 1 ORDER BY 2".into(),
        ENDLESS.into(),
    ];
    for query in queries {
        let request = collector.client.post(format!("{}/api/sql", collector.ui));
        let answer =
            request.bearer_auth(store.operator_token()).body(query.clone()).send().unwrap();
        let (status, problem) = (answer.status(), answer.text().unwrap());
        assert!(status == 422 && problem.contains(r#""kind":"limit""#), "{query:.80}: {problem}");
    }
    collector.send(&request([&agent(20, "Still there?", "Yes.").in_trace(20)]));
    collector.stop();
    assert_eq!(store.with("SWARM_SQL_TIMEOUT", "60s").value("SELECT count(*) FROM trees"), 3);
}

/// The workers that this store's commands have started, found by their working folder.
fn workers(store: &Store) -> usize {
    let home = store.folder().parent().unwrap().canonicalize().unwrap();
    let processes = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    processes
        .filter(|process| fs::read_link(process.join("cwd")).is_ok_and(|folder| folder == home))
        .filter(|process| {
            fs::read(process.join("cmdline")).is_ok_and(|it| it.ends_with(b"sql-worker\0"))
        })
        .count()
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs /proc")]
fn a_query_ends_with_its_client_and_with_its_collector() {
    let store = store_of(&team()).with("SWARM_SQL_TIMEOUT", "1h");
    let collector = store.collect();
    let start = || {
        let client = store.command(["sql", ENDLESS]).stderr(Stdio::null()).spawn().unwrap();
        wait_until("the query runs", || workers(&store) == 1);
        client
    };
    let mut client = start();
    client.kill().unwrap();
    client.wait().unwrap();
    wait_until("it ends with its client", || workers(&store) == 0);

    let mut client = start();
    drop(collector);
    assert!(!client.wait().unwrap().success());
    wait_until("it ends with its collector", || workers(&store) == 0);
}

#[test]
fn a_result_streams_in_every_format() {
    let store = Store::new().with("SWARM_SQL_TIMEOUT", "1h");
    for format in ["table", "json", "csv"] {
        let mut command =
            store.command(["sql", "--format", format, "SELECT * FROM range(9000000000000)"]);
        let mut client = command.stdout(Stdio::piped()).spawn().unwrap();
        client.stdout.take().unwrap().read_exact(&mut [0; 1000]).unwrap();
        assert!(client.wait().unwrap().success());
    }
}

#[test]
fn a_failure_after_the_first_rows_is_still_a_failure() {
    let query = "SELECT value, 1 / (value - 200000) AS inverse FROM range(300000)";
    let store = Store::new();
    let collector = store.collect();
    let request = collector.client.post(format!("{}/api/sql?format=csv", collector.ui));
    let answer = request.bearer_auth(store.operator_token()).body(query).send();
    assert!(answer.and_then(|it| it.error_for_status()?.text()).is_err());
    assert!(store.fail(&["sql", "--format", "csv", query]).contains("Divide by zero"));
    collector.stop();
    assert!(store.fail(&["sql", "--format", "csv", query]).contains("Divide by zero"));
}

#[test]
fn many_scans_at_once_give_the_right_rows() {
    let count = |n| {
        format!("SELECT count(a.bot) AS n FROM spans a JOIN turns b ON a.bot = b.bot WHERE {n} > 0")
    };
    let query = format!("SELECT sum(n) FROM ({})", (1..=40).map(count).join(" UNION ALL "));
    assert_eq!(store_of(&team()).value(&query), 40 * 6);
}

#[test]
fn set_operators_that_would_give_wrong_rows_are_refused() {
    let store = Store::new();
    for operator in ["INTERSECT ALL", "except /* so */ all"] {
        let query = format!("SELECT 1 WHERE 1 IN (SELECT 1 {operator} SELECT 1)");
        assert!(store.fail(&["sql", &query]).contains("not supported"));
    }
    assert_eq!(store.value("SELECT 'except all' INTERSECT SELECT 'except all'"), "except all");
}

#[test]
fn long_prompts_are_searched_within_a_small_limit() {
    let (store, turn) = (Store::new(), agent(1, "Go.", "Done."));
    let now = swarm_model::time::now() as f64 / 1e9 - swarm_simulator::handmade::EPOCH_SECONDS;
    let collector = store.collect();
    let history = format!("[masked:0123456789ab] {}", "word ".repeat(200_000));
    for id in 2..42 {
        let call = chat(id).saying(&history, "Yes.").under(&turn).during(now - 9.0, now - 8.0);
        collector.send(&request([&call]));
    }
    collector.stop();
    let store = store.with("SWARM_SQL_MEMORY", "64MiB").with("SWARM_SQL_TIMEOUT", "10m");
    let seen: Value =
        serde_json::from_str(&store.run(&["sql", "--json", "--saved", "secrets-seen"])).unwrap();
    assert_eq!(
        (&seen[0]["secret"], &seen[0]["spans"]),
        (&"[masked:0123456789ab]".into(), &40.into())
    );
    let by_attribute =
        "SELECT count(*) FROM spans WHERE kind = 'llm' GROUP BY attributes->>'absent'";
    assert_eq!(store.value(by_attribute), 40);
}
