//! What is a turn, and what only carries one.

use serde_json::json;

use super::*;
use crate::TurnStatus;

#[test]
fn a_trace_with_no_agent_model_or_tool_is_no_request() {
    let server = span(Kind::Other, 1, "GET /health");
    assert_eq!(trees(&[span(Kind::Other, 2, "SELECT").under(&server), server]), []);
}

#[test]
fn a_web_server_around_an_agent_is_no_turn_but_its_failure_is_the_requests() {
    let server = span(Kind::Other, 1, "POST /ask").during(0.0, 3.0).failed();
    let agent = span(Kind::Agent, 2, "run").under(&server).named("planner").during(1.0, 2.0);
    let found = trees(&[chat(3).under(&agent).during(1.0, 2.0), agent, server]);
    assert_eq!(teams(&found), ["planner"]);
    assert_eq!(
        (found[0].turns[0].status, found[0].summary.status),
        (TurnStatus::Ok, TurnStatus::Error)
    );
}

#[test]
fn servers_of_tools_and_of_models_are_no_bots() {
    let mut spans = turn(1, "planner", ("Go.", "Done."), (0.0, 1.0));
    let call = tool(2, "lookup", json!({}), "found").under(&spans[0]);
    spans.push(tool(3, "lookup", json!({}), "found").under(&call).of("mcp-server"));
    spans.extend([chat(4).under(&spans[1]).of("gateway").during(0.0, 0.1), call]);
    let found = trees(&spans);
    assert_eq!(teams(&found), ["planner"]);
    assert_eq!(found[0].summary.totals.usage.total(), Some(100));
    assert_eq!(handoffs(&found), [""; 0]);
}

#[test]
fn a_transfer_reaches_an_agent_in_another_service_which_then_has_the_last_word() {
    let flow = span(Kind::Chain, 1, "workflow").during(0.0, 4.0);
    let first = span(Kind::Agent, 2, "run").under(&flow).named("triage").during(0.0, 1.0);
    let transfer = tool(3, "transfer_to_agent", json!({"agent_name": "billing"}), "").under(&first);
    let request = span(Kind::Other, 4, "POST").under(&flow).during(1.1, 3.0);
    let second = span(Kind::Agent, 5, "run").under(&request).of("billing").saying("", "Refunded.");
    let calls = [chat(6).under(&first).during(0.0, 0.5), chat(7).under(&second).during(1.2, 2.0)];
    let found = trees(
        &[&[flow, first, transfer.during(0.9, 0.91), request, second.during(1.2, 2.9)], &calls[..]]
            .concat(),
    );
    assert_eq!(handoffs(&found), ["transfer_to_agent → billing content"]);
    assert_eq!(found[0].summary.reply.as_ref().unwrap().text, "Refunded.");
}

#[test]
fn a_link_within_one_bot_joins_two_turns_only_if_a_message_passed_control_on() {
    let first = turn(1, "planner", ("Go.", "One."), (0.0, 1.0));
    let message = span(Kind::Other, 2, "publish").under(&first[0]).during(0.99, 0.99);
    for (target, expected) in
        [(&message, &["planner planner"][..]), (&first[0], &["planner", "planner"])]
    {
        let mut second = turn(3, "planner", ("Go on.", "Two."), (1.01, 2.0));
        second[0] = second[0].clone().linked_to(target);
        let found = trees(&[first.clone(), vec![message.clone()], second].concat());
        assert_eq!(teams(&found), expected);
        assert_eq!(handoffs(&found), [""; 0]);
    }
}

#[test]
fn an_agent_that_only_runs_another_is_a_turn_though_its_service_has_its_name() {
    let lead = span(Kind::Agent, 1, "invoke_agent lead").of("lead");
    let helper = span(Kind::Agent, 2, "invoke_agent helper").under(&lead).named("helper");
    let spans = [chat(3).under(&helper), helper, lead];
    assert_eq!(teams(&trees(&spans)), ["lead helper"]);
}
