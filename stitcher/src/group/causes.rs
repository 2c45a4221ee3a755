//! Hangs each turn of a trace under the span that started it.

use foldhash::HashMap;
use itertools::Itertools;
use serde_json::Value;
use swarm_model::handoff::Style;
use swarm_model::time::SECOND;
use swarm_model::{Head, Kind, Role, Source, Span, Status, bot, json};

use super::folding::{Turns, is_named};
use super::forest::Forest;
use crate::{Form, Link, Rules};

/// How many agents, calls and tools above a turn are searched for the tool that started it.
const MAX_CLIMB: usize = 32;

/// A call of a tool whose receiver runs in the same trace.
pub(super) struct LocalCall {
    span: usize,
    style: Style,
    target: Option<String>,
}

impl LocalCall {
    /// Nothing, for a call that starts no work, such as one that lists the running subagents.
    pub fn new(position: usize, span: &Span, rules: &Rules) -> Option<Self> {
        let tool = rules.handoff_tool(&span.head.borrowed())?;
        let arguments = span.input().and_then(|input| json::container(&input.to_text()));
        let lacks_message = |arguments: &Value| tool.messages(arguments).is_empty();
        if tool.style == Style::Subagent && arguments.as_ref().is_some_and(lacks_message) {
            return None;
        }
        let attributes = Value::Object(span.body.attributes.clone());
        let places = [&arguments.unwrap_or_default(), &attributes];
        let target = tool.target(span.head.tool_name.as_deref()?, &places);
        Some(Self { span: position, style: tool.style, target })
    }
}

/// Where a turn hangs: under a span of another turn, each known by its position.
#[derive(Clone, Copy)]
pub(super) struct Hanging {
    pub turn: usize,
    pub span: usize,
    pub link: Option<Link>,
    pub takes_over: bool,
}

pub(super) struct Causes<'c, 's, 'a> {
    forest: &'c Forest<'s, 'a>,
    turns: &'c Turns,
    /// In order of start.
    calls: Vec<LocalCall>,
    hangings: Vec<Option<Hanging>>,
}

impl<'c, 's, 'a> Causes<'c, 's, 'a> {
    pub fn find(
        forest: &'c Forest<'s, 'a>,
        turns: &'c Turns,
        repeats: &[bool],
        mut calls: Vec<LocalCall>,
    ) -> Self {
        calls.sort_by_key(|call| (forest.head(call.span).start(), call.span));
        let mut causes = Self { forest, turns, calls, hangings: Vec::new() };
        causes.hangings = (0..turns.list.len()).map(|at| causes.by_parents(at, repeats)).collect();
        causes.follow_transfers();
        causes.follow_logged_subagents();
        causes
    }

    pub fn of(&self, turn: usize) -> Option<Hanging> {
        self.hangings[turn]
    }

    /// The tool calls that started a turn.
    pub fn callers(&self) -> impl Iterator<Item = usize> {
        let handoffs = self.hangings.iter().flatten().filter(|hanging| hanging.link.is_some());
        handoffs.map(|it| it.span).filter(|span| self.forest.head(*span).kind == Kind::Tool)
    }

    /// The name of a subagent whose own span, if it has one, does not give it.
    pub fn name_of(&self, turn: usize, first_model_call: Option<&Head<&str>>) -> Option<String> {
        let (head, caller) = (self.top(turn), self.hangings[turn]?.span);
        if head.sender.is_some() || is_named(head) {
            return None;
        }
        let key = |call: &LocalCall| (self.forest.head(call.span).start(), call.span);
        let position =
            self.calls.binary_search_by_key(&(self.forest.head(caller).start(), caller), key);
        let call = position.ok().map(|at| &self.calls[at]);
        let by_model_call = first_model_call.filter(|it| is_named(it)).map(|it| it.bot.to_owned());
        match self.turns.list[turn].form {
            Form::Enclosed => by_model_call.or_else(|| call?.target.clone()).or_else(|| {
                // With no name anywhere, the id of its conversation still tells it from the others.
                let (own, callers) =
                    first_model_call?.session_id.zip(self.forest.head(caller).session_id)?;
                (own != callers).then(|| own.to_owned())
            }),
            Form::Derived if head.source == Source::Log => by_model_call,
            Form::Span if head.service == self.forest.head(caller).service => {
                call.filter(|call| call.style == Style::Subagent)?.target.clone()
            }
            _ => None,
        }
    }

    fn top(&self, turn: usize) -> &'s Head<&'a str> {
        self.forest.head(self.turns.list[turn].top)
    }

    fn by_parents(&self, turn: usize, repeats: &[bool]) -> Option<Hanging> {
        let own = &self.turns.list[turn];
        let parent = own.above?;
        let from = self.turns.homes[parent];
        let nested = Hanging { turn: from, span: parent, link: None, takes_over: false };
        if own.is_adopted {
            return Some(nested);
        }
        // The agents that one workflow runs are siblings, and pass no work to each other.
        if self.turns.is_wrapper[parent] && self.top(from).sender == self.top(turn).sender {
            return Some(Hanging { takes_over: true, ..nested });
        }
        if let Some(tool) = self.tool_above(turn, from, repeats).or(self.delegation(turn, from)) {
            return Some(Hanging { span: tool, link: Some(Link::Context), ..nested });
        }
        let (outer, inner) = (self.top(from), self.top(turn));
        let is_other_bot =
            outer.service != inner.service || is_named(outer) && outer.bot != inner.bot;
        Some(Hanging { link: is_other_bot.then_some(Link::Context), ..nested })
    }

