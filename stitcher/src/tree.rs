//! A turn that no handoff caused, with everything below it across bots.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use swarm_model::hermes::Role;
use swarm_model::messages::Payload;
use swarm_model::{Body, Kind, Span, SpanId};

use crate::exchange::Neighbours;
use crate::findings::Finding;
use crate::{Call, Denial, Form, Handoff, Rules, Summary, Turn, TurnId, Verdict};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tree {
    #[serde(flatten)]
    pub summary: Summary,
    /// The root first, then the others in order of start.
    #[serde(rename = "turn_list")]
    pub turns: Vec<Turn>,
    #[serde(rename = "handoff_list")]
    pub handoffs: Vec<Handoff>,
    /// Every span, depth first.
    #[serde(rename = "span_list")]
    pub spans: Vec<Placed>,
    /// The tree as a person should see it, depth first, without Hermes's bookkeeping spans.
    pub lines: Vec<Line>,
    /// These two depend on more than the tree, so its reader adds them.
    pub denials: Vec<Denial>,
    pub findings: Vec<Finding>,
}

/// A span of a turn, before it has a place. Its body is empty if it was not read.
#[derive(Clone, Debug)]
pub struct Member {
    pub span: Span,
    pub is_model_call: bool,
}

/// A span in its stitched place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placed {
    #[serde(flatten)]
    pub span: Span,
    pub turn_id: TurnId,
    /// Its turn's position in [`Tree::turns`].
    pub turn: usize,
    /// The position of the span above it. Only the top spans of a root turn have none.
    pub parent: Option<usize>,
    pub depth: usize,
    /// Whether spans between this one and its place are missing.
    pub follows_gap: bool,
    /// Whether it is a physical model call, whose tokens count.
    pub is_model_call: bool,
    pub cost_usd: Option<f64>,
    pub verdict: Option<Verdict>,
    /// The words that the verdict rests on.
    pub error: Option<String>,
    /// A tool's, from the neighbouring model calls where its own span lacks them.
    pub arguments: Option<String>,
    pub result: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub depth: usize,
    /// A position in [`Tree::turns`].
    pub turn: usize,
    /// A position in [`Tree::spans`]. A turn's line has one only if the turn has a span.
    pub span: Option<usize>,
    pub is_turn: bool,
}

impl Placed {
    pub fn input(&self) -> Option<Payload> {
        self.arguments.clone().map(Payload::Text).or_else(|| self.span.input())
    }

    pub fn output(&self) -> Option<Payload> {
        self.result.clone().map(Payload::Text).or_else(|| self.span.output())
    }
}

impl Tree {
    /// `turns` are the root, then the others in order of start; each has its spans in that order.
    pub fn new(turns: Vec<(Turn, Vec<Member>)>, calls: Vec<Call>, rules: &Rules) -> Self {
        let (turns, members): (Vec<_>, Vec<_>) = turns.into_iter().unzip();
        let placed = turns.iter().zip(members).map(|(turn, members)| enrich(turn, members, rules));
        let (spans, lines) = Layout::new(&turns, placed.collect()).walk();
        let handoffs = crate::handoffs(&turns, calls);
        Self {
            summary: Summary::new(&turns, &handoffs),
            turns,
            handoffs,
            spans,
            lines,
            denials: Vec::new(),
            findings: Vec::new(),
        }
    }

    /// The span of a line that is not a turn's.
    pub fn span_of(&self, line: &Line) -> Option<&Placed> {
        line.span.filter(|_| !line.is_turn).map(|span| &self.spans[span])
    }

    /// The handoffs by the turn and the span that made them.
    pub fn handoffs_by_call(&self) -> HashMap<(TurnId, SpanId), &Handoff> {
        self.handoffs
            .iter()
            .map(|handoff| ((handoff.call.from_turn_id, handoff.call.call_span_id), handoff))
            .collect()
    }

    /// Drops what is bulky, and keeps what was concluded from it.
    pub fn drop_bodies(&mut self) {
        for placed in &mut self.spans {
            (placed.span.body, placed.arguments, placed.result) = (Body::default(), None, None);
        }
    }
}

/// Adds what a span's body and neighbours say about it.
fn enrich(turn: &Turn, members: Vec<Member>, rules: &Rules) -> Vec<Placed> {
    let neighbours = Neighbours::among(members.iter().map(|member| &member.span));
    let exchanges =
        Vec::from_iter(members.iter().map(|Member { span, .. }| match span.head.kind {
            Kind::Tool => (neighbours.arguments(span), neighbours.result(span)),
            _ => (None, None),
        }));
    let placed = members.into_iter().zip(exchanges).map(|(member, (arguments, result))| {
        let Member { span, is_model_call } = member;
        let (verdict, error) = Verdict::of(&span, result.as_deref()).unzip();
        Placed {
            turn_id: turn.turn_id,
            turn: 0,
            parent: None,
            depth: 0,
            follows_gap: false,
            is_model_call,
            cost_usd: is_model_call.then(|| rules.prices.cost_usd(&span.head.borrowed())).flatten(),
            verdict,
            error: error.filter(|words| !words.is_empty()),
            arguments,
            result,
            span,
        }
    });
    placed.collect()
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node {
    Turn(usize),
    /// A turn, and a position among its spans.
    Span(usize, usize),
}

struct Layout<'t> {
    turns: &'t [Turn],
    /// A span is taken out when the walk reaches it.
    spans: Vec<Vec<Option<Placed>>>,
    /// Each turn's own span.
    own: Vec<Option<usize>>,
    /// Each with its start.
    children: HashMap<Node, Vec<(i64, Node)>>,
}

