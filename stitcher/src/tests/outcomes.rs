//! How a turn ended, and what went wrong in it.

use serde_json::json;

use super::*;
use crate::TurnStatus;

#[test]
fn of_two_model_calls_side_by_side_only_a_retry_makes_up_for_a_failure() {
    let request = span(Kind::Other, 1, "POST /chat").during(0.0, 10.0);
    let long = chat(2).under(&request).saying("Book it.", "Booked.").during(1.0, 9.0);
    let short = |prompt| chat(3).under(&request).saying(prompt, "Safe.").during(1.01, 2.0);
    for (first, second, status, reply) in [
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
