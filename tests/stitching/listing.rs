//! Lists that stop early, or are read in parts, give what one pass over everything would.

use serde_json::json;
use swarm_query::problems::{ProblemFilter, ProblemGroup};
use swarm_query::{HandoffFilter, HandoffOrder, Order, TreeFilter};
use swarm_simulator::handmade::{agent, handoff, span, tool};

use super::*;

const REQUESTS: u64 = 1500;
/// Span ids: a request's number is added to the first two.
const EARLY_ERRORS: u64 = 10_000;
const LATE_ERRORS: u64 = 20_000;
const PLUMBING: u64 = 30_000;

/// A request each minute, with one handoff and two errors. The first lasts throughout, and has its
/// handoff and its second error last. A trace of plumbing follows them.
fn long_history() -> Stitched {
    let request = |number: u64| {
        let (id, start) = (2 * number, 60.0 * number as f64);
        let end = if number == 1 { 60.0 * (REQUESTS + 1) as f64 } else { start + 9.0 };
        let message = if number % 500 == 2 { "A rare request." } else { "A request." };
        let root = agent(id, message, "Done.").in_trace(id.into()).during(start, end);
        let call = handoff(id + 1, "other", "Help.", &json!({"reply": "Yes."}));
        let error = |first_id: u64, time| {
            let grep = tool(first_id + number, "grep", &json!({}), &json!({})).failed("no file");
            grep.under(&root).during(time, time + 1.0)
        };
        let (early, late) = (error(EARLY_ERRORS, start + 1.0), error(LATE_ERRORS, end - 4.0));
        [early, late, call.under(&root).during(end - 2.0, end - 1.0), root]
    };
    let plumbing = span(PLUMBING, "GET /health").in_trace(PLUMBING.into()).during(1e6, 1e6 + 1.0);
    Stitched::of(&Vec::from_iter((1..=REQUESTS).flat_map(request).chain([plumbing])))
}

#[test]
fn handoffs_and_searches_reach_as_far_back_as_they_must() {
    let history = long_history();
    let reader = &history.reader;
    for (order, expected) in [(HandoffOrder::Newest, [1, REQUESTS]), (HandoffOrder::Oldest, [2, 3])]
    {
        let filter = HandoffFilter {
            period: 0..LATEST,
            from_bot: None,
            to_bot: None,
            failed: false,
            order,
            limit: 2,
        };
        let listed = reader.handoffs(&filter).unwrap();
        assert_eq!(Vec::from_iter(listed.iter().map(|it| it.tree_id.0 / 2)), expected);
    }
    for (text, expected) in [("request", [1500, 1499, 1498]), ("rare", [1002, 502, 2])] {
        let filter = TreeFilter { search: Some(text.into()), limit: 3, ..TreeFilter::default() };
        let listed = reader.trees(&filter, LATEST).unwrap();
        assert_eq!(Vec::from_iter(listed.iter().map(|it| it.tree_id.0 / 2)), expected);
    }
}

#[test]
fn sums_and_examples_take_in_every_shelf() {
    let history = long_history();
    let routes = history.reader.routes(0..LATEST).unwrap();
    assert_eq!(Vec::from_iter(routes.iter().map(|route| route.handoffs as u64)), [REQUESTS]);

    let problems = history.reader.problems(&ProblemFilter::default(), LATEST).unwrap();
    let of_grep = |it: &&ProblemGroup| it.signature.rule == "tool_error";
    let problem = problems.iter().find(of_grep).unwrap();
    assert_eq!((problem.count as u64, problem.trees), (2 * REQUESTS, Some(REQUESTS as i64)));
    let examples = Vec::from_iter(problem.examples.iter().map(|it| it.span_id.0));
    assert_eq!(examples, [1, REQUESTS, REQUESTS - 1].map(|number| LATE_ERRORS + number));
}

#[test]
fn of_equal_trees_the_newest_comes_first_and_plumbing_last() {
    let history = long_history();
    let numbers = |filter: TreeFilter| {
        let listed = history.reader.trees(&filter, LATEST).unwrap();
        Vec::from_iter(listed.iter().map(|it| it.tree_id.0 / 2))
    };
    let first_three = |order| TreeFilter { order, limit: 3, ..TreeFilter::default() };
    let rare = |order| TreeFilter { search: Some("rare".into()), ..first_three(order) };
    assert_eq!(numbers(first_three(Order::Duration)), [1, 1500, 1499]);
    assert_eq!(numbers(rare(Order::Duration)), [1002, 502, 2]);
    assert_eq!(numbers(rare(Order::Oldest)), [2, 502, 1002]);

    let every = |order, all| TreeFilter { order, all, limit: 2000, ..TreeFilter::default() };
    assert_eq!(numbers(every(Order::Oldest, false)), Vec::from_iter(1..=REQUESTS));
    let newest_first = (1..=REQUESTS).rev().chain([PLUMBING / 2]);
    assert_eq!(numbers(every(Order::Cost, true)), Vec::from_iter(newest_first));
}
