//! Gives every span of a tree its place: under its parent, across bots and over gaps.

use foldhash::HashMap;
use swarm_model::time::Nanos;
use swarm_model::{Head, Prices, Role, Span};

use super::assembly::Assembly;
use super::{Placed, TurnSpan};
use crate::{Form, Part, TurnFacts};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Turn(usize),
    /// A position among all the spans.
    Span(usize),
}

/// Depth first. `spans` are those of each of the assembly's parts.
pub(super) fn place(
    assembly: &Assembly<'_>,
    spans: Vec<Vec<TurnSpan>>,
    prices: &Prices,
) -> Vec<Placed> {
    let mut unplaced = Vec::new();
    for (part, spans) in assembly.parts.iter().zip(spans) {
        let (first, turn) = (unplaced.len(), assembly.positions[&part.facts.turn.turn_id]);
        let host = assembly.turns[turn].facts;
        unplaced.extend(spans.into_iter().map(|span| new(span, &part.facts, host, turn, prices)));
        let own = &mut unplaced[first..];
        if !std::ptr::eq(host, &part.facts) {
            continue;
        }
        if let Some(placed) = part.facts.own_span.and_then(|at| own.get_mut(at as usize)) {
            placed.0.is_turn = true;
        }
        for fault in &part.facts.faults {
            let Some((placed, _)) = own.get_mut(fault.member as usize) else { continue };
            placed.verdict = Some(fault.verdict);
            placed.error = Some(fault.excerpt.clone()).filter(|words| !words.is_empty());
        }
    }
    let children = children(assembly, &mut unplaced);
    walk(unplaced.into_iter().map(|(placed, _)| Some(placed)).collect(), children)
}

/// `host` is the turn that shows the span, which is not its own if that is folded.
fn new(
    span: TurnSpan,
    own: &TurnFacts,
    host: &TurnFacts,
    turn: usize,
    prices: &Prices,
) -> (Placed, Part) {
    let part = if std::ptr::eq(own, host) { span.part } else { Part::Repeat };
    let is_model_call = part == Part::ModelCall;
    let model = span.head.model.as_ref().or(own.model.as_ref()).filter(|_| is_model_call);
    let cost =
        || prices.cost_usd(&Head { model: model.map(String::as_str), ..span.head.borrowed() });
    let placed = Placed {
        turn_id: host.turn.turn_id,
        turn,
        parent: None,
        depth: 0,
        follows_gap: false,
        is_turn: false,
        is_model_call,
        is_repeat: part == Part::Repeat,
        cost_usd: is_model_call.then(cost).flatten(),
        model_called: model.cloned(),
        verdict: None,
        error: None,
        arguments: None,
        result: None,
        records: span.records,
        span: Span { head: span.head, ..Span::default() },
    };
    (placed, part)
}

/// The nodes below each node, in order of start. Marks the spans whose parents are missing.
fn children(
    assembly: &Assembly<'_>,
    spans: &mut [(Placed, Part)],
) -> HashMap<Node, Vec<(Nanos, Node)>> {
    let (mut by_id, mut own_spans) = (HashMap::default(), vec![None; assembly.turns.len()]);
    for (at, (placed, _)) in spans.iter().enumerate() {
        if placed.span.head.role != Some(Role::Session) {
            by_id.entry((placed.turn, placed.span.head.span_id)).or_insert(Node::Span(at));
        }
        own_spans[placed.turn] =
            own_spans[placed.turn].or(placed.is_turn.then_some(Node::Span(at)));
    }
    let mut children = HashMap::<_, Vec<_>>::default();
    for (at, (placed, part)) in spans.iter_mut().enumerate() {
        let (head, own) = (&placed.span.head, own_spans[placed.turn]);
        let parent_id = head.parent_span_id.filter(|_| head.role != Some(Role::Session));
        let parent = parent_id.and_then(|id| by_id.get(&(placed.turn, id))).copied();
        let is_outermost = placed.is_turn || *part == Part::Wrapper;
        let top = own.filter(|_| !is_outermost).unwrap_or(Node::Turn(placed.turn));
        let is_whole = matches!(assembly.turns[placed.turn].turn.form, Form::Declared | Form::Span);
        placed.follows_gap = parent.is_none()
            && is_whole
            && !is_outermost
            && *part != Part::Repeat
            && head.role.is_none()
            && head.parent_span_id.is_some();
        children.entry(parent.unwrap_or(top)).or_default().push((head.start(), Node::Span(at)));
    }
    for (position, it) in assembly.turns.iter().enumerate().skip(1) {
        let from = assembly.above(position).unwrap_or(0);
        let caller = it.turn.cause.and_then(|cause| by_id.get(&(from, cause.span_id))).copied();
        let above = caller.or(own_spans[from]).unwrap_or(Node::Turn(from));
        children.entry(above).or_default().push((it.turn.start_time, Node::Turn(position)));
    }
    children.values_mut().for_each(|nodes| nodes.sort_by_key(|(start, _)| *start));
    children
}

/// Walks depth first, with a stack of its own because a tree can be very deep.
fn walk(
    mut unplaced: Vec<Option<Placed>>,
    mut children: HashMap<Node, Vec<(Nanos, Node)>>,
) -> Vec<Placed> {
    let mut spans = Vec::<Placed>::new();
    // Spans whose parents form a cycle are not reached from the root, and go after it.
    let mut stack = Vec::from_iter((0..unplaced.len()).rev().map(|at| (Node::Span(at), None)));
    stack.push((Node::Turn(0), None));
    while let Some((node, mut parent)) = stack.pop() {
        if let Node::Span(at) = node {
            let Some(mut placed) = unplaced[at].take() else { continue };
            let depth = parent.map_or(0, |parent: usize| spans[parent].depth + 1);
            (placed.parent, placed.depth) = (parent.replace(spans.len()), depth);
            spans.push(placed);
        }
        let below = children.remove(&node).unwrap_or_default();
        stack.extend(below.into_iter().rev().map(|(_, child)| (child, parent)));
    }
    spans
}
