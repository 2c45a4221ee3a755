//! A trajectory, read leniently. One reader serves every version, since each only adds fields.

use std::collections::HashMap;

use serde_json::{Value, json};
use swarm_model::text::clip;

use super::pairing::pair_results;
use super::step::Step;
use super::totals::share_cost;
use crate::ids::Id;
use crate::json::Take;
use crate::notes::Notes;

const MAX_NAME_BYTES: usize = 512;

pub struct Trajectory {
    pub trajectory_id: Option<String>,
    pub session_id: Option<String>,
    pub agent: Option<String>,
    pub model: Option<String>,
    pub steps: Vec<Step>,
    pub subagents: Vec<Trajectory>,
    pub rest: Value,
}

impl Trajectory {
    pub fn read(mut document: Value, parent: Option<&Self>, notes: &mut Notes) -> Self {
        let mut steps = document.take_list("steps");
        check_steps(&mut steps, notes);
        let mut subagents = document.take_list("subagent_trajectories");
        subagents.extend(take_sidechains(&mut steps, &document["agent"]));
        let mut steps = Vec::from_iter(steps.into_iter().map(|step| Step::read(step, notes)));
        pair_results(&mut steps, notes);
        share_cost(&mut steps, &document["final_metrics"], notes);

        let own = |pointer| name(&document, pointer).map(str::to_owned);
        let mut trajectory = Self {
            trajectory_id: own("/trajectory_id"),
            session_id: own("/extra/nemo_relay/session_id")
                .or_else(|| own("/session_id"))
                .or_else(|| parent?.session_id.clone()),
            agent: own("/agent/name").or_else(|| parent?.agent.clone()),
            model: own("/agent/model_name").or_else(|| own("/agent/model")),
            steps,
            subagents: Vec::new(),
            rest: document,
        };
        let subagents =
            subagents.into_iter().map(|child| Self::read(child, Some(&trajectory), notes));
        trajectory.subagents = subagents.collect();
        trajectory
    }
}

pub fn text<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
}

/// A name that many spans will repeat, and so must be short.
fn name<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    text(value, pointer).map(|name| clip(name, MAX_NAME_BYTES))
}

/// How many steps, calls, results and subagents a document holds, at any depth.
pub fn size(value: &Value) -> usize {
    let lists = ["steps", "tool_calls", "observation", "results", "subagent_trajectories"];
    match value {
        Value::Array(items) => items.len() + items.iter().map(size).sum::<usize>(),
        _ => lists.into_iter().filter_map(|key| value.get(key)).map(size).sum(),
    }
}

pub fn check_header(document: &Value, notes: &mut Notes) {
    let version = text(document, "/schema_version").unwrap_or_default();
    let minor = version.strip_prefix("ATIF-v1.").and_then(|minor| minor.parse::<u8>().ok());
    if minor.is_none_or(|minor| minor > 8) {
        notes.add(format_args!("the schema version {version:?} is not ATIF-v1.0 to ATIF-v1.8"));
    }
    if text(document, "/agent/name").is_none() {
        notes.add("the agent has no name");
    }
}

fn check_steps(steps: &mut Vec<Value>, notes: &mut Notes) {
    for _ in steps.extract_if(.., |step| !step.is_object()) {
        notes.add("a step is not an object, and was left out");
    }
    if (1u64..).zip(steps).any(|(number, step)| step["step_id"] != number) {
        notes.add("step ids do not count up from 1; the steps were read in their order");
    }
}

/// Claude Code's subagents are interleaved with its own steps. This makes each a trajectory.
///
/// They are in order of first step, since their ids follow from that and must hold as a file grows.
fn take_sidechains(steps: &mut Vec<Value>, agent: &Value) -> impl Iterator<Item = Value> + use<> {
    let (mut chains, mut positions) = (Vec::new(), HashMap::new());
    for mut step in steps.extract_if(.., |step| step["extra"]["is_sidechain"] == true) {
        let id = text(&step, "/extra/agent_id").map(str::to_owned);
        let position = *positions.entry(id).or_insert_with_key(|id| {
            chains.push((id.clone(), Vec::new()));
            chains.len() - 1
        });
        let (_, chain) = &mut chains[position];
        step["extra"].take_field("is_sidechain");
        step["step_id"] = (chain.len() + 1).into();
        chain.push(step);
    }
    let agent = json!({ "model_name": name(agent, "/model_name") });
    chains.into_iter().map(move |(id, steps)| {
        Value::from_iter([
            ("trajectory_id", id.into()),
            ("agent", agent.clone()),
            ("steps", Value::Array(steps)),
        ])
    })
}

/// The id from which all of a document's ids follow.
///
/// Session ids are often placeholders, so as a rule only the whole content tells two documents
/// apart. A UUID and a dated opening do too, and they let a file that has grown add just its news.
pub fn identity(document: &Value) -> Id {
    let ids = ["/trajectory_id", "/session_id"].map(|pointer| text(document, pointer));
    let steps = document["steps"].as_array().into_iter().flatten();
    let mut opening = Vec::new();
    for step in steps.filter(|step| step["is_copied_context"] != true) {
        opening.push([&step["timestamp"], &step["message"]]);
        if step["source"] == "agent" {
            break;
        }
    }
    let is_dated = opening.last().is_some_and(|[timestamp, _]| timestamp.is_string());
    if is_dated && ids.iter().flatten().any(|id| Id::of_uuid(id).is_some()) {
        return Id::of_json(&json!([ids, document["agent"]["name"], opening]));
    }
    Id::of_json(document)
}
