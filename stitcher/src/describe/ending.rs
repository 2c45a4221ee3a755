//! How a turn ended.

use std::iter::successors;

use foldhash::HashMap;
use swarm_model::messages::{self, Payload};
use swarm_model::time::LATEST;
use swarm_model::{Head, Kind, Status, Verdict};

use super::Spans;
use crate::{Form, Part, TurnStatus};

/// The model call that gives a turn its answer or its failure. `calls` are in order of start.
///
/// Where the last to start is not the last to end, one of the two is a retry, or a side call such as
/// a guardrail's. Nothing says which is the side call, so only a retry makes up for a failure.
pub(super) fn deciding_call(spans: Spans<'_, '_, '_>, calls: &[usize]) -> Option<usize> {
    // A wrapper ends after the call inside it, and says nothing of its own.
    let is_physical = |member: &usize| spans.group.members[*member].part == Part::ModelCall;
    let started_last = *calls.last()?;
    if !is_physical(&started_last) {
        return Some(started_last);
    }
    let end = |member: &usize| spans.head(*member).end_time.unwrap_or(LATEST);
    let ended_last = calls.iter().copied().filter(is_physical).max_by_key(end)?;
    let has_failed = |member: usize| spans.head(member).status == Status::Error;
    let (failed, answered) = match (has_failed(started_last), has_failed(ended_last)) {
        (true, false) => (started_last, ended_last),
        (false, true) => (ended_last, started_last),
        _ => return Some(ended_last),
    };
    let prompt = |member| spans.read_if_telling(member)?.input();
    let is_retry = prompt(failed).is_some_and(|own| Some(own) == prompt(answered));
    Some(if is_retry { answered } else { failed })
}

/// The last thing that a turn did, or a step around that, if it failed. Some frameworks mark only
/// that step when a run is cancelled or raises an exception, and call the agent's own span a success.
pub(super) fn failed_last_step(
    spans: Spans<'_, '_, '_>,
    last_call: Option<usize>,
) -> Option<usize> {
    let own = spans.group.own_span().filter(|_| spans.group.form == Form::Span)?;
    spans.heads().find(|(_, head)| head.status == Status::Error)?;
    let is_inside =
        |member: &usize| *member != own && spans.group.members[*member].part != Part::Wrapper;
    let steps = || (0..spans.group.members.len()).filter(is_inside);
    let may_be_last = |member: &usize| {
        last_call.is_none_or(|call| {
            *member == call || *member > call && spans.head(*member).kind == Kind::Tool
        })
    };
    let last = steps().filter(may_be_last).max_by_key(|member| spans.head(*member).end());
    let by_id = HashMap::from_iter(steps().map(|member| (spans.head(member).span_id, member)));
    let parent = |member: &usize| by_id.get(&spans.head(*member).parent_span_id?).copied();
    // Parents may form a cycle.
    successors(last, parent)
        .take(by_id.len())
        .find(|member| spans.head(*member).status == Status::Error)
}

/// `failure` is the step in which the turn ended with no reply.
pub(super) fn status(
    spans: Spans<'_, '_, '_>,
    failure: Option<usize>,
    last_answer: Option<&Payload>,
) -> TurnStatus {
    let (group, first) = (spans.group, &spans.group.first.head);
    let ends_in_failure = failure.is_some();
    let (has_ended, has_failed) = match group.form {
        Form::Span | Form::Plumbing => {
            (!first.is_open(), first.status == Status::Error || ends_in_failure)
        }
        Form::Declared => {
            let is_unjudged = first.status == Status::Unset;
            (!first.is_open(), first.status == Status::Error || is_unjudged && ends_in_failure)
        }
        Form::Enclosed => (!group.heads().any(Head::is_open), ends_in_failure),
        Form::Derived => {
            let is_call = |part: &messages::Part| matches!(part, messages::Part::ToolCall { .. });
            let wants_tool = last_answer.is_some_and(|answer| answer.parts().any(is_call));
            let last = group.heads().rfind(|head| head.is_work());
            let ends_in_model = last.is_some_and(|head| head.kind == Kind::Llm && !head.is_open());
            (ends_in_model && !wants_tool, ends_in_failure)
        }
        Form::Awaited => (false, false),
    };
    let own_failure = group.own_span().filter(|_| first.status == Status::Error);
    let verdict = || Some(Verdict::of(&spans.read(own_failure.or(failure)?), None)?.0);
    match (has_ended, has_failed) {
        (false, _) => TurnStatus::Incomplete,
        (true, true) if verdict() == Some(Verdict::Interrupted) => TurnStatus::Interrupted,
        (true, true) => TurnStatus::Error,
        (true, false) => TurnStatus::Ok,
    }
}
