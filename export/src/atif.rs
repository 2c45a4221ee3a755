//! A tree as one ATIF trajectory, with each other turn embedded as a subagent.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use serde_json::{Map, Value, json};
use swarm_model::messages::{Part, Payload};
use swarm_model::time::{Nanos, SECOND};
use swarm_model::{Kind, Status};
use swarm_query::{Detail, Reader, TreeBodies};
use swarm_stitcher::{Placed, Totals, Turn};

use crate::node::{Node, nodes};
use crate::{Error, Result};

/// JSON readers commonly stop at 128 levels, and each subagent takes two.
pub(crate) const MAX_DEPTH: usize = 50;

/// The trajectory of the tree that holds a tree, turn, trace or span id. This blocks.
pub fn trajectory(reader: &Reader, id: &str, now: Nanos) -> Result<Value> {
    let view = reader.view()?;
    let tree =
        swarm_query::load_with_findings(&view, &[reader.tree_id(id)?], Detail::Outline, now)?.pop();
    let tree = &tree.ok_or_else(|| swarm_query::Error::NotFound(id.into()))?;
    let (nodes, bodies) = (nodes(tree), TreeBodies::of(view.snapshot(), [tree])?);
    // For each turn's node: its model calls, its tool calls, and the turns just below it.
    let mut contents = vec![Vec::new(); nodes.len()];
    let mut turn_of = Vec::new();
    for (at, node) in nodes.iter().enumerate() {
        let owner = node.parent.map(|parent| turn_of[parent]);
        turn_of.push(owner.filter(|_| !node.is_turn).unwrap_or(at));
        let is_work = node.is_turn || node.kind() == Kind::Tool || node.model_call().is_some();
        if let Some(owner) = owner.filter(|_| is_work) {
            contents[owner].push(at);
        }
    }
    // Turns go last, since a bot's clock can put one before the call that caused it.
    let order = |at: &usize| (nodes[*at].is_turn, nodes[*at].times().0);
    contents.iter_mut().for_each(|work| work.sort_by_key(order));
    let whole = &bodies.reader(tree);
    Writer { whole, nodes, contents }.turn(0, 0)
}

struct Writer<'t> {
    /// Gives a span with its body.
    whole: &'t dyn Fn(&Placed) -> swarm_query::Result<Placed>,
    nodes: Vec<Node<'t>>,
    contents: Vec<Vec<usize>>,
}

struct Step {
    fields: Value,
    calls: Vec<Value>,
    call_ids: HashSet<String>,
    /// The positions, by id, of the calls that its model asked for and that have no tool yet.
    unanswered: HashMap<String, usize>,
    /// Each with its tool's node.
    results: Vec<(Option<usize>, Value)>,
}

impl Step {
    fn new(fields: Value) -> Self {
        let (call_ids, unanswered) = Default::default();
        Self { fields, calls: Vec::new(), call_ids, unanswered, results: Vec::new() }
    }

    fn said(source: &str, message: &str, time: Nanos) -> Self {
        let calls = (source == "agent").then_some(0);
        let time = timestamp(time);
        Self::new(
            json!({"source": source, "message": message, "timestamp": time, "llm_call_count": calls}),
        )
    }

    fn numbered(self, number: usize) -> Value {
        let Self { mut fields, calls, results, .. } = self;
        fields["step_id"] = number.into();
        if !calls.is_empty() {
            fields["tool_calls"] = calls.into();
        }
        if !results.is_empty() {
            let results = Vec::from_iter(results.into_iter().map(|(_, result)| known(result)));
            fields["observation"] = json!({"results": results});
        }
        known(fields)
    }
}

