//! `demo`, `traces` and `sql`.

mod agreement;
mod attributes;
mod duckdb;
mod errors;
mod leaks;
pub mod mcp;
mod scans;
mod sql_limits;

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use prost::Message;
use serde_json::{Value, json};
use swarm_simulator::handmade::{Span, agent, chat, handoff, request, span};

use crate::support::{Store, entries};

fn store_of(spans: &[Span]) -> Store {
    let store = Store::new();
    store.import(&store.file("spans.pb", request(spans).encode_to_vec()));
    store
}

fn team() -> Vec<Span> {
    let asker = agent(1, "Get the report signed off.", "Signed.").of("researcher").during(0.0, 4.1);
    let answerer = agent(4, "Please sign off the report.", "Yes.")
        .of("reviewer")
        .in_trace(2)
        .during(0.7, 3.48);
    vec![
        chat(2).under(&asker).during(0.0, 0.6).tokens(1134, 40),
        handoff(3, "reviewer", "Please sign off the report.", &json!({"reply": "Yes."}))
            .under(&asker)
            .during(0.6, 3.5),
        chat(5).under(&answerer).during(0.7, 1.4),
        agent(6, "Count the \u{1b}[2Jbeans.", "=1+1")
            .of("critic")
            .in_trace(3)
            .during(100.0, 101.0)
            .failed("no beans"),
        asker,
        answerer,
    ]
}

#[test]
fn the_demo_prints_a_tree_across_three_bots_and_leaves_nothing() {
    let store = Store::new();
    let home = store.folder().parent().unwrap().to_owned();
    let store = store.with("TMPDIR", home.display());
    assert!(store.run(&["demo", "--once"]).contains("· 3 bots ·"));
    assert_eq!(entries(&home).len(), 0);
}

