//! How a turn ended, and what went wrong in it.

use serde_json::json;
use swarm_model::Role;

use super::*;
use crate::TurnStatus;

#[test]
fn of_two_model_calls_side_by_side_only_a_retry_makes_up_for_a_failure() {
    let request = span(Kind::Other, 1, "POST /chat").during(0.0, 10.0);
    let long = chat(2).under(&request).saying("Book it.", "Booked.").during(1.0, 9.0);
    let short = |prompt| chat(3).under(&request).saying(prompt, "Safe.").during(1.01, 2.0);
    let slow = |prompt| short(prompt).during(1.01, 9.5);
    for (first, second, status, reply) in [
        (long.clone().failed(), slow("Is it safe?"), TurnStatus::Error, None),
        (
            long.clone().failed(),
            short("Shorter.").during(8.999, 9.5),
            TurnStatus::Ok,
            Some("Safe."),
        ),
        (long.clone().failed(), slow("Book it."), TurnStatus::Ok, Some("Safe.")),
        (long.clone(), short("Is it safe?"), TurnStatus::Ok, Some("Booked.")),
        (long.clone().failed(), short("Is it safe?"), TurnStatus::Error, None),
        (long.clone(), short("Is it safe?").failed(), TurnStatus::Error, None),
        (long.clone(), short("Book it.").failed(), TurnStatus::Ok, Some("Booked.")),
        (long.failed(), short("Book it."), TurnStatus::Ok, Some("Safe.")),
    ] {
        let summary = &trees(&[request.clone(), first, second])[0].summary;
        assert_eq!((summary.status, summary.reply.as_ref().map(|it| &*it.text)), (status, reply));
    }
}

#[test]
fn an_agent_with_no_reply_failed_if_its_last_step_did() {
    let own = span(Kind::Agent, 1, "main").during(0.0, 9.0);
    let step = span(Kind::Chain, 2, "turn").under(&own).during(0.0, 4.0);
    let call = chat(3).under(&step).saying("Go.", "Let me check.").during(1.0, 2.0);
    let lookup = tool(4, "lookup", json!({}), "").under(&step).during(2.0, 3.0);
    let next_call = chat(5).under(&own).during(5.0, 6.0);
    let status =
        |steps: &[Made]| trees(&[steps, std::slice::from_ref(&own)].concat())[0].summary.status;
    assert_eq!(status(&[step.clone().during(0.0, 8.9).failed()]), TurnStatus::Error);
    // An untraced model may have carried on after these.
    assert_eq!(status(&[step.clone(), lookup.clone().failed()]), TurnStatus::Ok);
    let fetch = span(Kind::Other, 6, "GET").under(&own).during(8.0, 8.9);
    assert_eq!(status(&[fetch.failed()]), TurnStatus::Ok);
    assert_eq!(status(&[step.clone().failed(), call.clone()]), TurnStatus::Error);
    assert_eq!(status(&[step.clone(), call.clone(), lookup.clone().failed()]), TurnStatus::Error);
    assert_eq!(status(&[step.failed(), call, lookup.failed(), next_call]), TurnStatus::Ok);
}

#[test]
fn an_agent_with_no_span_of_its_own_failed_if_a_step_did_before_it_answered() {
    let run = span(Kind::Chain, 1, "run").during(0.0, 9.0);
    let step = span(Kind::Chain, 2, "step").under(&run).named("helper").during(1.0, 3.0);
    let step = step.with(|head| head.role = Some(Role::Step));
    let call = |answer| chat(3).under(&step).saying("Go.", answer).during(1.0, 2.0);
    let wants_tool = r#"[{"role": "assistant", "parts": [{"type": "tool_call", "name": "look"}]}]"#;
    let parse = span(Kind::Chain, 4, "parse").under(&run).during(4.0, 5.0).failed();
    for (answer, status) in [(wants_tool, TurnStatus::Error), ("Done.", TurnStatus::Ok)] {
        let spans = [run.clone(), step.clone(), call(answer), parse.clone()];
        assert_eq!(trees(&spans)[0].turns[0].status, status);
    }
}

