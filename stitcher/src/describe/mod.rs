//! Says what each turn was asked, answered, used and passed on.
//!
//! This is the one place that decides which bodies to read.

mod calls;
mod conversation;
mod ending;
mod steps;

use swarm_model::handoff::{HandoffToken, Opening};
use swarm_model::routine::Routine;
use swarm_model::{Bill, Head, Kind, Purpose, Role, Span, Status};
use xxhash_rust::xxh3::xxh3_64;

use self::calls::CallingTurn;
use self::conversation::Conversation;
use self::steps::Steps;
use crate::call_mark::{CallMark, CallTokens, recorder};
use crate::exchange::Exchanges;
use crate::sketch::Heard;
use crate::{
    Basis, CallFacts, CallId, CallKind, CallName, Claim, Denial, Discovery, Form, Group, Part,
    ReadBody, Rules, Sketch, Text, Totals, Turn, TurnFacts, TurnStatus,
};

/// All that the spans of one turn show by themselves. No call is linked yet.
pub struct Description {
    pub turn: TurnFacts,
    pub calls: Vec<CallFacts>,
    pub sketches: Vec<Sketch>,
    pub denials: Vec<Denial>,
}

/// The spans of one turn, with a way to read their bodies.
#[derive(Clone, Copy)]
struct Spans<'g, 's, 'a> {
    group: &'g Group<'s, 'a>,
    read_body: ReadBody<'g>,
}

impl<'g, 's, 'a> Spans<'g, 's, 'a> {
    fn head(&self, member: usize) -> &'s Head<&'a str> {
        &self.group.members[member].span.head
    }

    fn heads(
        &self,
    ) -> impl DoubleEndedIterator<Item = (usize, &'s Head<&'a str>)> + use<'g, 's, 'a> {
        self.group.members.iter().map(|member| &member.span.head).enumerate()
    }

    fn read(&self, member: usize) -> Span {
        (self.read_body)(self.group.members[member].span)
    }

    /// Nothing, for a span whose body would say nothing.
    fn read_if_telling(&self, member: usize) -> Option<Span> {
        self.head(member).has_content.then(|| self.read(member))
    }

    fn exchanges(self) -> Exchanges<'g> {
        Exchanges::new(self.heads(), move |member| self.read(member))
    }
}

pub fn describe(group: &Group<'_, '_>, rules: &Rules, read_body: ReadBody<'_>) -> Description {
    let spans = Spans { group, read_body };
    let mut turn = turn_facts(spans);
    let Steps { faults, findings, mut calls, mut sketches, denials } =
        Steps::of(spans, &turn, rules);
    turn.turn.totals.errors = faults.len() as i64;
    (turn.faults, turn.findings) = (faults, findings);
    if group.may_stand_in {
        let (call, said) = CallingTurn::new(&turn).stand_in(spans);
        calls.push(call);
        sketches.extend(said.map(Sketch::Said));
    }
    if turn.is_left_to_inference() {
        sketches.extend(Heard::of(&turn.turn).map(Sketch::Heard));
    }
    Description { turn, calls, sketches, denials }
}

/// Describes tool calls of a turn that inference has found to be handoffs.
pub fn describe_discovered(
    group: &Group<'_, '_>,
    turn: &TurnFacts,
    discovered: &[(CallId, Discovery)],
    read_body: ReadBody<'_>,
) -> Vec<CallFacts> {
    let spans = Spans { group, read_body };
    let (exchanges, sender) = (spans.exchanges(), CallingTurn::new(turn));
    let wanted = foldhash::HashMap::from_iter(discovered.iter().map(|((_, id, _), it)| (*id, *it)));
    let calls = spans.heads().filter_map(|(member, head)| {
        let (discovery, span) = (wanted.get(&head.span_id)?, spans.read(member));
        Some(sender.discovered(&span, &exchanges.of(&span), *discovery))
    });
    calls.collect()
}

/// Puts the whole texts back into a turn and its calls, where only excerpts were kept.
pub fn restore_texts(
    group: &Group<'_, '_>,
    turn: &mut TurnFacts,
    calls: &mut [CallFacts],
    rules: &Rules,
    read_body: ReadBody<'_>,
) {
    let spans = Spans { group, read_body };
    if turn.has_excerpt() {
        let conversation = Conversation::of(spans);
        (turn.turn.message, turn.turn.reply) = (conversation.message, conversation.reply);
    }
    let (exchanges, sender) = (spans.exchanges(), CallingTurn::new(turn));
    let members = foldhash::HashMap::from_iter(spans.heads().map(|(at, head)| (head.span_id, at)));
    for facts in calls.iter_mut().filter(|facts| facts.has_excerpt()) {
        let Some(&member) = members.get(&facts.call.call_span_id) else { continue };
        let span = spans.read(member);
        let exchange = exchanges.of(&span);
        let whole = match facts.kind {
            CallKind::Discovered(discovery) => vec![sender.discovered(&span, &exchange, discovery)],
            _ => sender.handoffs(group.members[member], &span, &exchange, rules),
        };
        if let Some(whole) = whole.into_iter().find(|whole| whole.part == facts.part) {
            (facts.call.message, facts.call.reply) = (whole.call.message, whole.call.reply);
        }
    }
}