    fn tool_above(&self, turn: usize, from: usize, repeats: &[bool]) -> Option<usize> {
        let work_above = |span: &usize| self.forest.work_above[*span];
        let upwards = std::iter::successors(work_above(&self.turns.list[turn].top), work_above);
        for span in upwards.take(MAX_CLIMB) {
            let is_senders = self.turns.homes[span] == from;
            if is_senders && self.forest.head(span).kind == Kind::Tool && !repeats[span] {
                return Some(span);
            }
            if span == self.turns.list[from].top {
                break;
            }
        }
        None
    }

    /// A subagent's session may hang under the turn, and not under the call that started it.
    fn delegation(&self, turn: usize, from: usize) -> Option<usize> {
        self.forest.parents[self.turns.list[turn].top].filter(|it| self.forest.is_session(*it))?;
        let start = self.top(turn).start();
        let begun = self.calls.partition_point(|call| self.forest.head(call.span).start() <= start);
        let mut latest = self.calls[..begun]
            .iter()
            .rev()
            .filter(|call| call.style == Style::Subagent && self.turns.homes[call.span] == from);
        let (last, before) = (latest.next()?, latest.next());
        // If both were running, time cannot say which it was.
        before.is_none_or(|call| self.forest.head(call.span).end() <= start).then_some(last.span)
    }

    /// Where control passes between siblings, the next agent is no child of the call.
    fn follow_transfers(&mut self) {
        let transfers = self.calls.iter().filter(|call| call.style == Style::Transfer);
        let mut waiting = HashMap::<_, Vec<_>>::default();
        for call in transfers {
            let head = self.forest.head(call.span);
            // Where the process has one name for all its agents, a target says nothing.
            let names_agents = is_named(self.top(self.turns.homes[call.span]));
            let target = call.target.as_deref().filter(|_| names_agents).map(bot::key);
            waiting.entry((head.service, target)).or_default().push(call.span);
        }
        if waiting.is_empty() {
            return;
        }
        let mut by_start = Vec::from_iter(0..self.turns.list.len());
        by_start.sort_by_key(|turn| (self.top(*turn).start(), *turn));
        for turn in by_start.into_iter().filter(|it| self.turns.list[*it].form != Form::Plumbing) {
            let (head, hanging) = (self.top(turn), self.hangings[turn]);
            let is_sibling = hanging.is_none_or(|it| it.link.is_none());
            // A remote agent hangs under the span of the process that passed control to it.
            let service = hanging.map_or(head.service, |it| self.forest.head(it.span).service);
            let targets = [Some(Some(bot::key(head.bot))), is_sibling.then_some(None)];
            let made = targets.into_iter().flatten().find_map(|target| {
                let calls = waiting.get_mut(&(service, target))?;
                let begun =
                    calls.partition_point(|call| self.forest.head(*call).start() <= head.start());
                calls.extract_if(..begun, |call| self.turns.homes[*call] != turn).last()
            });
            let has_caller = hanging.is_some_and(|it| self.forest.head(it.span).kind == Kind::Tool);
            if let Some(span) = made.filter(|_| !has_caller) {
                let (from, link) = (self.turns.homes[span], Some(Link::Content));
                self.hangings[turn] = Some(Hanging { turn: from, span, link, takes_over: true });
            }
        }
    }

    /// Log records may have no parents. Those of one prompt share a trace, in which a subagent's have a
    /// turn key of their own. It hangs under the one call that can have started it, or else the turn.
    fn follow_logged_subagents(&mut self) {
        let is_prompt =
            |head: &Head<&str>| head.role == Some(Role::Prompt) && head.turn_key.is_some();
        let Some(prompt) = (0..self.forest.len()).find(|at| is_prompt(self.forest.head(*at)))
        else {
            return;
        };
        let asked = self.turns.homes[prompt];
        if self.turns.list[asked].form == Form::Plumbing {
            return;
        }
        let mut subagents = Vec::from_iter((0..self.turns.list.len()).filter(|turn| {
            self.turns.list[*turn].form == Form::Derived
                && self.top(*turn).role != Some(Role::Prompt)
                && self.top(*turn).turn_key != self.forest.head(prompt).turn_key
        }));
        subagents.sort_by_key(|turn| (self.top(*turn).start(), *turn));
        let mut free = Vec::from_iter(self.calls.iter().filter(|it| it.style == Style::Subagent));
        for turn in subagents {
            let fitting = free.iter().positions(|call| self.may_have_started(call, turn));
            let call = fitting.exactly_one().ok().map(|at| free.remove(at).span);
            self.hangings[turn] = Some(Hanging {
                turn: call.map_or(asked, |span| self.turns.homes[span]),
                span: call.unwrap_or(self.turns.list[asked].top),
                link: call.map(|_| Link::Timing),
                takes_over: false,
            });
        }
    }

    fn may_have_started(&self, call: &LocalCall, turn: usize) -> bool {
        let (tool, first) = (self.forest.head(call.span), self.top(turn));
        let is_target = |name: &str| bot::is_same(name, first.bot) || first.turn_key == Some(name);
        // A call that leaves its subagent in the background ends just before that starts.
        let last_start = tool.end() + if tool.status == Status::Error { 0 } else { SECOND };
        self.turns.homes[call.span] != turn
            && (tool.start()..=last_start).contains(&first.start())
            && call.target.as_deref().is_none_or(is_target)
    }
}
