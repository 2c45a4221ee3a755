//! SQL on a scheduler and two executors.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;
use tempfile::TempDir;

use super::s3::S3;
use super::{Process, split_storm, turn};
use crate::support::{Store, entries, stdout_of, wait_until};

const RECORDING: &str = "hermes-0.20.0_relay-0.7.3_stock/openinference";

struct Cluster {
    url: String,
    /// Each with its temporary folder.
    executors: Vec<(Process, TempDir)>,
    _scheduler: (Process, TempDir),
}

impl Cluster {
    fn start(host: &Store) -> Self {
        let start = |arguments: &[&str]| {
            let mut command =
                host.command([&["cluster"], arguments, &["--listen", "127.0.0.1:0"]].concat());
            let temporary = TempDir::new().unwrap();
            let mut process = Process(
                command.env("TMPDIR", temporary.path()).stderr(Stdio::piped()).spawn().unwrap(),
            );
            let greeting = BufReader::new(process.0.stderr.as_mut().unwrap()).lines().next();
            ((process, temporary), greeting.unwrap().unwrap())
        };
        let (_scheduler, greeting) = start(&["scheduler"]);
        let url = greeting.strip_prefix("scheduling at ").unwrap().to_owned();
        let executors = [(); 2].map(|()| start(&["executor", "--cluster", &url]).0).into();
        Self { url, executors, _scheduler }
    }
}

/// In a fixed order, and rounded, since the order of a sum moves its last digit.
fn rows(json: &str) -> Vec<String> {
    let cell = |cell: &Value| match cell.as_f64() {
        Some(number) => format!("{number:.9e}"),
        None => cell.to_string(),
    };
    let rows: Vec<serde_json::Map<_, _>> = serde_json::from_str(json).unwrap();
    let mut rows =
        Vec::from_iter(rows.iter().map(|row| Vec::from_iter(row.values().map(cell)).join(" ")));
    rows.sort();
    rows
}

#[test]
#[ignore = "needs SeaweedFS and the corpus"]
fn the_cluster_gives_the_same_rows_as_one_machine() {
    let s3 = S3::new();
    let (reader, third) = (s3.client().with("SWARM_CACHE_SIZE", "16KiB"), s3.client());
    split_storm(RECORDING.as_ref(), [s3.client(), s3.client()]);
    let collector = third.collect();
    let secret = format!("sk-{}", "a1B2c3D4".repeat(5));
    (0..600).for_each(|number| collector.send(&turn(number % 550 + 1, &secret)));
    collector.stop();
    let cluster = Cluster::start(&reader);

    let compare = |arguments: &[&str]| {
        eprintln!("{arguments:?}");
        let local = reader.run(&[&["sql", "--json"], arguments].concat());
        let spread =
            reader.run(&[&["sql", "--json", "--cluster", &cluster.url], arguments].concat());
        assert!(rows(&local) == rows(&spread), "{arguments:?}:\n{local:.2000}\n{spread:.2000}");
        rows(&local).len()
    };
    let saved: Vec<Value> =
        serde_json::from_str(&reader.run(&["sql", "--json", "--list"])).unwrap();
    let answered = saved.iter().filter(|query| {
        let name = query["name"].as_str().unwrap();
        let looks_back = query["sql"].as_str().unwrap().contains("now() -");
        let arguments = ["--saved", name, "--since", "2020-01-01"];
        compare(if looks_back { &arguments } else { &arguments[..2] }) > 0
    });
    assert!(answered.count() >= 7);
    for table in ["spans", "tree_spans", "llm_calls", "turns", "handoffs", "trees", "findings"] {
        assert!(compare(&[&format!("SELECT * FROM {table}")]) > 0, "{table}");
    }
    for query in [
        "SELECT count(*), count(DISTINCT span_id) FROM spans",
        "SELECT count(*) FROM spans WHERE start_time < '2001-01-01'",
        "SELECT bot, sum(input_tokens) FROM llm_calls GROUP BY bot",
        "SELECT attributes->>'llm.model_name', count(*) FROM spans WHERE resource->>'agent.name' = 'critic' GROUP BY 1",
        "SELECT span_id, rank() OVER (ORDER BY start_time, span_id) FROM spans ORDER BY 2 DESC LIMIT 7 OFFSET 3",
        "SELECT count(*) FROM turns WHERE turn_id NOT IN (SELECT to_turn_id FROM handoffs WHERE link = 'content')",
        "SELECT count(*) FROM turns WHERE turn_id NOT IN (SELECT to_turn_id FROM handoffs)",
        "SELECT bot FROM turns WHERE duration_ms = (SELECT max(duration_ms) FROM turns) UNION ALL SELECT 'nobody'",
        "SELECT table_name FROM information_schema.tables",
    ] {
        assert!(compare(&[query]) > 0, "{query}");
    }
    let recursive = "WITH RECURSIVE t(n) AS (SELECT count(*) FROM turns UNION ALL SELECT 0 FROM t WHERE n > 0) SELECT * FROM t";
    let error = reader.fail(&["sql", "--cluster", &cluster.url, recursive]);
    assert!(error.contains("cannot run on a cluster"), "{error}");
}

#[test]
#[ignore = "needs SeaweedFS and the corpus"]
fn killing_an_executor_gives_the_right_answer_or_a_clear_error() {
    let s3 = S3::new();
    let reader = s3.client();
    split_storm(RECORDING.as_ref(), [s3.client(), s3.client()]);
    let mut cluster = Cluster::start(&reader);
    let query = "SELECT tree_id, count(*), sum(length(attributes)) FROM tree_spans GROUP BY 1";
    let right = rows(&reader.run(&["sql", "--json", query]));
    let ask = |url: &str| reader.command(["sql", "--json", "--cluster", url, query]);

    // An executor has segments only in the middle of a task.
    let is_working = |(_, temporary): &(Process, TempDir)| {
        entries(temporary.path()).iter().any(|folder| folder.join("spans").exists())
    };
    let asking = ask(&cluster.url).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until("an executor works", || {
        let working = cluster.executors.iter().position(is_working);
        working.map(|place| cluster.executors.remove(place)).is_some()
    });
    let during = asking.wait_with_output().unwrap();
    let error = String::from_utf8_lossy(&during.stderr);
    assert!(
        match during.status.success() {
            true => rows(&String::from_utf8_lossy(&during.stdout)) == right,
            false => during.stdout.is_empty() && error.contains("the cluster gave no answer"),
        },
        "{error}"
    );
    assert_eq!(rows(&stdout_of(ask(&cluster.url).output().unwrap())), right);

    cluster.executors.clear();
    let url = cluster.url.clone();
    assert!(reader.fail(&["sql", "--cluster", &url, query]).contains("the cluster gave no answer"));
    drop(cluster);
    assert!(reader.fail(&["sql", "--cluster", &url, query]).contains("does not answer"));
}
