//! Who a turn belongs to, and what another bot can do to it.

use super::*;
use crate::TurnStatus;

fn verified(spans: Vec<Made>) -> Vec<Made> {
    spans.into_iter().map(Made::verified).collect()
}

#[test]
fn a_bot_cannot_take_an_id_that_a_verified_bot_used_first() {
    let honest = verified(turn(1, "planner", ("Go.", "Done."), (5.0, 6.0)));
    let forged = verified(turn(1, "intruder", ("Mine.", "Mine."), (0.0, 1.0)));
    let found = trees(&[honest.clone(), forged].concat());
    assert_eq!(teams(&found), ["intruder", "planner"]);
    assert_ne!(found[0].summary.tree_id, SpanId(1));
    assert_eq!(found[1], trees(&honest)[0]);
}

#[test]
fn an_open_turn_is_interrupted_once_its_bot_runs_as_another_process() {
    let in_process = |spans: Vec<Made>, instance| {
        Vec::from_iter(
            verified(spans).into_iter().map(|it| it.with(|head| head.instance = Some(instance))),
        )
    };
    let mut open = in_process(turn(1, "planner", ("Go.", ""), (0.0, 1.0)), 1);
    open[0].0.head.end_time = None;
    for (instance, expected) in [(1, TurnStatus::Incomplete), (2, TurnStatus::Interrupted)] {
        let later = in_process(turn(2, "planner", ("Again.", "Done."), (60.0, 61.0)), instance);
        assert_eq!(trees(&[open.clone(), later].concat())[0].summary.status, expected);
    }
}

#[test]
fn a_bot_cannot_give_the_reply_of_anothers_request() {
    let server = span(Kind::Other, 1, "POST /run").of("planner").verified().during(0.0, 9.0);
    let mut spans = vec![server.clone()];
    for (id, bot, reply, end) in
        [(2, "planner", "The true one.", 2.0), (3, "intruder", "Mine.", 8.0)]
    {
        let own = span(Kind::Agent, id, bot).under(&server).of(bot).verified().saying("Go.", reply);
        spans.extend([chat(id + 10).under(&own), own.during(id as f64 / 10.0, end)]);
    }
    let found = trees(&spans);
    assert_eq!(found[0].summary.reply.as_ref().unwrap().text, "The true one.");
    assert_eq!(handoffs(&found), ["? → intruder context"]);
}

#[test]
fn a_bot_cannot_claim_a_task_that_another_filed() {
    let filing = |id, bot, at: f64| {
        let mut spans = verified(turn(id, bot, ("Go.", "Filed."), (at, at + 1.0)));
        let arguments = serde_json::json!({"assignee": "worker", "title": "Sweep"});
        let call = tool(id + 1, "kanban_create", arguments, r#"{"task_id": "t_1"}"#);
        spans.push(call.under(&spans[0]).during(at, at + 0.1));
        spans
    };
    let work = verified(turn(5, "worker", ("work kanban task t_1", "Swept."), (100.0, 101.0)));
    let found = trees(&[filing(1, "planner", 1.0), work, filing(3, "intruder", 99.0)].concat());
    assert_eq!(teams(&found), ["planner worker", "intruder"]);
}
