//! A turn's message, its reply and its status.

use swarm_model::messages::{self, Payload};
use swarm_model::{Head, Kind, Purpose, Role, SpanId, Status, TraceId, json, routine, text};

use super::{Spans, ending};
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
        let last_call = ending::deciding_call(spans, &calls);
        calls.retain(|member| Some(*member) <= last_call);

        let own = spans.group.own_span().and_then(|member| spans.read_if_telling(member));
        let (own_input, own_output) = own.as_ref().map(|it| (it.input(), it.output())).unzip();
        let (own_input, own_output) = (own_input.flatten(), own_output.flatten());
        let own_reply = plainly_said("assistant", own_output.as_ref());
        let failed_call = last_call.filter(|call| spans.head(*call).status == Status::Error);
        let failure = match own_output {
            None => failed_call.or_else(|| ending::failed_last_step(spans, last_call)),
            Some(_) => failed_call.filter(|_| own_reply.is_none()),
        };
        let needs_answer = own_reply.is_none() && failure.is_none();
        let answer =
            last_call.filter(|_| needs_answer).and_then(|it| spans.read_if_telling(it)?.output());
        let status = match ending::status(spans, failure, answer.as_ref()) {
            TurnStatus::Ok if own_output.is_none() && ending::was_abandoned(spans, &calls) => {
                TurnStatus::Interrupted
            }
            status => status,
        };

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
            .or_else(|| own_output.filter(|_| failure.is_none())?.last_said_by("assistant"));
        let is_talk = purpose == Purpose::Conversation;
        let message = message.filter(|_| is_talk).map(messages::without_template);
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

/// The turn's own span has the first word, unless it holds only a framework's state.
fn plainly_said(role: &str, own: Option<&Payload>) -> Option<String> {
    let is_state =
        |own: &&Payload| matches!(own, Payload::Text(text) if json::container(text).is_some());
    own.filter(|own| !is_state(own))?.last_said_by(role)
}

/// An answer that reached the token limit is continued by the next call.
fn whole_answer(spans: Spans<'_, '_, '_>, calls: &[usize], last_piece: String) -> Option<String> {
    let last = spans.head(*calls.last()?);
    // A wrapper around the last call has the same piece.
    let is_parent = |call: &&usize| Some(spans.head(**call).span_id) == last.parent_span_id;
    let earlier = calls.iter().rev().skip(1).filter(|call| !is_parent(call));
    let earlier = earlier.take_while(|call| spans.head(**call).is_cut);
    let pieces =
        earlier.filter_map(|it| spans.read_if_telling(*it)?.output()?.last_said_by("assistant"));
    Some(pieces.fold(last_piece, |later, piece| piece + &later))
}
