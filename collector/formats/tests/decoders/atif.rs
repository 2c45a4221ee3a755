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

#[test]
fn steps_and_tools_keep_their_order_when_their_timestamps_tie_or_go_back() {
    let at = |step, time| with(step, json!({ "timestamp": format!("2026-01-01T00:00:0{time}Z") }));
    let steps = [
        at(calls(&["z", "y"], json!([])), 5),
        at(calls(&["x"], json!([])), 5),
        at(says("agent", "done"), 4),
    ];
    let mut spans = decoded(&trajectory("bot", json!(steps)));
    spans.retain(|span| !span.parent_span_id.is_empty());
    spans.sort_by_key(|span| span.start_time_unix_nano);
    assert!(
        spans.windows(2).all(|pair| pair[0].start_time_unix_nano < pair[1].start_time_unix_nano)
    );
    let names =
        Vec::from_iter(spans.iter().map(|span| span.name.trim_start_matches("execute_tool ")));
    assert_eq!(names, ["chat", "z", "y", "chat", "x", "chat"]);
}

#[test]
fn final_metrics_count_only_where_no_step_has_any() {
    let totals = json!({ "final_metrics": { "total_prompt_tokens": 40, "total_cost_usd": 0.5 } });
    let of_turn = |steps, key| {
        attribute(
            &named(&decoded(&with(trajectory("bot", steps), totals.clone())), "invoke_agent bot")
                .attributes,
            key,
        )
    };
    assert_eq!(of_turn(json!([says("agent", "a")]), "gen_ai.usage.input_tokens"), 40);
    assert_eq!(of_turn(json!([says("agent", "a")]), "llm.cost.total"), 0.5);
    let counted = with(says("agent", "a"), json!({ "metrics": { "prompt_tokens": 7 } }));
    assert_eq!(of_turn(json!([counted]), "gen_ai.usage.input_tokens"), Value::Null);
}

#[test]
fn step_costs_that_exceed_the_total_give_way_to_it() {
    let step = |tokens, usd| {
        with(says("agent", "a"), json!({ "metrics": { "prompt_tokens": tokens, "cost_usd": usd } }))
    };
    let costs = |total_usd: f64| {
        let document = with(
            trajectory("bot", json!([step(10, 1.0), step(30, 0.5)])),
            json!({ "final_metrics": { "total_cost_usd": total_usd } }),
        );
        let decoded = swarm_formats::atif(document.to_string().as_bytes()).unwrap();
        let calls = spans(decoded.request).into_iter().filter(|span| span.name == "chat");
        json!([
            Vec::from_iter(calls.map(|span| attribute(&span.attributes, "llm.cost.total"))),
            decoded.notes.len()
        ])
    };
    assert_eq!(costs(1.0), json!([[0.25, 0.75], 1]));
    assert_eq!(costs(9.0), json!([[1.0, 0.5], 0]));
}

#[test]
fn a_request_that_the_agent_never_took_up_has_no_end() {
    let spans = decoded(&trajectory(
        "bot",
        json!([says("user", "a"), says("agent", "b"), says("user", "c")]),
    ));
    let turns = spans.iter().filter(|span| span.name == "invoke_agent bot");
    assert_eq!(Vec::from_iter(turns.map(|turn| turn.end_time_unix_nano == 0)), [false, true]);
}

#[test]
fn a_step_of_several_model_calls_says_how_many() {
    let spans = decoded(&trajectory(
        "bot",
        json!([with(says("agent", "a"), json!({ "llm_call_count": 3 }))]),
    ));
    assert_eq!(attribute(&named(&spans, "chat").attributes, "swarm.llm.call_count"), 3);
}
