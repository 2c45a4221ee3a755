//! Handoffs through tools that nobody named.

use serde_json::json;

use super::*;
use crate::Outcome;

const ASKED: &str = "Check the spring catalogue for prices that changed since March.";
const ANSWERED: &str = "Three prices changed, all of them in the garden section.";

/// A planner that calls a tool, and a checker that hears something meanwhile.
fn asking(arguments: Value, result: &str, heard: &str) -> Vec<Made> {
    let planner = turn(1, "planner", ("Is the catalogue ready?", "Nearly."), (0.0, 5.0));
    let call = tool(2, "consult", arguments, result).under(&planner[0]).during(1.0, 4.01);
    [planner, vec![call], turn(3, "checker", (heard, ANSWERED), (1.05, 4.0))].concat()
}

/// A planner that files numbered jobs with a tool, and a worker that takes some of them up later.
fn filing(tool_name: &str, jobs: u64, is_taken_up: fn(u64) -> bool) -> Vec<Made> {
    let job = |number: u64| {
        let (id, start) = (10 * number, 20.0 * number as f64);
        let message = format!("Resize the pictures of shelf {number} for the web shop");
        let mut spans = turn(id, "planner", ("Go on.", "Filed."), (start, start + 1.0));
        let call = tool(id + 1, tool_name, json!({ "payload": message }), "ok").under(&spans[0]);
        spans.push(call.during(start + 0.5, start + 0.51));
        if is_taken_up(number) {
            spans.extend(turn(id + 2, "worker", (&message, "Done."), (start + 2.0, start + 4.0)));
        }
        spans
    };
    (1..=jobs).flat_map(job).collect()
}

#[test]
fn a_message_is_found_anywhere_in_the_arguments_and_inside_any_template() {
    let nested = json!({"url": "http://checker/run", "body": json!({"input": [{"text": ASKED}]}).to_string()});
    let wrapped = format!(
        "{}\n<task>{ASKED}</task>\nAnswer briefly.",
        "You are a careful checker. ".repeat(400)
    );
    for (arguments, heard) in [(json!({ "q": ASKED }), ASKED), (nested, &wrapped)] {
        let found = trees(&asking(arguments, ANSWERED, heard));
        assert_eq!(teams(&found), ["planner checker"]);
        assert_eq!(handoffs(&found), ["consult → checker content"]);
        assert_eq!(found[0].handoffs[0].call.message.as_ref().unwrap().text, ASKED);
    }
}

#[test]
fn a_routines_run_is_not_caused_by_the_call_that_scheduled_it() {
    let mut spans = asking(json!({ "prompt": ASKED }), ANSWERED, ASKED);
    let run = spans.iter_mut().find(|it| it.0.head.name == "checker").unwrap();
    run.0.body.attributes.insert("swarm.routine".into(), "Price check".into());
    assert_eq!(teams(&trees(&spans)), ["planner", "checker"]);
}

#[test]
fn the_reply_alone_links_a_call_that_sent_only_an_id() {
    let result = json!({ "answer": ANSWERED }).to_string();
    let found = trees(&asking(json!({"ticket": 7}), &result, ASKED));
    assert_eq!(handoffs(&found), ["consult → checker content"]);
}

#[test]
fn long_messages_with_one_opening_are_told_apart_by_their_ends() {
    let message = |ending: &str| "Follow the house rules in every detail. ".repeat(200) + ending;
    let planner = turn(1, "planner", ("Go.", "Sent."), (0.0, 1.0));
    let mut spans = planner.clone();
    for (id, ending, heard_at) in [(2, "Now do the lamps.", 3.0), (3, "Now do the rugs.", 2.0)] {
        let call = tool(id, "submit", json!({ "job": message(ending) }), "ok");
        spans.push(call.under(&planner[0]).during(0.5, 0.51));
        spans.extend(turn(10 * id, "worker", (&message(ending), "Done."), (heard_at, 5.0)));
    }
    let found = trees(&spans);
    let links = found[0].handoffs.iter().map(|it| (it.call.call_span_id.0, it.to_turn_id));
    assert_eq!(Vec::from_iter(links), [(2, Some(SpanId(20))), (3, Some(SpanId(30)))]);
}