impl Writer<'_> {
    fn turn(&self, at: usize, depth: usize) -> Result<Value> {
        if depth > MAX_DEPTH {
            return Err(Error::TooDeep);
        }
        let (turn, contents) = (self.nodes[at].turn, &self.contents[at]);
        let first_call = contents.iter().find_map(|at| self.nodes[*at].model_call());
        let (mut steps, mut subagents) =
            (opening(turn, first_call.map(self.whole).transpose()?.as_ref()), Vec::new());
        steps.extend(self.work_steps(contents)?);
        for &at in contents.iter().filter(|at| self.nodes[**at].is_turn) {
            refer(&mut steps, &self.nodes[at]);
            subagents.push(self.turn(at, depth + 1)?);
        }
        let last_words = steps.last().filter(|step| step.fields["source"] == "agent");
        let last_words = last_words.and_then(|step| step.fields["message"].as_str());
        if let Some(reply) =
            turn.reply.as_ref().filter(|it| Some(&*it.text) != last_words.map(str::trim))
        {
            steps.push(Step::said("agent", &reply.text, turn.end_time));
        }
        let model = first_call.and_then(|call| call.span.head.model.as_ref());
        let denials =
            self.nodes[at].tree.denials.iter().filter(|it| it.turn_id == Some(turn.turn_id));
        Ok(known(json!({
            "schema_version": "ATIF-v1.7",
            "session_id": turn.session_id,
            "trajectory_id": turn.turn_id,
            "agent": known(json!({"name": turn.bot, "version": "unknown", "model_name": model})),
            "final_metrics": final_metrics(&turn.totals, steps.len()),
            "steps": Vec::from_iter(steps.into_iter().zip(1..).map(|(step, n)| step.numbered(n))),
            "subagent_trajectories": unless_empty(subagents),
            "extra": {"swarm": known(json!({
                "trace_id": turn.trace_id,
                "status": turn.status,
                "link": turn.cause.and_then(|cause| cause.link),
                "findings": unless_empty(self.nodes[at].findings().collect()),
                "denials": unless_empty(Vec::from_iter(denials)),
            }))},
        })))
    }

    /// A step for each model call, with the tools that it asked for. A tool that none asked for by
    /// id goes with the model call before it.
    fn work_steps(&self, contents: &[usize]) -> Result<Vec<Step>> {
        let (mut steps, mut tools) = (Vec::new(), Vec::new());
        for (at, node) in
            contents.iter().map(|at| (*at, &self.nodes[*at])).filter(|(_, it)| !it.is_turn)
        {
            match (node.model_call(), node.placed) {
                (Some(call), _) => steps.push(model_step(node, &(self.whole)(call)?)),
                (None, Some(tool)) => tools.push((at, tool, steps.len())),
                (None, None) => {}
            }
        }
        // Each tool's step, and its position among the calls that the step asked for.
        let places = tools.into_iter().map(|(at, tool, steps_before)| {
            // Some models reuse ids, so the nearest step counts. A clock can put a tool too early.
            let mut nearest_first = (0..steps_before).rev().chain(steps_before..steps.len());
            let asker = tool.span.head.tool_call_id.as_ref().and_then(|id| {
                nearest_first
                    .find_map(|step| Some((Some(step), steps[step].unanswered.remove(id)?)))
            });
            (asker.unwrap_or((steps_before.checked_sub(1), usize::MAX)), at, tool)
        });
        let mut before_any_call = None;
        for ((step, _), at, tool) in places.sorted_by_key(|(place, ..)| *place) {
            let step = match step {
                Some(step) => &mut steps[step],
                None => before_any_call
                    .get_or_insert_with(|| Step::said("agent", "", tool.span.head.start())),
            };
            add_tool(step, at, &self.nodes[at], &(self.whole)(tool)?);
        }
        Ok(before_any_call.into_iter().chain(steps).collect())
    }
}

/// The instructions and the history that the first model call was shown, then the turn's message.
fn opening(turn: &Turn, first_call: Option<&Placed>) -> Vec<Step> {
    let prompt = first_call.and_then(Placed::input);
    let messages = prompt.as_ref().map_or(&[][..], Payload::messages);
    let asked = messages.iter().rposition(|message| message.role == "user");
    let context = messages[..asked.unwrap_or(messages.len())].iter().filter_map(|message| {
        let (source, is_copied) = match &*message.role {
            "system" | "developer" => ("system", None),
            "user" => ("user", Some(true)),
            "assistant" => ("agent", Some(true)),
            _ => return None,
        };
        let mut step = Step::said(source, &message.text()?, turn.start_time);
        step.fields["is_copied_context"] = is_copied.into();
        Some(step)
    });
    let message = turn.message.as_ref().map_or("", |message| &message.text);
    context.chain([Step::said("user", message, turn.start_time)]).collect()
}

