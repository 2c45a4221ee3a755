//! One agent's turns, model calls and tools, as spans. Each turn is a trace.

use std::mem;

use opentelemetry_proto::tonic::common::v1::KeyValue;
use opentelemetry_proto::tonic::trace::v1::Span;
use opentelemetry_proto::tonic::trace::v1::span::Link;
use opentelemetry_proto::tonic::trace::v1::status::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use swarm_model::dialect::{REVISION, TRACE_ID_GUESSED};

use super::Output;
use super::delegations::{Cause, Clue};
use crate::content::{flattened, message, text_of, unless_empty};
use crate::ids::Id;
use crate::spans::{Attributes, OPERATION, failure, status};

/// Whose conversation it is.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Agent {
    pub name: String,
    pub session_id: Option<String>,
    /// For a subagent: the session that started it.
    pub parent_session_id: Option<String>,
    pub id: Option<String>,
    /// For a subagent: the id of the tool call that started it, where a file beside its own says.
    pub call_id: Option<String>,
    pub provider: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Conversation {
    pub agent: Agent,
    turn: Option<Turn>,
    /// When the last turn began. What starts the next one comes after that.
    last_turn_start: u64,
    /// When the agent last had something new, which is when its next model call starts.
    ready_time: u64,
    #[serde(skip)]
    unfinished: Unfinished,
}

#[derive(Clone, Serialize, Deserialize)]
struct Turn {
    id: Id,
    /// The session that it began in. The line that ends it may be another's.
    session_id: Option<String>,
    start: u64,
    end: u64,
    calls: usize,
    /// How many times it has changed, so that the spans of a longer reading replace a shorter one's.
    revision: u32,
    /// What the producer's own spans call it. A transcript that names a turn also says when it ends.
    name: Option<String>,
    cause: Option<Cause>,
    /// Whether `cause` is background work that has ended, rather than a call that asked for this.
    is_woken: bool,
    /// False if the file starts in the middle of it, as one that repeats some history may.
    has_start: bool,
}

/// All that holds text.
#[derive(Default)]
struct Unfinished {
    asked: Vec<Value>,
    /// The messages that no model call has been shown yet.
    unseen: Vec<Value>,
    call: Option<Call>,
    tools: Vec<Tool>,
    error: Option<String>,
}

/// A model call, which may be spread over several lines.
pub struct Call {
    id: Id,
    start: u64,
    end: u64,
    prompt: Vec<Value>,
    pub parts: Vec<Value>,
    pub model: Option<String>,
    pub response_id: Option<String>,
    pub request_id: Option<String>,
    pub finish_reason: Option<String>,
    /// Its tokens and cost.
    pub usage: Vec<KeyValue>,
}

struct Tool {
    call_id: String,
    cause: Cause,
    span: Span,
}

impl Conversation {
    pub fn of(agent: Agent) -> Self {
        Self { agent, ..Self::default() }
    }

    /// The same without its text, from which reading can go on at the start of a model call.
    pub fn bookmark(&self) -> Self {
        Self {
            agent: self.agent.clone(),
            turn: self.turn.clone(),
            unfinished: Unfinished::default(),
            ..*self
        }
    }

    pub fn call(&mut self) -> Option<&mut Call> {
        self.unfinished.call.as_mut()
    }

    /// The id of the turn under way, and how many model calls it has made.
    pub fn turn(&self) -> Option<(Id, usize)> {
        self.turn.as_ref().map(|turn| (turn.id, turn.calls))
    }

    /// Whether the model has more to do: it has not been called yet, or has not given its answer.
    pub fn is_working(&self) -> bool {
        self.turn.is_some() && self.unfinished.call.as_ref().is_none_or(Call::leads_to_more)
    }

    pub fn awaits(&self, call_id: &str) -> bool {
        self.unfinished.tools.iter().any(|tool| tool.call_id == call_id)
    }

