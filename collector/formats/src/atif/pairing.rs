//! Giving each result to the call that it answers.

use std::collections::HashMap;
use std::mem;

use super::step::{Outcome, Speaker, Step};
use crate::content::text_of;
use crate::notes::Notes;

/// Where each call id occurs, in order, as a step's index and a call's. Ids may repeat.
type CallPositions = HashMap<String, Vec<(usize, usize)>>;

/// A result whose call is not clear stays on its step.
pub fn pair_results(steps: &mut [Step], notes: &mut Notes) {
    let mut positions = CallPositions::new();
    for (step_index, step) in steps.iter().enumerate() {
        for (call_index, call) in step.calls.iter().enumerate() {
            if let Some(id) = &call.id {
                positions.entry(id.clone()).or_default().push((step_index, call_index));
            }
        }
    }
    for index in 0..steps.len() {
        let mentioned = id_in_message(&steps[index]).filter(|id| positions.contains_key(id));
        for outcome in mem::take(&mut steps[index].outcomes) {
            let id = outcome.call_id.as_ref().or(mentioned.as_ref());
            match id.and_then(|id| nearest(positions.get(id)?, index)) {
                // Fresh work must not vanish into a copied step, which makes no spans.
                Some((step, call)) if steps[step].is_copied == steps[index].is_copied => {
                    steps[step].calls[call].outcomes.push(outcome);
                }
                _ => steps[index].outcomes.push(outcome),
            }
        }
        pair_by_position(&mut steps[index]);
        if steps[index].outcomes.iter().any(|outcome| outcome.call_id.is_some()) {
            notes.add("a result names a call that is not there");
        }
    }
}

/// Some producers give a result a step of its own: "Tool result for <id>".
fn id_in_message(step: &Step) -> Option<String> {
    let text = step.parts.last().and_then(text_of).filter(|_| step.speaker == Speaker::System)?;
    text.split_whitespace().next_back().map(str::to_owned)
}

/// The latest call up to this step, or else the first one after it.
fn nearest(positions: &[(usize, usize)], step: usize) -> Option<(usize, usize)> {
    positions
        .get(positions.partition_point(|position| position.0 <= step).saturating_sub(1))
        .copied()
}

/// Results without ids go to the step's unanswered calls, if there is one or there are as many.
fn pair_by_position(step: &mut Step) {
    let is_nameless = |outcome: &Outcome| outcome.call_id.is_none();
    let nameless = step.outcomes.iter().filter(|outcome| is_nameless(outcome)).count();
    let mut waiting = Vec::from_iter(step.calls.iter_mut().filter(|call| call.outcomes.is_empty()));
    let calls = waiting.len();
    if calls == 1 || calls == nameless {
        for (index, outcome) in step.outcomes.extract_if(.., |each| is_nameless(each)).enumerate() {
            waiting[index % calls].outcomes.push(outcome);
        }
    }
}
