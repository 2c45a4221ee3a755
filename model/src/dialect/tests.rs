use super::*;
use crate::wire::Value::{self, Double, Int, Text};
use crate::{Role, Usage};

fn read(name: &'static str, attributes: &[(&'static str, Value<'static>)]) -> Head<&'static str> {
    let span = wire::Span {
        trace_id: &[1; 16],
        span_id: &[1; 8],
        name,
        attributes: attributes.to_vec(),
        ..wire::Span::default()
    };
    Origin::new(None, Source::Otlp, &[("service.name", Text("app"))]).head(&span).unwrap()
}

fn tokens(input: i64, output: i64, cached: i64) -> Usage {
    let counts = [
        ("gen_ai.usage.input_tokens", Int(input)),
        ("gen_ai.usage.output_tokens", Int(output)),
        ("gen_ai.usage.cache_read.input_tokens", Int(cached)),
    ];
    read("chat", &counts).usage
}

#[test]
fn no_key_has_two_meanings() {
    let keys = producers::every(|producer| producer.keys).flat_map(|(_, keys)| *keys);
    let mut seen = foldhash::HashSet::default();
    assert_eq!(keys.into_iter().find(|key| !seen.insert(*key)), None);
}

#[test]
fn an_input_count_below_its_cache_count_has_that_added() {
    assert_eq!(tokens(2_000, 10, 20_000).input_tokens, Some(22_000));
    assert_eq!(tokens(22_000, 10, 20_000).input_tokens, Some(22_000));
}

#[test]
fn usage_of_all_zeros_is_unknown() {
    assert_eq!(tokens(0, 0, 0), Usage::default());
}

#[test]
fn a_model_name_from_baggage_makes_no_model_call() {
    let model = ("gen_ai.request.model", Text("m"));
    assert_eq!(read("auth", std::slice::from_ref(&model)).kind, Kind::Other);
    assert_eq!(read("auth", &[model, ("gen_ai.usage.input_tokens", Int(5))]).kind, Kind::Llm);
}

#[test]
fn a_stated_cost_counts_only_in_dollars() {
    let cost = |currency| {
        let attributes = [
            ("nemo_relay.llm.cost.total", Double(1.5)),
            ("nemo_relay.llm.cost.currency", Text(currency)),
        ];
        read("call", &attributes).stated_cost_usd
    };
    assert_eq!([cost("USD"), cost("JPY")], [Some(1.5), None]);
}

#[test]
fn a_reply_that_reached_the_token_limit_is_cut() {
    let is_cut = |reason| read("chat", &[("gen_ai.response.finish_reasons", reason)]).is_cut;
    assert!(is_cut(Value::Array(vec![Text("length")])) && is_cut(Text("[\"MAX_TOKENS\"]")));
    assert!(!is_cut(Text("stop")));
}

#[test]
fn hermes_calls_have_their_purposes_and_their_failures() {
    let call = |key, value| {
        let id = ("openinference.metadata.api_request_id", Text("s:t:n:api:1"));
        read("custom", &[("openinference.span.kind", Text("LLM")), id, (key, Text(value))])
    };
    let role = "openinference.metadata.call_role";
    assert_eq!(call(role, "primary").purpose, Purpose::Conversation);
    assert_eq!(call(role, "auxiliary:title_generation").purpose, Purpose::Title);
    let review = "Review the conversation above and update the skill library. Be";
    assert_eq!(call("llm.input_messages.9.message.content", review).purpose, Purpose::Review);
    let failed = call("nemo_relay.end.output.error", r#"{"message":"403"}"#);
    assert_eq!((failed.status, failed.turn_key), (Status::Error, Some("s:t:n")));
    assert_eq!(read("invoke_agent hermes.session", &[]).role, Some(Role::Session));
}

#[test]
fn counts_are_found_where_a_producer_hides_them() {
    let bare = [("input_tokens", Int(5)), ("cache_read_tokens", Int(3))];
    assert_eq!(read("claude_code.llm_request", &bare).usage.input_tokens, Some(8));
    let reply = r#"{"replies": [{"meta": {"model": "m", "usage": {"prompt_tokens": 8}}}]}"#;
    let inside =
        read("haystack.agent.step.llm", &[("haystack.agent.step.llm.output", Text(reply))]);
    assert_eq!((inside.model, inside.usage.input_tokens), (Some("m"), Some(8)));
    let details = Text(r#"{"input": 5, "input_cached_tokens": 3, "output": 2}"#);
    assert_eq!(
        read("call", &[("langfuse.observation.usage_details", details)]).usage.total(),
        Some(10)
    );
}

#[test]
fn an_agent_that_was_given_no_name_goes_by_its_services() {
    let bot = |service, agent| {
        let attributes = vec![("gen_ai.agent.name", Text(agent))];
        let span =
            wire::Span { trace_id: &[1; 16], span_id: &[1; 8], attributes, ..Default::default() };
        Origin::new(None, Source::Otlp, &[("service.name", Text(service))]).head(&span).unwrap().bot
    };
    assert_eq!(bot("billing", "agent"), "billing");
    assert_eq!(bot("billing", "auditor"), "auditor");
    assert_eq!(bot("unknown_service:python", "agent"), "agent");
}
