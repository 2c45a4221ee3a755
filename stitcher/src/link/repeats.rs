//! Finds the model calls that a gateway or a second instrumentor recorded in a trace of their own.

use std::cmp::Reverse;

use foldhash::HashMap;
use swarm_model::time::{Nanos, SECOND};

use super::Twin;
use crate::call_mark::CallMark;
use crate::{TurnFacts, TurnId};

/// How far apart in time two records of one call may seem.
const SLACK: Nanos = SECOND;
/// Many calls may share a mark, as those of a scripted model or a process's failures do. Only this many
/// on each side of a call are compared with it.
const NEIGHBOURS: usize = 8;

/// The turns that are nothing but such a record, each with the turn that made the call.
/// `turns` are in order of start.
pub(super) fn find(turns: &[&TurnFacts]) -> HashMap<TurnId, Twin> {
    let lone_calls =
        || turns.iter().filter(|it| it.lone_recorder.is_some() && it.is_left_to_inference());
    let lone_marks = lone_calls().flat_map(|it| &it.call_marks);
    let mut by_key = HashMap::from_iter(lone_marks.map(|mark| (mark.key, Vec::new())));
    for facts in turns {
        for mark in &facts.call_marks {
            by_key.get_mut(&mark.key).into_iter().for_each(|alike| alike.push((*facts, mark)));
        }
    }
    let start = |facts: &TurnFacts, mark: &CallMark| mark.start().unwrap_or(facts.turn.start_time);
    by_key.values_mut().for_each(|alike| alike.sort_by_key(|(facts, mark)| start(facts, mark)));
    let repeats = lone_calls().filter_map(|lone| {
        let makers = lone.call_marks.iter().flat_map(|mark| {
            let alike = &by_key[&mark.key];
            let middle =
                alike.partition_point(|(facts, other)| start(facts, other) < start(lone, mark));
            let near = alike.iter().skip(middle.saturating_sub(NEIGHBOURS)).take(2 * NEIGHBOURS);
            near.filter(|(_, other)| mark.repeats(other)).map(|(maker, _)| *maker)
        });
        let maker = makers.filter(|other| repeats(lone, other)).min_by_key(|other| rank(other))?;
        Some((lone.turn.turn_id, Twin::Repeats(maker.turn.turn_id)))
    });
    repeats.collect()
}

fn repeats(lone: &TurnFacts, other: &TurnFacts) -> bool {
    let (call, turn) = (&lone.turn, &other.turn);
    let overlaps =
        turn.start_time - SLACK <= call.end_time && call.start_time <= turn.end_time + SLACK;
    // No bot can make another verified bot's call disappear.
    let is_allowed = !call.verified || turn.verified && turn.bot == call.bot;
    overlaps && is_allowed && other.lone_recorder != lone.lone_recorder && rank(other) < rank(lone)
}

/// The record that stays is the one with other work around it, or else the outer one.
fn rank(facts: &TurnFacts) -> impl Ord + use<> {
    let turn = &facts.turn;
    (facts.lone_recorder.is_some(), turn.start_time, Reverse(turn.end_time), turn.turn_id)
}
