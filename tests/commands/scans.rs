//! A scan filters as it reads the store, and leaves out columns that it can do without. Neither
//! changes an answer.

use serde_json::json;
use swarm_simulator::handmade::{agent, request, span, tool};

use super::{store_of, team};

#[test]
fn a_filter_on_a_dictionary_column_gives_what_a_scan_would() {
    let store = store_of(&team());
    // Only the stitcher knows this call's model, and whose it is.
    let writer = agent(11, "Write.", "Done.")
        .with("gen_ai.agent.name", "ghost")
        .with("gen_ai.request.model", "rare");
    let call = span(12, "call").with("gen_ai.operation.name", "chat").tokens(5, 6).under(&writer);
    let failed = tool(13, "grep", &json!({}), &json!({})).under(&writer).failed("no file");
    let collector = store.collect();
    collector.send(&request(&[writer, call, failed].map(|span| span.in_trace(9))));

    for (table, column) in [
        ("spans", "kind"),
        ("spans", "bot"),
        ("spans", "tool_name"),
        ("spans", "status"),
        ("llm_calls", "bot"),
        ("llm_calls", "model"),
    ] {
        let counts = format!("SELECT {column} AS value, count(*) AS n FROM {table}");
        let all =
            store.sql(&format!("{counts} WHERE {column} IS NOT NULL GROUP BY 1 ORDER BY 2, 1"));
        assert!(all.len() > 1, "{table}.{column}");
        for expected in [&all[..1], &all[..2]] {
            let values = expected.iter().map(|row| format!("'{}'", row["value"].as_str().unwrap()));
            let list = Vec::from_iter(values).join(", ");
            let found =
                store.sql(&format!("{counts} WHERE {column} IN ({list}) GROUP BY 1 ORDER BY 2, 1"));
            assert_eq!(found, expected, "{table}.{column}");
        }
    }
}

#[test]
fn a_span_with_no_start_has_no_duration() {
    let timed = agent(1, "Hello.", "Hi.").during(0.0, 2.0);
    let mut unstarted = agent(2, "Hello.", "Hi.").in_trace(2);
    unstarted.otlp.start_time_unix_nano = 0;
    let durations = "SELECT count(duration_ms) AS known, sum(duration_ms) AS ms FROM spans";
    for spans in [vec![timed.clone()], vec![timed, unstarted]] {
        assert_eq!(store_of(&spans).sql(durations), [json!({"known": 1, "ms": 2000.0})]);
    }
}
