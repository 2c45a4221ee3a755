use std::collections::HashSet;

use insta::assert_snapshot;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::{Value, json};

use crate::atof::uuid;
use crate::{attribute, named, outline, spans};

pub fn trajectory(agent: &str, steps: Value) -> Value {
    let mut document =
        json!({ "schema_version": "ATIF-v1.7", "agent": { "name": agent }, "steps": steps });
    for (number, step) in (1..).zip(document["steps"].as_array_mut().unwrap()) {
        step["step_id"] = number.into();
    }
    document
}

pub fn says(source: &str, message: &str) -> Value {
    json!({ "source": source, "message": message })
}

/// An agent's step that calls each tool once, with the tool's name as the call's id.
pub fn calls(tools: &[&str], results: Value) -> Value {
    let call = |name| json!({ "tool_call_id": name, "function_name": name, "arguments": { "task": name } });
    let calls = Vec::from_iter(tools.iter().map(call));
    with(says("agent", ""), json!({ "tool_calls": calls, "observation": { "results": results } }))
}

pub fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub fn exchange(agent: &str, task: &str) -> Value {
    trajectory(agent, json!([says("user", task), says("agent", "done")]))
}

fn decoded(document: &Value) -> Vec<Span> {
    spans(swarm_formats::atif(document.to_string().as_bytes()).unwrap().request)
}

fn ids(document: &Value) -> HashSet<Vec<u8>> {
    decoded(document).into_iter().map(|span| span.span_id).collect()
}

fn result_of(spans: &[Span], tool: &str) -> Value {
    attribute(&named(spans, &format!("execute_tool {tool}")).attributes, "gen_ai.tool.call.result")
}

#[test]
fn results_find_their_calls_without_ids_and_across_steps() {
    let late = json!({ "observation": { "results": [{ "source_call_id": "d", "content": "D" }] } });
    let steps = json!([
        calls(&["a"], json!([{ "content": "A1" }, { "content": "A2" }])),
        calls(&["b", "c"], json!([{ "content": "B" }, { "content": "C" }])),
        calls(&["d", "e"], json!([{ "content": "whose?" }])),
        with(says("system", ""), late),
    ]);
    let spans = decoded(&trajectory("bot", steps));
    let results = ["a", "b", "c", "d", "e"].map(|tool| result_of(&spans, tool));
    assert_eq!(json!(results), json!(["A1\nA2", "B", "C", "D", null]));
    let unpaired =
        |span: &Span| attribute(&span.attributes, "atif.results")[0]["content"] == "whose?";
    assert!(spans.iter().any(unpaired));
}

#[test]
fn nothing_in_a_document_is_lost() {
    let audio =
        json!({ "type": "audio", "source": { "media_type": "audio/mp3", "path": "kept-1" } });
    let result = json!([{ "source_call_id": "t", "content": [audio], "extra": { "x": "kept-2" } }]);
    let more = json!({
        "reasoning_content": "kept-3", "reasoning_effort": "kept-4", "extra": { "x": "kept-5" },
        "metrics": { "prompt_tokens": 9, "extra": { "cache_write_tokens": 4, "x": "kept-6" } },
    });
    let steps = json!([
        with(says("user", "kept-7"), json!({ "is_copied_context": true })),
        with(calls(&["t"], result), more),
        with(says("system", "kept-8"), json!({ "unheard_of": "kept-9" })),
    ]);
    let spans = decoded(&with(trajectory("bot", steps), json!({ "notes": "kept-0" })));
    let all = format!("{spans:?}");
    (0..10).for_each(|number| assert!(all.contains(&format!("kept-{number}")), "{number}"));
    assert_eq!(result_of(&spans, "t")[0]["mime_type"], "audio/mpeg");
    let usage = &named(&spans, "chat").attributes;
    assert_eq!(attribute(usage, "gen_ai.usage.cache_write.input_tokens"), 4);
}

#[test]
fn a_long_run_takes_linear_space() {
    let bytes = |steps: usize| {
        let step = calls(&["t"], json!([{ "content": "x".repeat(1000) }]));
        let spans = decoded(&trajectory("bot", json!(vec![step; steps])));
        spans.iter().map(Span::encoded_len).sum::<usize>()
    };
    assert!(bytes(200) < 11 * bytes(20));
}

