//! Trajectories, checked by Harbor and by importing them again.

use std::path::PathBuf;

use serde_json::{Value, json};
use swarm_simulator::handmade::{Span, agent, chat, tool};

use super::{import, recording, team, venv_program};
use crate::support::{Store, corpus, entries, stdout_of};

/// What must survive the trip, without any id.
const SHAPE: [&str; 4] = [
    "SELECT root_bot, message, reply, turns, handoffs, input_tokens, output_tokens FROM trees",
    "SELECT bot, session_id, message, reply, input_tokens, output_tokens FROM turns",
    "SELECT bot, model, provider, input_tokens, output_tokens, cache_read_tokens, reasoning_tokens
     FROM llm_calls",
    "SELECT from_bot, to_bot, h.message, h.reply, outcome, t.message AS received
     FROM handoffs h LEFT JOIN turns t ON t.turn_id = h.to_turn_id",
];

/// Returns the files, having checked that they import as the same trees.
#[track_caller]
fn round_trip(store: &Store) -> Vec<PathBuf> {
    let (folder, again) = (store.folder().with_file_name("atif"), Store::new());
    store.run(&["export", "atif", "--output", folder.to_str().unwrap()]);
    again.import(&folder);
    for query in SHAPE {
        let [mut before, mut after] = [store, &again].map(|store| store.sql(query));
        [&mut before, &mut after]
            .into_iter()
            .for_each(|rows| rows.sort_by_key(ToString::to_string));
        assert_eq!(after, before);
    }
    entries(&folder)
}

#[test]
fn a_tree_imports_again_as_the_same_tree() {
    let (store, mut spans) = (Store::new(), team(60.0));
    spans[3] = spans[3].clone().with("session.id", "team/2");
    import(&store, &spans);
    assert_eq!(round_trip(&store).len(), 1);
}

#[test]
fn a_model_that_its_user_serves_imports_again_with_no_price() {
    let (store, again, turn) = (Store::new(), Store::new(), agent(1, "Go.", "Done."));
    let call = chat(2)
        .with("gen_ai.request.model", "gpt-4o")
        .with("gen_ai.provider.name", "vllm")
        .with("gen_ai.usage.output_tokens", 50)
        .with("gen_ai.usage.reasoning.output_tokens", 20);
    import(&store, &[call.under(&turn), turn]);
    again.import(&round_trip(&store)[0]);
    assert_eq!(again.value("SELECT count(*) FROM llm_calls WHERE cost_usd IS NULL"), 1);
}

#[test]
fn a_turn_that_did_not_succeed_imports_again_with_its_status() {
    let (store, again) = (Store::new(), Store::new());
    let turn = |id: u64| agent(id, "Go.", "Half of it.").in_trace(id.into());
    let stopped = turn(2).failed("killed").with("error.type", "interrupted");
    import(&store, &[turn(1).failed("boom"), stopped, turn(3).open_since(0.0), turn(4)]);
    let folder = store.folder().with_file_name("atif");
    store.run(&["export", "atif", "--output", folder.to_str().unwrap()]);
    again.import(&folder);
    let statuses = "SELECT string_agg(status, ' ' ORDER BY status) FROM turns";
    assert_eq!(again.value(statuses), "error incomplete interrupted ok");
}

#[test]
fn a_tool_is_in_the_step_that_asked_for_it_whatever_its_clock_says() {
    let (store, turn) = (Store::new(), agent(1, "Go.", "Done.").during(0.0, 10.0));
    let asking = |id, call_id: &str, start| {
        let part = json!({"type": "tool_call", "id": call_id, "name": "read", "arguments": {}});
        let answer = json!([{"role": "assistant", "parts": [part]}]).to_string();
        chat(id).with("gen_ai.output.messages", answer).under(&turn).during(start, start + 1.0)
    };
    let answering = |id, name, call_id: &str, start| {
        let call = tool(id, name, &json!({}), &json!("ok")).with("gen_ai.tool.call.id", call_id);
        call.under(&turn).during(start, start + 0.1)
    };
    let spans = [
        asking(2, "a", 1.0),
        answering(3, "early", "a", 0.5),
        asking(4, "b", 3.0),
        answering(5, "late", "b", 5.5),
        asking(6, "a", 5.0),
        answering(7, "reused", "a", 7.0),
        turn.clone(),
    ];
    import(&store, &spans);
    let atif = store.run(&["export", "atif", "--tree", "0000000000000001"]);
    let atif: Value = serde_json::from_str(&atif).unwrap();
    let steps = atif["steps"].as_array().unwrap().iter().filter(|step| step["llm_call_count"] == 1);
    let tools = Vec::from_iter(steps.map(|step| &step["tool_calls"][0]["function_name"]));
    assert_eq!(tools, ["early", "late", "reused"]);
}

#[test]
fn a_tree_too_deep_to_read_back_is_refused() {
    let (store, mut spans) = (Store::new(), Vec::<Span>::new());
    for id in (1..120).step_by(2) {
        let turn = agent(id, "Go.", "Done.");
        let turn = spans.last().map_or(turn.clone(), |call| turn.under(call)).of(&format!("b{id}"));
        spans.extend([turn.clone(), tool(id + 1, "ask", &0.into(), &0.into()).under(&turn)]);
    }
    import(&store, &spans);
    assert!(store.fail(&["export", "atif", "--tree", "0000000000000001"]).contains("50 deep"));
}

#[test]
#[ignore = "needs the corpus and Harbor"]
fn recordings_pass_harbors_validator_and_import_as_the_same_trees() {
    let recordings = [
        recording("0.20.0", "gen_ai/storm"),
        recording("0.20.0", "full/chain"),
        recording("0.20.0", "openinference/fail_down"),
        recording("0.19.0", "openinference/callback"),
    ];
    for recording in recordings {
        let store = Store::new();
        store.import(&recording);
        validate(round_trip(&store));
    }
}

#[test]
#[ignore = "needs the corpus and Harbor"]
fn other_producers_trees_pass_harbors_validator() {
    let store = Store::new();
    store.import(&corpus().join("public"));
    let folder = store.folder().with_file_name("atif");
    store.run(&["export", "atif", "--output", folder.to_str().unwrap()]);
    assert_eq!(store.value("SELECT count(*) FROM trees"), entries(&folder).len());
    validate(entries(&folder));
}

#[track_caller]
fn validate(files: Vec<PathBuf>) {
    let script = "import sys
from harbor.utils.trajectory_validator import TrajectoryValidator
for path in sys.argv[1:]:
    validator = TrajectoryValidator()
    assert validator.validate(path), (path, validator.errors)";
    stdout_of(venv_program("python").args(["-c", script]).args(files).output().unwrap());
}
