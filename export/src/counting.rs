//! Chooses the spans that carry tokens, so that the target counts each model call once.
//!
//! A better record of some work may come after the first was sent: a transcript after its traces, or
//! an agent's calls after its total. The first is then no model call here, but the target cannot be
//! told so.

use std::iter::successors;

use foldhash::HashMap;
use itertools::Itertools;
use swarm_model::{Head, Kind, Role, SpanId};
use swarm_stitcher::{Placed, TurnId};

use crate::node::Node;
use crate::placement::Planned;

#[derive(Clone, Copy, PartialEq)]
struct Tokens {
    input: i64,
    output: i64,
}

impl Tokens {
    fn of(Head { usage, .. }: &Head) -> Option<Self> {
        let (input, output) = (usage.input_tokens.unwrap_or(0), usage.output_tokens.unwrap_or(0));
        usage.is_known().then_some(Self { input, output })
    }

    /// Nothing, if they do not fit.
    fn without(self, other: Self) -> Option<Self> {
        let (input, output) = (self.input - other.input, self.output - other.output);
        (input >= 0 && output >= 0).then_some(Self { input, output })
    }
}

/// A span that went to the target with tokens, and is no longer a model call.
struct Outdated {
    position: usize,
    /// Its tokens that no model call has been found for.
    unmatched: Tokens,
    extent: Extent,
}

/// Which calls a span's tokens are those of. The narrowest comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Extent {
    OneCall,
    StepsOf(SpanId),
    WholeTurn,
}

impl Extent {
    fn of(head: &Head) -> Self {
        match (head.role, head.kind) {
            (Some(Role::UsageReport), _) => Self::WholeTurn,
            (_, Kind::Llm | Kind::Embedding) => Self::OneCall,
            _ => Self::StepsOf(head.span_id),
        }
    }
}

impl Outdated {
    /// Takes a call's tokens for some of its own, if it can have counted them.
    fn absorb(&mut self, call: &Node<'_>, tokens: Tokens) -> bool {
        let may_hold = match self.extent {
            Extent::OneCall => false,
            Extent::StepsOf(span_id) => holders(call).any(|head| head.span_id == span_id),
            Extent::WholeTurn => holders(call).all(|head| head.kind != Kind::Tool),
        };
        match self.unmatched.without(tokens) {
            Some(rest) if may_hold || tokens == self.unmatched => {
                self.unmatched = rest;
                true
            }
            _ => false,
        }
    }
}

/// Takes the tokens off each model call that an outdated span has counted.
pub(crate) fn count_once(planned: &mut [Planned<'_>]) {
    let mut by_turn = outdated_by_turn(planned);
    if by_turn.is_empty() {
        return;
    }
    // The calls that went without their tokens come first, since they rely on an outdated span.
    let (delivered, unsent): (Vec<_>, Vec<_>) =
        uncounted_calls(planned).partition(|(at, _)| planned[*at].placement.is_delivered);
    for (position, tokens) in delivered.into_iter().chain(unsent) {
        let call = &planned[position];
        // One that the target lost is sent with its tokens again only if a call relies on it.
        let will_count = |outdated: &&mut Outdated| {
            let Planned { node, placement, .. } = &planned[outdated.position];
            placement.is_delivered || node.carries_tokens || call.placement.is_delivered
        };
        let of_turn = by_turn.get_mut(&call.node.turn.turn_id).into_iter().flatten();
        let absorbing = |it: &mut Outdated| it.absorb(&call.node, tokens).then_some(it.position);
        if let Some(outdated) = of_turn.filter(will_count).find_map(absorbing) {
            planned[position].node.carries_tokens = false;
            planned[outdated].node.carries_tokens = true;
        }
    }
}

/// A call and the spans above it in its turn, up to the first tool. A total lacks what tools do inside.
fn holders<'t>(call: &Node<'t>) -> impl Iterator<Item = &'t Head> {
    let above = |placed: &&'t Placed| {
        Some(&call.tree.spans[placed.parent?]).filter(|parent| parent.turn == placed.turn)
    };
    let heads = successors(call.placed, above).map(|placed| &placed.span.head);
    heads.take_while_inclusive(|head| head.kind != Kind::Tool)
}

/// Records of one call come before totals, which would absorb that call too.
fn outdated_by_turn(planned: &[Planned<'_>]) -> HashMap<TurnId, Vec<Outdated>> {
    let outdated =
        planned.iter().enumerate().filter_map(|(position, Planned { node, placement, .. })| {
            let head =
                &node.placed.filter(|_| placement.has_tokens && !node.carries_tokens)?.span.head;
            let (unmatched, extent) = (Tokens::of(head)?, Extent::of(head));
            Some((node.turn.turn_id, Outdated { position, unmatched, extent }))
        });
    let mut by_turn = HashMap::<_, Vec<_>>::default();
    for (turn, span) in outdated.sorted_by_key(|(_, span)| span.extent) {
        by_turn.entry(turn).or_default().push(span);
    }
    by_turn
}

/// The positions and the tokens of the model calls that the target has not counted.
fn uncounted_calls(planned: &[Planned<'_>]) -> impl Iterator<Item = (usize, Tokens)> {
    planned.iter().enumerate().filter_map(|(position, Planned { node, placement, .. })| {
        let call =
            node.model_call().filter(|_| !(placement.is_delivered && placement.has_tokens))?;
        Some((position, Tokens::of(&call.span.head)?))
    })
}
