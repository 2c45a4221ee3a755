//! The command line, SQL, the API and MCP give the same conclusions.

use clap::ValueEnum;
use itertools::Itertools;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use swarm_simulator::{Case, Team};

use super::mcp;
use crate::support::Store;

const OF_TREES: &str = "tree_id, status, turns, handoffs, spans, errors, llm_calls, input_tokens, output_tokens, calls_without_usage";
const OF_FINDINGS: &str = "rule, tree_id, bot, span_id, detail, wasted_tokens";

/// Some fields of each row, in an order that does not depend on who listed them.
fn fields<'r>(rows: impl IntoIterator<Item = &'r Value>, names: &str) -> Vec<String> {
    let chosen =
        |row: &Value| json!(Vec::from_iter(names.split(", ").map(|name| &row[name]))).to_string();
    rows.into_iter().map(chosen).sorted().collect()
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3, max_shrink_iters: 0, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn on_status_verdicts_totals_and_findings(seed: u64) {
        let mut cases = Case::value_variants().to_vec();
        cases.retain(|case| *case != Case::NoText);
        let store = Store::new().with("SWARM_TOKEN_BUDGET", 30_000);
        let collector = store.collect();
        Team { requests: 12, cases, ..Team::new(seed) }.simulate().for_each(|export| collector.send(&export.request));
        let api = |path: &str| -> Value {
            collector.get(path).bearer_auth(store.operator_token()).send().unwrap().json().unwrap()
        };
        let command = |arguments: &[&str]| -> Vec<Value> {
            serde_json::from_slice(&store.command(arguments).output().unwrap().stdout).unwrap()
        };

        let trees = fields(&store.sql("SELECT * FROM trees"), OF_TREES);
        let listed = command(&["traces", "--json", "--limit=100"]);
        prop_assert_eq!(&trees, &fields(&listed, OF_TREES));
        prop_assert_eq!(&trees, &fields(&store.sql(&format!("SELECT {OF_TREES} FROM trees")), OF_TREES));
        prop_assert_eq!(&trees, &fields(api("/api/trees?limit=100")["trees"].as_array().unwrap(), OF_TREES));
        let brief = "tree_id, status, errors";
        let told = json_lines(&mcp::text(&store, "list_trees", json!({"limit": 100})));
        prop_assert_eq!(fields(&listed, brief), fields(&told, brief));

        let findings = fields(&store.sql("SELECT * FROM findings"), OF_FINDINGS);
        prop_assert!(!findings.is_empty());
        prop_assert_eq!(&findings, &fields(&command(&["findings", "--json"]), OF_FINDINGS));
        prop_assert_eq!(&findings, &fields(api("/api/findings").as_array().unwrap(), OF_FINDINGS));
        let told = json_lines(&mcp::text(&store, "findings", json!({})));
        prop_assert_eq!(&findings, &fields(&told, OF_FINDINGS));

        let whole = Vec::from_iter(listed.iter().map(|it| api(&format!("/api/trees/{}", it["tree_id"].as_str().unwrap()))));
        let within = |list: &'static str| whole.iter().flat_map(move |tree| tree[list].as_array().unwrap());
        prop_assert_eq!(&findings, &fields(within("findings"), OF_FINDINGS));
        let judged = store.sql("SELECT span_id, verdict FROM spans WHERE verdict IS NOT NULL");
        let verdicts = fields(within("span_list").filter(|it| !it["verdict"].is_null()), "span_id, verdict");
        prop_assert_eq!(fields(&judged, "span_id, verdict"), verdicts);
        let errors: i64 = listed.iter().filter_map(|tree| tree["errors"].as_i64()).sum();
        prop_assert_eq!(errors, judged.len() as i64);
        let tokens: i64 = listed.iter().filter_map(|tree| tree["input_tokens"].as_i64()).sum();
        prop_assert_eq!(store.value("SELECT sum(input_tokens) FROM llm_calls"), tokens);
    }
}
