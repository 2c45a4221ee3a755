//! A real Phoenix, read back through its API. It is slow to start, so one test does it all.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, fs};

use axum::Router;
use axum::routing::post;
use bytes::Bytes;
use serde_json::{Value, json};
use swarm_simulator::handmade::{agent, span};

use super::real_phoenix::{PHOENIX, Phoenix, count_in, run_again_isolated, spans_of};
use super::stand_in::serve;
use super::{import, recording, status};
use crate::support::{PROTOBUF, Store, wait_until};

#[test]
#[ignore = "needs the corpus, Phoenix, root, unshare and ip"]
fn phoenix_holds_each_recording_whole_and_once() {
    if env::var_os("SWARM_TEST_ISOLATED").is_none() {
        return run_again_isolated("SWARM_TEST_ISOLATED", "1");
    }
    let _phoenix = gets_again_what_it_lost_in_a_restart(catches_up_after_being_away());
    survives_a_kill_between_a_send_and_its_answer();
    let recordings = [
        recording("0.20.0", "gen_ai/chain"),
        recording("0.20.0", "full/callback"),
        recording("0.19.0", "openinference/chain"),
        recording("0.19.0", "gen_ai/callback"),
    ];
    for (number, recording) in recordings.iter().enumerate() {
        let project = format!("recording-{number}");
        let store = store_of(recording, &project, PHOENIX);
        store.run(&["export", "phoenix"]);
        assert_holds(&project, &store, recording);
    }
}

fn store_of(recording: &Path, project: &str, endpoint: &str) -> Store {
    let store = Store::new().with("PHOENIX_PROJECT_NAME", project);
    store.import(recording);
    store.with("SWARM_PHOENIX_COLLECTOR_ENDPOINT", endpoint).with("SWARM_EXPORT_HOLD", "0s")
}

fn catches_up_after_being_away() -> Phoenix {
    let storm = recording("0.20.0", "gen_ai/storm");
    let store = store_of(&storm, "away", PHOENIX);
    let _collector = store.collect();
    wait_until("the export fails", || status(&store)["last_error"].is_string());
    let phoenix = Phoenix::start();
    assert_holds("away", &store, &storm);
    phoenix
}

fn gets_again_what_it_lost_in_a_restart(phoenix: Phoenix) -> Phoenix {
    const SPANS: usize = 1200;
    let turn = agent(1, "Go.", "Done.");
    let steps = (2..=SPANS as u64).map(|id| span(id, "step").under(&turn));
    let store = Store::new().with("PHOENIX_PROJECT", "restarted");
    import(&store, &Vec::from_iter(steps.chain([turn.clone()])));
    let flags = ["--phoenix-endpoint", PHOENIX, "--export-quiet", "0s"];
    let collector = store.collect_with(&flags);
    wait_until("Phoenix has taken all", || status(&store)["spans_sent"] == SPANS);
    let phoenix = phoenix.restart();
    eprintln!("Phoenix kept {} of {SPANS} spans", count_in("restarted"));
    wait_until("Phoenix has stored all", || count_in("restarted") == SPANS);
    collector.stop();

    let again = store.run(&["export", "phoenix", "--again", "--json", "--phoenix-project", "new"]);
    let again: Value = serde_json::from_str(&again).unwrap();
    assert_eq!([&again["trees"], &again["spans"], &again["spans_known"]], [0, 0, SPANS]);
    phoenix
}

fn survives_a_kill_between_a_send_and_its_answer() {
    let forwarded = Arc::new(AtomicUsize::new(0));
    let count = forwarded.clone();
    let (relay, _runtime) = serve(Router::new().fallback(post(|body: Bytes| async move {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let request = client.post(format!("{PHOENIX}/v1/traces")).header("content-type", PROTOBUF);
        let status = request.body(body).send().await.unwrap().status();
        if count.fetch_add(1, Ordering::SeqCst) == 0 {
            std::future::pending::<()>().await;
        }
        status
    })));
    let storm = recording("0.19.0", "openinference/storm");
    let store = store_of(&storm, "killed", &relay);
    let collector = store.collect();
    wait_until("Phoenix has a batch", || forwarded.load(Ordering::SeqCst) > 0);
    drop(collector);
    assert_eq!(status(&store)["spans_sent"], 0);
    let _collector = store.collect();
    assert_holds("killed", &store, &storm);
}

