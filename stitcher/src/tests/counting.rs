//! Each model call counts once.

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
