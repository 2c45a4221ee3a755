//! Makes a first draft of the turns of one trace.
//!
//! Parent ids divide the trace into fragments, each known by its top span. A fragment whose top
//! opens a turn is that turn. The others lack a parent, and are placed by weaker evidence.

use std::collections::BTreeMap;

use foldhash::HashMap;
use itertools::Itertools;
use swarm_model::handoff::Style;
use swarm_model::time::LATEST;
use swarm_model::{Head, Kind, Role, Source, SpanId};

use super::forest::Forest;
use super::prompts::{self, Prompt};
use crate::{Form, Rules};

/// How many of the turns that began before an orphan are tried as its container.
const MAX_CONTAINERS: usize = 64;

/// What may become a turn, unless it proves to be a wrapper or plumbing.
#[derive(Clone, Copy)]
pub(super) struct Draft {
    pub form: Form,
    /// Its own span, or its first.
    pub top: usize,
    /// The span that it hangs under.
    pub above: Option<usize>,
    /// Whether that span only stands in for a missing parent.
    pub is_adopted: bool,
}

/// Every span of a trace, each in one draft.
pub(super) struct Drafts {
    pub drafts: Vec<Draft>,
    /// For each span, the position of its draft.
    pub homes: Vec<usize>,
    /// For each span, its parent or the span that stands in for that.
    pub parents: Vec<Option<usize>>,
}

pub(super) struct Fragments<'s, 'a> {
    forest: Forest<'s, 'a>,
    /// For each span, the top of its fragment.
    tops: Vec<usize>,
    /// For each top, its position in `turns` once it has one.
    homes: Vec<Option<usize>>,
    /// For each top, the turn span that stands in for its missing parent.
    adopters: Vec<Option<usize>>,
    /// Each turn's form, and its first top.
    turns: Vec<(Form, usize)>,
}

impl<'s, 'a> Fragments<'s, 'a> {
    /// Places every fragment that heads alone can place.
    pub fn new(forest: Forest<'s, 'a>, rules: &Rules) -> Self {
        let (none, tops) = (vec![None; forest.len()], Vec::from_iter(0..forest.len()));
        let mut this =
            Self { forest, tops, homes: none.clone(), adopters: none, turns: Vec::new() };
        for tops in this.enclosures(rules) {
            this.settle(Form::Enclosed, &tops);
        }
        for position in 0..this.forest.len() {
            let span = this.forest.top_down[position];
            if this.forest.is_session(span) || this.homes[span].is_some() {
                continue;
            }
            if this.forest.opens_turn(span) {
                let is_declared = this.head(span).role == Some(Role::Turn);
                this.settle(if is_declared { Form::Declared } else { Form::Span }, &[span]);
            } else if let Some(parent) = this.forest.working_parent(span) {
                this.tops[span] = this.tops[parent];
            }
        }
        let keyed = this.loose_by_turn_key();
        this.adopt_orphans();
        keyed.into_iter().for_each(|tops| this.join_by_turn_key(tops));
        this
    }

    pub fn forest(&self) -> &Forest<'s, 'a> {
        &self.forest
    }

    /// The model calls that only their prompts can place.
    pub fn unplaced_calls(&self) -> impl Iterator<Item = usize> {
        let is_call =
            |top: &usize| self.head(*top).kind == Kind::Llm && self.head(*top).session_id.is_some();
        self.loose().filter(is_call)
    }

    pub fn finish(mut self, prompts: &HashMap<usize, Prompt>) -> (Forest<'s, 'a>, Drafts) {
        self.join_by_prompt(prompts);
        self.join_by_parent();
        self.place_sessions();
        let draft = |&(form, top): &(Form, usize)| {
            let session = self.forest.parents[top].filter(|parent| self.forest.is_session(*parent));
            let parent = self.forest.working_parent(session.unwrap_or(top));
            let adopter = self.adopters[top].filter(|_| self.forest.opens_turn(top));
            Draft { form, top, above: parent.or(adopter), is_adopted: parent.is_none() }
        };
        let home = |top: &usize| self.homes[*top].expect("every fragment is placed by now");
        let parents = self.forest.parents.iter().zip(&self.adopters);
        let drafts = Drafts {
            drafts: self.turns.iter().map(draft).collect(),
            homes: self.tops.iter().map(home).collect(),
            parents: parents.map(|(parent, adopter)| parent.or(*adopter)).collect(),
        };
        (self.forest, drafts)
    }

