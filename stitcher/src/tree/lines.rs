//! Chooses the lines in which a person sees a tree.

use serde::{Deserialize, Serialize};
use swarm_model::{Kind, Role};

use super::Placed;
use crate::{Form, Turn};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Line {
    pub depth: usize,
    /// A position in [`Tree::turns`](super::Tree::turns).
    pub turn: usize,
    /// A position in [`Tree::spans`](super::Tree::spans). A turn's line has one only if the turn has
    /// a span.
    pub span: Option<usize>,
    pub is_turn: bool,
}

/// `spans` are depth first. Each turn has a line, which comes before those of its spans.
pub(super) fn of(turns: &[Turn], spans: &[Placed], shows_plumbing: bool) -> Vec<Line> {
    let mut own_spans = vec![None; turns.len()];
    for (position, placed) in spans.iter().enumerate().filter(|(_, placed)| placed.is_turn) {
        own_spans[placed.turn] = Some(position);
    }
    let (mut lines, mut turn_depths) = (Vec::new(), vec![None; turns.len()]);
    // For each span, the depth of the lines just below it.
    let mut depths_below = Vec::with_capacity(spans.len());
    for (position, placed) in spans.iter().enumerate() {
        let turn = placed.turn;
        let parent = placed.parent.map(|parent| (spans[parent].turn, depths_below[parent]));
        let turn_depth = *turn_depths[turn].get_or_insert_with(|| {
            let depth = parent.map_or(usize::from(turn > 0), |(_, depth)| depth);
            lines.push(Line { depth, turn, span: own_spans[turn], is_turn: true });
            depth
        });
        let in_turn = parent.filter(|(parents_turn, _)| *parents_turn == turn);
        let depth = in_turn.map_or(turn_depth + 1, |(_, depth)| depth);
        let is_shown = has_line(placed, turns[turn].form, shows_plumbing);
        lines.extend(is_shown.then_some(Line {
            depth,
            turn,
            span: Some(position),
            is_turn: false,
        }));
        depths_below.push(depth + usize::from(is_shown));
    }
    lines
}

fn has_line(placed: &Placed, form: Form, shows_plumbing: bool) -> bool {
    let head = &placed.span.head;
    let is_call = !matches!(head.kind, Kind::Agent | Kind::Chain | Kind::Other);
    match head.role {
        Some(Role::Turn | Role::Session | Role::Bookkeeping | Role::Marker) => false,
        Some(Role::Denial) => true,
        _ if form == Form::Plumbing => true,
        // The turn's line stands for it, unless it is a call too.
        _ if placed.is_turn => is_call,
        _ if shows_plumbing || placed.is_model_call || placed.verdict.is_some() => true,
        _ => is_call && !placed.is_repeat || placed.follows_gap,
    }
}