/// Compares a project with the recording's own account of what happened.
fn assert_holds(project: &str, store: &Store, recording: &Path) {
    wait_until("all is sent", || status(store)["backlog"] == 0);
    let sent = status(store)["spans_sent"].as_u64().unwrap() as usize;
    wait_until("Phoenix has stored it", || count_in(project) >= sent);
    let spans = spans_of(project);
    let truth: Value =
        serde_json::from_slice(&fs::read(recording.join("truth.json")).unwrap()).unwrap();
    let by_id: HashMap<_, _> =
        spans.iter().map(|span| (&span["context"]["span_id"], span)).collect();
    let parent = |span: &Value| by_id[&span["parent_id"]];
    let original =
        |id: &Value| spans.iter().find(|it| it["attributes"]["swarm.span_id"] == *id).unwrap();
    let of_kind = |kind: &'static str| spans.iter().filter(move |span| span["span_kind"] == kind);

    let (roots, children): (Vec<_>, Vec<_>) =
        spans.iter().partition(|it| it["parent_id"].is_null());
    assert_eq!(spans.len(), sent);
    assert_eq!(store.value("SELECT count(*) FROM trees"), roots.len());
    assert!(
        children.iter().all(|it| parent(it)["context"]["trace_id"] == it["context"]["trace_id"])
    );

    let mut turns = HashMap::new();
    for turn in truth["turns"].as_array().unwrap().iter().filter(|turn| turn["traced"] == true) {
        let call = original(&turn["llm_span_ids"][0]);
        let (span, message) = (parent(call), turn["message"].as_str().unwrap().trim());
        assert_eq!((&span["name"], &span["span_kind"]), (&turn["bot"], &"AGENT".into()));
        assert_eq!(span["attributes"]["input.value"], message);
        let said = call["attributes"].as_object().unwrap().iter();
        let mut said = said.filter(|(key, _)| key.starts_with("llm.input_messages."));
        assert!(said.any(|(_, text)| text.as_str().is_some_and(|text| text.trim() == message)));
        turns.insert(&turn["turn_id"], span);
    }
    assert_eq!(of_kind("AGENT").count(), turns.len());
    for handoff in truth["handoffs"].as_array().unwrap().iter().filter(|it| it["to_traced"] == true)
    {
        let call = original(&handoff["tool_span_id"]);
        assert_eq!(call["span_kind"], "TOOL");
        assert_eq!(parent(turns[&handoff["to_turn_id"]]), call);
        assert_eq!(parent(call), turns[&handoff["from_turn_id"]]);
    }

    assert_eq!(store.value("SELECT count(*) FROM llm_calls"), of_kind("LLM").count());
    let answered = of_kind("LLM")
        .filter(|call| call["attributes"]["llm.output_messages.0.message.role"] == "assistant");
    let query = r#"SELECT count(*) FROM spans WHERE kind = 'llm' AND output LIKE '%"type"%'"#;
    assert_eq!(store.value(query), answered.count());
    for (theirs, ours) in [("prompt", "input_tokens"), ("completion", "output_tokens")] {
        let key = format!("llm.token_count.{theirs}");
        let counts = Vec::from_iter(spans.iter().filter_map(|it| it["attributes"][&key].as_i64()));
        let total = json!(counts.iter().copied().reduce(|sum, count| sum + count));
        assert_eq!(store.value(&format!("SELECT sum({ours}) FROM llm_calls")), total);
        // Hermes loses the usage of some calls.
        if truth["model_served"]["calls"] == counts.len() {
            assert_eq!(truth["model_served"][format!("{theirs}_tokens")], total);
        }
    }
}
