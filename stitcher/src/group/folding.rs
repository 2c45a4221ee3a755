//! Decides which drafts are turns. A web server, a workflow, an MCP server, a model server and a
//! client's span for a remote agent all do no work of their own, and are folded into a turn.

use swarm_model::{Head, Kind, bot};

use super::forest::{self, Forest};
use super::fragments::{Draft, Drafts};
use crate::Form;

/// The turns of one trace.
pub(super) struct Turns {
    pub list: Vec<Turn>,
    /// For each span, the position of its turn.
    pub homes: Vec<usize>,
    /// For each span, whether it lies around its turn's own span and not inside it.
    pub is_wrapper: Vec<bool>,
}

pub(super) struct Turn {
    pub form: Form,
    /// Its own span, or its first.
    pub top: usize,
    /// The nearest span above it that is another turn's.
    pub above: Option<usize>,
    /// Whether that span only stands in for a missing parent.
    pub is_adopted: bool,
    /// Whether it is a named agent that has ended with nothing traced below it.
    pub is_empty_agent: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Turn,
    Plumbing,
    /// It becomes a wrapper of this draft, which is below it.
    Wraps(usize),
    /// It becomes part of the draft above it.
    Joins(usize),
}

/// What a draft holds, with the drafts that have joined it.
#[derive(Default)]
struct Contents {
    model_calls: usize,
    tools: usize,
    /// The nearest drafts below it that are turns.
    turns_below: Vec<usize>,
}

impl Contents {
    fn has_work(&self) -> bool {
        self.model_calls + self.tools > 0
    }
}

struct Folding<'f, 's, 'a> {
    forest: &'f Forest<'s, 'a>,
    drafts: &'f [Draft],
    /// For each draft, the one above it.
    outer: Vec<Option<usize>>,
}

impl Turns {
    pub fn fold(forest: &Forest<'_, '_>, drafts: &Drafts, repeats: &[bool]) -> Self {
        let above = drafts.drafts.iter().map(|draft| Some(drafts.homes[draft.above?]));
        let mut outer = Vec::from_iter(above);
        let top_down = forest::order(&mut outer);
        let folding = Folding { forest, drafts: &drafts.drafts, outer };
        let mut contents = own_contents(forest, drafts, repeats);
        let mut fates = vec![Fate::Turn; top_down.len()];
        let mut is_empty = vec![false; top_down.len()];
        for &draft in top_down.iter().rev() {
            let held = std::mem::take(&mut contents[draft]);
            fates[draft] = folding.fate(draft, &held);
            is_empty[draft] = !held.has_work() && held.turns_below.is_empty();
            let Some(outer) = folding.outer[draft].map(|at| &mut contents[at]) else { continue };
            if let Fate::Joins(_) = fates[draft] {
                outer.model_calls += held.model_calls;
                outer.tools += held.tools;
            }
            match fates[draft] {
                Fate::Turn => outer.turns_below.push(draft),
                _ if outer.turns_below.is_empty() => outer.turns_below = held.turns_below,
                _ => outer.turns_below.extend(held.turns_below),
            }
        }
        folding.turns(&drafts.homes, &top_down, &fates, &is_empty)
    }
}

fn own_contents(forest: &Forest<'_, '_>, drafts: &Drafts, repeats: &[bool]) -> Vec<Contents> {
    let mut contents = Vec::from_iter(drafts.drafts.iter().map(|_| Contents::default()));
    for (span, draft) in drafts.homes.iter().enumerate().filter(|(span, _)| !repeats[*span]) {
        let head = forest.head(span);
        let is_top = drafts.drafts[*draft].top == span;
        match head.kind {
            Kind::Llm | Kind::Embedding => contents[*draft].model_calls += 1,
            Kind::Tool | Kind::Retriever => contents[*draft].tools += 1,
            // The tokens on a top span may be only the sum of the turns below it.
            _ if head.usage.is_known() && !is_top => contents[*draft].model_calls += 1,
            _ => {}
        }
    }
    contents
}

