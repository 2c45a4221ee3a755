//! Chooses the spans that carry tokens, so that the target counts each model call once.
//!
//! A better record of some work may come after the first was sent: a transcript after its traces, or
//! an agent's calls after its total. The first is then no model call here, but the target cannot be
//! told so.

use foldhash::HashMap;
use itertools::Itertools;
use swarm_model::{Head, Kind};
use swarm_stitcher::TurnId;

use crate::placement::Planned;

/// Input and output.
type Tokens = [i64; 2];

/// A span that went to the target with tokens, and is no longer a model call.
struct Outdated {
    position: usize,
    /// Its tokens that no model call has been found for.
    unmatched: Tokens,
    /// Whether it is the sum of several calls, and not a record of one.
    is_total: bool,
}

impl Outdated {
    fn covers(&self, call: Tokens) -> bool {
        let is_within = call[0] <= self.unmatched[0] && call[1] <= self.unmatched[1];
        call == self.unmatched || self.is_total && is_within
    }
}

pub(crate) fn count_once(planned: &mut [Planned<'_>]) {
    let mut by_turn = outdated_by_turn(planned);
    if by_turn.is_empty() {
        return;
    }
    // The calls that went without their tokens come first, since they rely on an outdated span.
    let (gone, unsent): (Vec<_>, Vec<_>) =
        uncounted_calls(planned).partition(|(at, _)| planned[*at].placement.is_delivered);
    for (position, tokens) in gone.into_iter().chain(unsent) {
        let Planned { node, placement, .. } = &planned[position];
        // One that the target lost is sent with its tokens again only if a call relies on it.
        let will_count = |it: &&mut Outdated| {
            let Planned { node: own, placement: its, .. } = &planned[it.position];
            its.is_delivered || own.is_counted || placement.is_delivered
        };
        let outdated = by_turn.get_mut(&node.turn.turn_id).into_iter().flatten();
        if let Some(cover) = outdated.filter(will_count).find(|it| it.covers(tokens)) {
            cover.unmatched = [0, 1].map(|side| cover.unmatched[side] - tokens[side]);
            planned[position].node.is_counted = false;
            planned[cover.position].node.is_counted = true;
        }
    }
}

/// Records of one call come before totals, which would cover that call too.
fn outdated_by_turn(planned: &[Planned<'_>]) -> HashMap<TurnId, Vec<Outdated>> {
    let outdated =
        planned.iter().enumerate().filter_map(|(position, Planned { node, placement, .. })| {
            let head = &node.placed.filter(|_| placement.has_tokens && !node.is_counted)?.span.head;
            let is_total = !matches!(head.kind, Kind::Llm | Kind::Embedding);
            Some((node.turn.turn_id, Outdated { position, unmatched: tokens_of(head)?, is_total }))
        });
    let mut by_turn = HashMap::<_, Vec<_>>::default();
    for (turn, span) in outdated.sorted_by_key(|(_, span)| span.is_total) {
        by_turn.entry(turn).or_default().push(span);
    }
    by_turn
}

/// The positions and the tokens of the model calls that the target has not counted.
fn uncounted_calls(planned: &[Planned<'_>]) -> impl Iterator<Item = (usize, Tokens)> {
    planned.iter().enumerate().filter_map(|(position, Planned { node, placement, .. })| {
        let call =
            node.model_call().filter(|_| !(placement.is_delivered && placement.has_tokens))?;
        Some((position, tokens_of(&call.span.head)?))
    })
}

fn tokens_of(Head { usage, .. }: &Head) -> Option<Tokens> {
    usage.is_known().then(|| [usage.input_tokens, usage.output_tokens].map(|it| it.unwrap_or(0)))
}
