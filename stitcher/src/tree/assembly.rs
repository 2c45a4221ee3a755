//! Puts the turns and the calls of one tree together, before any price is applied.

use foldhash::HashMap;

use super::TurnParts;
use super::handoffs::{self, Paired};
use crate::{
    Call, CallFacts, CallKind, Cause, Fault, Outcome, Turn, TurnFacts, TurnId, TurnStatus,
};

pub(crate) struct Assembly<'p> {
    pub parts: &'p [TurnParts],
    /// The turns that are shown: the root, then the others in order of start.
    pub turns: Vec<Assembled<'p>>,
    /// The position among those of each turn, or of the turn that it is folded into.
    pub positions: HashMap<TurnId, usize>,
    /// The oldest first.
    pub handoffs: Vec<Paired<'p>>,
}

pub(crate) struct Assembled<'p> {
    pub facts: &'p TurnFacts,
    /// Its cause and its status may differ from those in the facts.
    pub turn: Turn,
    /// Where a stand-in for it was folded away, the call by which it was found.
    pub found_by: Option<&'p CallFacts>,
}

impl<'p> Assembled<'p> {
    /// The fault that best explains a failed turn: its own span's, or else its last.
    pub fn error(&self) -> Option<&'p Fault> {
        let mut telling = self.facts.faults.iter().rev().filter(|it| !it.excerpt.is_empty());
        let own = telling.clone().find(|it| Some(it.member) == self.facts.own_span);
        own.or_else(|| telling.next())
    }
}

impl<'p> Assembly<'p> {
    pub fn new(parts: &'p [TurnParts]) -> Self {
        let (root, others) = (&parts[0], &parts[1..]);
        let (folded, shown): (Vec<_>, Vec<_>) = others.iter().partition(|it| it.facts.is_folded());
        // Of several repeats of one turn, the first to start is entered last, and so stays.
        let handed = folded.iter().rev().filter_map(|it| {
            Some((it.facts.repeat_of?, it.facts.turn.cause.filter(|cause| cause.link.is_some())?))
        });
        let handed = HashMap::from_iter(handed);
        let folded = HashMap::from_iter(folded.into_iter().map(|it| (it.facts.turn.turn_id, it)));
        let shown = || [root].into_iter().chain(shown.iter().copied());
        let calls = shown().filter(|_| !folded.is_empty()).flat_map(|it| &it.calls);
        let calls = calls.filter_map(|it| Some((it.call.tool_call_id.as_deref()?, &it.call)));
        let calls = HashMap::from_iter(calls);
        let mut turns = Vec::from_iter(shown().map(|it| assembled(it, &folded, &handed, &calls)));
        let ids = turns.iter().map(|it| it.turn.turn_id);
        let mut positions = HashMap::from_iter(ids.zip(0..));
        for (id, part) in &folded {
            let above = part.facts.turn.cause.map(|cause| cause.turn_id);
            let hosts = part.facts.repeat_of.into_iter().chain(above);
            let host =
                hosts.filter(|id| !folded.contains_key(id)).find_map(|id| positions.get(&id));
            let host = host.copied().unwrap_or(0);
            turns[host].turn.totals.spans += part.facts.turn.totals.spans;
            positions.insert(*id, host);
        }
        let handoffs = handoffs::pair(parts, &turns, &positions);
        for paired in handoffs.iter().filter(|it| it.handoff.call.outcome == Outcome::Failed) {
            // The connection broke while the receiver was at work, and nothing has ended since.
            let Some(to) = paired.handoff.to_turn_id.map(|id| &mut turns[positions[&id]]) else {
                continue;
            };
            if to.facts.is_open && paired.handoff.call.end_time >= Some(to.turn.end_time) {
                to.turn.status = TurnStatus::Interrupted;
            }
        }
        Self { parts, turns, positions, handoffs }
    }

