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