    pub fn begin_turn(&mut self, id: Id, time: u64, output: &mut Output) {
        self.end_turn(None, output);
        self.turn = Some(Turn::new(id, &self.agent, time));
        self.ready_time = time;
        if let (Some(session), None) = (&self.agent.session_id, &self.agent.parent_session_id) {
            let cause = Cause { trace: id, span: id, time, agent: None };
            output.delegations.add(session, Clue::Time, cause);
        }
    }

    pub fn name_turn(&mut self, name: &str) {
        self.turn.iter_mut().for_each(|turn| turn.name = Some(name.to_owned()));
    }

    /// Adds to what the turn is asked. For a subagent, that shows which call started it.
    pub fn ask(&mut self, parts: Vec<Value>, time: u64, output: &mut Output) {
        self.revise();
        let Some(turn) = &mut self.turn else { return };
        if let (Some(session), None) = (&self.agent.parent_session_id, &turn.cause) {
            let prompt = flattened(&parts);
            let clues = [
                self.agent.id.as_deref().map(Clue::Task),
                self.agent.call_id.as_deref().map(Clue::Call),
                prompt.as_deref().map(Clue::Prompt),
            ];
            let find = |clue| output.delegations.find(session, clue, time);
            let is_new = |cause: &&Cause| cause.time > self.last_turn_start;
            let call = clues.into_iter().flatten().filter_map(find).find(is_new);
            if let Some(name) = call.and_then(|call| call.agent.as_ref()) {
                self.agent.name.clone_from(name);
            }
            turn.cause = call.or_else(|| find(Clue::Time)).cloned();
            if call.is_some() {
                // This reading replaces one of the same lines from before the call was known.
                turn.revision += 1;
            } else if let Some(id) = &self.agent.id {
                *output.awaited_cause = output.delegations.missing(session, Clue::Task(id));
            }
        }
        self.unfinished.asked.extend(parts);
    }

    /// Says that the turn began because this background task ended.
    pub fn wake(&mut self, task_id: &str, output: &mut Output) {
        let (Some(turn), Some(session)) = (&mut self.turn, &self.agent.session_id) else { return };
        if let Some(cause) = output.delegations.find(session, Clue::Task(task_id), turn.start) {
            (turn.cause, turn.is_woken) = (Some(cause.clone()), true);
        }
    }

    /// Adds a message to the next model call's input.
    pub fn hear(&mut self, role: &str, parts: Vec<Value>, time: u64) {
        self.ready_time = time;
        self.overhear(role, parts);
    }

    /// The same for a message that did not hold the call up.
    pub fn overhear(&mut self, role: &str, parts: Vec<Value>) {
        self.unfinished.unseen.extend((!parts.is_empty()).then(|| message(role, parts)));
    }

    pub fn begin_call(&mut self, id: Id, time: u64, output: &mut Output) {
        self.end_call(output);
        let turn =
            self.turn.get_or_insert(Turn { has_start: false, ..Turn::new(id, &self.agent, time) });
        turn.calls += 1;
        self.unfinished.error = None;
        self.unfinished.call = Some(Call {
            id,
            start: self.ready_time.max(turn.start).min(time),
            end: time,
            prompt: mem::take(&mut self.unfinished.unseen),
            parts: Vec::new(),
            model: None,
            response_id: None,
            request_id: None,
            finish_reason: None,
            usage: Vec::new(),
        });
    }

    /// Adds to the model call under way. A line that is there twice adds nothing.
    pub fn say(&mut self, parts: impl IntoIterator<Item = Value>, time: u64) {
        let Some(call) = &mut self.unfinished.call else { return };
        call.end = call.end.max(time);
        for part in parts {
            if call.parts.last() != Some(&part) {
                call.parts.push(part);
            }
        }
        self.reach(time);
    }