impl<'t> Layout<'t> {
    fn new(turns: &'t [Turn], mut spans: Vec<Vec<Placed>>) -> Self {
        let mut by_id = HashMap::default();
        for (turn, spans) in spans.iter().enumerate() {
            let nodes = spans
                .iter()
                .enumerate()
                .filter(|(_, placed)| placed.span.head.role() != Some(Role::Session));
            by_id.extend(nodes.map(|(at, placed)| {
                ((placed.turn_id, placed.span.head.span_id), Node::Span(turn, at))
            }));
        }
        let own = Vec::from_iter(turns.iter().zip(&spans).map(|(turn, spans)| {
            turn.own_span(&Vec::from_iter(spans.iter().map(|placed| placed.span.head.borrowed())))
        }));
        let mut children = HashMap::<_, Vec<_>>::default();
        for (position, turn) in turns.iter().enumerate() {
            if let Some(cause) = turn.cause.filter(|_| position > 0) {
                let above =
                    by_id.get(&(cause.turn_id, cause.span_id)).copied().unwrap_or(Node::Turn(0));
                children.entry(above).or_default().push((turn.start_time, Node::Turn(position)));
            }
            let top = own[position].map_or(Node::Turn(position), |own| Node::Span(position, own));
            for (at, placed) in spans[position].iter_mut().enumerate() {
                let head = &placed.span.head;
                let is_top = own[position] == Some(at);
                let is_session = head.role() == Some(Role::Session);
                let parent = head.parent_span_id.and_then(|id| by_id.get(&(turn.turn_id, id)));
                let parent = parent.copied().filter(|_| !is_session);
                let above = if is_top { Node::Turn(position) } else { parent.unwrap_or(top) };
                placed.follows_gap =
                    parent.is_none() && own[position].is_some() && !is_top && head.role().is_none();
                children.entry(above).or_default().push((head.start(), Node::Span(position, at)));
            }
        }
        children.values_mut().for_each(|nodes| nodes.sort_by_key(|(start, _)| *start));
        let spans = spans.into_iter().map(|spans| spans.into_iter().map(Some).collect()).collect();
        Self { turns, spans, own, children }
    }

    /// Walks depth first, with a stack of its own because a tree can be very deep.
    fn walk(mut self) -> (Vec<Placed>, Vec<Line>) {
        let (mut spans, mut lines) = (Vec::<Placed>::new(), Vec::new());
        // Spans whose parents form a cycle are not reached from the root, and go beneath it.
        let all = self
            .spans
            .iter()
            .enumerate()
            .flat_map(|(turn, spans)| (0..spans.len()).map(move |at| Node::Span(turn, at)));
        let mut stack = Vec::from_iter(all.rev().map(|node| (node, self.own[0].map(|_| 0), 1)));
        stack.push((Node::Turn(0), None, 0));
        while let Some((node, mut parent, mut depth)) = stack.pop() {
            match node {
                Node::Turn(turn) => {
                    // The turn's own span is the next to be reached.
                    lines.push(Line {
                        depth,
                        turn,
                        span: self.own[turn].map(|_| spans.len()),
                        is_turn: true,
                    });
                    depth += 1;
                }
                Node::Span(turn, at) => {
                    let Some(mut placed) = self.spans[turn][at].take() else { continue };
                    (placed.parent, placed.depth) =
                        (parent, parent.map_or(0, |parent| spans[parent].depth + 1));
                    placed.turn = turn;
                    parent = Some(spans.len());
                    if self.has_line(turn, at, &placed) {
                        lines.push(Line { depth, turn, span: parent, is_turn: false });
                        depth += 1;
                    }
                    spans.push(placed);
                }
            }
            let below = self.children.remove(&node).unwrap_or_default();
            stack.extend(below.into_iter().rev().map(|(_, child)| (child, parent, depth)));
        }
        (spans, lines)
    }

    fn has_line(&self, turn: usize, at: usize, placed: &Placed) -> bool {
        let head = &placed.span.head;
        let is_turn_itself = self.own[turn] == Some(at) && self.turns[turn].form != Form::Denial;
        match head.role() {
            Some(role) => role == Role::Denial,
            None => !is_turn_itself || matches!(head.kind, Kind::Llm | Kind::Tool),
        }
    }
}