fn turn_facts(spans: Spans<'_, '_, '_>) -> TurnFacts {
    let (group, first) = (spans.group, &spans.group.first.head);
    let conversation = Conversation::of(spans);
    let marker = group.heads().find(|head| head.role == Some(Role::Marker));
    let session_id =
        marker.into_iter().chain([first]).chain(group.heads()).find_map(|head| head.session_id);
    let claim = claim(spans, &conversation, session_id);
    let is_timed_by_own_span = group.own_span().is_some() && !first.is_open();
    let timed = || group.heads().filter(move |_| !is_timed_by_own_span).chain([first]);
    let (totals, bill) = totals(group, conversation.status);
    let model_calls = || group.members.iter().filter(|it| it.part == Part::ModelCall);
    let is_lone_call = group.form == Form::Span
        && group.cause.is_none()
        && group.heads().filter(|head| head.is_work()).count() == 1;
    let marks = model_calls().flat_map(|it| CallMark::of(&it.span.head, group.form, is_lone_call));
    let call_marks = Vec::from_iter(marks);
    let lone_recorder = (is_lone_call && !call_marks.is_empty()).then(|| recorder(first));
    let wrapper = group.members.iter().find(|member| member.part == Part::Wrapper);
    let turn = Turn {
        turn_id: group.id,
        trace_id: first.trace_id,
        form: group.form,
        bot: group.bot().to_owned(),
        verified: first.sender.is_some(),
        session_id: session_id.map(str::to_owned),
        purpose: conversation.purpose,
        routine: conversation.routine,
        start_time: timed().map(Head::start).min().unwrap_or_default(),
        end_time: timed().map(Head::end).max().unwrap_or_default(),
        time_estimated: first.time_estimated || first.start_time.is_none(),
        message: conversation.message,
        reply: conversation.reply,
        lacks_text: conversation.lacks_text,
        status: conversation.status,
        totals,
        names_cause: !matches!(claim, None | Some(Claim::Room(_) | Claim::Routine { .. })),
        cause: group.cause.map(|(_, cause)| cause),
    };
    let is_unfinished = !turn.is_complete() && group.form != Form::Plumbing;
    // Another producer's missing root may simply never have been sampled.
    let tells_of_ends =
        |head: &Head<&str>| head.is_open() || head.role.is_some() || head.turn_key.is_some();
    TurnFacts {
        bill,
        contested_id: group.contested_id,
        own_span: group.own_span().map(|member| member as u32),
        claim,
        basis: group.cause.map(|_| Basis::Parent),
        instance: first.instance.filter(|_| turn.verified),
        is_open: is_unfinished && !turn.time_estimated && group.heads().any(Head::is_open),
        expects_end: is_unfinished && !turn.time_estimated && group.heads().any(tells_of_ends),
        wrapper_failed: wrapper.map(|member| member.span.head.status == Status::Error),
        may_stand_in: group.may_stand_in,
        is_replaced: false,
        is_transcribed: first.source == swarm_model::Source::Transcript,
        repeat_of: None,
        model: first
            .model
            .filter(|_| model_calls().any(|it| it.span.head.model.is_none()))
            .map(str::to_owned),
        call_marks,
        call_tokens: model_calls().filter_map(|it| CallTokens::of(&it.span.head)).collect(),
        lone_recorder,
        masks: Text::masks(turn.message.iter().chain(&turn.reply).map(|it| &*it.text)),
        faults: Vec::new(),
        findings: Vec::new(),
        turn,
    }
}

fn claim(spans: Spans<'_, '_, '_>, said: &Conversation, session_id: Option<&str>) -> Option<Claim> {
    let group = spans.group;
    // The wrappers are searched too, since a runtime puts its link on the first span of a trace.
    let wrappers = spans.heads().filter(|(member, _)| group.members[*member].part == Part::Wrapper);
    let linking = wrappers.take(2).filter_map(|(member, _)| spans.read_if_telling(member));
    let link_of = |span: Span| span.body.links.first().map(|link| (link.trace_id, link.span_id));
    let link = said.span_link.or_else(|| linking.filter_map(link_of).next());
    let link = link.map(|(trace, span)| Claim::SpanLink(trace, span));
    if group.form == Form::Plumbing {
        return link;
    }
    if said.purpose != Purpose::Conversation {
        return Some(Claim::Afterthought);
    }
    match said.message.as_ref().and_then(|message| Opening::of(&message.text)) {
        Some(Opening::Result(id)) => {
            link.or(Some(Claim::Result(CallName::within_bot(group.bot(), &id))))
        }
        Some(Opening::Assignment(id)) => Some(Claim::Assignment(CallName::within_team(&id))),
        Some(Opening::Room(name)) => Some(Claim::Room(xxh3_64(name.as_bytes()))),
        None => {
            let named = session_id.and_then(HandoffToken::parse).map(Claim::Token).or(link);
            named.or_else(|| unnamed_routine(group.bot(), said, session_id?))
        }
    }
}

/// The claim of a turn whose session shows that a schedule started it, but not under which name.
fn unnamed_routine(bot: &str, said: &Conversation, session_id: &str) -> Option<Claim> {
    let prompt = said.message.as_ref().map(|message| message.text.as_str());
    let Routine { id, name } =
        Routine::of_session(session_id, prompt).filter(|_| said.routine.is_none())?;
    Some(Claim::Routine { call: CallName::within_bot(bot, &id), guessed_name: name })
}

fn totals(group: &Group<'_, '_>, status: TurnStatus) -> (Totals, Bill) {
    let mut totals = Totals { spans: group.members.len() as i64, ..Totals::default() };
    let mut bill = Bill::default();
    for member in group.members.iter().filter(|member| member.part == Part::ModelCall) {
        let head = &member.span.head;
        let call = Head { model: head.model.or(group.first.head.model), ..head.clone() };
        totals = totals.plus(Totals::of_call(&call, &mut bill));
    }
    // A turn of a session cannot answer without a model.
    let is_untraced = group.form == Form::Declared
        && status == TurnStatus::Ok
        && !group.heads().any(|head| head.kind == Kind::Llm);
    (totals.plus(Totals::of_unseen_calls(is_untraced.into())), bill)
}
