//! Linking by content, judged on real bots: their tokens are the truth, and are hidden from it.

use std::collections::HashMap;
use std::thread;

use prost::Message;
use regex::{Captures, Regex};
use serde_json::Value;
use swarm_simulator::handmade::{Span, request, span};

use super::harness::Deployment;
use crate::support::{Store, wait_until};

const PEOPLE: usize = 4;
const ROUNDS: usize = 3;
const HANDOFFS: &str = "SELECT call_span_id, to_turn_id, link FROM handoffs";

/// Each round is four handoffs, three of them in words that others use at the same time.
fn converse(deployment: &Deployment, person: usize) {
    for round in 0..ROUNDS {
        deployment.chat("researcher", "Ask reviewer: Any update?");
        deployment.chat("reviewer", &format!("Ask researcher: Look up item {person}/{round}."));
        let callback = format!("Ask reviewer: Ask researcher: Is part {} done?", person % 2);
        deployment.chat("researcher", &callback);
        deployment.chat(
            "reviewer",
            &["Any update?".into(), format!("Note {person}.{round}")][person % 2],
        );
    }
}

/// A row of `spans` as it would be sent again, with each token turned into a plain session id.
fn without_tokens(row: &Value, token: &Regex) -> Span {
    let text = |column: &str| {
        let hide = |found: &Captures<'_>| format!("s-{}", &found[1]);
        token.replace_all(row[column].as_str().unwrap_or_default(), hide).into_owned()
    };
    let attributes: HashMap<String, Value> = serde_json::from_str(&text("attributes")).unwrap();
    let mut span = attributes
        .into_iter()
        .fold(span(1, &text("name")).of(&text("bot")), |span, (key, value)| span.with(&key, value));
    let otlp = &mut span.otlp;
    [otlp.trace_id, otlp.span_id, otlp.parent_span_id] =
        ["trace_id", "span_id", "parent_span_id"].map(|id| hex::decode(text(id)).unwrap());
    [otlp.start_time_unix_nano, otlp.end_time_unix_nano] =
        ["began", "ended"].map(|time| row[time].as_u64().unwrap_or(0));
    span
}

#[test]
#[ignore = "needs Docker"]
fn under_concurrent_load_on_real_bots_content_makes_no_wrong_link() {
    let deployment = Deployment::on_docker("");
    deployment.run("up");
    thread::scope(|scope| {
        (0..PEOPLE).for_each(|person| {
            _ = scope.spawn({
                let deployment = &deployment;
                move || converse(deployment, person)
            })
        })
    });
    let handoffs = 4 * PEOPLE * ROUNDS;
    let truth = || {
        deployment
            .sql(&format!("{HANDOFFS} WHERE link = 'token' AND outcome = 'answered'"))
            .as_array()
            .unwrap()
            .clone()
    };
    wait_until("every handoff has arrived", || {
        truth().len() == handoffs
            && deployment.sql("SELECT * FROM activity") == Value::Array(Vec::new())
    });

    let rows = deployment
        .sql("SELECT *, start_time::bigint AS began, end_time::bigint AS ended FROM spans");
    let token = Regex::new(r"ho\.[\w-]+\.\w+\.\w+\.(\w{8})").unwrap();
    let spans =
        Vec::from_iter(rows.as_array().unwrap().iter().map(|row| without_tokens(row, &token)));
    let store = Store::new();
    store.import(&store.file("spans.pb", request(&spans).encode_to_vec()));

    let true_turns: HashMap<_, _> = truth()
        .into_iter()
        .map(|row| (row["call_span_id"].clone(), row["to_turn_id"].clone()))
        .collect();
    let links = store.sql(&format!("{HANDOFFS} WHERE to_turn_id IS NOT NULL"));
    println!("{} of {handoffs} handoffs were linked", links.len());
    // How many depends on how busy the machine is.
    assert!(!links.is_empty());
    for link in &links {
        assert_eq!(
            (&link["link"], &link["to_turn_id"]),
            (&"content".into(), &true_turns[&link["call_span_id"]])
        );
    }
}
