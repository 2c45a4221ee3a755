//! Each rule, with a case that fires it and a near miss that does not.

use serde_json::json;
use swarm_model::Prices;
use swarm_model::time::{HOUR, MINUTE};
use swarm_simulator::handmade::{agent, chat, handoff, span, tool};
use swarm_stitcher::Budget;
use swarm_stitcher::findings::{Finding, Rule};

use super::*;

fn findings(stitched: &Stitched, after: Nanos) -> Vec<Finding> {
    stitched.reader.findings(0, EPOCH + after).unwrap()
}

fn rules(spans: &[Span]) -> Vec<Rule> {
    let mut rules =
        Vec::from_iter(findings(&Stitched::of(spans), DAY).iter().map(|finding| finding.rule));
    rules.sort();
    rules
}

/// A turn of `a` that makes these calls.
fn caller(calls: impl IntoIterator<Item = Span>) -> Vec<Span> {
    let own = agent(1, "go", "done").of("a").during(0.0, 900.0);
    calls.into_iter().map(|call| call.under(&own)).chain([own.clone()]).collect()
}

#[test]
fn a_handoff_that_failed() {
    assert_eq!(
        rules(&caller([handoff(2, "b", "hi", &json!({"error": "b is unreachable"}))])),
        [Rule::HandoffFailed]
    );
    assert_eq!(rules(&caller([handoff(2, "b", "hi", &json!({"reply": "no error found"}))])), []);
}

#[test]
fn a_reply_after_the_connection_broke_is_lost() {
    let call = handoff(2, "b", "do X", &json!({"error": "connection reset"})).during(1.0, 31.0);
    let spans = [caller([call]), turn(10, "b", ("do X", "X"), (1.2, 60.0))].concat();
    assert_eq!(rules(&spans), [Rule::LostReply]);
}

#[test]
fn a_resend_after_a_timeout_is_a_lost_reply_and_repeated_work() {
    let attempt = |result| {
        caller([
            handoff(2, "b", "do X", &result).during(1.0, 301.0),
            handoff(3, "b", "do X", &json!({"reply": "X"})).during(302.0, 700.0),
        ])
    };
    let work = |first_end| {
        [
            turn(10, "b", ("do X", "X"), (2.0, first_end)),
            turn(20, "b", ("do X", "X"), (303.0, 699.98)),
        ]
        .concat()
    };
    let stitched =
        Stitched::of(&[attempt(json!({"error": "b timed out after 300s"})), work(400.0)].concat());
    let found = findings(&stitched, DAY);
    let found = Vec::from_iter(
        found.iter().map(|finding| (finding.rule, finding.span_id.0, finding.wasted_tokens)),
    );
    assert_eq!(found, [(Rule::RepeatedWork, 3, Some(100)), (Rule::LostReply, 2, Some(100))]);
    assert_eq!(stitched.trees().len(), 1);
    assert_eq!(rules(&[attempt(json!({"reply": "X"})), work(300.98)].concat()), []);
}

#[test]
fn a_message_that_no_turn_took_up_is_found_after_a_grace_period_and_clears() {
    let sent = tool(
        2,
        "message_agent",
        &json!({"target": "b", "message": "do X"}),
        &json!({"status": "sent"}),
    );
    let stitched =
        Stitched::of(&[caller([sent]), turn(10, "b", ("unrelated", "ok"), (2.0, 3.0))].concat());
    assert_eq!(findings(&stitched, MINUTE), []);
    assert_eq!(findings(&stitched, HOUR)[0].rule, Rule::HandoffUnanswered);
    stitched.add(&turn(20, "b", ("do X", "ok"), (20.0, 30.0)));
    assert_eq!(findings(&stitched, HOUR), []);
}

#[test]
fn bots_in_a_loop() {
    let exchange = |turns: u64| {
        Vec::from_iter((0..turns).flat_map(|round| {
            let ([from, to], start) =
                (if round % 2 == 0 { ["a", "b"] } else { ["b", "a"] }, round as f64 * 10.0);
            let mut spans = turn(
                10 * round + 10,
                from,
                (&format!("note {round}."), "ok"),
                (start, start + 2.0),
            );
            let call = tool(
                10 * round + 11,
                "message_agent",
                &json!({"target": to, "message": format!("note {}.", round + 1)}),
                &json!({"status": "sent"}),
            );
            spans.extend(
                (round + 1 < turns).then(|| call.under(&spans[0]).during(start + 1.0, start + 1.1)),
            );
            spans
        }))
    };
    assert_eq!(rules(&exchange(131)), [Rule::Loop]);
    assert_eq!(rules(&exchange(4)), []);
}

/// Open turns of these bots, a second apart. Each waits for the next, and the last for `awaited`.
fn waiting_in_turn(bots: &[&str], awaited: &str) -> Vec<Span> {
    let receivers = bots.iter().skip(1).chain([&awaited]);
    let note = |step: u64| format!("this is the note for step number {step}");
    let turns = (1..).zip(bots.iter().zip(receivers)).flat_map(|(step, (bot, receiver))| {
        let own = agent(10 * step, &note(step), "").of(bot).in_trace(step.into());
        let call = handoff(10 * step + 1, receiver, &note(step + 1), &json!("")).under(&own);
        [open(own.during(step as f64, 0.0)), open(call.during(step as f64 + 0.5, 0.0))]
    });
    turns.collect()
}

#[test]
fn a_loop_is_found_while_its_turns_are_open_whatever_they_say() {
    let found = |bots: &[&str]| findings(&Stitched::of(&waiting_in_turn(bots, "c")), MINUTE);
    let looping = found(&["a", "b", "a", "b", "a", "b"]);
    assert_eq!(Vec::from_iter(looping.iter().map(|it| it.rule)), [Rule::Loop]);
    assert_eq!(found(&["a", "b", "a", "b"]), []);
}

