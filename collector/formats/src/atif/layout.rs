//! Laying a trajectory's steps out as spans: turns, with their model and tool calls below them.

use std::collections::HashSet;
use std::mem;

use opentelemetry_proto::tonic::trace::v1::{Span, span};
use serde_json::Value;
use swarm_model::dialect::{TIME_ESTIMATED, TRACE_ID_GUESSED};

use super::delegation::{Caller, Delegations};
use super::step::{Outcome, Speaker, Step};
use super::timeline::{Timing, instants, tool_start};
use super::trajectory::{Trajectory, text};
use super::{describe, relay, totals};
use crate::content::{message, unless_empty};
use crate::ids::Id;
use crate::json::Take;
use crate::spans::{Attributes, OPERATION, SpansByBot, failure};

/// The spans of one document, which are one trace.
pub struct Layout {
    trace: Id,
    /// Present for Relay's documents, whose spans take the ids of its scopes, each once.
    relay_ids: Option<HashSet<Id>>,
    pub spans: SpansByBot,
    /// References that no embedded trajectory answers.
    pub external: Vec<(Value, Caller)>,
}

/// Where a trajectory goes.
pub struct Placement {
    pub id: Id,
    pub parent: Option<Id>,
    pub undated_start: u64,
}

/// One trajectory, part of the way through.
struct Walk<'a> {
    id: Id,
    session_id: Option<&'a str>,
    /// The messages that no model call has been shown yet.
    unseen: Vec<Value>,
    turns: Vec<Turn>,
    spans: Vec<Span>,
    delegations: Delegations,
}

#[derive(Default)]
struct Turn {
    id: Id,
    start: u64,
    end: u64,
    asked: Vec<Value>,
    reply: Vec<Value>,
    has_worked: bool,
    events: Vec<span::Event>,
}

impl Layout {
    pub fn new(trace: Id, from_relay: bool) -> Self {
        let relay_ids = from_relay.then(|| HashSet::from([trace]));
        Self { trace, relay_ids, spans: SpansByBot::default(), external: Vec::new() }
    }

    /// Adds a trajectory and its embedded subagents. Returns its turns, without their content.
    pub fn add(&mut self, mut trajectory: Trajectory, place: &Placement) -> Vec<Span> {
        let mut walk = Walk {
            id: place.id,
            session_id: trajectory.session_id.as_deref(),
            unseen: Vec::new(),
            turns: Vec::new(),
            spans: Vec::new(),
            delegations: Delegations::default(),
        };
        let mut only_totals =
            totals::stand_alone(&trajectory).then(|| trajectory.rest["final_metrics"].clone());
        let mut steps = mem::take(&mut trajectory.steps);
        for step in steps.iter_mut().filter(|step| step.calls_model && step.model.is_none()) {
            step.model.clone_from(&trajectory.model);
        }
        self.add_steps(&mut walk, steps, place.undated_start);

        let Walk { turns, mut spans, mut delegations, .. } = walk;
        let starts =
            Vec::from_iter(turns.iter().map(|turn| Caller { id: turn.id, time: turn.start }));
        let mut bare_turns = Vec::new();
        for turn in turns {
            let bare = self.bare_turn(&turn, &trajectory, place.parent);
            let mut span = turn.described(bare.clone());
            if let Some(totals) = only_totals.take() {
                totals::describe(&totals, trajectory.model.as_deref(), &mut span);
            }
            describe_trajectory(trajectory.rest.take(), &mut span);
            spans.push(span);
            bare_turns.push(bare);
        }
        self.spans.extend(trajectory.agent.as_deref(), spans);

        let callers = delegations.callers(&trajectory.subagents, &starts);
        self.external.extend(delegations.unanswered());
        for (index, (child, caller)) in trajectory.subagents.into_iter().zip(callers).enumerate() {
            let id = self.id_for(relay::root_scope(&child.rest), place.id.part("subagent", index));
            let parent = caller.map(|caller| caller.id).or(place.parent);
            let undated_start = caller.map_or(place.undated_start, |caller| caller.time);
            self.add(child, &Placement { id, parent, undated_start });
        }
        bare_turns
    }

    fn add_steps(&mut self, walk: &mut Walk, steps: Vec<Step>, undated_start: u64) {
        let fresh = || steps.iter().filter(|step| !step.is_copied);
        let asks = Vec::from_iter(fresh().map(Step::asks));
        let mut times = instants(fresh(), undated_start).into_iter().zip(asks).peekable();
        for (index, step) in steps.into_iter().enumerate() {
            let observed = describe::observed(&step);
            if step.is_copied || !step.calls_model {
                walk.unseen.extend(describe::said(&step));
            }
            if let Some((time, _)) = times.next_if(|_| !step.is_copied) {
                // Tools get the time up to the next step, unless that is the user's to take.
                let next = times.peek().filter(|(_, asks)| !asks).map_or(time, |&(next, _)| next);
                let id = walk.id.part("step", index);
                self.add_step(walk, step, id, (time, next.max(time)));
            }
            walk.unseen.extend(observed);
        }
    }

