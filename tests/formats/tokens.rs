use serde_json::{Value, json};

use super::spans::{request, span, with};
use super::{imported, rows};

fn metered(number: u64, parent: u64, operation: &str, tokens: i64) -> Value {
    span(
        number,
        parent,
        json!({ "gen_ai.operation.name": operation, "gen_ai.usage.input_tokens": tokens }),
    )
}

#[track_caller]
fn assert_total(spans: &[Value], tokens: i64) {
    let query =
        "SELECT input_tokens, (SELECT sum(input_tokens) FROM llm_calls) AS of_calls FROM trees";
    assert_eq!(rows(&imported(&request(spans)), query), json!([[tokens, tokens]]));
}

#[test]
fn an_agents_total_is_not_added_to_its_calls() {
    let calls =
        (2..).zip([3031, 4421, 10_709, 11_738]).map(|(id, tokens)| metered(id, 1, "chat", tokens));
    assert_total(&Vec::from_iter(calls.chain([metered(1, 0, "invoke_agent", 29_899)])), 29_899);
}

#[test]
fn a_model_call_inside_a_model_call_counts_once() {
    assert_total(&[metered(1, 0, "chat", 150), metered(2, 1, "chat", 150)], 150);
}

#[test]
fn an_agent_with_no_children_counts() {
    assert_total(&[metered(1, 0, "invoke_agent", 150)], 150);
}

#[test]
fn cached_tokens_are_part_of_the_input_and_priced_once_under_every_spelling() {
    let spellings = [
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "llm.token_count.prompt_details.cache_write",
        "ai.usage.inputTokenDetails.cacheWriteTokens",
    ];
    let call = json!({
        "gen_ai.operation.name": "chat", "gen_ai.request.model": "claude-sonnet-4-20250514",
        "gen_ai.usage.input_tokens": 130_213, "gen_ai.usage.cache_read.input_tokens": 128_955,
        "gen_ai.usage.output_tokens": 0,
    });
    let spans =
        (1..).zip(spellings).map(|(id, key)| span(id, 0, with(call.clone(), json!({ key: 1253 }))));
    let store = imported(&request(&Vec::from_iter(spans)));
    let query = "SELECT input_tokens, cache_read_tokens, cache_write_tokens, round(cost_usd * 1e6, 2), count(*)
                 FROM llm_calls GROUP BY 1, 2, 3, 4";
    // At $3 a million for the 5 uncached, $0.30 for reads and $3.75 for writes.
    assert_eq!(rows(&store, query), json!([[130_213, 128_955, 1253, 43_400.25, 5]]));
}

#[test]
fn what_is_unknown_is_null_and_the_tree_says_so() {
    let model = |name| json!({ "gen_ai.operation.name": "chat", "gen_ai.request.model": name });
    let unlisted = with(model("home-made"), json!({ "gen_ai.usage.input_tokens": 7 }));
    let store = imported(&request(&[
        span(1, 0, json!({})),
        span(2, 1, model("gpt-4o")),
        span(3, 1, unlisted),
    ]));
    let calls = rows(&store, "SELECT input_tokens, cost_usd FROM llm_calls ORDER BY span_id");
    assert_eq!(calls, json!([[null, null], [7, null]]));
    let tree = rows(&store, "SELECT input_tokens, cost_usd, calls_without_usage FROM trees");
    assert_eq!(tree, json!([[7, null, 1]]));
}