#[test]
fn a_log_line_with_the_same_words_is_no_handoff() {
    let mut spans = asking(json!({ "q": ASKED }), ANSWERED, ASKED);
    spans.push(tool(4, "jot", json!({ "line": ASKED }), "ok").under(&spans[0]).during(0.9, 0.91));
    assert_eq!(handoffs(&trees(&spans)), ["consult → checker content"]);
}

#[test]
fn a_tool_that_turns_seldom_follow_passes_no_work() {
    assert_eq!(handoffs(&trees(&filing("push", 6, |number| number == 3))), [""; 0]);
}

#[test]
fn a_job_that_nobody_took_up_is_still_a_handoff_and_makes_the_totals_a_lower_bound() {
    let found = trees(&filing("push", 6, |number| number != 3));
    assert_eq!(found.len(), 6);
    assert_eq!(handoffs(&found[1..3]), ["push → worker content", "push → ? none"]);
    assert_eq!(found[2].handoffs[0].call.outcome, Outcome::Sent);
    let unseen = Vec::from_iter(found.iter().map(|tree| tree.summary.totals.calls_without_usage));
    assert_eq!(unseen, [0, 0, 1, 0, 0, 0]);
}

#[test]
fn a_route_can_be_pinned_or_forbidden() {
    let with = |route: &str| Rules::default().with_routes(vec![route.parse().unwrap()]);
    let through_a_file = filing("write_file", 1, |_| true);
    assert_eq!(teams(&trees(&through_a_file)), ["planner", "worker"]);
    assert_eq!(
        teams(&trees_by(&with("planner:write_file:*"), &through_a_file)),
        ["planner worker"]
    );
    let consulting = asking(json!({ "q": ASKED }), ANSWERED, ASKED);
    assert_eq!(teams(&trees_by(&with("!*:consult:checker"), &consulting)), ["planner", "checker"]);
}

#[test]
fn two_turns_that_fit_equally_well_are_both_left_alone() {
    let mut spans = asking(json!({ "q": ASKED }), ANSWERED, ASKED);
    spans.extend(turn(5, "checker", (ASKED, ANSWERED), (1.06, 4.0)));
    let found = trees(&spans);
    assert_eq!(teams(&found), ["planner", "checker", "checker"]);
    assert_eq!(handoffs(&found), ["consult → ? ambiguous"]);
}

#[test]
fn a_clients_span_for_a_remote_agent_gives_way_to_that_agents_own_turn() {
    let mut spans =
        asking(json!({ "request": ASKED }), &json!({ "result": ANSWERED }).to_string(), ASKED);
    let stand_in = span(Kind::Agent, 4, "checker").under(&spans[2]).named("checker");
    spans.push(stand_in.during(1.01, 4.2));
    spans[2] = spans[2].clone().during(1.0, 4.21);
    let found = trees(&spans);
    assert_eq!(teams(&found), ["planner checker"]);
    assert_eq!(found[0].handoffs[0].to_turn_id, Some(SpanId(3)));
    assert_eq!(found[0].summary.totals.spans, spans.len() as i64);
}

#[test]
fn a_later_turn_that_quotes_the_call_does_not_put_it_in_doubt() {
    let mut spans = asking(json!({ "q": ASKED }), ANSWERED, ASKED);
    spans[2] = spans[2].clone().during(1.0, 4.5);
    let history = format!(
        "Here is what the others did, so that you can write it all up for the shop. They asked: {ASKED} And then: {ANSWERED}"
    );
    spans.extend(turn(5, "writer", (&history, "Written."), (6.0, 7.0)));
    assert_eq!(teams(&trees(&spans)), ["planner checker", "writer"]);
}

#[test]
fn a_worker_that_stops_keeps_its_links_and_leaves_the_later_jobs_unanswered() {
    let found = handoffs(&trees(&filing("push", 8, |number| number <= 3)));
    assert_eq!(found, [["push → worker content"; 3].as_slice(), &["push → ? none"; 5]].concat());
}

#[test]
fn two_bots_that_a_person_asks_one_question_are_not_linked() {
    for (heard_at, expected) in [(2.0, &["alpha beta"][..]), (60.0, &["alpha", "beta"])] {
        let mut spans = turn(1, "alpha", (ASKED, "Yes."), (0.0, 1.0));
        spans
            .push(tool(2, "screen", json!({ "q": ASKED }), "ok").under(&spans[0]).during(0.5, 0.6));
        spans.extend(turn(3, "beta", (ASKED, ANSWERED), (heard_at, heard_at + 1.0)));
        assert_eq!(teams(&trees(&spans)), expected);
    }
}

