//! Each model call counts once.

use serde_json::json;
use swarm_model::Role;

use super::*;

fn tokens(spans: &[Made]) -> Vec<Option<i64>> {
    trees(spans).iter().map(|tree| tree.summary.totals.usage.total()).collect()
}

#[test]
fn a_call_that_two_instrumentors_saw_counts_once() {
    let mut spans = turn(1, "planner", ("Go.", "Done."), (0.0, 1.0));
    spans.push(chat(2).under(&spans[1]).during(0.01, 0.09));
    assert_eq!(tokens(&spans), [Some(100)]);
}

#[test]
fn copies_of_a_span_count_once() {
    let spans = turn(1, "planner", ("Go.", "Done."), (0.0, 1.0));
    assert_eq!(tokens(&[spans.clone(), spans].concat()), [Some(100)]);
}

#[test]
fn a_gateways_own_trace_of_a_call_is_folded_into_the_turn_that_made_it() {
    let answered_as = |call: Made, id: &str| call.with(|head| head.response_id = Some(id.into()));
    let mut spans = turn(1, "planner", ("Go.", "Done."), (0.0, 1.0));
    spans[1] = answered_as(spans[1].clone(), "reply-1");
    for (id, expected) in [("reply-1", &[Some(100)][..]), ("reply-2", &[Some(100), Some(100)])] {
        let seen = answered_as(chat(2).of("gateway").during(0.01, 0.09), id);
        assert_eq!(tokens(&[spans.clone(), vec![seen]].concat()), expected);
    }
}

/// A turn whose call takes the first 0.1 s, and a call in a trace of its own of the same service.
fn tokens_beside(name: &str, (start, end): (f64, f64)) -> Vec<Option<i64>> {
    let mut spans = turn(1, "planner", ("Go.", "Done."), (0.0, 1.0));
    spans.push(chat(2).of("planner").with(|head| head.name = name.into()).during(start, end));
    tokens(&spans)
}

#[test]
fn a_second_instrumentors_own_trace_of_a_call_is_folded_with_no_response_id() {
    assert_eq!(tokens_beside("ChatCompletion", (0.01, 0.09)), [Some(100)]);
}

#[test]
fn equal_tokens_alone_do_not_make_two_calls_one() {
    assert_eq!(tokens_beside("chat", (0.01, 0.09)), [Some(100); 2]);
    assert_eq!(tokens_beside("ChatCompletion", (0.2, 0.3)), [Some(100); 2]);
}

#[test]
fn records_of_one_response_count_once_though_their_output_tokens_differ() {
    let outer = chat(1).with(|head| head.response_id = Some("reply-1".into()));
    let inner = outer.clone().during(0.1, 0.9).with(|head| {
        (head.span_id, head.name) = (SpanId(2), "create".into());
        head.usage.output_tokens = Some(9);
    });
    let apart = inner.clone().with(|head| head.trace_id = TraceId(2));
    for second in [inner, apart] {
        assert_eq!(tokens(&[outer.clone(), second]).into_iter().flatten().sum::<i64>(), 100);
    }
}

#[test]
fn a_span_below_a_verified_bots_call_does_not_hide_its_tokens() {
    let call = chat(1).of("planner").verified();
    let usage = Usage { input_tokens: Some(1), ..Usage::default() };
    let below = span(Kind::Agent, 2, "other").under(&call).of("other").verified();
    let spans = [call, below.with(|head| head.usage = usage)];
    assert_eq!(tokens(&spans).into_iter().flatten().sum::<i64>(), 101);
}

#[test]
fn a_model_servers_span_below_its_clients_is_the_same_call() {
    let mut spans = turn(1, "planner", ("Go.", "Done."), (0.0, 1.0));
    spans.push(chat(2).under(&spans[1]).of("server").during(0.01, 0.09));
    assert_eq!(tokens(&spans), [Some(100)]);
}

#[test]
fn a_usage_report_counts_only_where_no_call_has_tokens() {
    let mut spans = turn(1, "planner", ("Go.", "Done."), (0.0, 1.0));
    let report = chat(2).under(&spans[0]).during(0.9, 0.9);
    spans.push(report.with(|head| (head.kind, head.role) = (Kind::Other, Some(Role::UsageReport))));
    assert_eq!(tokens(&spans), [Some(100)]);
    spans.remove(1);
    assert_eq!(tokens(&spans), [Some(100)]);
}

#[test]
fn a_subagents_calls_do_not_hide_its_callers_own_total() {
    let usage = Usage { input_tokens: Some(500), ..Usage::default() };
    let caller = span(Kind::Agent, 1, "planner").named("planner").with(|head| head.usage = usage);
    let subagent = span(Kind::Agent, 2, "scout").under(&caller).named("scout").during(0.1, 0.9);
    let call = chat(3).under(&subagent).during(0.2, 0.8);
    assert_eq!(tokens(&[caller, subagent, call]), [Some(600)]);
}

