//! Lists that stop early give what they would if they read everything.

use serde_json::json;
use swarm_query::{HandoffFilter, HandoffOrder, TreeFilter};
use swarm_simulator::handmade::{agent, handoff};

use super::*;

const REQUESTS: u64 = 1500;

/// A request each minute, with one handoff. The first lasts throughout, and makes its handoff last.
fn long_history() -> Stitched {
    let request = |number: u64| {
        let (id, start) = (2 * number, 60.0 * number as f64);
        let end = if number == 1 { 60.0 * (REQUESTS + 1) as f64 } else { start + 9.0 };
        let message = if number % 500 == 2 { "A rare request." } else { "A request." };
        let root = agent(id, message, "Done.").in_trace(id.into()).during(start, end);
        let call = handoff(id + 1, "other", "Help.", &json!({"reply": "Yes."}));
        [call.under(&root).during(end - 2.0, end - 1.0), root]
    };
    Stitched::of(&Vec::from_iter((1..=REQUESTS).flat_map(request)))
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
