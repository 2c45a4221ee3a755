//! Reads one turn or one span whole, and no more of its tree than that takes.

use itertools::Itertools;
use swarm_index::{StoredTurn, View};
use swarm_model::{Kind, SpanId};
use swarm_stitcher::{Form, Handoff, Member, Placed, Tree, Turn, TurnId};

use crate::{Detail, Error, Reader, Result, load};

/// A turn or a span, with whole texts.
#[derive(Clone, Debug)]
pub struct Step {
    pub turn: Turn,
    /// The span that was asked for, or else the turn's own, if it has one.
    pub span: Option<Placed>,
    /// The handoffs that the span made.
    pub handoffs: Vec<Handoff>,
}

impl Reader {
    pub fn step(&self, turn_id: TurnId, span_id: Option<SpanId>) -> Result<Step> {
        let view = self.view()?;
        let missing = || Error::NotFound(span_id.unwrap_or(turn_id).to_string());
        let mut whole = [(view.turn(turn_id)?.ok_or_else(missing)?, view.calls_of(turn_id)?)];
        let is_call = whole[0].1.iter().any(|call| Some(call.call_span_id) == span_id);
        let members = load::members(view.snapshot(), [&whole[0].0], Detail::Heads)?;
        if span_id.is_none() || is_call {
            swarm_index::restore_texts(view.snapshot(), view.rules(), &mut whole, &members)?;
        }
        let [(stored, calls)] = whole;

        let has_own_span = !matches!(stored.turn.form, Form::Derived | Form::Awaited);
        let wanted = span_id.or(has_own_span.then_some(turn_id));
        let span = wanted.map(|id| read_span(&view, &stored, members, id)).transpose()?.flatten();
        if span_id.is_some() && span.is_none() {
            return Err(missing());
        }
        let turns = view.turns_of_tree(stored.tree_id)?.into_iter().map(|stored| stored.turn);
        let mut handoffs = swarm_stitcher::handoffs(&Vec::from_iter(turns), calls);
        handoffs.retain(|Handoff { call, .. }| {
            (call.from_turn_id, Some(call.call_span_id)) == (turn_id, span_id)
        });
        Ok(Step { turn: stored.turn, span, handoffs })
    }
}

fn read_span(
    view: &View,
    stored: &StoredTurn,
    mut members: Vec<Vec<Member>>,
    span_id: SpanId,
) -> Result<Option<Placed>> {
    load::add_bodies(
        view.snapshot(),
        &[stored.members()],
        &mut members,
        swarm_index::Extent::Whole,
        |members| with_neighbours(members, span_id),
    )?;
    let turn = (stored.turn.clone(), members.concat());
    let alone = Tree::new(vec![turn], Vec::new(), view.rules());
    Ok(alone.spans.into_iter().find(|placed| placed.span.head.span_id == span_id))
}

/// A span's position and, for a tool, those of the model calls that repeat what it was asked and
/// what it answered.
fn with_neighbours(members: &[Member], span_id: SpanId) -> Vec<usize> {
    let heads = || members.iter().map(|member| &member.span.head);
    let Some((at, head)) = heads().find_position(|head| head.span_id == span_id) else {
        return Vec::new();
    };
    let calls = heads().positions(|call| head.kind == Kind::Tool && call.kind == Kind::Llm);
    let (before, after): (Vec<_>, Vec<_>) =
        calls.partition(|call| members[*call].span.head.start() < head.end());
    before.last().into_iter().chain(after.iter().take(2)).copied().chain([at]).collect()
}
