//! smolagents, as OpenInference traces it.

use serde_json::{Value, json};

use super::{Oddities, Producer, TextKeys, between};
use crate::dialect::Draft;
use crate::{Attributes, Body, Status, json, python};

/// Only the span of an agent's run has it.
const MAX_STEPS: &str = "smolagents.max_steps";
const OUTPUT: &str = "output.value";
const FULL_RESULT_START: &str = "RunResult(output=";

pub(super) const PRODUCER: Producer = Producer {
    input: TextKeys { assemble: task, unwrap: arguments, ..TextKeys::EMPTY },
    output: TextKeys { assemble: answer, ..TextKeys::EMPTY },
    explain_failure: |body| failure_in(of_run(body, OUTPUT)?).map(str::to_owned),
    oddities: Some(Oddities { keys: &[MAX_STEPS], name_prefixes: &[], correct }),
    ..Producer::EMPTY
};

fn correct(draft: &mut Draft<'_, '_>) {
    // An agent is named only in its span's name.
    draft.agent = draft.agent.or(draft.head.name.strip_suffix(".run"));
    if draft.text(OUTPUT).and_then(failure_in).is_some() {
        draft.head.status = Status::Error;
    }
}

/// A run that reaches its limit of steps returns as usual, and says so only in its output.
fn failure_in(output: &str) -> Option<&'static str> {
    let state = output.strip_prefix(FULL_RESULT_START).and_then(|it| between(it, ", state='", "'"));
    if state == Some("max_steps_error") {
        return Some("the agent reached its limit of steps");
    }
    let said = output.trim_start_matches("[{'type': 'text', 'text': '");
    let has_no_answer = said.starts_with("Error in generating final LLM output");
    has_no_answer.then_some("the agent reached its limit of steps, and then its model failed")
}

fn of_run<'b>(body: &'b Body, key: &str) -> Option<&'b str> {
    body.attributes.get(MAX_STEPS).and(body.attributes.get(key))?.as_str()
}

/// The prompts hold the task only inside a template, and a manager puts one more around it.
fn task(body: &Body) -> Option<Value> {
    let parameters = json::container(of_run(body, "input.value")?)?;
    let task = parameters["task"].as_str()?;
    let of_manager = between(task, "your manager.\n---\nTask:\n", "\n---\nYou're helping");
    Some(json!([{"role": "user", "content": of_manager.unwrap_or(task)}]))
}

/// A full result, or all that a streamed run yielded, is sent as Python prints it.
fn answer(body: &Body) -> Option<Value> {
    let output = of_run(body, OUTPUT)?;
    let of_stream = || Some(output.rsplit_once("FinalAnswerStep(output=")?.1);
    let answer = python::value(output.strip_prefix(FULL_RESULT_START).or_else(of_stream)?)?;
    Some(json!([{"role": "assistant", "content": json::plain(&answer)}]))
}

/// All the parameters of `Tool.__call__` are sent. The wrapper stays if some arguments have no name.
fn arguments(_: &Attributes, sent: &str) -> Option<Value> {
    let mut call =
        sent.contains(r#""sanitize_inputs_outputs""#).then(|| json::container(sent))??;
    call.as_object_mut()?.shift_remove("sanitize_inputs_outputs")?;
    let are_all_named = call["args"].as_array()?.is_empty();
    Some(if are_all_named { call["kwargs"].take() } else { call })
}
