//! Says what each turn was asked, answered, used and passed on.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde_json::Value;
use swarm_model::hermes::{HandoffToken, Role};
use swarm_model::messages::{self, Part, Payload};
use swarm_model::{Head, Kind, Span, Status};

use crate::exchange::Neighbours;
use crate::{
    Call, Claim, Form, Group, HandoffTool, Link, Load, Merged, Outcome, Rules, Text, Totals, Turn,
    TurnStatus, Verdict,
};

/// Describes each group, with its handoff calls. No call is linked yet.
pub fn describe<E>(
    groups: &[&Group<'_, '_>],
    rules: &Rules,
    mut load: impl Load<E>,
) -> Result<Vec<(Turn, Vec<Call>)>, E> {
    // Prompts are large, so they are read only for what the other spans leave unsaid.
    let mut read = vec![BTreeMap::new(); groups.len()];
    for choose in [own_and_calls, models_needed] {
        let wanted = groups.iter().zip(&read).enumerate().flat_map(|(turn, (group, read))| {
            choose(group, read, rules).into_iter().map(move |at| (turn, at))
        });
        let wanted = Vec::from_iter(wanted);
        let spans =
            load(&Vec::from_iter(wanted.iter().map(|(turn, at)| groups[*turn].members[*at].0)))?;
        for ((turn, at), span) in wanted.into_iter().zip(spans) {
            read[turn].insert(at, span);
        }
    }
    let described = groups.iter().zip(read).map(|(group, read)| {
        let spans = &Vec::from_iter(read.into_values());
        let mut turn = turn(group, spans, rules);
        let neighbours = Neighbours::among(spans);
        let calls = spans.iter().filter_map(|span| {
            Some(call(&turn, span, rules.handoff_tool(&span.head.borrowed())?, &neighbours))
        });
        let (calls, unmarked_failures): (Vec<_>, Vec<bool>) = calls.unzip();
        turn.totals.errors += unmarked_failures.into_iter().map(i64::from).sum::<i64>();
        (turn, calls)
    });
    Ok(described.collect())
}

/// Spans by their positions in a group.
type Read = BTreeMap<usize, Span>;

fn own_and_calls(group: &Group<'_, '_>, _: &Read, rules: &Rules) -> Vec<usize> {
    let is_wanted = |(span, _): &(&Merged<'_>, bool)| {
        tells_of_itself(group) && std::ptr::eq(*span, group.first)
            || rules.handoff_tool(&span.head).is_some()
    };
    group.members.iter().positions(is_wanted).collect()
}

/// The first has the message, the last the reply, and those around a call its text and its answer.
fn models_needed(group: &Group<'_, '_>, read: &Read, rules: &Rules) -> Vec<usize> {
    let has_content = |at: &usize| group.members[*at].0.head.has_content;
    let models =
        Vec::from_iter(group.members.iter().positions(|(span, _)| span.head.kind == Kind::Llm));
    if !models.iter().any(has_content) {
        return Vec::new();
    }
    let own = own_span(group, read.values());
    let lacks = |role, said: fn(&Span) -> Option<Payload>| {
        plainly_said(role, &own.and_then(said)).is_none()
    };
    let mut wanted = Vec::from_iter(models.first().filter(|_| lacks("user", Span::input)));
    wanted.extend(models.last().filter(|_| lacks("assistant", Span::output)));
    for (call, span) in read {
        let is_call = rules.handoff_tool(&span.head.borrowed()).is_some();
        if is_call && (span.input().is_none() || span.output().is_none()) {
            let next = models.partition_point(|model| model < call);
            wanted.extend(models.iter().skip(next.saturating_sub(1)).take(2).chain(models.last()));
        }
    }
    wanted.into_iter().copied().sorted_unstable().dedup().collect()
}

fn tells_of_itself(group: &Group<'_, '_>) -> bool {
    matches!(group.form, Form::Span | Form::Hermes)
}

fn own_span<'s>(
    group: &Group<'_, '_>,
    spans: impl IntoIterator<Item = &'s Span>,
) -> Option<&'s Span> {
    spans
        .into_iter()
        .find(|span| tells_of_itself(group) && span.head.span_id == group.first.head.span_id)
}

fn turn(group: &Group<'_, '_>, spans: &[Span], rules: &Rules) -> Turn {
    let first = &group.first.head;
    let has_span = matches!(group.form, Form::Span | Form::Hermes | Form::Denial);
    let own = own_span(group, spans);
    let mut models = spans.iter().filter(|span| span.head.kind == Kind::Llm);
    let (first_model, last_model) = (models.clone().next(), models.next_back());
    let last_answer = last_model.and_then(Span::output);

    let status = status(group, last_answer.as_ref());
    let reply = said("assistant", own.and_then(Span::output), || last_answer);
    let marker = group.heads().find(|head| head.role() == Some(Role::Marker));
    let session_id =
        marker.into_iter().chain([first]).chain(group.heads()).find_map(|head| head.session_id);
    let token = session_id.and_then(HandoffToken::parse).map(Claim::Token);
    let link = own.and_then(|span| span.body.links.first());
    let is_timed_by_own_span = has_span && !first.is_open();
    let timed = || group.heads().filter(move |_| !is_timed_by_own_span).chain([first]);
    Turn {
        turn_id: group.id,
        trace_id: first.trace_id,
        form: group.form,
        bot: first.bot.to_owned(),
        verified: first.sender.is_some(),
        session_id: session_id.map(str::to_owned),
        start_time: timed().map(Head::start).min().unwrap_or_default(),
        end_time: timed().map(Head::end).max().unwrap_or_default(),
        time_estimated: first.time_estimated || first.start_time.is_none(),
        message: said("user", own.and_then(Span::input), || first_model?.input()),
        reply: reply.filter(|_| status != TurnStatus::Incomplete),
        status,
        totals: group.members.iter().map(|(span, counts)| totals(&span.head, *counts, rules)).sum(),
        claim: token.or(link.map(|link| Claim::SpanLink(link.trace_id, link.span_id))),
        cause: group.cause.map(|(_, cause)| cause),
    }
}