    pub fn use_tool(
        &mut self,
        call_id: String,
        name: &str,
        arguments: Value,
        time: u64,
        output: &mut Output,
    ) {
        let (Some(turn), Some(call)) = (&self.turn, &self.unfinished.call) else { return };
        if self.awaits(&call_id) {
            return;
        }
        let id = call.id.part(&call_id, 0);
        let text = |keys: [&str; 2]| keys.iter().find_map(|key| arguments[key].as_str());
        let agent = text(["subagent_type", "agent_type"]).map(str::to_owned);
        let cause = Cause { trace: turn.id, span: id, time, agent };
        if let Some(session) = &self.agent.session_id {
            let prompt = text(["prompt", "message"]);
            let clues = [
                prompt.map(Clue::Prompt),
                prompt.map(|_| Clue::Call(&call_id)),
                text(["to", "target"]).map(Clue::Task),
            ];
            clues
                .into_iter()
                .flatten()
                .for_each(|clue| output.delegations.add(session, clue, cause.clone()));
        }
        let mut span = self.span(turn, id, "execute_tool", name, (time, 0));
        span.attributes.put("gen_ai.tool.name", name);
        span.attributes.put("gen_ai.tool.call.id", &*call_id);
        span.attributes.put("gen_ai.tool.call.arguments", arguments.clone());
        self.say(
            [json!({ "type": "tool_call", "id": call_id, "name": name, "arguments": arguments })],
            time,
        );
        self.unfinished.tools.push(Tool { call_id, cause, span });
    }

    /// Says that a tool call has started the subagent or background task with this id.
    pub fn start_task(&mut self, call_id: &str, task_id: &str, output: &mut Output) {
        let tool = self.unfinished.tools.iter().find(|tool| tool.call_id == call_id);
        if let (Some(tool), Some(session)) = (tool, &self.agent.session_id) {
            output.delegations.add(session, Clue::Task(task_id), tool.cause.clone());
        }
    }

    pub fn end_tool(
        &mut self,
        call_id: &str,
        result: &[Value],
        has_failed: bool,
        time: u64,
        output: &mut Output,
    ) {
        let result = flattened(result);
        let answered = self.unfinished.tools.extract_if(.., |tool| tool.call_id == call_id).next();
        if let Some(Tool { mut span, .. }) = answered {
            span.end_time_unix_nano = time.max(span.start_time_unix_nano);
            span.status =
                if has_failed { failure(result.as_deref()) } else { status(StatusCode::Ok, "") };
            span.attributes.put("gen_ai.tool.call.result", result.as_deref());
            output.spans.extend(Some(&self.agent.name), [span]);
            self.reach(time);
        }
        let part = json!({ "type": "tool_call_response", "id": call_id, "response": result });
        self.hear("tool", vec![part], time);
    }

    /// Marks the turn as failed, unless it goes on to call the model again.
    pub fn fail(&mut self, cause: &str, time: u64) {
        self.unfinished.error = self.turn.is_some().then(|| cause.to_owned());
        self.reach(time);
    }

    /// Ends the turn, at `stated_end` if the transcript says when. One that was cut off stays open.
    pub fn end_turn(&mut self, stated_end: Option<u64>, output: &mut Output) {
        if let Some(time) = stated_end {
            self.reach(time);
        }
        let lacks_end = stated_end.is_none() && self.turn.iter().any(|turn| turn.name.is_some());
        let is_working = self.is_working() || lacks_end;
        let last_parts = self.unfinished.call.iter().flat_map(|call| &call.parts);
        let reply = Vec::from_iter(
            last_parts.filter(|part| !is_working && text_of(part).is_some()).cloned(),
        );
        self.end_call(output);
        let (asked, error) = (mem::take(&mut self.unfinished.asked), self.unfinished.error.take());
        let Some(turn) = self.turn.take().filter(|turn| turn.has_start) else { return };
        self.last_turn_start = turn.start;
        let has_ended = stated_end.is_some() || !is_working || error.is_some();
        let interval = (turn.start, if has_ended { turn.end } else { 0 });
        let mut span = self.span(&turn, turn.id, "invoke_agent", &self.agent.name, interval);
        let one_message =
            |role, parts: Vec<_>| (!parts.is_empty()).then(|| vec![message(role, parts)]);
        span.attributes.put("turn.id", turn.name.as_deref());
        span.attributes.put("gen_ai.agent.id", self.agent.id.as_deref());
        span.attributes.put("gen_ai.input.messages", one_message("user", asked));
        span.attributes.put("gen_ai.output.messages", one_message("assistant", reply));
        span.status = error.and_then(|cause| failure(Some(&cause)));
        span.links.extend(turn.link());
        output.spans.extend(Some(&self.agent.name), [span]);
    }

