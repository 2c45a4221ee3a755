//! Pairs the calls of one tree with the turns that they caused.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_model::SpanId;

use super::TurnParts;
use super::assembly::Assembled;
use crate::{Call, CallFacts, CallKind, Handoff, Link, Outcome, Text, Turn, TurnId, TurnStatus};

pub(crate) struct Paired<'p> {
    pub handoff: Handoff,
    /// Some of the masked secrets that passed.
    pub masks: &'p [String],
    part: u16,
}

/// The oldest first.
pub(super) fn pair<'p>(
    parts: &'p [TurnParts],
    turns: &[Assembled<'p>],
    positions: &HashMap<TurnId, usize>,
) -> Vec<Paired<'p>> {
    let originals =
        parts.iter().enumerate().filter(|(at, part)| *at == 0 || part.facts.repeat_of.is_none());
    let calls = originals.flat_map(|(_, part)| &part.calls);
    let calls = calls.filter(|it| !matches!(it.kind, CallKind::StandIn | CallKind::Background));
    let mut by_span = HashMap::<(TurnId, SpanId), (Vec<_>, Vec<_>)>::default();
    for facts in calls {
        by_span
            .entry((facts.call.from_turn_id, facts.call.call_span_id))
            .or_default()
            .0
            .push(facts);
    }
    let mut sessions = HashSet::default();
    for to in turns {
        let Some(cause) = to.turn.cause.filter(|cause| cause.link.is_some()) else { continue };
        // Every turn of a session bears its token, but only the first was handed the work.
        let session = (cause.turn_id, cause.span_id, &to.turn.session_id);
        if cause.link != Some(Link::Token) || sessions.insert(session) {
            by_span.entry((cause.turn_id, cause.span_id)).or_default().1.push(to);
        }
    }

    let mut paired = Vec::new();
    for ((from, span), (calls, receivers)) in by_span {
        if !calls.is_empty() {
            pair_parts(calls, &receivers, &mut paired);
        } else if let Some(from) = positions.get(&from).map(|at| &turns[*at].turn) {
            paired
                .extend(receivers.iter().map(|to| linked(implied(from, span, &to.turn), None, to)));
        }
    }
    paired.sort_by_key(|Paired { handoff: Handoff { call, to_turn_id }, part, .. }| {
        (call.start_time, call.from_turn_id, call.call_span_id, *to_turn_id, *part)
    });
    paired
}

/// `calls` are the messages of one span, and `receivers` the turns that it caused.
fn pair_parts<'p>(
    mut calls: Vec<&'p CallFacts>,
    receivers: &[&Assembled<'p>],
    paired: &mut Vec<Paired<'p>>,
) {
    calls.sort_by_key(|it| it.part);
    let any_call = calls[0];
    let mut unsure = Vec::new();
    for to in receivers {
        let is_its_own = |it: &&CallFacts| {
            let texts = it.call.message.as_ref().zip(to.turn.message.as_ref());
            it.inferred_turn == Some(to.turn.turn_id)
                || texts.is_some_and(|(a, b)| a.digest == b.digest)
        };
        match calls.iter().position(is_its_own).map(|at| calls.remove(at)) {
            Some(facts) => paired.push(linked(facts.call.clone(), Some(facts), to)),
            None => unsure.push(*to),
        }
    }
    // Where nothing says which message a turn got, it is shown with all that are left.
    let mut left = calls.first().unwrap_or(&any_call).call.clone();
    if calls.len() > 1 && !unsure.is_empty() {
        let messages = calls.iter().filter_map(|it| it.call.message.as_ref());
        (left.message, left.reply) =
            (Text::unless_blank(messages.map(|it| &it.text).join("\n\n")), None);
    }
    paired.extend(unsure.iter().map(|to| linked(left.clone(), Some(any_call), to)));
    paired.extend(calls.into_iter().skip(unsure.len()).map(unlinked));
}

/// `facts` are absent where no tool call was seen, and only the turn shows the handoff.
fn linked<'p>(mut call: Call, facts: Option<&'p CallFacts>, to: &Assembled<'p>) -> Paired<'p> {
    call.link = to.turn.cause.and_then(|cause| cause.link).unwrap_or(Link::None);
    call.to_bot = Some(to.turn.bot.clone());
    call.evidence = match (to.found_by, call.link) {
        (Some(stand_in), _) => stand_in.call.evidence.clone(),
        (_, Link::Context) => "the turn's span names this call as its cause".into(),
        (_, Link::Token) => "the turn bears this call's id".into(),
        (_, Link::Timing) if call.evidence.is_empty() => {
            "no other call was starting a subagent when this one began".into()
        }
        _ if call.evidence.is_empty() => {
            "the call names this bot, whose turn came next in the trace".into()
        }
        _ => call.evidence,
    };
    let (masks, part) = facts.map_or((&to.facts.masks, 0), |it| (&it.masks, it.part));
    Paired { handoff: Handoff { call, to_turn_id: Some(to.turn.turn_id) }, masks, part }
}

fn unlinked(facts: &CallFacts) -> Paired<'_> {
    let mut call = facts.call.clone();
    if call.link < Link::Ambiguous {
        // Its turn was also inferred for another call, so that neither has it.
        call.link = Link::Ambiguous;
        call.evidence.push_str("; another call fits that turn as well");
    }
    Paired { handoff: Handoff { call, to_turn_id: None }, masks: &facts.masks, part: facts.part }
}

/// The call that a turn implies, where no tool call was seen.
fn implied(from: &Turn, call_span_id: SpanId, to: &Turn) -> Call {
    Call {
        call_span_id,
        from_turn_id: from.turn_id,
        from_bot: from.bot.clone(),
        to_bot: None,
        tool_name: None,
        tool_call_id: None,
        start_time: to.start_time,
        end_time: to.is_complete().then_some(to.end_time),
        time_estimated: to.time_estimated,
        message: to.message.clone(),
        reply: to.reply.clone(),
        outcome: match to.status {
            TurnStatus::Ok => Outcome::Answered,
            TurnStatus::Error | TurnStatus::Interrupted => Outcome::Failed,
            TurnStatus::Incomplete => Outcome::Unknown,
        },
        from_turn_ended: from.is_complete(),
        link: Link::None,
        evidence: String::new(),
    }
}