fn model_step(node: &Node<'_>, call: &Placed) -> Step {
    let (answer, head) = (call.output(), &call.span.head);
    let thoughts = answer.iter().flat_map(Payload::parts).filter_map(|part| match part {
        Part::Reasoning { content } => Some(content.as_str()),
        _ => None,
    });
    let thoughts = Vec::from_iter(thoughts).join("\n");
    // The provider tells a model that its user serves from one that has a price.
    let more_metrics = if_any_known(json!({
        "cache_write_tokens": head.usage.cache_write_tokens,
        "reasoning_tokens": head.usage.reasoning_tokens,
        "provider": head.provider,
    }));
    let metrics = if_any_known(json!({
        "prompt_tokens": head.usage.input_tokens,
        "completion_tokens": head.usage.output_tokens,
        "cached_tokens": head.usage.cache_read_tokens,
        "cost_usd": call.cost_usd,
        "extra": more_metrics,
    }));
    let asked_for = answer.iter().flat_map(Payload::parts).filter_map(|part| match part {
        Part::ToolCall { id, .. } => id.clone(),
        _ => None,
    });
    let step = Step::new(json!({
        "source": "agent",
        "message": answer.as_ref().and_then(|it| it.last_said_by("assistant")).unwrap_or_default(),
        "timestamp": timestamp(head.end()),
        "model_name": head.model,
        "reasoning_content": (!thoughts.is_empty()).then_some(thoughts),
        "llm_call_count": 1,
        "metrics": metrics,
        "extra": extra(node, call),
    }));
    Step { unanswered: asked_for.zip(0..).collect(), ..step }
}

fn add_tool(step: &mut Step, at: usize, node: &Node<'_>, tool: &Placed) {
    let head = &tool.span.head;
    let is_free = |id: &String| step.call_ids.insert(id.clone());
    let id = head.tool_call_id.clone().filter(is_free).unwrap_or_else(|| head.span_id.to_string());
    let arguments = match tool.input().map(|input| input.to_text()) {
        Some(text) => {
            serde_json::from_str::<Map<_, _>>(&text).map_or(json!({"input": text}), Into::into)
        }
        None => json!({}),
    };
    step.calls.push(json!({
        "tool_call_id": id,
        "function_name": head.label(),
        "arguments": arguments,
        "extra": extra(node, tool),
    }));
    let content = tool.output().map(|output| output.to_text()).or_else(|| tool.error.clone());
    step.results.push((Some(at), json!({"source_call_id": id, "content": content})));
}

/// Refers to a subagent from the result of the tool that started it, or else from the last step.
fn refer(steps: &mut [Step], subagent: &Node<'_>) {
    let reference = json!({"trajectory_id": subagent.turn.turn_id});
    let mut results = steps.iter_mut().flat_map(|step| &mut step.results);
    if let Some((_, result)) = results.find(|(tool, _)| *tool == subagent.parent) {
        match &mut result["subagent_trajectory_ref"] {
            Value::Array(references) => references.push(reference),
            unset => *unset = json!([reference]),
        }
    } else if let Some(step) = steps.last_mut() {
        step.results.push((None, json!({"subagent_trajectory_ref": [reference]})));
    }
}

/// ATIF has no durations and no status, so these go where NeMo's tools put them.
fn extra(node: &Node<'_>, placed: &Placed) -> Value {
    let head = &placed.span.head;
    let seconds = |time: Nanos| head.duration().map(|_| time as f64 / SECOND as f64);
    let invocation = known(json!({
        "start_timestamp": seconds(head.start()),
        "end_timestamp": seconds(head.end()),
        "status": if head.status == Status::Error { "failed" } else { "completed" },
    }));
    json!({"invocation": invocation, "swarm": known(json!({"span_id": head.span_id, "error": node.error()}))})
}

/// Of one trajectory, without its subagents.
fn final_metrics(totals: &Totals, steps: usize) -> Value {
    known(json!({
        "total_prompt_tokens": totals.usage.input_tokens,
        "total_completion_tokens": totals.usage.output_tokens,
        "total_cached_tokens": totals.usage.cache_read_tokens,
        "total_cost_usd": totals.cost_usd,
        "total_steps": steps,
    }))
}

fn timestamp(time: Nanos) -> String {
    chrono::DateTime::from_timestamp_nanos(time)
        .to_rfc3339_opts(chrono::SecondsFormat::Micros, true)
}

fn unless_empty<T>(items: Vec<T>) -> Option<Vec<T>> {
    (!items.is_empty()).then_some(items)
}

fn if_any_known(object: Value) -> Option<Value> {
    Some(known(object)).filter(|it| *it != json!({}))
}

/// An object without its null members.
fn known(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, it| !it.is_null()));
    object
}