    /// Also gives the call's tools that never returned, as open spans.
    fn end_call(&mut self, output: &mut Output) {
        let tools = self.unfinished.tools.drain(..).map(|tool| tool.span);
        output.spans.extend(Some(&self.agent.name), tools);
        let (Some(call), Some(turn)) = (self.unfinished.call.take(), &self.turn) else { return };
        let model = call.model.as_deref();
        let mut span =
            self.span(turn, call.id, "chat", model.unwrap_or_default(), (call.start, call.end));
        let mut said = message("assistant", call.parts);
        if let Some(reason) = call.finish_reason {
            said["finish_reason"] = reason.into();
        }
        let attributes = &mut span.attributes;
        attributes.put("gen_ai.provider.name", self.agent.provider.as_deref());
        attributes.put("gen_ai.request.model", model);
        attributes.put("gen_ai.response.id", call.response_id);
        attributes.put("swarm.request.id", call.request_id);
        attributes.put("gen_ai.input.messages", unless_empty(call.prompt));
        attributes.put("gen_ai.output.messages", vec![said]);
        attributes.extend(call.usage);
        output.spans.extend(Some(&self.agent.name), [span]);
    }

    fn reach(&mut self, time: u64) {
        self.ready_time = self.ready_time.max(time);
        self.turn.iter_mut().for_each(|turn| turn.end = turn.end.max(time));
        self.revise();
    }

    fn revise(&mut self) {
        self.turn.iter_mut().for_each(|turn| turn.revision = turn.revision.saturating_add(1));
    }

    fn span(
        &self,
        turn: &Turn,
        id: Id,
        operation: &str,
        subject: &str,
        (start, end): (u64, u64),
    ) -> Span {
        let is_child = turn.has_start && id != turn.id;
        let mut span = Span {
            trace_id: turn.id.trace_id(),
            span_id: id.span_id(),
            parent_span_id: if is_child { turn.id.span_id() } else { Vec::new() },
            name: format!("{operation} {subject}").trim_end().into(),
            start_time_unix_nano: start,
            end_time_unix_nano: end,
            ..Span::default()
        };
        span.attributes.put(OPERATION, operation);
        span.attributes.put("gen_ai.agent.name", &*self.agent.name);
        let session_id = turn.session_id.as_deref().or(self.agent.session_id.as_deref());
        span.attributes.put("gen_ai.conversation.id", session_id);
        span.attributes.put(REVISION, turn.revision);
        // If another file has the whole turn, this merges with its copy there.
        span.attributes.put(TRACE_ID_GUESSED, (!turn.has_start).then_some(true));
        span
    }
}

impl Call {
    /// Whether it asks for a tool, or is only the start of a reply.
    fn leads_to_more(&self) -> bool {
        let is_thinking = self.parts.last().is_some_and(|part| part["type"] == "reasoning");
        self.parts.iter().any(|part| part["type"] == "tool_call")
            || self.finish_reason.as_deref().map_or(is_thinking, |reason| reason == "tool_use")
    }
}

impl Turn {
    fn new(id: Id, agent: &Agent, start: u64) -> Self {
        Self {
            id,
            session_id: agent.session_id.clone(),
            start,
            end: start,
            calls: 0,
            revision: 0,
            name: None,
            cause: None,
            is_woken: false,
            has_start: true,
        }
    }

    fn link(&self) -> Option<Link> {
        let cause = self.cause.as_ref()?;
        let mut link = Link {
            trace_id: cause.trace.trace_id(),
            span_id: cause.span.span_id(),
            ..Link::default()
        };
        link.attributes.put("swarm.link.kind", if self.is_woken { "result" } else { "request" });
        Some(link)
    }
}