/// The turn's own span has the first word, unless it holds only a framework's state.
fn said(role: &str, own: Option<Payload>, model: impl FnOnce() -> Option<Payload>) -> Option<Text> {
    let text = plainly_said(role, &own)
        .or_else(|| model()?.last_said_by(role))
        .or_else(|| own?.last_said_by(role));
    text.map(Text::from).filter(|text| !text.text.is_empty())
}

fn plainly_said(role: &str, own: &Option<Payload>) -> Option<String> {
    let is_state = matches!(own, Some(Payload::Text(text)) if text.starts_with(['{', '[']));
    own.as_ref().filter(|_| !is_state)?.last_said_by(role)
}

fn status(group: &Group<'_, '_>, last_answer: Option<&Payload>) -> TurnStatus {
    let last_model = group.heads().rfind(|head| head.kind == Kind::Llm);
    let model_failed = last_model.is_some_and(|head| head.status == Status::Error);
    let own = &group.first.head;
    let (has_ended, has_failed) = match group.form {
        Form::Span | Form::Denial => (!own.is_open(), own.status == Status::Error),
        // In the `gen_ai` projection, a turn's span never has a status.
        Form::Hermes => (
            !own.is_open(),
            own.status == Status::Error || own.status == Status::Unset && model_failed,
        ),
        Form::Derived => {
            let is_call = |part: &Part| matches!(part, Part::ToolCall { .. });
            let wants_tool = last_answer.is_some_and(|answer| answer.parts().any(is_call));
            let ends_in_model = group
                .heads()
                .next_back()
                .is_some_and(|head| head.kind == Kind::Llm && !head.is_open());
            (ends_in_model && !wants_tool, model_failed)
        }
        Form::Awaited => (false, false),
    };
    match (has_ended, has_failed) {
        (false, _) => TurnStatus::Incomplete,
        (true, true) => TurnStatus::Error,
        (true, false) => TurnStatus::Ok,
    }
}

pub(crate) fn totals(span: &Head<&str>, is_model_call: bool, rules: &Rules) -> Totals {
    let has_failed = span.status == Status::Error;
    // Hermes's wrappers and duplicates repeat the failure of what they stand for.
    let one_span = Totals {
        spans: 1,
        errors: (has_failed && span.role().is_none()).into(),
        ..Totals::default()
    };
    if !is_model_call {
        return one_span;
    }
    let cost_usd = rules.prices.cost_usd(span);
    let was_served = span.usage.is_known() || !has_failed;
    Totals {
        llm_calls: 1,
        calls_without_usage: (was_served && !span.usage.is_known()).into(),
        calls_without_cost: (was_served && cost_usd.is_none()).into(),
        usage: span.usage,
        cost_usd,
        ..one_span
    }
}

/// Also says whether the call failed while its span's status did not say so.
fn call(turn: &Turn, span: &Span, tool: &HandoffTool, neighbours: &Neighbours<'_>) -> (Call, bool) {
    let parse = |json: Option<&str>| serde_json::from_str::<Value>(json?).ok();
    let arguments = parse(neighbours.arguments(span).as_deref()).unwrap_or_default();
    let argument =
        |name: &str| arguments.get(name).filter(|value| !value.is_null()).map(messages::plain);
    let result = neighbours.result(span);
    let fields = parse(result.as_deref()).unwrap_or_default();
    let field = |name: &str| fields.get(name).and_then(Value::as_str).map(str::to_owned);

    let verdict = Verdict::of(span, result.as_deref());
    let is_unmarked_failure = verdict.is_some() && span.head.status != Status::Error;
    let (outcome, reply) = match verdict {
        Some((Verdict::TimedOut, error)) => (Outcome::TimedOut, Some(error)),
        Some((_, error)) => (Outcome::Failed, Some(error)),
        None if span.head.is_open() => (Outcome::Unknown, None),
        None if !tool.waits || field("status").as_deref() == Some("dispatched") => {
            (Outcome::Sent, None)
        }
        None if result.is_some() => (Outcome::Answered, field("reply").or(result)),
        None => (Outcome::Unknown, None),
    };
    let call = Call {
        call_span_id: span.head.span_id,
        from_turn_id: turn.turn_id,
        from_bot: turn.bot.clone(),
        to_bot: match &tool.target {
            Some(name) => argument(name).or_else(|| field(name)),
            None => Some(turn.bot.clone()),
        },
        tool_name: span.head.tool_name.clone(),
        tool_call_id: span.head.tool_call_id.clone(),
        start_time: span.head.start(),
        end_time: span.head.end_time.map(|_| span.head.end()),
        time_estimated: span.head.time_estimated || span.head.start_time.is_none(),
        message: argument(&tool.text).map(Text::from).filter(|text| !text.text.is_empty()),
        reply: reply.map(Text::from).filter(|text| !text.text.is_empty()),
        outcome,
        from_turn_ended: turn.is_complete(),
        link: Link::None,
        evidence: String::new(),
    };
    (call, is_unmarked_failure)
}
