//! A problem's states, and what they keep from `swarm findings` and the webhook.

use std::fs;
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::{Value, json};
use swarm_simulator::handmade::{Span, agent, handoff, request, span, tool};

use super::{ago, each, import, json_of};
use crate::support::{Store, wait_until};

fn failed_handoff(id: u64, receiver: &str, start: f64) -> Span {
    let error = json!({"error": format!("confidential job {id} was lost")});
    handoff(id, receiver, "hi", &error).in_trace(id.into()).during(start, start + 1.0)
}

fn only_id(store: &Store) -> String {
    store.value("SELECT problem_id FROM problems").as_str().unwrap().to_owned()
}

fn open_findings(store: &Store) -> usize {
    let output = store.command(["findings", "--json"]).output().unwrap();
    let findings: Vec<Value> = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.success(), findings.is_empty());
    findings.len()
}

#[test]
fn an_acknowledged_problem_stays_listed_and_a_muted_one_does_not() {
    let store = Store::new();
    import(&store, &[failed_handoff(1, "bob", 0.0)]);
    let id = only_id(&store);
    assert_eq!(store.value("SELECT problem_id FROM findings"), id);

    store.run(&["problems", &id[..5], "--acknowledge"]);
    import(&store, &[failed_handoff(2, "bob", 100.0)]);
    assert_eq!(each(&json_of(&store, &["problems"]), "state"), ["acknowledged"]);
    assert_eq!(open_findings(&store), 0);
    assert_eq!(store.command(["findings", "--all"]).output().unwrap().status.code(), Some(1));

    store.run(&["problems", &id, "--mute"]);
    assert_eq!(json_of(&store, &["problems"]), json!([]));
    assert_eq!(each(&json_of(&store, &["problems", "--all"]), "state"), ["muted"]);
    store.run(&["problems", &id, "--reopen"]);
    assert_eq!(open_findings(&store), 2);
}

#[test]
fn a_resolved_problem_reopens_when_it_returns() {
    let denial = |id: u64| {
        let denial = span(id, "swarm.denial").with("swarm.denial.host", "paste.example");
        denial.in_trace(id.into()).during(id as f64, id as f64)
    };
    let handoffs = [failed_handoff(1, "bob", 0.0), failed_handoff(2, "bob", 100.0)];
    let slow_one_last = [handoffs[1].clone(), handoffs[0].clone()];
    for [first, second] in [handoffs, slow_one_last, [denial(1), denial(2)]] {
        let store = Store::new();
        import(&store, &[first]);
        store.run(&["problems", &only_id(&store), "--resolve"]);
        assert_eq!((json_of(&store, &["problems"]), open_findings(&store)), (json!([]), 0));
        import(&store, &[second]);
        assert_eq!(each(&json_of(&store, &["problems"]), "state"), ["reopened"]);
        assert_eq!(open_findings(&store), 1);
    }
}

#[test]
fn an_outage_is_ongoing_and_to_acknowledge_it_does_not_cover_the_next() {
    let store = Store::new();
    let collector = store.collect();
    let report = |health: &str| {
        let heartbeat = json!({"bot": "writer", "health": health}).to_string();
        collector.post("/v1/heartbeat", "application/json", heartbeat).send().unwrap();
    };
    report("down");
    assert_eq!(store.value("SELECT trend FROM problems"), "ongoing");
    store.run(&["problems", &only_id(&store), "--acknowledge"]);
    report("down");
    assert_eq!(open_findings(&store), 0);
    report("idle");
    report("down");
    assert_eq!(
        (open_findings(&store), store.value("SELECT state FROM problems")),
        (1, json!("reopened"))
    );
}

#[test]
fn states_hold_no_trace_text_and_are_in_a_backup() {
    let store = Store::new();
    import(&store, &[failed_handoff(1, "bob", 0.0)]);
    let (id, file) = (only_id(&store), store.folder().join("problems.json"));
    assert!(store.fail(&["problems", &id, "nothing", "--mute"]).contains("no problem has the id"));
    assert!(!file.exists());

    store.run(&["problems", &id, "--mute"]);
    let kept = fs::read_to_string(&file).unwrap();
    assert!(["confidential", "bob", "solo"].iter().all(|word| !kept.contains(word)), "{kept}");
    store.run(&["backup", "copy"]);
    assert_eq!(
        each(&json_of(&store, &["problems", "--all", "--data", "copy"]), "state"),
        ["muted"]
    );

    fs::write(&file, r#"{"version": 2}"#).unwrap();
    assert!(store.fail(&["problems"]).contains("a newer swarm wrote it"));
    fs::write(&file, "damaged").unwrap();
    assert_eq!(open_findings(&store), 1);
    assert!(store.folder().join("damaged/problems.json").exists());
}

#[test]
fn an_error_that_passes_through_several_spans_counts_once() {
    let (store, root) = (Store::new(), agent(1, "Read it.", "I could not."));
    let step = span(2, "step").under(&root).failed("disk 3 is full");
    let call = tool(3, "save", &json!({}), &json!("")).under(&step).failed("disk 3 is full");
    import(&store, &[root, step, call]);
    let expected = json!({"rule": "tool_error", "tool_name": "save", "count": 1});
    assert_eq!(store.sql("SELECT rule, tool_name, count FROM problems"), [expected]);
}

#[test]
fn a_receivers_error_is_told_only_by_the_handoffs_finding() {
    let asker = agent(1, "Ask.", "Asked.").during(0.0, 9.0);
    let call = handoff(2, "bob", "Do the job.", &json!({"reply": "Done."}));
    let receiver = agent(3, "Do the job.", "Done.").in_trace(3).of("bob").during(2.0, 7.99);
    let store = Store::new();
    import(&store, &[call.under(&asker).during(1.0, 8.0), asker, receiver.failed("boom")]);
    assert_eq!(each(&json_of(&store, &["problems"]), "rule"), ["handoff_failed"]);
}

#[test]
fn the_webhook_gets_one_post_for_a_problem_and_only_so_many_in_all() {
    let (deliver, delivered) = mpsc::channel();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    listener.set_nonblocking(true).unwrap();
    let hook = axum::routing::post(async move |axum::Json(alert): axum::Json<Value>| {
        deliver.send(alert).unwrap()
    });
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.spawn(async {
        axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), hook).await
    });

    let store = Store::new().with("SWARM_WEBHOOK", url);
    import(&store, &[failed_handoff(1, "known", ago(900.0))]);
    store.run(&["problems", &only_id(&store), "--acknowledge"]);
    let collector = store.collect();
    let alike = (2..22).map(|id| failed_handoff(id, "bob", ago(600.0)));
    let distinct = (100..140).map(|id| failed_handoff(id, &format!("bot{id}"), ago(300.0)));
    collector.send(&request(&Vec::from_iter(alike.chain(distinct))));

    let metrics = || collector.get("/metrics").send().unwrap().text().unwrap();
    wait_until("the rest is held back", || {
        metrics().contains("swarm_webhook_backlog_findings 11\n")
    });
    let posts = Vec::from_iter(delivered.try_iter());
    assert_eq!((posts.len(), &posts[0]["count"]), (30, &json!(20)));
    assert_eq!(posts[0]["finding"]["rule"], "handoff_failed");
    assert_eq!(posts[0]["problem"]["target"], "bob");
}