#[test]
fn a_run_was_cancelled_if_its_last_call_got_nothing_back_where_an_earlier_one_did() {
    let own = span(Kind::Agent, 1, "main").during(0.0, 9.0);
    let first = chat(2).under(&own).saying("Go.", "Let me check.").during(1.0, 2.0);
    let last = |input, output| {
        span(Kind::Llm, 3, "chat").under(&own).saying(input, output).during(3.0, 9.0)
    };
    for (calls, status) in [
        (vec![first.clone(), last("Go on.", "")], TurnStatus::Interrupted),
        (vec![first.clone(), last("Go on.", "Done.")], TurnStatus::Ok),
        (vec![first.clone(), last("", "")], TurnStatus::Ok),
        (vec![last("Go.", "")], TurnStatus::Ok),
    ] {
        assert_eq!(trees(&[calls, vec![own.clone()]].concat())[0].summary.status, status);
    }
}

#[test]
fn only_an_agent_that_begins_after_a_failure_in_its_workflow_makes_up_for_it() {
    let workflow = span(Kind::Chain, 1, "workflow").during(0.0, 9.0);
    let agent = |id, name, start, end| {
        let own = span(Kind::Agent, id, name).under(&workflow).named(name).during(start, end);
        [chat(id + 1).under(&own).during(start, end), own]
    };
    for (failed_at, status) in [(2.0, TurnStatus::Ok), (5.0, TurnStatus::Error)] {
        let [call, own] = agent(10, "flights", 1.0, failed_at);
        let spans = [&[workflow.clone(), call, own.failed()][..], &agent(20, "hotels", 3.0, 8.0)];
        assert_eq!(trees(&spans.concat())[0].summary.status, status);
    }
}

#[test]
fn a_call_is_repeated_in_vain_only_if_it_fails_or_nothing_new_was_done_in_between() {
    for (is_each_edit_new, result, findings) in
        [(true, "All passed.", 0), (true, "Error: 3 failed", 1), (false, "All passed.", 1)]
    {
        let mut spans = turn(1, "coder", ("Fix it.", "Done."), (0.0, 10.0));
        for round in 1..=4 {
            let (id, start) = (10 * round, round as f64);
            let line = if is_each_edit_new { round } else { 0 };
            let edit = tool(id, "edit", json!({ "line": line }), "ok").during(start, start + 0.1);
            let test = tool(id + 1, "test", json!({}), result).during(start + 0.2, start + 0.3);
            spans.extend([edit.under(&spans[0]), test.under(&spans[0])]);
        }
        let records = Vec::from_iter((0..).zip(spans.into_iter().map(|made| made.0)));
        let tree = crate::conclude(&stitch(&records, &Rules::default())[0]);
        assert_eq!(tree.findings.len(), findings, "{is_each_edit_new}, {result}");
    }
}

#[test]
fn transfers_with_a_fixed_phrase_are_a_loop_only_if_their_senders_say_nothing_new() {
    for (is_each_new, findings) in [(true, 0), (false, 1)] {
        let team = span(Kind::Chain, 1, "team").during(0.0, 9.0);
        let mut spans = vec![team.clone()];
        for (round, [bot, next]) in (1..=7).zip([["a", "b"], ["b", "a"]].into_iter().cycle()) {
            let (id, start) = (10 * round, round as f64);
            let said = format!("Job {}.", if is_each_new { round } else { 0 });
            let own = span(Kind::Agent, id, bot).under(&team).named(bot);
            let own = own.saying("Yours.", &said).during(start, start + 0.9);
            let transfer =
                tool(id + 1, "handoff", json!({"to_agent": next, "reason": "Yours."}), "ok");
            spans.push(chat(id + 2).under(&own).during(start, start + 0.5));
            spans
                .extend((round < 7).then(|| transfer.under(&own).during(start + 0.6, start + 0.7)));
            spans.push(own);
        }
        let records = Vec::from_iter((0..).zip(spans.into_iter().map(|made| made.0)));
        let tree = crate::conclude(&stitch(&records, &Rules::default())[0]);
        assert_eq!(tree.findings.len(), findings, "{is_each_new}");
    }
}
