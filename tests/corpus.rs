//! Real recordings of Hermes, sent to a running collector.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::support::truth::{Found, Truth};
use crate::support::{Store, corpus, entries};

/// The folder of each OTLP recording.
fn recordings() -> Vec<PathBuf> {
    let is_hermes =
        |source: &PathBuf| source.file_name().unwrap().to_str().unwrap().starts_with("hermes-");
    let sources = entries(&corpus().join("hermes")).into_iter().filter(is_hermes);
    let projections = sources
        .flat_map(|source| ["gen_ai", "openinference", "full"].map(|name| source.join(name)));
    let recordings = Vec::from_iter(
        projections.filter(|folder| folder.is_dir()).flat_map(|folder| entries(&folder)),
    );
    assert!(recordings.len() > 100);
    recordings
}

fn requests(recording: &Path) -> Vec<Vec<u8>> {
    let files = entries(recording)
        .into_iter()
        .filter(|file| file.extension().is_some_and(|end| end == "pb"));
    files.map(|file| fs::read(file).unwrap()).collect()
}

fn differences(recording: &Path, store: &Store) -> Vec<String> {
    let (truth, found) = (Truth::of(recording), Found::in_store(store));
    // Nothing in these spans tells a failed attempt from a turn.
    let differences =
        match recording.ends_with("hermes-0.19.0_relay-0.7.3_stock/gen_ai/model_retry") {
            true => truth.link_differences(&found),
            false => truth.differences(&found),
        };
    differences.iter().map(|difference| format!("{}: {difference}", recording.display())).collect()
}

#[track_caller]
fn assert_none(differences: impl Iterator<Item = String>) {
    let differences = Vec::from_iter(differences);
    assert!(
        differences.is_empty(),
        "{} differences:\n{}",
        differences.len(),
        differences.join("\n")
    );
}

#[test]
#[ignore = "needs the corpus"]
fn each_recording_agrees_with_its_truth() {
    assert_none(recordings().iter().flat_map(|recording| {
        let store = Store::new();
        let collector = store.collect();
        requests(recording).into_iter().for_each(|request| collector.send_bytes(request));
        differences(recording, &store)
    }));
}

#[test]
#[ignore = "needs the corpus"]
fn each_recording_agrees_when_shuffled_repeated_and_split_across_restarts() {
    let mut random = StdRng::seed_from_u64(1);
    assert_none(recordings().iter().flat_map(|recording| {
        let mut requests = [requests(recording), requests(recording)].concat();
        requests.shuffle(&mut random);
        let store = Store::new();
        for (third, requests) in requests.chunks(requests.len().div_ceil(3)).enumerate() {
            let collector = store.collect();
            requests.iter().for_each(|request| collector.send_bytes(request.clone()));
            store.run(&["traces", "--json"]);
            // The others are killed.
            if third == 1 {
                collector.stop();
            }
        }
        differences(recording, &store)
    }));
}

#[test]
#[ignore = "needs the corpus"]
fn projections_of_one_run_combine() {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for recording in recordings() {
        runs.entry(fs::read(recording.join("truth.json")).unwrap()).or_default().push(recording);
    }
    runs.retain(|_, projections| projections.len() > 1);
    assert!(runs.len() > 30);
    let mut random = StdRng::seed_from_u64(2);
    assert_none(runs.values().flat_map(|projections| {
        let mut requests =
            Vec::from_iter(projections.iter().flat_map(|recording| requests(recording)));
        requests.shuffle(&mut random);
        let store = Store::new();
        let collector = store.collect();
        requests.into_iter().for_each(|request| collector.send_bytes(request));
        differences(&projections[0], &store)
    }));
}

#[test]
#[ignore = "needs the corpus"]
fn each_projection_fills_the_same_columns() {
    let query = "SELECT span_id, kind, bot, model, input_tokens, output_tokens, cache_read_tokens, tool_name, tool_call_id,
                 CASE WHEN kind = 'tool' THEN input->>'message' END AS sent,
                 CASE WHEN kind = 'tool' THEN output END AS result FROM spans ORDER BY span_id";
    let [gen_ai, openinference, full] = ["gen_ai", "openinference", "full"].map(|projection| {
        let store = Store::new();
        store.import(
            &corpus()
                .join("hermes/hermes-0.20.0_relay-0.7.3_stock")
                .join(projection)
                .join("handoff"),
        );
        store.sql(query)
    });
    assert!(gen_ai.iter().any(|span| span["sent"].is_string() && span["result"].is_string()));
    assert_eq!(gen_ai, openinference);
    assert_eq!(gen_ai, full);
}

#[test]
#[ignore = "needs the corpus"]
fn healthy_recordings_raise_no_finding_and_failed_ones_do() {
    assert_none(recordings().iter().filter(|recording| !recording.ends_with("storm")).filter_map(
        |recording| {
            let store = Store::new();
            store.import(recording);
            let rules = store.sql("SELECT rule FROM findings");
            let is_silent_failure =
                recording.ends_with("hermes-0.19.0_relay-0.7.3_stock/gen_ai/model_error");
            let fails = ["fail_401", "fail_down", "model_error"]
                .iter()
                .any(|name| recording.ends_with(name));
            let expected = Vec::from_iter(
                (fails && !is_silent_failure)
                    .then(|| serde_json::json!({"rule": "handoff_failed"})),
            );
            (rules != expected).then(|| format!("{}: {rules:?}", recording.display()))
        },
    ));
}
