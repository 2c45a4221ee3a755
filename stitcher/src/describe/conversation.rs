//! A turn's message, its reply and its status.

use swarm_model::messages::{self, Payload};
use swarm_model::time::LATEST;
use swarm_model::{
    Head, Kind, Purpose, Role, Span, SpanId, Status, TraceId, Verdict, json, routine, text,
};

use super::Spans;
use crate::{Form, Part, Text, TurnStatus};

pub(super) struct Conversation {
    pub purpose: Purpose,
    /// As the turn's own span names it.
    pub routine: Option<String>,
    pub message: Option<Text>,
    pub reply: Option<Text>,
    pub lacks_text: bool,
    pub status: TurnStatus,
    /// The first link of the turn's own span, which is noted while that span is in hand.
    pub span_link: Option<(TraceId, SpanId)>,
}

impl Conversation {
    pub fn of(spans: Spans<'_, '_, '_>) -> Self {
        let members = &spans.group.members;
        let mut calls = Vec::from_iter(spans.heads().filter(|(member, head)| {
            head.kind == Kind::Llm && members[*member].part != Part::Repeat
        }));
        let is_talk = |head: &Head<&str>| head.purpose == Purpose::Conversation;
        // An agent's span shows that there is a conversation, whose calls may be yet to come.
        let has_talk = spans.group.form == Form::Span && spans.group.first.head.kind == Kind::Agent
            || calls.iter().any(|(_, head)| is_talk(head));
        let purpose = match calls.first() {
            Some((_, head)) if !has_talk => head.purpose,
            _ => spans.group.first.head.purpose,
        };
        calls.retain(|(_, head)| head.purpose == purpose);
        let mut calls = Vec::from_iter(calls.into_iter().map(|(member, _)| member));
        let last_call = deciding_call(spans, &calls);
        calls.retain(|member| Some(*member) <= last_call);

        let own = spans.group.own_span().and_then(|member| spans.read_if_telling(member));
        let (own_input, own_output) = own.as_ref().map(|it| (it.input(), it.output())).unzip();
        let (own_input, own_output) = (own_input.flatten(), own_output.flatten());
        let own_reply = plainly_said("assistant", own_output.as_ref());
        let has_call_failed = last_call.is_some_and(|it| spans.head(it).status == Status::Error);
        let needs_answer = own_reply.is_none() && !has_call_failed;
        let answer =
            last_call.filter(|_| needs_answer).and_then(|it| spans.read_if_telling(it)?.output());
        let status =
            status(spans, own.as_ref(), has_call_failed && own_reply.is_none(), answer.as_ref());

        let mut is_prompt_missing = false;
        let message = plainly_said("user", own_input.as_ref()).or_else(|| {
            let (prompt, _) = spans.heads().find(|(_, head)| head.role == Some(Role::Prompt))?;
            spans.read_if_telling(prompt)?.input()?.last_said_by("user")
        });
        let message = message.or_else(|| {
            let first_call = spans.read_if_telling(*calls.first()?)?;
            let said = first_call.input().and_then(|prompt| prompt.last_said_by("user"));
            is_prompt_missing = said.is_none() && first_call.lacks_text();
            said
        });
        let message = message.or_else(|| own_input?.last_said_by("user"));
        let reply = own_reply
            .or_else(|| whole_answer(spans, &calls, answer?.last_said_by("assistant")?))
            .or_else(|| own_output.filter(|_| !has_call_failed)?.last_said_by("assistant"));
        let is_talk = purpose == Purpose::Conversation;
        let message = message.filter(|_| is_talk).map(routine::without_preamble);
        let reply = reply.filter(|_| is_talk && status != TurnStatus::Incomplete);
        let is_cut = message.iter().chain(&reply).any(|it| text::before_cut_mark(it).is_some());
        Self {
            purpose,
            routine: own.as_ref().and_then(routine::name_on),
            message: message.and_then(Text::unless_blank),
            reply: reply.and_then(Text::unless_blank),
            lacks_text: is_prompt_missing || is_cut,
            status,
            span_link: own.and_then(|it| it.body.links.first().map(|it| (it.trace_id, it.span_id))),
        }
    }
}

/// The model call that gives a turn its answer or its failure. `calls` are in order of start.
///
/// Where the last to start is not the last to end, one of the two is a retry, or a side call such as
/// a guardrail's. Nothing says which is the side call, so only a retry makes up for a failure.
fn deciding_call(spans: Spans<'_, '_, '_>, calls: &[usize]) -> Option<usize> {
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

/// The turn's own span has the first word, unless it holds only a framework's state.
fn plainly_said(role: &str, own: Option<&Payload>) -> Option<String> {
    let is_state =
        |own: &&Payload| matches!(own, Payload::Text(text) if json::container(text).is_some());
    own.filter(|own| !is_state(own))?.last_said_by(role)
}

/// An answer that reached the token limit is continued by the next call.
fn whole_answer(spans: Spans<'_, '_, '_>, calls: &[usize], last_piece: String) -> Option<String> {
    let earlier = calls.iter().rev().skip(1).take_while(|call| spans.head(**call).is_cut);
    let pieces =
        earlier.filter_map(|it| spans.read_if_telling(*it)?.output()?.last_said_by("assistant"));
    Some(pieces.fold(last_piece, |later, piece| piece + &later))
}

/// `ends_in_failure` says that the last model call failed, and that the turn gave no other reply.
fn status(
    spans: Spans<'_, '_, '_>,
    own: Option<&Span>,
    ends_in_failure: bool,
    last_answer: Option<&Payload>,
) -> TurnStatus {
    let (group, first) = (spans.group, &spans.group.first.head);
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
    let verdict = || Some(Verdict::of(own?, None)?.0);
    match (has_ended, has_failed) {
        (false, _) => TurnStatus::Incomplete,
        (true, true) if verdict() == Some(Verdict::Interrupted) => TurnStatus::Interrupted,
        (true, true) => TurnStatus::Error,
        (true, false) => TurnStatus::Ok,
    }
}
