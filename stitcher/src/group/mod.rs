//! Sorts spans into turns, one trace at a time.
//!
//! [`fragments`] drafts a turn wherever one may start, and [`folding`] merges the drafts that are
//! only wrappers or plumbing. Then [`counting`] picks the model calls, and [`causes`] hangs each
//! turn under the span that started it.

mod causes;
mod counting;
mod folding;
mod forest;
mod fragments;
mod prompts;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use swarm_model::handoff::Style;
use swarm_model::{Head, Kind, Role, Span, SpanId};

use self::causes::{Causes, LocalCall};
use self::folding::Turns;
use self::forest::Forest;
use self::fragments::{Drafts, Fragments};
use self::prompts::Prompt;
use crate::{Cause, Form, Merged, Rules, TurnFacts, TurnId};

/// The spans of one turn.
pub struct Group<'s, 'a> {
    pub id: TurnId,
    /// The id that it wanted, if [naming](crate::naming) gave it another.
    pub contested_id: Option<SpanId>,
    pub form: Form,
    /// The turn's own span, or its first if it has none.
    pub first: &'s Merged<'a>,
    /// In order of start.
    pub members: Vec<Member<'s, 'a>>,
    /// The cause that its trace gives, with the position of that turn among the groups.
    pub cause: Option<(usize, Cause)>,
    /// The tool call that started it, where that is in its trace.
    pub caller: Option<&'s Merged<'a>>,
    /// The agent's name, where its first span does not give it.
    pub name: Option<String>,
    /// Whether it may be only a client's span for an agent that ran elsewhere.
    pub may_stand_in: bool,
}

#[derive(Clone, Copy)]
pub struct Member<'s, 'a> {
    pub span: &'s Merged<'a>,
    pub part: Part,
}

/// What a span is to its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    Plain,
    /// A physical model call, whose tokens count.
    ModelCall,
    /// A tool call under which another turn of the trace hangs.
    Caller,
    /// A second span for a model call or a tool call.
    Repeat,
    /// It lies around the turn's own span, as a web server's or a workflow's does.
    Wrapper,
}

impl<'s, 'a> Group<'s, 'a> {
    /// As much of the group that a turn was described from as its texts depend on.
    pub fn of(facts: &TurnFacts, members: Vec<Member<'s, 'a>>) -> Option<Self> {
        Some(Self {
            id: facts.turn.turn_id,
            contested_id: facts.contested_id,
            form: facts.turn.form,
            first: members.get(facts.own_span.unwrap_or(0) as usize)?.span,
            members,
            cause: None,
            caller: None,
            name: Some(facts.turn.bot.clone()),
            may_stand_in: facts.may_stand_in,
        })
    }

    pub fn bot(&self) -> &str {
        self.name.as_deref().unwrap_or(self.first.head.bot)
    }

    /// The position among the members of the span that stands for the turn.
    pub(crate) fn own_span(&self) -> Option<usize> {
        let has_own = matches!(self.form, Form::Declared | Form::Span | Form::Plumbing);
        self.members.iter().position(|member| has_own && std::ptr::eq(member.span, self.first))
    }

    /// The spans that did the turn's work. A session or a wrapper outlasts it.
    pub(crate) fn heads(&self) -> impl DoubleEndedIterator<Item = &'s Head<&'a str>> + Clone {
        let inner = self.members.iter().filter(|member| member.part != Part::Wrapper);
        inner.map(|member| &member.span.head).filter(|head| head.role != Some(Role::Session))
    }
}

