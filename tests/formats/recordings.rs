//! Files that other programs wrote.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde_json::{Value, json};

use super::rows;
use crate::support::truth::{Found, Truth};
use crate::support::{Store, corpus, entries};

/// Imports each public sample of a format into a store of its own.
fn public_samples(format: &str) -> impl Iterator<Item = (String, Value, Store)> {
    let folder = corpus().join("public");
    let expected: Value =
        serde_json::from_slice(&fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let samples = expected[format].as_object().unwrap().clone();
    assert_eq!(samples.len(), entries(&folder.join(format)).len());
    samples.into_iter().map(move |(name, expected)| {
        let store = Store::new();
        store.import(&folder.join(&name));
        (name, expected, store)
    })
}

#[test]
#[ignore = "needs SWARM_CORPUS"]
fn public_otlp_has_the_expected_spans() {
    for (name, expected, store) in public_samples("otlp") {
        let counts = json!([[expected["distinct_span_count"], expected["distinct_trace_count"]]]);
        assert_eq!(
            rows(&store, "SELECT count(*), count(DISTINCT trace_id) FROM spans"),
            counts,
            "{name}"
        );
    }
}

#[test]
#[ignore = "needs SWARM_CORPUS"]
fn public_atif_has_the_expected_calls_and_tokens() {
    let query = "SELECT (SELECT count(*) FROM spans WHERE kind = 'tool') AS tool_calls, count(*) AS llm_steps,
                        coalesce(sum(input_tokens), 0) AS prompt_tokens,
                        coalesce(sum(output_tokens), 0) AS completion_tokens,
                        coalesce(sum(cache_read_tokens), 0) AS cached_tokens
                 FROM llm_calls";
    for (name, expected, store) in public_samples("atif") {
        let mut counts = expected["total_fresh"].clone();
        counts.as_object_mut().unwrap().remove("steps");
        // The list's author did not read `usage` as `metrics`. Such a file's own totals do.
        if expected["why_invalid"].to_string().contains(".usage:") {
            counts["prompt_tokens"] = expected["final_prompt_tokens"].clone();
            counts["completion_tokens"] = expected["final_completion_tokens"].clone();
        }
        // Where no step has metrics, the totals count, as one call.
        if counts["prompt_tokens"] == 0 && expected["final_prompt_tokens"].as_i64() > Some(0) {
            counts["llm_steps"] = 1.into();
            counts["prompt_tokens"] = expected["final_prompt_tokens"].clone();
            counts["completion_tokens"] = expected["final_completion_tokens"].clone();
        }
        assert_eq!(store.sql(query), [counts], "{name}");
    }
}

/// Each recording in a format, with the folders that hold the same run as OTLP.
fn recordings(format: &str) -> Vec<(PathBuf, Vec<PathBuf>)> {
    let sources =
        entries(&corpus().join("hermes")).into_iter().filter(|source| source.join(format).is_dir());
    let recordings = sources.flat_map(|source| {
        entries(&source.join(format)).into_iter().map(move |recording| {
            let scenario = recording.file_name().unwrap();
            let projections =
                ["gen_ai", "openinference", "full"].map(|name| source.join(name).join(scenario));
            (recording, projections.into_iter().filter(|folder| folder.is_dir()).collect())
        })
    });
    recordings.collect()
}

fn found_in(imports: &[&[PathBuf]]) -> Found {
    let store = Store::new();
    for paths in imports {
        let paths = paths.iter().map(|path| path.to_str().unwrap());
        store.run(&Vec::from_iter(["import"].into_iter().chain(paths)));
    }
    Found::in_store(&store)
}

/// Where Relay was called by hand, a run is one turn with two model calls and one handoff. Its
/// formats were not always recorded from the same run.
fn differences(recording: &Path, found: &Found) -> Vec<String> {
    if !recording.ends_with("sender_only") {
        return Truth::of(recording).differences(found);
    }
    let counts = [found.turns.len(), found.calls.len(), found.handoffs.len()];
    let runs = found.calls.iter().map(|call| &call["span_id"]).unique().count() / 2;
    Vec::from_iter(
        (runs == 0 || counts != [runs, 2 * runs, runs])
            .then(|| format!("{counts:?} turns, calls and handoffs")),
    )
}

fn check_recordings(format: &str) {
    let recordings = recordings(format);
    assert!(recordings.len() > 10);
    for (recording, otlp) in recordings {
        let own = [recording.clone()];
        let mut alone = differences(&recording, &found_in(&[&own]));
        // Relay writes a trajectory as its session closes, before a background subagent has acted.
        alone.retain(|gap| {
            !(recording.ends_with("atif/delegate") && gap.starts_with("no handoff for"))
        });
        let (after, before) = (found_in(&[&otlp, &own]), found_in(&[&own, &otlp]));
        assert_eq!([alone, differences(&recording, &after)].concat(), [""; 0], "{recording:?}");
        assert_eq!(
            (after.turns, after.calls, after.handoffs),
            (before.turns, before.calls, before.handoffs)
        );
    }
}

#[test]
#[ignore = "needs SWARM_CORPUS"]
fn recorded_atif_gives_the_true_links_alone_and_with_its_otlp() {
    check_recordings("atif");
}

#[test]
#[ignore = "needs SWARM_CORPUS"]
fn recorded_atof_gives_the_true_links_alone_and_with_its_otlp() {
    check_recordings("atof");
}