#[test]
fn interleaved_subagents_keep_their_ids_as_a_file_grows() {
    let grep_id = |subagents: &[(&str, &str)]| {
        let opening = with(says("agent", "go"), json!({ "timestamp": "2026-01-01T00:00:00Z" }));
        let sides = subagents.iter().map(|(id, tool)| {
            let extra = json!({ "extra": { "is_sidechain": true, "agent_id": id } });
            with(calls(&[tool], json!([])), extra)
        });
        let steps = [opening].into_iter().chain(sides).collect();
        let document = with(trajectory("main", steps), json!({ "session_id": uuid(1) }));
        named(&decoded(&document), "execute_tool grep").span_id.clone()
    };
    assert_eq!(grep_id(&[("b", "grep")]), grep_id(&[("b", "grep"), ("a", "ls")]));
}

#[test]
fn interleaved_and_unreferenced_subagents_are_kept() {
    let side = |step, id| with(step, json!({ "extra": { "is_sidechain": true, "agent_id": id } }));
    let steps = json!([
        says("user", "go"),
        calls(&["first", "second"], json!([])),
        side(says("user", "second"), "2"),
        side(says("user", "first"), "1"),
        side(calls(&["grep"], json!([])), "2"),
        side(says("agent", "found"), "1"),
    ]);
    let embedded = json!({ "subagent_trajectories": [exchange("stray", "other")] });
    assert_snapshot!(outline(&decoded(&with(trajectory("main", steps), embedded))), @r"
    invoke_agent main
      invoke_agent stray
        chat
      chat
      execute_tool first
        invoke_agent main
          chat
      execute_tool second
        invoke_agent main
          chat
          execute_tool grep
    ");
}

#[test]
fn files_that_share_a_placeholder_session_share_no_id() {
    let ending_in = |last| {
        let steps = json!([says("user", "go"), says("agent", "working"), says("agent", last)]);
        ids(&with(trajectory("bot", steps), json!({ "session_id": "PLACEHOLDER" })))
    };
    assert_eq!(ending_in("yes"), ending_in("yes"));
    assert!(ending_in("yes").is_disjoint(&ending_in("no")));
}

#[test]
fn a_file_that_has_grown_keeps_its_ids() {
    let dated = with(says("agent", "working"), json!({ "timestamp": "2026-01-01 10:00:00" }));
    let of = |steps| ids(&with(trajectory("bot", steps), json!({ "session_id": uuid(1) })));
    let (short, long) = (of(json!([dated])), of(json!([dated, says("agent", "done")])));
    assert!(short.is_subset(&long) && long.len() == short.len() + 1);
}

#[test]
fn relays_steps_take_its_ids_even_without_its_events() {
    let ran =
        json!({ "framework": "nemo_relay", "start_timestamp": 10.001, "end_timestamp": 12.001 });
    let extra = json!({ "extra": {
        "ancestry": { "function_id": uuid(2) }, "invocation": ran,
        "tool_ancestry": [{ "function_id": uuid(3) }], "tool_invocations": [ran],
    }});
    let steps = json!([says("user", "go"), with(calls(&["t"], json!([])), extra)]);
    let document = with(trajectory("bot", steps), json!({ "session_id": uuid(1) }));
    assert_eq!(ids(&document), HashSet::from([1u64, 2, 3].map(|id| id.to_be_bytes().to_vec())));
    let spans = decoded(&document);
    let tool = named(&spans, "execute_tool t");
    assert_eq!(
        (tool.start_time_unix_nano, tool.end_time_unix_nano),
        (10_001_000_000, 12_001_000_000)
    );
}

#[test]
fn departures_from_the_schema_are_read_and_named() {
    let step = json!({ "source": "agent", "usage": { "prompt_tokens": 5 }, "timestamp": "noon" });
    let document =
        json!({ "schema_version": "1.4", "agent": { "model": "m" }, "steps": [step, step, 3] });
    let decoded = swarm_formats::atif(document.to_string().as_bytes()).unwrap();
    assert_snapshot!(decoded.notes.join("\n"), @r#"
    the schema version "1.4" is not ATIF-v1.0 to ATIF-v1.8
    the agent has no name
    a step is not an object, and was left out
    step ids do not count up from 1; the steps were read in their order
    a step has no message (2 times)
    a timestamp is not an ISO 8601 time after 1970 (2 times)
    "usage" was read as "metrics" (2 times)
    "#);
    let spans = spans(decoded.request);
    assert_eq!(attribute(&named(&spans, "chat m").attributes, "gen_ai.usage.input_tokens"), 5);
}

#[test]
fn countless_calls_are_refused() {
    let document = json!({ "steps": [{ "tool_calls": vec![0; 250_000] }] }).to_string();
    let refusal = swarm_formats::atif(document.as_bytes()).unwrap_err().to_string();
    assert_eq!(refusal, "more than 250000 steps, calls and results in one trajectory");
}