/// Groups spans that are in order of trace id, then span id, as [`merge`](crate::merge) gives them.
///
/// `load` is told which bodies are needed, and gives a way to read each of them.
pub fn group<'s, 'a, E, R: Fn(&Merged<'_>) -> Span>(
    spans: &'s [Merged<'a>],
    rules: &Rules,
    load: impl FnOnce(&[&Merged<'_>]) -> Result<R, E>,
) -> Result<Vec<Group<'s, 'a>>, E> {
    let traces = spans.chunk_by(|left, right| left.head.trace_id == right.head.trace_id);
    let traces = Vec::from_iter(traces.map(|spans| Fragments::new(Forest::new(spans), rules)));
    let needed = traces.iter().flat_map(|trace| {
        let positions = trace.unplaced_calls().chain(local_calls(trace.forest(), rules));
        positions.map(|at| &trace.forest().spans[at])
    });
    let read = load(&Vec::from_iter(needed))?;

    let mut groups = Vec::new();
    for trace in traces {
        let spans = trace.forest().spans;
        let prompt = |at: usize| Some((at, Prompt::of(&read(&spans[at]))?));
        let prompts = HashMap::from_iter(trace.unplaced_calls().filter_map(prompt));
        let call = |at: usize| LocalCall::new(at, &read(&spans[at]), rules);
        let calls = Vec::from_iter(local_calls(trace.forest(), rules).filter_map(call));
        let (forest, drafts) = trace.finish(&prompts);
        add_groups(&forest, &drafts, calls, &mut groups);
    }
    Ok(groups)
}

/// The calls of tools whose receivers run in the same trace.
fn local_calls(forest: &Forest<'_, '_>, rules: &Rules) -> impl Iterator<Item = usize> {
    (0..forest.len()).filter(|at| {
        let tool = rules.handoff_tool(forest.head(*at));
        tool.is_some_and(|tool| matches!(tool.style, Style::Subagent | Style::Transfer))
    })
}

fn add_groups<'s, 'a>(
    forest: &Forest<'s, 'a>,
    drafts: &Drafts,
    calls: Vec<LocalCall>,
    groups: &mut Vec<Group<'s, 'a>>,
) {
    let repeats = counting::repeats(forest);
    let turns = Turns::fold(forest, drafts, &repeats);
    let mut parts = counting::parts(forest, drafts, &turns, &repeats);
    let causes = Causes::find(forest, &turns, &repeats, calls);
    for caller in causes.callers() {
        if parts[caller] == Part::Plain {
            parts[caller] = Part::Caller;
        }
    }

    let earlier = groups.len();
    let ids = Vec::from_iter(turns.list.iter().map(|turn| id(forest, turn.form, turn.top)));
    for (position, turn) in turns.list.iter().enumerate() {
        let hanging = causes.of(position);
        let cause = hanging.map(|it| {
            let (turn_id, span_id) = (ids[it.turn], forest.head(it.span).span_id);
            (
                earlier + it.turn,
                Cause { turn_id, span_id, link: it.link, takes_over: it.takes_over },
            )
        });
        let caller = hanging.map(|it| &forest.spans[it.span]);
        groups.push(Group {
            id: ids[position],
            contested_id: None,
            form: turn.form,
            first: &forest.spans[turn.top],
            members: Vec::new(),
            cause,
            caller: caller.filter(|caller| caller.head.kind == Kind::Tool),
            name: None,
            may_stand_in: turn.is_empty_agent && cause.is_some(),
        });
    }
    for span in forest.by_start(0..forest.len()) {
        let member = Member { span: &forest.spans[span], part: parts[span] };
        groups[earlier + turns.homes[span]].members.push(member);
    }
    for (position, group) in groups[earlier..].iter_mut().enumerate() {
        let first_model_call =
            group.cause.and_then(|_| group.heads().find(|it| it.kind == Kind::Llm));
        group.name = causes.name_of(position, first_model_call);
    }
}

fn id(forest: &Forest<'_, '_>, form: Form, top: usize) -> SpanId {
    let head = forest.head(top);
    // A model call's parent is a wrapper, and a session's is no part of its turn.
    let awaits_parent = form == Form::Awaited && head.kind != Kind::Llm && !forest.is_session(top);
    head.parent_span_id.filter(|_| awaits_parent).unwrap_or(head.span_id)
}