impl<'s, 'a> Folding<'_, 's, 'a> {
    fn head(&self, draft: usize) -> &'s Head<&'a str> {
        self.forest.head(self.drafts[draft].top)
    }

    fn fate(&self, draft: usize, contents: &Contents) -> Fate {
        if self.is_turn(draft, contents) {
            return Fate::Turn;
        }
        let head = self.head(draft);
        // One verified bot's spans never become part of another's turn.
        let may_join = |other: &usize| head.sender == self.head(*other).sender;
        let outer = self.outer[draft].filter(may_join);
        let wrapped = contents.turns_below.iter().copied().filter(may_join).filter(|below| {
            self.drafts[draft].form != Form::Enclosed
                && (self.head(*below).service == head.service || outer.is_none())
        });
        match (wrapped.min_by_key(|below| (self.head(*below).start(), *below)), outer) {
            (Some(first), _) => Fate::Wraps(first),
            (None, Some(outer)) => Fate::Joins(outer),
            (None, None) if contents.has_work() || head.kind == Kind::Agent => Fate::Turn,
            (None, None) => Fate::Plumbing,
        }
    }

    fn is_turn(&self, draft: usize, contents: &Contents) -> bool {
        let Draft { form, top, .. } = self.drafts[draft];
        let head = self.head(draft);
        let kind_above = self.forest.work_above[top].map(|above| self.forest.head(above).kind);
        if head.usage.is_known() && !is_call(head) && contents.turns_below.is_empty() {
            return true;
        }
        match form {
            Form::Declared => true,
            Form::Derived | Form::Awaited | Form::Plumbing => contents.has_work(),
            Form::Enclosed => contents.model_calls > 0,
            Form::Span if head.kind == Kind::Agent => {
                contents.has_work() || self.is_turn_without_work(draft, contents, kind_above)
            }
            // What is left is the first span of a trace, or of a service that was called.
            Form::Span => match (contents.model_calls, contents.tools, kind_above) {
                (0, 0, _) => false,
                // A server of tools.
                (0, _, Some(_)) => false,
                // A server of models, or a gateway to one.
                (_, 0, Some(Kind::Llm | Kind::Embedding)) | (1, 0, Some(Kind::Agent)) => false,
                _ => true,
            },
        }
    }

    fn is_turn_without_work(&self, draft: usize, held: &Contents, above: Option<Kind>) -> bool {
        let head = self.head(draft);
        let is_here = |other: usize| self.head(other).service == head.service;
        match held.turns_below[..] {
            // Some instrumentors call any helper an agent that has the word in its name.
            [] => {
                is_named(head)
                    || above == Some(Kind::Tool)
                    || !self.outer[draft].is_some_and(is_here)
            }
            // A client's span for the agent below it, or a second span for that agent.
            [only] if bot::is_same(head.bot, self.head(only).bot) => false,
            ref below => {
                // A service is often called after its first agent, whose span then has that name.
                let runs_others = below.iter().all(|other| self.head(*other).bot != head.bot);
                let is_namesake = runs_others && head.name.rsplit(' ').next() == Some(head.bot);
                is_named(head) || is_namesake || !below.iter().copied().all(is_here)
            }
        }
    }

    fn turns(
        &self,
        homes: &[usize],
        top_down: &[usize],
        fates: &[Fate],
        is_empty: &[bool],
    ) -> Turns {
        let kept = (0..fates.len()).filter(|at| matches!(fates[*at], Fate::Turn | Fate::Plumbing));
        let kept = Vec::from_iter(kept);
        let position = |draft: usize| kept.partition_point(|other| *other < draft);
        let (mut turn_of, mut is_wrapper) = (vec![0; fates.len()], vec![false; fates.len()]);
        for &draft in top_down {
            (turn_of[draft], is_wrapper[draft]) = match fates[draft] {
                Fate::Turn | Fate::Plumbing => (position(draft), false),
                Fate::Wraps(inner) => (position(inner), true),
                Fate::Joins(outer) => (turn_of[outer], is_wrapper[outer]),
            };
        }
        let turn = |&draft: &usize| {
            let is_passed = |outer: &usize| {
                turn_of[*outer] == turn_of[draft] || fates[kept[turn_of[*outer]]] == Fate::Plumbing
            };
            let upwards =
                std::iter::successors(Some(draft), |it| self.outer[*it].filter(is_passed));
            let outermost = upwards.last().unwrap_or(draft);
            let is_turn = fates[draft] == Fate::Turn;
            let has_cause = is_turn && self.outer[outermost].is_some();
            let (Draft { form, top, .. }, head) = (self.drafts[draft], self.head(draft));
            Turn {
                form: if is_turn { form } else { Form::Plumbing },
                top,
                above: self.drafts[outermost].above.filter(|_| has_cause),
                is_adopted: self.drafts[outermost].is_adopted,
                is_empty_agent: is_empty[draft]
                    && form == Form::Span
                    && head.kind == Kind::Agent
                    && is_named(head)
                    && !head.is_open(),
            }
        };
        Turns {
            list: kept.iter().map(turn).collect(),
            homes: homes.iter().map(|draft| turn_of[*draft]).collect(),
            is_wrapper: homes.iter().map(|draft| is_wrapper[*draft]).collect(),
        }
    }
}

fn is_call(head: &Head<&str>) -> bool {
    matches!(head.kind, Kind::Llm | Kind::Embedding | Kind::Tool)
}

/// Whether the span names its agent, and does not merely go by the name of its process.
pub(super) fn is_named(head: &Head<&str>) -> bool {
    head.bot != head.service
}