    fn add_step(&mut self, walk: &mut Walk, mut step: Step, id: Id, (time, next): (u64, u64)) {
        let mut turn = walk.take_turn_for(&step, time, self.relay_ids.is_some());
        let mut child = |layout: &Self, id, timing: Timing| {
            turn.start = turn.start.min(timing.interval.0);
            turn.end = turn.end.max(timing.interval.1);
            layout.span(id, Some(turn.id), timing, walk.session_id)
        };
        for (index, call) in step.calls.iter().enumerate() {
            let id = self.id_for(call.scope.uuid, id.part("call", index));
            let start = tool_start(time, index);
            let timing = Timing::measured_or(call.scope.measured, (start, next.max(start)));
            let mut span = child(self, id, timing);
            describe::tool_call(call, &mut span);
            walk.spans.push(span);
            walk.delegations.note_call(call, Caller { id, time: timing.interval.0 });
        }
        let delegates = |outcome: &Outcome| !outcome.subagents.is_empty();
        let timing = Timing::measured_or(step.scope.measured, (time, time));
        if step.calls_model {
            let id = self.id_for(step.scope.uuid, id);
            let mut span = child(self, id, timing);
            walk.delegations.note_results(&step.outcomes, Caller { id: turn.id, time });
            let mut prompt = mem::take(&mut walk.unseen);
            if self.relay_ids.is_some() {
                relay::describe_model_call(&mut step, &mut prompt, &mut span);
            }
            describe::model_call(step, prompt, &mut span);
            walk.spans.push(span);
        } else if step.outcomes.iter().any(delegates) {
            let mut span = child(self, id, timing);
            walk.delegations.note_results(&step.outcomes, Caller { id, time });
            span.name = "delegation".into();
            span.attributes.extend(describe::other_step(step));
            walk.spans.push(span);
        } else {
            let (name, attributes) = ("atif.step".into(), describe::other_step(step));
            turn.events.push(span::Event {
                time_unix_nano: time,
                name,
                attributes,
                ..Default::default()
            });
        }
        walk.turns.push(turn);
    }

    fn id_for(&mut self, relay_id: Option<Id>, otherwise: Id) -> Id {
        let is_free = |id: &Id| self.relay_ids.as_mut().is_some_and(|used| used.insert(*id));
        relay_id.filter(is_free).unwrap_or(otherwise)
    }

    fn span(&self, id: Id, parent: Option<Id>, timing: Timing, session_id: Option<&str>) -> Span {
        let mut span = Span {
            trace_id: self.trace.trace_id(),
            span_id: id.span_id(),
            parent_span_id: parent.map(Id::span_id).unwrap_or_default(),
            start_time_unix_nano: timing.interval.0,
            end_time_unix_nano: timing.interval.1,
            ..Span::default()
        };
        span.attributes.put(TIME_ESTIMATED, (!timing.is_measured).then_some(true));
        span.attributes.put(TRACE_ID_GUESSED, self.relay_ids.is_some().then_some(true));
        span.attributes.put("gen_ai.conversation.id", session_id);
        span
    }

    fn bare_turn(&self, turn: &Turn, trajectory: &Trajectory, parent: Option<Id>) -> Span {
        // ATIF has no status, so swarm's own export notes it.
        let status = text(&trajectory.rest, "/extra/swarm/status");
        let has_ended = match status {
            Some(status) => status != "incomplete",
            // A request that the agent never took up has no end, and so did not succeed.
            None => turn.has_worked || turn.asked.is_empty(),
        };
        let timing = Timing::measured_or(None, (turn.start, if has_ended { turn.end } else { 0 }));
        let mut span = self.span(turn.id, parent, timing, trajectory.session_id.as_deref());
        if matches!(status, Some("error" | "interrupted")) {
            span.status = failure(status);
            span.attributes.put("error.type", status);
        }
        span.name = format!("invoke_agent {}", trajectory.agent.as_deref().unwrap_or("unknown"));
        span.attributes.put(OPERATION, "invoke_agent");
        span.attributes.put("gen_ai.agent.name", trajectory.agent.as_deref());
        span
    }
}

impl Walk<'_> {
    /// The turn that a step belongs to. A user's step starts a new one once the agent has acted,
    /// except with Relay, whose document is one scope and so one span.
    fn take_turn_for(&mut self, step: &Step, time: u64, is_one_turn: bool) -> Turn {
        let continues = |turn: &mut Turn| is_one_turn || !(step.asks() && turn.has_worked);
        let mut turn = self.turns.pop_if(continues).unwrap_or_else(|| {
            let id = match self.turns.len() {
                0 => self.id,
                earlier => self.id.part("turn", earlier),
            };
            Turn { id, start: time, ..Turn::default() }
        });
        turn.start = turn.start.min(time);
        turn.end = turn.end.max(time);
        if step.asks() && !turn.has_worked {
            turn.asked.extend(describe::said(step));
        }
        if step.speaker == Speaker::Agent {
            turn.has_worked = true;
            if !step.parts.is_empty() {
                turn.reply = vec![message("assistant", step.parts.clone())];
            }
        }
        turn
    }
}

impl Turn {
    fn described(mut self, mut span: Span) -> Span {
        self.asked.dedup();
        span.attributes.put("gen_ai.input.messages", unless_empty(self.asked));
        span.attributes.put("gen_ai.output.messages", unless_empty(self.reply));
        span.events = self.events;
        span
    }
}

/// What a document says about itself, which its first span keeps.
pub fn describe_trajectory(mut rest: Value, span: &mut Span) {
    let mut agent = rest.take_field("agent");
    span.attributes.put("gen_ai.tool.definitions", agent.take_field("tool_definitions"));
    span.attributes.put_fields("atif.agent", agent);
    span.attributes.put_fields("atif", rest);
}