#[test]
fn a_tree_is_drawn_across_bots_and_found_by_any_id() {
    let store = store_of(&team());
    let drawn = store.run(&["traces", "reviewer"]);
    insta::assert_snapshot!(drawn, @r#"
    0000000000000001  "Get the report signed off."  4.1 s · 2 bots · at least 1,174 tokens (1 call unknown)  2026-09-21T14:13:20Z
    researcher  4.1 s
    ├─ chat small  0.6 s  1,134 → 40
    └─ message_teammate → reviewer  2.9 s  (linked by content)
       └─ reviewer  2.8 s  "Please sign off the report."
          └─ chat small  0.7 s  tokens unknown
    "#);
    for id in ["0000000000000004", "0000000000000005", "0000ABC0-0000-0000-0000-000000000002"] {
        assert_eq!(store.run(&["traces", "--tree", id]), drawn);
    }
    assert!(
        store
            .fail(&["traces", "--tree", "nope"])
            .starts_with("error: no tree, turn, trace or span has the id")
    );
    let explained = store.run(&["traces", "--tree", "0000000000000001", "--explain"]);
    assert!(
        explained.contains("same message, same reply, ended 20 ms before the call did"),
        "{explained}"
    );
    assert!(
        explained.contains("critical path: model 1.3 s · tools 0 ms · waiting 2.8 s"),
        "{explained}"
    );
}

#[test]
fn trees_are_filtered() {
    let store = store_of(&team());
    let roots = |flags: &[&str]| {
        let trees: Vec<Value> =
            serde_json::from_str(&store.run(&[&["traces", "--json"], flags].concat())).unwrap();
        Vec::from_iter(trees.iter().map(|tree| tree["root_bot"].as_str().unwrap().to_owned()))
    };
    assert_eq!(roots(&[]), ["critic", "researcher"]);
    assert_eq!(roots(&["--failed"]), ["critic"]);
    assert_eq!(roots(&["--since", "2026-09-21T14:14"]), ["critic"]);
    assert_eq!(roots(&["--search", "PLEASE SIGN"]), ["researcher"]);
    assert_eq!(roots(&["--search", "gen_ai"]), [""; 0]);
}

#[test]
fn follow_draws_each_new_tree_and_ends_with_its_pipe() {
    let store = store_of(&team());
    let mut follower =
        store.command(["traces", "--follow", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.nth(1).is_some());
    let collector = store.collect();
    collector.send(&request([&agent(7, "Something new.", "").in_trace(7)]));
    assert!(lines.next().unwrap().contains("Something new."));
    drop(lines);
    collector.send(&request([&agent(8, "Unheard.", "").in_trace(8)]));
    assert!(follower.wait().unwrap().success());
}

#[test]
fn trace_text_stays_text_in_a_terminal_and_a_spreadsheet() {
    let store = store_of(&team()).with("CLICOLOR_FORCE", 1);
    let query = "SELECT message, reply, -1 AS n FROM trees WHERE root_bot = 'critic'";
    assert!(!(store.run(&["traces"]) + &store.run(&["sql", query])).contains("\u{1b}[2J"));
    assert!(store.run(&["sql", "--format", "csv", query]).ends_with(",'=1+1,-1\n"));
}

#[test]
fn sql_is_read_only_and_sees_no_file() {
    let store = store_of(&team());
    let file = store.file("secret.csv", "a\n1\n").display().to_string();
    let queries = [
        format!("SELECT * FROM '{file}'"),
        format!("CREATE EXTERNAL TABLE t STORED AS CSV LOCATION '{file}'"),
        format!("EXPLAIN ANALYZE COPY (SELECT 1) TO '{file}'"),
        "DELETE FROM spans".into(),
        "SET datafusion.runtime.memory_limit = '1T'".into(),
        "SELECT 1; DROP TABLE spans".into(),
    ];
    queries
        .iter()
        .for_each(|query| assert!(store.fail(&["sql", query]).starts_with("error: "), "{query}"));
    assert_eq!(std::fs::read_to_string(file).unwrap(), "a\n1\n");
}

#[test]
fn sql_has_limits_and_suggestions() {
    let store = store_of(&team());
    let similar = "SELECT 1 WHERE EXISTS (SELECT 1 FROM spans WHERE name SIMILAR TO 'chat%')";
    assert!(store.fail(&["sql", similar]).contains("use LIKE"));
    let error = store.fail(&["sql", "SELECT input_token FROM spans"]);
    assert!(error.contains("Did you mean") && error.contains("input_tokens"), "{error}");
    let error = store
        .with("SWARM_SQL_MEMORY", "1MB")
        .fail(&["sql", "SELECT count(DISTINCT value) FROM range(10000000)"]);
    assert!(error.contains("SWARM_SQL_MEMORY"), "{error}");
    let error = Store::new()
        .with("SWARM_SQL_TIMEOUT", "200ms")
        .fail(&["sql", "SELECT sum(value % 7) FROM range(9000000000000)"]);
    assert!(error.contains("SWARM_SQL_TIMEOUT"), "{error}");
}

#[test]
fn each_way_of_reading_spans_gives_the_same_rows() {
    let long = "word ".repeat(100) + "end";
    let copies = [
        span(9, "twice").in_trace(9).with("a", 1),
        span(9, "twice").in_trace(9).with("b", 2.5).tokens(1, 2),
    ];
    let store =
        store_of(&[team(), copies.into(), vec![agent(10, &long, &long).in_trace(10)]].concat());
    let tables = swarm_query::sql::tables();
    let names = tables[0].columns.iter().map(|column| column.name.as_str());
    let heads = Vec::from_iter(names.take_while(|name| *name != "input")).join(", ");
    let read = |table| store.sql(&format!("SELECT {heads} FROM {table} ORDER BY span_id"));
    assert_eq!(read("spans"), read("tree_spans"));
    assert_eq!(read("spans").len(), 8);
    let calls = |condition| {
        store.sql(&format!("SELECT * FROM llm_calls WHERE {condition} ORDER BY span_id"))
    };
    assert_eq!(calls("true"), calls("tree_id IN ('0000000000000001', '0000000000000009')"));
    assert_eq!(calls("true").len(), 3);

    assert_eq!(
        store.value("SELECT attributes->>'b' FROM spans WHERE attributes->>'a' = '1'"),
        "2.5"
    );
    assert_eq!(
        store.value("SELECT depth FROM tree_spans WHERE span_id IN ('0000000000000005', 'x')"),
        3
    );
    assert_eq!(
        store.value("SELECT count(*) FROM llm_calls WHERE start_time > '2026-09-21T14:13:20.5Z'"),
        1
    );
    assert_eq!(store.value("SELECT reply FROM turns WHERE turn_id = '000000000000000a'"), long);
    assert_eq!(store.sql("SELECT * FROM denials"), [Value::Null; 0]);
}

#[test]
fn reading_a_folder_with_no_store_leaves_it_alone_and_is_no_all_clear() {
    let store = Store::new();
    assert_eq!(store.value("SELECT count(*) FROM spans"), 0);
    assert!(store.fail(&["findings"]).contains("there is no store"));
    assert!(!store.folder().exists());
}

#[test]
fn settings_are_read_from_a_file_as_people_save_it() {
    let store = store_of(&team());
    store.file("prices.toml", "\u{feff}[SMALL]\r\ninput = 1000\r\noutput = 0\r\n");
    store.file(
        "swarm.env",
        "\u{feff}# ours\rSWARM_TOKEN_BUDGET=\r\rSWARM_PRICES=\"$HOME/prices.toml\"\r",
    );
    assert_eq!(store.value("SELECT sum(cost_usd) FROM llm_calls"), 1.134);
    store.file("swarm.env", "A=1\nBOTS=a b\n");
    assert!(store.fail(&["traces"]).contains("swarm.env:2 cannot be read"));
}

#[test]
fn the_manual_describes_the_tables_as_they_are() {
    let manual = include_str!("../docs/tables.md");
    assert!(
        manual.ends_with(&Store::new().run(&["sql", "--schema"])),
        "run `swarm sql --schema`, and update docs/tables.md"
    );
}

/// The page has the commands of every feature, so only such a build can check it.
#[test]
#[cfg(feature = "cluster")]
fn the_reference_describes_the_commands_as_they_are() {
    let page = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md");
    assert!(
        std::fs::read_to_string(page).unwrap() == Store::new().run(&["reference"]),
        "the page is out of date; to make it anew, run: {} reference > {page}",
        env!("CARGO_BIN_EXE_swarm"),
    );
}
