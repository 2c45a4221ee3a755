//! Regressions that a comparison must not explain away.

use serde_json::Value;
use swarm_simulator::handmade::{Span, agent};

use super::{import, instructed, json_of};
use crate::support::Store;

/// A request that begins `number` minutes in, as its model call and its turn.
fn request(number: u64, prompt: &str, tokens: i64) -> [Span; 2] {
    let (id, start) = (10 * (number + 1), 60.0 * number as f64);
    let root = agent(id, "Report.", "Noted.").in_trace(id.into()).during(start, start + 2.0);
    [instructed(id + 1, prompt).tokens(tokens, 0).under(&root).during(start, start + 1.0), root]
}

fn compared(requests: impl Iterator<Item = [Span; 2]>) -> (Store, Value) {
    let store = Store::new();
    import(&store, &Vec::from_iter(requests.flatten()));
    let comparison = json_of(&store, &["compare", "--bot", "solo"]);
    (store, comparison)
}

fn row<'c>(comparison: &'c Value, measure: &str) -> &'c Value {
    let mut rows = comparison["differences"].as_array().unwrap().iter();
    rows.find(|row| row["measure"].as_str().unwrap().starts_with(measure)).unwrap()
}

#[test]
fn a_change_is_compared_only_with_the_time_since_the_one_before() {
    let (store, comparison) = compared((0..160).map(|number| match number {
        ..100 => request(number, "Say all.", 10_000),
        100..130 => request(number, "Be brief.", 100),
        _ => request(number, "Be kind.", 1000),
    }));
    assert_eq!(comparison["before"]["requests"], 30);
    assert_eq!(row(&comparison, "tokens")["judgement"], "worse");
    let in_sql = "SELECT judgement FROM comparisons WHERE bot = 'solo' AND measure LIKE 'tokens%'";
    assert_eq!(store.value(in_sql), "worse");
}

#[test]
fn a_few_huge_requests_are_no_chance_although_most_got_cheaper() {
    for one_in in [5, 10] {
        let (_, comparison) = compared((0..400).map(|number| match number {
            ..200 => request(number, "Be brief.", 1000),
            _ => request(number, "Be kind.", if number % one_in == 0 { 100_000 } else { 900 }),
        }));
        assert_eq!(row(&comparison, "tokens")["judgement"], "worse");
    }
}

#[test]
fn requests_that_hang_are_counted() {
    let (store, of_bot) = compared((0..120).map(|number| {
        let [call, root] = request(number, if number < 60 { "Be brief." } else { "Wait." }, 10);
        let hangs = number >= 60 && number % 2 == 0;
        [call, if hangs { root.open_since(60.0 * number as f64) } else { root }]
    }));
    for comparison in [of_bot, json_of(&store, &["compare"])] {
        let hung = row(&comparison, "open_too_long");
        assert_eq!((&hung["after"], &hung["judgement"]), (&0.5.into(), &"worse".into()));
        assert_eq!(row(&comparison, "median duration")["judgement"], "same");
    }
}