    /// The position of the turn above one. The root has none, even in a cycle.
    pub fn above(&self, turn: usize) -> Option<usize> {
        let cause = self.turns[turn].turn.cause.filter(|_| turn > 0)?;
        self.positions.get(&cause.turn_id).copied()
    }

    /// Every turn's position, depth first, with its depth.
    pub fn depth_first(&self) -> Vec<(usize, usize)> {
        let mut below = vec![Vec::new(); self.turns.len()];
        for turn in (1..self.turns.len()).rev() {
            below[self.above(turn).unwrap_or(0)].push(turn);
        }
        let (mut order, mut stack) = (Vec::new(), vec![(0, 0)]);
        while let Some((turn, depth)) = stack.pop() {
            order.push((turn, depth));
            stack.extend(below[turn].iter().map(|child| (*child, depth + 1)));
        }
        order
    }

    /// The turn that has the last word on the request: the root, or the last to take over from it,
    /// or one that failed beside that.
    pub fn last_to_answer(&self) -> &Assembled<'p> {
        let takes_over = |turn: usize| self.turns[turn].turn.cause.is_some_and(|it| it.takes_over);
        if !(1..self.turns.len()).any(takes_over) {
            return &self.turns[0];
        }
        let mut answers = vec![false; self.turns.len()];
        for (turn, _) in self.depth_first() {
            answers[turn] = self.above(turn).is_none_or(|above| answers[above] && takes_over(turn));
        }
        let answering =
            || self.turns.iter().zip(&answers).filter(|(_, answers)| **answers).map(|(it, _)| it);
        let last = answering().max_by_key(|it| (!it.turn.is_complete(), it.turn.end_time));
        let last = last.unwrap_or(&self.turns[0]);
        // Only a turn that began after a failure can have made up for it.
        let last_start = answering().map(|it| it.turn.start_time).max().unwrap_or_default();
        let failed_beside =
            answering().find(|it| it.turn.status.is_failure() && it.turn.end_time > last_start);
        failed_beside.filter(|_| last.turn.status == TurnStatus::Ok).unwrap_or(last)
    }
}

/// A turn whose cause is folded away hangs under what is shown in that one's place. `shown_calls`
/// are by their tool call ids. `handed` has, for a turn, the handoff that caused a repeat of it.
fn assembled<'p>(
    part: &'p TurnParts,
    folded: &HashMap<TurnId, &'p TurnParts>,
    handed: &HashMap<TurnId, Cause>,
    shown_calls: &HashMap<&str, &Call>,
) -> Assembled<'p> {
    let mut it = Assembled { facts: &part.facts, turn: part.facts.turn.clone(), found_by: None };
    let Some(own) = it.turn.cause else { return it };
    // Where the caller is shown as the other record has it, only that record names the call.
    let names_shown_call = own.span_id != own.turn_id && !folded.contains_key(&own.turn_id);
    let is_shown =
        |cause: &&Cause| cause.turn_id != it.turn.turn_id && !folded.contains_key(&cause.turn_id);
    if let Some(cause) = handed.get(&it.turn.turn_id).filter(is_shown).filter(|_| !names_shown_call)
    {
        it.turn.cause = Some(*cause);
        return it;
    }
    let Some(above) = folded.get(&own.turn_id) else { return it };
    let Some(cause) = above.facts.turn.cause else { return it };
    if above.facts.is_replaced {
        it.turn.cause = Some(Cause { link: own.link, ..cause });
        it.found_by = above.calls.iter().find(|call| call.kind == CallKind::StandIn);
    } else {
        let call = above.calls.iter().find(|it| it.call.call_span_id == own.span_id);
        let twin = call.and_then(|it| shown_calls.get(it.call.tool_call_id.as_deref()?));
        let place = twin.map_or(cause, |call| call.as_cause(None));
        it.turn.cause = Some(Cause { turn_id: place.turn_id, span_id: place.span_id, ..own });
    }
    it
}
