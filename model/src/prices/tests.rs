use super::*;
use crate::{Billing, ServiceTier};

fn call(model: &str, [input, output, read, written]: Tokens) -> Head<&str> {
    let usage = Usage {
        input_tokens: Some(input),
        output_tokens: Some(output),
        cache_read_tokens: Some(read),
        cache_write_tokens: Some(written),
        reasoning_tokens: None,
    };
    let start_time = Some(1_790_000_000 * 10_i64.pow(9));
    Head { model: Some(model), usage, start_time, ..Head::default() }
}

fn listed(call: &Head<&str>) -> Option<f64> {
    Prices::default().cost_usd(call)
}

#[track_caller]
fn assert_close(found: Option<f64>, expected: f64) {
    assert!(found.is_some_and(|usd| (usd - expected).abs() < 1e-9), "{found:?} is not {expected}");
}

#[test]
fn each_part_of_the_input_is_priced_once() {
    let own = r#"{"Ours": {"input": 1e6, "output": 0, "cache_read": 1, "cache_write": 1000}}"#;
    let prices = Prices::new(serde_json::from_str(own).unwrap());
    let cost = prices.cost_usd(&call("router/ours", [130_213, 0, 128_955, 1_253]));
    assert_close(cost, 5.0 + 0.128_955 + 1.253);
}

#[test]
fn a_bill_costs_what_its_calls_do_under_any_prices() {
    let own =
        Prices::new(serde_json::from_str(r#"{"gpt-4o": {"input": 7, "output": 9}}"#).unwrap());
    let models = ["gpt-4o", "claude-sonnet-4-5", "no-such-model"];
    let calls =
        models.map(|model| [call(model, [900, 20, 100, 0]), call(model, [300_000, 5, 0, 9])]);
    let mut bill = Bill::default();
    assert!(calls.as_flattened().iter().all(|call| bill.add_call(call)));
    for prices in [Prices::default(), own] {
        let sum = calls.as_flattened().iter().filter_map(|call| prices.cost_usd(call)).sum();
        assert_close(prices.cost_of(&bill).usd, sum);
        assert_eq!(prices.cost_of(&bill).calls_without_price, 2);
    }
}

#[test]
fn a_routers_or_a_clouds_spelling_finds_the_price() {
    let spellings = [
        "openrouter/openai/gpt-4o",
        "azure/gpt-4o",
        "openai:gpt-4o",
        "google-gla:gemini-2.5-flash",
        "bedrock:us.amazon.nova-premier-v1:0",
        "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-sonnet-4-20250514-v1:0",
        "models/gemini-2.5-flash",
        "claude-haiku-4-5@20251001",
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "bedrock/us.amazon.nova-premier-v1:0",
    ];
    assert_eq!(spellings.iter().find(|model| listed(&call(model, [9, 9, 0, 0])).is_none()), None);
}

#[test]
fn an_unknown_model_and_one_that_the_user_serves_have_no_listed_price() {
    let models = [
        (None, "no-such-model"),
        (None, "ft:gpt-4o-mini-2024-07-18:acme::1"),
        (None, "ollama/gpt-4o"),
        (None, "ollama:deepseek-r1"),
        (Some("openai"), "deepseek-r1:1.5b-qwen-distill-q8_0"),
        (Some("vllm"), "deepseek-chat"),
        (Some("ollama.chat"), "deepseek-r1"),
    ];
    let costs =
        models.map(|(provider, model)| listed(&Head { provider, ..call(model, [9, 9, 0, 0]) }));
    assert_eq!(costs, [None; 7]);
}

#[test]
fn the_users_price_covers_a_models_dated_versions_unless_one_has_its_own() {
    let own =
        r#"{"ours": {"input": 1e6, "output": 0}, "ours-20260101": {"input": 2e6, "output": 0}}"#;
    let prices = Prices::new(serde_json::from_str(own).unwrap());
    let cost = |model| prices.cost_usd(&call(model, [1, 0, 0, 0]));
    let models = ["ours-2026-07-18", "router/ours-20260718", "ours-20260101", "ours-mini"];
    assert_eq!(models.map(cost), [Some(1.0), Some(1.0), Some(2.0), None]);
}

#[test]
fn audio_has_its_own_rate() {
    let billing = Billing { audio_input_tokens: Some(4_000), ..Billing::default() };
    let spoken = Head { billing, ..call("gemini-2.5-flash", [10_000, 0, 0, 0]) };
    assert_close(listed(&spoken), (6_000.0 * 0.3 + 4_000.0 * 1.0) / 1e6);
}

#[test]
fn tiers_and_long_lived_caches_have_their_own_rates() {
    let billed = |tokens, billing| listed(&Head { billing, ..call("claude-sonnet-4-5", tokens) });
    let usual = Billing::default();
    let for_an_hour = Billing { hour_cache_write_tokens: Some(10_000), ..usual };
    assert_close(billed([10_000, 0, 0, 10_000], for_an_hour), 0.06);
    let in_tier = |tier| Billing { service_tier: Some(tier), ..usual };
    assert_close(billed([10_000, 0, 0, 0], in_tier(ServiceTier::Batch)), 0.015);
    assert_eq!(billed([10_000, 0, 0, 0], in_tier(ServiceTier::Priority)), None);
    assert_close(billed([1_000_000, 0, 0, 0], Billing { call_count: Some(100), ..usual }), 3.0);
}

#[test]
fn the_tables_version_is_that_of_the_locked_crate() {
    let entry = format!("name = \"genai-prices\"\nversion = \"{TABLE_VERSION}\"");
    assert!(include_str!("../../../Cargo.lock").contains(&entry));
}

#[test]
fn a_free_model_costs_nothing_through_any_client() {
    let free = call("deepseek/deepseek-r1:free", [1000, 1000, 0, 0]);
    assert_eq!(listed(&Head { provider: Some("openai"), ..free }), Some(0.0));
}
