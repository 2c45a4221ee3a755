//! Finds the turns that are stored twice: as the agent traced them, and from its transcript.

use swarm_model::time::{Nanos, SECOND};

use crate::{Cause, TurnFacts, TurnId};

/// How far apart the two starts may be. Both come from one clock.
const SLACK: Nanos = 5 * SECOND;
/// How many of the transcripts' turns that start so near are compared.
const MAX_NEIGHBOURS: usize = 64;

/// The traced turns, each with its place in the transcript's turn, which has the text and so stays.
/// `turns` are in order of start.
pub(super) fn find(turns: &[&TurnFacts]) -> Vec<(TurnId, Cause)> {
    let with_calls = turns.iter().copied().filter(|it| it.turn.totals.usage.is_known());
    let (transcribed, traced): (Vec<_>, Vec<_>) = with_calls.partition(|it| it.is_transcribed);
    let repeats = traced.into_iter().filter(|it| !it.turn.verified).filter_map(|traced| {
        let start = traced.turn.start_time;
        let first = transcribed.partition_point(|it| it.turn.start_time < start - SLACK);
        let near = transcribed[first..].iter().take_while(|it| it.turn.start_time <= start + SLACK);
        let original = near.take(MAX_NEIGHBOURS).find(|it| is_same_work(it, traced))?;
        Some((traced.turn.turn_id, Cause::below(&original.turn)))
    });
    repeats.collect()
}

fn is_same_work(transcribed: &TurnFacts, traced: &TurnFacts) -> bool {
    // Some traces have no response ids.
    let counts = |TurnFacts { turn, .. }: &TurnFacts| {
        (turn.totals.llm_calls, turn.totals.usage.input_tokens, turn.totals.usage.output_tokens)
    };
    transcribed.call_marks.first().is_some_and(|first| traced.call_marks.contains(first))
        || counts(transcribed) == counts(traced)
}
