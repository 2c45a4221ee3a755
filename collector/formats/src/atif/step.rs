//! One step of a trajectory. Whatever is not understood stays in a `rest`, and is kept.

use serde_json::Value;

use super::content;
use crate::content::text_of;
use crate::ids::Id;
use crate::json::Take;
use crate::notes::Notes;
use crate::time;

#[derive(Clone, Copy, PartialEq)]
pub enum Speaker {
    System,
    User,
    Agent,
}

/// A start and an end, in nanoseconds.
pub type Interval = (u64, u64);

pub struct Step {
    pub speaker: Speaker,
    /// Replayed history, which is context but not work.
    pub is_copied: bool,
    pub calls_model: bool,
    pub time: Option<u64>,
    pub scope: Scope,
    pub parts: Vec<Value>,
    /// Early Relay gives a model's whole prompt, as chat messages, in place of a message.
    pub conversation: Vec<Value>,
    pub reasoning: Option<String>,
    pub model: Option<String>,
    pub metrics: Value,
    pub calls: Vec<Call>,
    /// The results that belong to no call.
    pub outcomes: Vec<Outcome>,
    pub rest: Value,
}

pub struct Call {
    pub id: Option<String>,
    pub name: String,
    pub arguments: Value,
    pub scope: Scope,
    pub outcomes: Vec<Outcome>,
    pub rest: Value,
}

/// One result in an observation.
pub struct Outcome {
    pub call_id: Option<String>,
    pub parts: Vec<Value>,
    pub subagents: Vec<Value>,
    pub rest: Value,
}

/// What Relay and NeMo Agent Toolkit record about the work behind a step or a call.
pub struct Scope {
    pub uuid: Option<Id>,
    pub measured: Option<Interval>,
    pub failed: bool,
}

impl Step {
    pub fn read(mut step: Value, notes: &mut Notes) -> Self {
        if step["message"].is_null() {
            notes.add("a step has no message");
        }
        let speaker = speaker(&mut step, notes);
        let (parts, conversation) = message(&mut step, notes);
        let calls = step.take_list("tool_calls").into_iter().enumerate();
        let calls = calls.map(|(index, call)| Call::read(call, &step["extra"], index, notes));
        Self {
            speaker,
            calls: calls.collect(),
            is_copied: step.take_field("is_copied_context") == true,
            calls_model: speaker == Speaker::Agent && step["llm_call_count"] != 0,
            time: timestamp(&mut step, notes),
            scope: Scope::read(&step["extra"]["ancestry"], &step["extra"]["invocation"]),
            parts,
            conversation,
            reasoning: step.take_text("reasoning_content"),
            model: step.take_text("model_name"),
            metrics: metrics(&mut step, notes),
            outcomes: outcomes(&mut step, notes),
            rest: step,
        }
    }

    /// Whether the model was called for this step in this run.
    pub fn is_model_call(&self) -> bool {
        self.calls_model && !self.is_copied
    }

    /// Whether someone says something new here, which the agent is to work on.
    pub fn asks(&self) -> bool {
        self.speaker == Speaker::User
            && self.conversation.last().is_none_or(|message| message["role"] == "user")
    }
}

fn speaker(step: &mut Value, notes: &mut Notes) -> Speaker {
    match step["source"].as_str().map(str::to_ascii_lowercase).as_deref() {
        Some("user") => Speaker::User,
        Some("agent" | "assistant") => Speaker::Agent,
        Some("system") => Speaker::System,
        _ if step["metrics"].is_object() || step["tool_calls"].is_array() => {
            notes.add("a step has no known source, and was read as the agent's");
            Speaker::Agent
        }
        _ => {
            notes.add("a step has no known source, and was read as the system's");
            Speaker::System
        }
    }
}

fn message(step: &mut Value, notes: &mut Notes) -> (Vec<Value>, Vec<Value>) {
    let is_chat_message = |value: &Value| value["role"].is_string();
    if is_chat_message(&step["message"]) {
        notes.add("a message is a chat message, not text or parts");
        return (content::parts(step["message"].take_field("content")), Vec::new());
    }
    match step.take_field("message") {
        Value::Array(items) if items.iter().any(is_chat_message) => {
            notes.add("a message is a list of chat messages, not text or parts");
            (Vec::new(), items)
        }
        other => (content::parts(other), Vec::new()),
    }
}