#[test]
fn an_embedding_or_a_tools_own_call_does_not_hide_the_total_above_it() {
    let using = |made: Made, tokens| made.with(|head| head.usage.input_tokens = Some(tokens));
    for kind in [Kind::Agent, Kind::Llm] {
        let top = turn(1, "planner", ("Go.", "Done."), (0.0, 1.0)).remove(0);
        let outer = using(span(kind, 2, "run").under(&top), 3000);
        let embedding = using(span(Kind::Embedding, 3, "embed").under(&outer), 8);
        assert_eq!(tokens(&[top.clone(), outer.clone(), embedding]), [Some(3008)]);

        let summarise = tool(4, "summarise", json!({}), "ok").under(&outer);
        let inner = |tokens| using(span(Kind::Llm, 5, "chat").under(&summarise), tokens);
        let with = |inner| tokens(&[top.clone(), outer.clone(), summarise.clone(), inner]);
        assert_eq!([with(inner(200)), with(inner(3000))], [[Some(3200)], [Some(3000)]]);
    }
}

#[test]
fn a_failed_call_that_two_instrumentors_saw_counts_once() {
    let mut spans = turn(1, "planner", ("Go.", "Done."), (0.0, 1.0));
    for (id, name, margin) in [(2, "chat", 0.0), (3, "ChatCompletion", 0.01)] {
        let attempt = span(Kind::Llm, id, name).under(&spans[0]).failed();
        spans.push(attempt.during(0.5 + margin, 0.9 - margin));
    }
    let totals = trees(&spans)[0].summary.totals;
    assert_eq!((totals.llm_calls, totals.errors), (2, 1));
}

#[test]
fn failed_attempts_are_calls_though_only_the_span_around_them_has_tokens() {
    let mut spans = turn(1, "planner", ("Go.", "Done."), (0.0, 1.0));
    let attempt =
        |id, start| span(Kind::Llm, id, "attempt").under(&spans[1]).during(start, start + 0.01);
    spans.extend([attempt(2, 0.01).failed(), attempt(3, 0.03).failed(), attempt(4, 0.05)]);
    let totals = trees(&spans)[0].summary.totals;
    assert_eq!(
        (totals.llm_calls, totals.calls_without_usage, totals.usage.total()),
        (3, 0, Some(100))
    );
}

#[test]
fn calls_with_equal_tokens_are_one_only_if_two_instrumentors_name_one_model() {
    for (model, name, scope, calls) in [
        ("gpt-4o", "chat", 1, 2),
        ("gpt-4o", "chat", 2, 1),
        ("openai/gpt-4o-2024-08-06", "ChatOpenAI", 1, 1),
        ("gpt-4o-prod", "ChatOpenAI", 1, 1),
        ("gpt-4o-mini", "chat gpt-4o-mini", 1, 2),
    ] {
        let own = span(Kind::Agent, 1, "planner");
        let call = |id, model: &str, name: &str, scope| {
            chat(id).under(&own).with(|head| {
                (head.model, head.name, head.scope) =
                    (Some(model.into()), name.into(), Some(scope));
            })
        };
        let spans =
            [call(2, "gpt-4o", "chat", 1), call(3, model, name, scope).during(0.1, 0.9), own];
        assert_eq!(trees(&spans)[0].summary.totals.llm_calls, calls, "{model}, {name}, {scope}");
    }
}

#[test]
fn failed_calls_that_a_second_instrumentor_records_in_their_own_traces_are_no_requests() {
    let mut spans = turn(1, "planner", ("Go.", "Done."), (0.0, 30.0));
    for attempt in 1..=20 {
        let start = attempt as f64;
        let outer = span(Kind::Llm, 10 * attempt, "ChatOpenAI").under(&spans[0]);
        let inner = span(Kind::Llm, 10 * attempt + 1, "ChatCompletion").of("planner");
        spans.push(outer.during(start, start + 0.5).failed());
        spans.push(inner.during(start + 0.1, start + 0.4).failed());
    }
    let trees = trees(&spans);
    assert_eq!((trees.len(), trees[0].summary.totals.llm_calls), (1, 21));
}

#[test]
fn failed_calls_to_two_models_that_one_instrumentor_saw_are_two() {
    let call = |id, name| {
        span(Kind::Llm, id, name).of("planner").failed().with(|head| head.scope = Some(1))
    };
    let spans =
        [call(1, "chat gpt-4o").during(1.0, 30.0), call(2, "chat gpt-4o-mini").during(2.0, 3.0)];
    assert_eq!(trees(&spans).len(), 2);
}