#[test]
fn bots_that_wait_on_each_other_until_one_takes_up_its_message() {
    let stitched = Stitched::of(&waiting_in_turn(&["a", "b", "c"], "a"));
    assert_eq!(findings(&stitched, 20 * SECOND), []);
    let found = findings(&stitched, MINUTE);
    assert_eq!(Vec::from_iter(found.iter().map(|it| it.rule)), [Rule::MutualWait]);
    assert!(found[0].detail.contains("c → a → b → c"), "{found:?}");
    let tree = stitched.reader.tree(&found[0].span_id.to_string(), false, EPOCH + MINUTE);
    assert_eq!(tree.unwrap().findings, found);

    stitched.add(&waiting_in_turn(&["a", "b", "c", "a"], "d")[6..7]);
    assert_eq!(findings(&stitched, MINUTE), []);
}

#[test]
fn two_requests_that_each_hold_the_bot_that_the_other_needs() {
    let waits = |id: u64, bot, receiver| {
        let own = open(agent(id, "go", "").of(bot).in_trace(id.into()));
        let call = handoff(id + 1, receiver, "please check this for me", &json!("")).under(&own);
        [open(call.during(20.0, 0.0)), own]
    };
    let found = |spans: [[Span; 2]; 2]| findings(&Stitched::of(&spans.concat()), MINUTE);
    let crossed = found([waits(10, "a", "b"), waits(20, "b", "a")]);
    assert_eq!(Vec::from_iter(crossed.iter().map(|it| it.rule)), [Rule::MutualWait]);
    assert_eq!(found([waits(10, "a", "b"), waits(20, "b", "c")]), []);
}

#[test]
fn a_tool_call_repeated_with_the_same_result() {
    let calls = |result: fn(u64) -> u64| {
        caller((2..6).map(move |id| tool(id, "ls", &json!({}), &json!(result(id)))))
    };
    assert_eq!(rules(&calls(|_| 0)), [Rule::RepeatedToolCall]);
    assert_eq!(rules(&calls(|id| id)), []);
    let raising = |id| {
        let call = span(id, "ls").with("gen_ai.operation.name", "execute_tool");
        call.with("gen_ai.tool.call.arguments", "{}").failed("no such file")
    };
    assert_eq!(rules(&caller((2..6).map(raising))), [Rule::RepeatedToolCall]);
}

#[test]
fn a_storm_of_retries() {
    let failures = |count: u64| caller((2..2 + count).map(|id| chat(id).failed("429")));
    assert_eq!(rules(&failures(5)), [Rule::RetryStorm]);
    assert_eq!(rules(&failures(4)), []);
    let mut wrapped = failures(3);
    wrapped.extend([0, 1, 2].map(|at| chat(10 + at as u64).failed("429").under(&wrapped[at])));
    assert_eq!(rules(&wrapped), []);
}

#[test]
fn a_policy_denial() {
    assert_eq!(rules(&[span(1, "swarm.denial")]), [Rule::PolicyDenial]);
    assert_eq!(rules(&[span(1, "denial of service report")]), []);
}

#[test]
fn a_secret_that_crossed_between_bots() {
    let secret = json!({"reply": "it is [masked:0123456789ab]"});
    assert_eq!(rules(&caller([handoff(2, "b", "the key?", &secret)])), [Rule::SecretCrossed]);
    assert_eq!(rules(&caller([tool(2, "read_file", &json!({}), &secret)])), []);
    let sent = json!({"teammate": "b", "message": "log in", "context": "[masked:0123456789ab]"});
    let beside_the_message = tool(2, "message_teammate", &sent, &json!({"reply": "done"}));
    assert_eq!(rules(&caller([beside_the_message])), [Rule::SecretCrossed]);
}

#[test]
fn work_open_for_too_long_until_it_ends() {
    let stitched = Stitched::of(&[open(agent(1, "go", ""))]);
    assert_eq!(findings(&stitched, 29 * MINUTE), []);
    assert_eq!(findings(&stitched, 31 * MINUTE)[0].rule, Rule::OpenTooLong);
    stitched.add(&[agent(1, "go", "done").during(0.0, 2000.0)]);
    assert_eq!(findings(&stitched, HOUR), []);
}

#[test]
fn a_bot_gone_silent_while_the_team_works_on() {
    let team = |pause: f64| {
        let regular = (1..=20).flat_map(|id| {
            turn(id, "a", ("go", "done"), (id as f64 * pause, id as f64 * pause + 1.0))
        });
        Vec::from_iter(regular.chain(turn(
            99,
            "b",
            ("go", "done"),
            (20.0 * pause + 7200.0, 20.0 * pause + 7201.0),
        )))
    };
    assert_eq!(rules(&team(60.0)), [Rule::BotSilent]);
    assert_eq!(rules(&team(3000.0)), []);
}

#[test]
fn a_tree_over_its_budget() {
    let waste = |tokens, usd| {
        let stitched =
            Stitched::new(Rules::new(Vec::new(), Prices::default(), Budget { tokens, usd }));
        stitched.add(&caller([chat(2).tokens(90, 10).with("llm.cost.total", 1.5)]));
        findings(&stitched, DAY)
            .pop()
            .map(|finding| (finding.rule, finding.wasted_tokens, finding.wasted_usd))
    };
    assert_eq!(waste(Some(60), None), Some((Rule::OverBudget, Some(40), None)));
    assert_eq!(waste(None, Some(1.0)), Some((Rule::OverBudget, None, Some(0.5))));
    assert_eq!(waste(Some(100), Some(1.5)), None);
}