fn timestamp(step: &mut Value, notes: &mut Notes) -> Option<u64> {
    let time = step.take_as("timestamp", |value| value.as_str().and_then(time::from_text));
    if !step["timestamp"].is_null() {
        notes.add("a timestamp is not an ISO 8601 time after 1970");
    }
    time
}

fn metrics(step: &mut Value, notes: &mut Notes) -> Value {
    if step["metrics"].is_null() && step["usage"].is_object() {
        notes.add(r#""usage" was read as "metrics""#);
        return step.take_field("usage");
    }
    step.take_field("metrics")
}

fn outcomes(step: &mut Value, notes: &mut Notes) -> Vec<Outcome> {
    let mut results = Vec::new();
    for mut observation in step.take_list("observation") {
        if observation.get("results").is_none() {
            notes.add(r#"an observation has no "results", and was read as one result"#);
        }
        results.extend(observation.take_list("results"));
        if observation.as_object().is_none_or(|fields| !fields.is_empty()) {
            results.push(observation);
        }
    }
    results.into_iter().map(Outcome::read).collect()
}

impl Call {
    fn read(mut call: Value, step_extra: &Value, index: usize, notes: &mut Notes) -> Self {
        let (mut id, mut name) = (call.take_text("tool_call_id"), call.take_text("function_name"));
        if id.is_none() || name.is_none() {
            notes.add(r#"a tool call lacks "tool_call_id" or "function_name""#);
            id = id.or_else(|| call.take_text("id"));
            name = name.or_else(|| call.take_text("name"));
        }
        if !call["arguments"].is_object() {
            notes.add("a tool call's arguments are not an object");
        }
        // The toolkit writes these on the call, and Relay in lists on the step.
        let recorded = |own: &str, listed: &str| {
            call["extra"].get(own).unwrap_or(&step_extra[listed][index]).clone()
        };
        let invocation = recorded("invocation", "tool_invocations");
        Self {
            id,
            name: name.unwrap_or_else(|| "unknown".into()),
            scope: Scope::read(&recorded("ancestry", "tool_ancestry"), &invocation),
            arguments: call.take_field("arguments"),
            outcomes: Vec::new(),
            rest: call,
        }
    }

    pub fn failed(&self) -> bool {
        self.scope.failed || self.outcomes.iter().any(Outcome::failed)
    }
}

impl Outcome {
    fn read(mut result: Value) -> Self {
        let content = if result.is_object() { result.take_field("content") } else { result.take() };
        Self {
            call_id: result.take_text("source_call_id"),
            parts: content::parts(content),
            subagents: result.take_list("subagent_trajectory_ref"),
            rest: result,
        }
    }

    /// ATIF has no status, so each producer has its own way to tell.
    fn failed(&self) -> bool {
        let extra = &self.rest["extra"];
        let flagged = [&self.rest, extra, &self.rest["result"]].into_iter().any(|fields| {
            fields["is_error"] == true
                || fields["tool_result_is_error"] == true
                || fields["success"] == false
                || is_failure(&fields["status"])
        });
        let text = self.parts.first().and_then(text_of).unwrap_or_default();
        let opens_with =
            |word: &str| text.get(..word.len()).is_some_and(|s| s.eq_ignore_ascii_case(word));
        flagged
            || is_failure(&extra["metadata"]["otel.status_code"])
            || opens_with("error:")
            || opens_with("[error]")
    }
}

impl Scope {
    fn read(ancestry: &Value, invocation: &Value) -> Self {
        let time = |key: &str| invocation[key].as_f64().and_then(time::from_seconds);
        Self {
            uuid: ancestry["function_id"].as_str().and_then(Id::of_uuid),
            measured: time("start_timestamp").zip(time("end_timestamp")).filter(|(s, e)| s <= e),
            failed: is_failure(&invocation["status"]),
        }
    }
}

fn is_failure(status: &Value) -> bool {
    let status = status.as_str().unwrap_or_default();
    ["error", "failed", "failure"].iter().any(|word| status.eq_ignore_ascii_case(word))
}