#[test]
fn a_long_message_that_one_side_cut_with_no_mark_is_still_linked() {
    let whole = ASKED.repeat(6);
    for (sent, heard) in [(&whole[..], &whole[..200]), (&whole[..200], &whole[..])] {
        let mut spans = asking(json!({}), "", heard);
        let arguments = json!({"teammate": "checker", "message": sent});
        let call =
            tool(2, "message_teammate", arguments, &json!({ "reply": ANSWERED }).to_string());
        spans[2] = call.under(&spans[0]).during(1.0, 4.01);
        assert_eq!(handoffs(&trees(&spans)), ["message_teammate → checker content"]);
    }
}

#[test]
fn a_persons_next_message_in_the_session_is_no_handoff() {
    let in_session = |spans: Vec<Made>, session: &str| {
        let set = |made: Made| made.with(|head| head.session_id = Some(session.into()));
        Vec::from_iter(spans.into_iter().map(set))
    };
    let first = in_session(turn(1, "helper", ("Hello.", "Hello."), (0.0, 5.0)), "alice");
    let offer = tool(2, "suggest", json!({ "question": ASKED }), "shown").under(&first[0]);
    for (session, expected) in [("alice", 2), ("job-7", 1)] {
        let next = in_session(turn(3, "helper", (ASKED, ANSWERED), (40.0, 45.0)), session);
        assert_eq!(trees(&[first.clone(), vec![offer.clone()], next].concat()).len(), expected);
    }
}

#[test]
fn a_call_that_failed_reaches_only_a_turn_that_had_begun() {
    for tool_name in ["consult", "message_teammate"] {
        for (begins, expected) in [(1.2, 1), (120.0, 2)] {
            let planner = turn(1, "planner", ("Go.", "It broke."), (0.0, 32.0));
            let call = tool(2, tool_name, json!({"teammate": "checker", "message": ASKED}), "");
            let call = call.under(&planner[0]).during(1.0, 31.0).failed();
            let checker = turn(3, "checker", (ASKED, ANSWERED), (begins, begins + 60.0));
            let found = trees(&[planner, vec![call], checker].concat());
            assert_eq!(found.len(), expected, "{tool_name}, {begins}");
        }
    }
}

#[test]
fn equal_jobs_in_a_queue_that_is_behind_are_not_given_each_others_turns() {
    let jobs = |wait: f64, lost: Option<u64>| {
        let job = |number: u64| {
            let (id, start) = (10 * number, 120.0 * number as f64 - 100.0);
            let planner = turn(id, "planner", ("Go on.", "Filed."), (start, start + 1.0));
            let call = tool(id + 1, "enqueue", json!({ "job": ASKED }), "ok").under(&planner[0]);
            let worker =
                turn(id + 2, "worker", (ASKED, "Done."), (start + wait, start + wait + 9.0));
            let worker = if lost == Some(number) { Vec::new() } else { worker };
            [planner, vec![call.during(start, start + 0.01)], worker].concat()
        };
        trees(&Vec::from_iter((1..=6).flat_map(job))).len()
    };
    assert_eq!([jobs(10.0, None), jobs(0.3, Some(2)), jobs(130.0, None)], [6, 6, 12]);
}

#[test]
fn a_turn_that_reads_a_transcript_was_not_handed_the_calls_in_it() {
    let mut spans = turn(1, "support", ("Is the catalogue ready?", ANSWERED), (0.0, 5.0));
    spans.push(tool(2, "send_email", json!({ "body": ASKED }), "sent").under(&spans[0]));
    for (heard, teams_seen) in [
        (format!("Grade this. Tool: {ASKED} Reply: {ANSWERED}"), vec!["support", "judge"]),
        (format!("New mail: {ASKED}"), vec!["support judge"]),
    ] {
        let later = turn(3, "judge", (&heard, "5"), (60.0, 62.0));
        assert_eq!(teams(&trees(&[spans.clone(), later].concat())), teams_seen);
    }
}
