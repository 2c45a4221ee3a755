//! Sorts the spans of one trace into turns.
//!
//! Parent ids first divide the trace into fragments, each known by its top span. A fragment whose
//! top opens a turn is that turn. The others lack a parent, and are placed by weaker evidence.

use std::collections::BTreeMap;

use foldhash::HashMap;
use swarm_model::hermes::Role;
use swarm_model::time::LATEST;
use swarm_model::{Head, Kind, SpanId};

use super::Group;
use super::forest::Forest;
use super::prompts::{self, Prompt};
use crate::rules::DELEGATE_TOOL;
use crate::{Cause, Form, Link, Merged};

/// How many of the turns that began before an orphan are tried as its container.
const MAX_CONTAINERS: usize = 64;

pub(super) struct Trace<'s, 'a> {
    forest: Forest<'s, 'a>,
    /// For each span, the top of its fragment.
    tops: Vec<usize>,
    /// For each top, its place in `turns` once it has one.
    homes: Vec<Option<usize>>,
    /// For each top, the turn span that stands in for its missing parent.
    adopters: Vec<Option<usize>>,
    /// Each turn's form, and its first top.
    turns: Vec<(Form, usize)>,
}

impl<'s, 'a> Trace<'s, 'a> {
    /// Places every fragment that heads alone can place.
    pub fn new(spans: &'s [Merged<'a>]) -> Self {
        let forest = Forest::new(spans);
        let none = vec![None; spans.len()];
        let tops = Vec::from_iter(0..spans.len());
        let mut trace =
            Self { forest, tops, homes: none.clone(), adopters: none, turns: Vec::new() };
        for position in 0..spans.len() {
            let span = trace.forest.top_down[position];
            if trace.forest.is_session(span) {
                continue;
            }
            if trace.forest.opens_turn(span) {
                let form = match trace.forest.roles[span] {
                    Some(Role::Turn) => Form::Hermes,
                    Some(Role::Denial) => Form::Denial,
                    _ => Form::Span,
                };
                trace.settle(form, &[span]);
            } else if let Some(parent) = trace.forest.working_parent(span) {
                trace.tops[span] = trace.tops[parent];
            }
        }
        let keyed = trace.loose_by_turn_key();
        trace.adopt_orphans();
        keyed.into_iter().for_each(|tops| trace.join_by_turn_key(tops));
        trace
    }

    /// The model calls that only their prompts can place.
    pub fn unplaced_calls(&self) -> impl Iterator<Item = (usize, &'s Merged<'a>)> {
        let is_call =
            |top: &usize| self.head(*top).kind == Kind::Llm && self.head(*top).session_id.is_some();
        self.loose().filter(is_call).map(|top| (top, &self.forest.spans[top]))
    }

    pub fn finish(mut self, prompts: &HashMap<usize, Prompt>) -> Vec<Group<'s, 'a>> {
        self.join_by_prompt(prompts);
        self.join_by_parent();
        self.place_sessions();

        let counted = self.forest.model_calls(&self.adopters);
        let mut groups = Vec::from_iter(self.turns.iter().map(|&(form, top)| {
            let span = &self.forest.spans[top];
            Group { id: self.id(form, top), form, first: span, members: Vec::new(), cause: None }
        }));
        for span in self.by_start(0..self.tops.len()) {
            groups[self.home(span)].members.push((&self.forest.spans[span], counted[span]));
        }
        for (turn, &(_, top)) in self.turns.iter().enumerate() {
            groups[turn].cause = self.cause(top, &groups).filter(|(from, _)| *from != turn);
        }
        super::transfers::follow(&mut groups);
        groups
    }

    fn head(&self, span: usize) -> &'s Head<&'a str> {
        &self.forest.spans[span].head
    }

    fn home(&self, span: usize) -> usize {
        self.homes[self.tops[span]].expect("every fragment is placed by now")
    }

    /// The tops that have no turn yet.
    fn loose(&self) -> impl Iterator<Item = usize> {
        let is_top = |span: &usize| self.tops[*span] == *span && !self.forest.is_session(*span);
        (0..self.tops.len()).filter(is_top).filter(|top| self.homes[*top].is_none())
    }

    fn by_start(&self, spans: impl Iterator<Item = usize>) -> Vec<usize> {
        let mut spans = Vec::from_iter(spans);
        spans.sort_by_key(|span| (self.head(*span).start(), *span));
        spans
    }

    /// Makes a turn of fragments.
    fn settle(&mut self, form: Form, tops: &[usize]) {
        tops.iter().for_each(|top| self.homes[*top] = Some(self.turns.len()));
        let first = tops.iter().min_by_key(|top| (self.head(**top).start(), **top));
        self.turns.extend(first.map(|first| (form, *first)));
    }

    /// Places each fragment that shares a turn key with a turn. Returns the other fragments that
    /// have a key, those with one key together.
    fn loose_by_turn_key(&mut self) -> Vec<Vec<usize>> {
        if self.loose().next().is_none() {
            return Vec::new();
        }
        let mut by_key = BTreeMap::<_, Vec<usize>>::new();
        for span in self.by_start(0..self.tops.len()) {
            if let (Some(key), false) = (self.head(span).turn_key, self.forest.is_session(span)) {
                by_key.entry((self.head(span).service, key)).or_default().push(self.tops[span]);
            }
        }
        by_key.into_values().filter(|tops| !self.share_home(tops)).collect()
    }

    /// Gives fragments the turn that one of them has, if any has.
    fn share_home(&mut self, tops: &[usize]) -> bool {
        let known = tops.iter().find_map(|top| self.homes[*top]);
        tops.iter().for_each(|top| self.homes[*top] = self.homes[*top].or(known));
        known.is_some()
    }

    fn join_by_turn_key(&mut self, tops: Vec<usize>) {
        if !self.share_home(&tops) {
            // Only a Hermes that has turn spans wraps its model calls.
            let is_wrapped = tops.iter().any(|top| self.forest.roles[*top].is_some());
            self.settle(if is_wrapped { Form::Awaited } else { Form::Derived }, &tops);
        }
    }

    /// Gives a span whose parent is missing to the turn that was running, or else to the root.
    fn adopt_orphans(&mut self) {
        let is_orphan = |span: &usize| {
            let is_fixed = matches!(self.forest.roles[*span], Some(Role::Turn | Role::Session));
            self.head(*span).parent_span_id.is_some()
                && self.forest.parents[*span].is_none()
                && !is_fixed
        };
        let orphans = Vec::from_iter((0..self.tops.len()).filter(is_orphan));
        if orphans.is_empty() {
            return;
        }
        let with_span =
            self.turns.iter().filter(|(form, _)| matches!(form, Form::Hermes | Form::Span));
        let anchors = self.by_start(with_span.map(|(_, top)| *top));
        let root =
            anchors.iter().copied().find(|anchor| self.head(*anchor).parent_span_id.is_none());
        let mut ancestors = self.tops.clone();
        for &span in &self.forest.top_down {
            ancestors[span] = self.forest.parents[span].map_or(span, |parent| ancestors[parent]);
        }
        for orphan in orphans {
            let head = self.head(orphan);
            let earlier =
                anchors.partition_point(|anchor| self.head(*anchor).start() <= head.start());
            let container =
                anchors[..earlier].iter().rev().take(MAX_CONTAINERS).copied().find(|anchor| {
                    let turn = self.head(*anchor);
                    let is_running = turn.end_time.unwrap_or(LATEST) >= head.end();
                    is_running && turn.service == head.service && ancestors[*anchor] != orphan
                });
            // A turn's siblings may run around it, so time says nothing about a turn.
            let adopter = container.filter(|_| !self.forest.opens_turn(orphan));
            let adopter = adopter.or(root.filter(|root| self.head(*root).sender == head.sender));
            self.adopters[orphan] = adopter;
            self.homes[orphan] =
                self.homes[orphan].or(adopter.and_then(|anchor| self.homes[anchor]));
        }
    }

    fn siblings(
        &self,
        tops: impl Iterator<Item = usize>,
    ) -> BTreeMap<(&'a str, Option<SpanId>), Vec<usize>> {
        let mut siblings = BTreeMap::<_, Vec<_>>::new();
        for top in self.by_start(tops) {
            siblings
                .entry((self.head(top).service, self.head(top).parent_span_id))
                .or_default()
                .push(top);
        }
        siblings
    }

    fn join_by_prompt(&mut self, prompts: &HashMap<usize, Prompt>) {
        for session in self.siblings(self.loose()).into_values() {
            let numbered = session.iter().map(|top| (*top, self.head(*top)));
            let calls = numbered.clone().filter_map(|span| Some((span, prompts.get(&span.0)?)));
            let tools = numbered.filter(|(_, head)| head.kind == Kind::Tool);
            for tops in prompts::turns(&Vec::from_iter(calls), &Vec::from_iter(tools)) {
                self.settle(Form::Derived, &tops);
            }
        }
    }

    /// The children of one missing span wait for it together.
    fn join_by_parent(&mut self) {
        let is_awaited = |turn: usize| self.turns[turn].0 == Form::Awaited;
        let awaited = (0..self.tops.len()).filter(|top| self.homes[*top].is_some_and(is_awaited));
        let awaited = self.siblings(awaited);
        for (parent, tops) in self.siblings(self.loose()) {
            match awaited.get(&parent).map(|known| self.homes[known[0]]) {
                Some(home) => tops.iter().for_each(|top| self.homes[*top] = home),
                None => self.settle(Form::Awaited, &tops),
            }
        }
    }

    /// Every span must be in some turn, so a session goes with its first.
    fn place_sessions(&mut self) {
        let is_in_session =
            |span: &usize| self.forest.parents[*span].is_some_and(|p| self.forest.is_session(p));
        for child in self.by_start((0..self.tops.len()).filter(is_in_session)) {
            if let Some(session) =
                self.forest.parents[child].filter(|_| !self.forest.is_session(child))
            {
                self.homes[session] = self.homes[session].or(self.homes[self.tops[child]]);
            }
        }
        for session in 0..self.tops.len() {
            if self.forest.is_session(session) && self.homes[session].is_none() {
                self.settle(Form::Awaited, &[session]);
            }
        }
    }

    fn id(&self, form: Form, top: usize) -> SpanId {
        let head = self.head(top);
        // A model call's parent is a wrapper, and a session's is no part of its turn.
        let awaits_parent =
            form == Form::Awaited && head.kind != Kind::Llm && !self.forest.is_session(top);
        head.parent_span_id.filter(|_| awaits_parent).unwrap_or(head.span_id)
    }

    /// The turn above the one that starts at `top`, and how it hangs there.
    fn cause(&self, top: usize, groups: &[Group<'s, 'a>]) -> Option<(usize, Cause)> {
        let session = self.forest.parents[top].filter(|parent| self.forest.is_session(*parent));
        let Some(parent) = self.forest.working_parent(session.unwrap_or(top)) else {
            let adopter = self.adopters[top].filter(|_| self.forest.opens_turn(top))?;
            let (turn, span_id) = (self.home(adopter), self.head(adopter).span_id);
            return Some((turn, Cause { turn_id: groups[turn].id, span_id, link: None }));
        };
        let (turn, child) = (self.home(parent), self.head(top));
        // Hermes hangs a subagent under the turn, and not under the call that started it.
        let is_delegation = |call: &&Head<&str>| {
            call.tool_name == Some(DELEGATE_TOOL) && call.start() <= child.start()
        };
        let delegations =
            session.into_iter().flat_map(|_| groups[turn].heads().rev().filter(is_delegation));
        let delegation = match Vec::from_iter(delegations.take(2))[..] {
            // Both were running, and time cannot say which it was.
            [_, earlier] if earlier.end() > child.start() => None,
            ref latest => latest.first().copied(),
        };
        let caller = delegation.unwrap_or(self.head(parent));
        // A workflow that runs an agent is no bot, and passes no work.
        let from = &groups[turn].first.head;
        let is_other_bot =
            from.service != child.service || from.bot != child.bot && from.bot != from.service;
        let is_handoff = caller.kind == Kind::Tool || is_other_bot;
        let link = is_handoff.then_some(Link::Context);
        Some((turn, Cause { turn_id: groups[turn].id, span_id: caller.span_id, link }))
    }
}
