//! How a turn ended.

use std::cell::LazyCell;
use std::iter::successors;

use foldhash::HashMap;
use swarm_model::messages::{self, Payload};
use swarm_model::time::{LATEST, MILLISECOND, Nanos};
use swarm_model::{Head, Kind, Span, Status, Verdict};

use super::Spans;
use crate::{Form, Part, TurnStatus};

/// Times in whole milliseconds can make a call seem to overlap the one that followed it.
const LEAST_OVERLAP: Nanos = 10 * MILLISECOND;
/// An exception ends a run sooner than this, and a model takes longer to answer.
const TIME_TO_UNWIND: Nanos = 500 * MILLISECOND;

/// The model call that gives a turn its answer or its failure. `calls` are in order of start.
///
/// Of calls that ran side by side at the end, some are retries, or side calls such as a guardrail's.
/// Nothing says which are the side calls, so only a retry makes up for a failure.
pub(super) fn deciding_call(spans: Spans<'_, '_, '_>, calls: &[usize]) -> Option<usize> {
    // A wrapper ends after the call inside it, and says nothing of its own.
    let is_physical = |member: &usize| spans.group.members[*member].part == Part::ModelCall;
    let started_last = *calls.last()?;
    if !is_physical(&started_last) {
        return Some(started_last);
    }
    let end = |member: &usize| spans.head(*member).end_time.unwrap_or(LATEST);
    let overlap = |member: &usize| end(member) - spans.head(started_last).start();
    let is_final = |member: &usize| *member == started_last || overlap(member) >= LEAST_OVERLAP;
    let final_calls = || calls.iter().copied().filter(is_physical).filter(is_final);
    let has_failed = |member: &usize| spans.head(*member).status == Status::Error;
    let answered = || final_calls().filter(|member| !has_failed(member));

    let prompt = |member| spans.read_if_telling(member)?.input();
    let answered_prompts = LazyCell::new(|| Vec::from_iter(answered().filter_map(prompt)));
    let was_retried = |member| prompt(member).is_some_and(|own| answered_prompts.contains(&own));
    let failures = final_calls().filter(has_failed).filter(|member| !was_retried(*member));
    failures.max_by_key(end).or_else(|| answered().max_by_key(end))
}

/// The last thing that a turn did, or a step around that, if it failed. Some frameworks mark only
/// that step when a run is cancelled or raises an exception, and call the agent's own span a success.
pub(super) fn failed_last_step(
    spans: Spans<'_, '_, '_>,
    last_call: Option<usize>,
) -> Option<usize> {
    let own = match spans.group.form {
        Form::Span => spans.group.own_span(),
        Form::Enclosed => None,
        _ => return None,
    };
    if spans.heads().all(|(_, head)| head.status != Status::Error) {
        return None;
    }
    let is_inside =
        |member: &usize| Some(*member) != own && spans.group.members[*member].part != Part::Wrapper;
    let steps = || (0..spans.group.members.len()).filter(is_inside);
    let last_answer = || spans.read_if_telling(last_call?)?.output();
    let has_more_to_do = LazyCell::new(|| last_answer().as_ref().is_some_and(wants_tool));
    let may_be_last = |member: &usize| {
        let step = spans.head(*member);
        let is_work = matches!(step.kind, Kind::Tool | Kind::Chain);
        match (last_call, own) {
            (Some(call), _) if *member <= call => *member == call,
            (Some(_), Some(_)) => step.kind == Kind::Tool,
            // An agent with no span of its own is nothing but its steps, until it has answered.
            (Some(_), None) => is_work && *has_more_to_do,
            // Its model calls may be untraced, so only time shows that none came after the step.
            (None, Some(own)) => is_work && spans.head(own).end() - step.end() < TIME_TO_UNWIND,
            (None, None) => false,
        }
    };
    let last = steps().filter(may_be_last).max_by_key(|member| spans.head(*member).end());
    let by_id = HashMap::from_iter(steps().map(|member| (spans.head(member).span_id, member)));
    let parent = |member: &usize| by_id.get(&spans.head(*member).parent_span_id?).copied();
    // Parents may form a cycle.
    successors(last, parent)
        .take(by_id.len())
        .find(|member| spans.head(*member).status == Status::Error)
}

/// Whether a turn's last model call got nothing back, where an earlier one shows that its
/// instrumentor reports tokens. Some frameworks leave no other sign of a run that was cancelled.
pub(super) fn was_abandoned(spans: Spans<'_, '_, '_>, calls: &[usize]) -> bool {
    let Some((&last, earlier)) = calls.split_last() else { return false };
    let call = spans.head(last);
    let has_tokens = |other: &Head<&str>| other.usage.is_known() && other.scope == call.scope;
    // A finished stream may lack tokens and an id too. Its prompt shows that a reply would be recorded.
    let has_only_prompt = |call: Span| {
        let has_reply = call.output().is_some() || call.finish_reason().is_some();
        call.input().is_some() && !has_reply && !call.lacks_text()
    };
    spans.group.form == Form::Span
        && spans.group.members[last].part == Part::ModelCall
        && !call.usage.is_known()
        && call.response_id.is_none()
        && earlier.iter().any(|other| has_tokens(spans.head(*other)))
        && spans.read_if_telling(last).is_some_and(has_only_prompt)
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
            let last = group.heads().rfind(|head| head.is_work());
            let ends_in_model = last.is_some_and(|head| head.kind == Kind::Llm && !head.is_open());
            (ends_in_model && !last_answer.is_some_and(wants_tool), ends_in_failure)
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

fn wants_tool(answer: &Payload) -> bool {
    answer.parts().any(|part| matches!(part, messages::Part::ToolCall { .. }))
}