    /// The siblings that are the work of an agent which has no span: the children of a tool that
    /// runs a subagent, and each run of steps that one agent took.
    fn enclosures(&self, rules: &Rules) -> Vec<Vec<usize>> {
        let forest = &self.forest;
        let is_step = |span: usize| self.head(span).role == Some(Role::Step);
        let runs_subagent = |span: usize| {
            rules.handoff_tool(self.head(span)).is_some_and(|tool| tool.style == Style::Subagent)
        };
        let with_steps = (0..forest.len()).filter(|span| is_step(*span));
        let with_steps =
            foldhash::HashSet::from_iter(with_steps.filter_map(|it| forest.parents[it]));
        let children = (0..forest.len()).filter(|span| {
            let encloses = |parent| with_steps.contains(&parent) || runs_subagent(parent);
            forest.parents[*span].is_some_and(encloses) && !forest.opens_turn(*span)
        });
        let by_parent =
            forest.by_start(children).into_iter().into_group_map_by(|it| forest.parents[*it]);
        let mut enclosures = Vec::<Vec<usize>>::new();
        for (parent, children) in by_parent.into_iter().sorted_unstable() {
            if !parent.is_some_and(|parent| with_steps.contains(&parent)) {
                enclosures.push(children);
                continue;
            }
            let mut agent = None;
            for child in children.into_iter().skip_while(|child| !is_step(*child)) {
                let bot = self.head(child).bot;
                if is_step(child) && agent.replace(bot) != Some(bot) {
                    enclosures.push(Vec::new());
                }
                enclosures.last_mut().into_iter().for_each(|run| run.push(child));
            }
        }
        enclosures
    }

    fn head(&self, span: usize) -> &'s Head<&'a str> {
        self.forest.head(span)
    }

    /// The tops that have no turn yet.
    fn loose(&self) -> impl Iterator<Item = usize> {
        let is_top = |span: &usize| self.tops[*span] == *span && !self.forest.is_session(*span);
        (0..self.tops.len()).filter(is_top).filter(|top| self.homes[*top].is_none())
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
        let (mut by_key, mut prompts) = (BTreeMap::<_, Vec<usize>>::new(), HashMap::default());
        for span in self.forest.by_start(0..self.tops.len()) {
            if let (Some(key), false) = (self.head(span).turn_key, self.forest.is_session(span)) {
                let key = (self.head(span).service, key);
                // Where a key is a whole conversation's, each prompt after the first starts a turn.
                if self.head(span).role == Some(Role::Prompt) {
                    prompts.entry(key).and_modify(|count| *count += 1).or_insert(0);
                }
                let turn = prompts.get(&key).copied().unwrap_or(0);
                by_key.entry((key, turn)).or_default().push(self.tops[span]);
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
            // Only a producer that has spans for its turns wraps its model calls.
            let is_wrapper = |head: &Head<&str>| head.role.is_some() && head.kind == Kind::Chain;
            let is_wrapped = tops.iter().any(|top| is_wrapper(self.head(*top)));
            // A prompt's record stands for the turn's span, which comes last if spans come at all.
            let is_traced = tops.iter().any(|top| self.head(*top).role == Some(Role::Prompt))
                && self.forest.spans.iter().any(|span| span.head.source != Source::Log);
            self.settle(if is_wrapped || is_traced { Form::Awaited } else { Form::Derived }, &tops);
        }
    }

    /// Gives a span whose parent is missing to the turn that was running, or else to the root.
    fn adopt_orphans(&mut self) {
        let is_orphan = |span: &usize| {
            let is_fixed = matches!(self.head(*span).role, Some(Role::Turn | Role::Session));
            self.head(*span).parent_span_id.is_some()
                && self.forest.parents[*span].is_none()
                && !is_fixed
        };
        let orphans = Vec::from_iter((0..self.tops.len()).filter(is_orphan));
        if orphans.is_empty() {
            return;
        }
        let with_span =
            self.turns.iter().filter(|(form, _)| matches!(form, Form::Declared | Form::Span));
        let anchors = self.forest.by_start(with_span.map(|(_, top)| *top));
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
        for top in self.forest.by_start(tops) {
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
        for child in self.forest.by_start((0..self.tops.len()).filter(is_in_session)) {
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
}
