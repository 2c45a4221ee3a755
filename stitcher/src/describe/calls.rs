//! Describes the tool calls that pass work on, or may.

use serde_json::Value;
use swarm_model::handoff::{self, HandoffTool, Style};
use swarm_model::messages::Payload;
use swarm_model::routine::Routine;
use swarm_model::{Head, Span, Verdict, json};

use super::Spans;
use crate::exchange::Exchange;
use crate::sketch::{self, Said};
use crate::{
    Call, CallFacts, CallKind, Discovery, Link, Member, Outcome, Part, Rules, Sketch, Text,
    TurnFacts,
};

/// How many messages of one span are handoffs of their own.
const MAX_PARTS: usize = 1024;
/// What a result's `status` says where the work has only been started.
const STARTED: [&str; 3] = ["dispatched", "accepted", "async_launched"];

/// The turn that made the calls.
pub(super) struct CallingTurn<'t>(&'t TurnFacts);

impl<'t> CallingTurn<'t> {
    pub fn new(turn: &'t TurnFacts) -> Self {
        Self(turn)
    }

    /// The handoffs of a call whose tool is known, or under which a turn hangs.
    pub fn handoffs(
        &self,
        member: Member<'_, '_>,
        span: &Span,
        exchange: &Exchange,
        rules: &Rules,
    ) -> Vec<CallFacts> {
        let is_caller = member.part == Part::Caller;
        let kind = if is_caller { CallKind::Caller } else { CallKind::Known };
        let known = rules.handoff_tool(&member.span.head);
        // A tool whose name only looks like a transfer's is no handoff unless an agent follows it.
        let known = known.filter(|tool| is_caller || tool.style != Style::Transfer);
        let mut calls =
            known.map_or_else(Vec::new, |it| self.of_known_tool(it, kind, span, exchange));
        if is_caller && calls.is_empty() {
            calls.push(self.of_any_tool(
                kind,
                span,
                exchange,
                Discovery { phrase: 0, waited: true },
            ));
        }
        let arrival = member.span.records().min().filter(|_| span.head.sender.is_some());
        calls.iter_mut().for_each(|call| call.arrival = arrival);
        calls
    }

    pub fn discovered(&self, span: &Span, exchange: &Exchange, discovery: Discovery) -> CallFacts {
        self.of_any_tool(CallKind::Discovered(discovery), span, exchange, discovery)
    }

    /// A call that is kept only because it left a ticket, or named a routine.
    pub fn background(&self, span: &Span, exchange: &Exchange) -> Option<CallFacts> {
        let routine = Routine::in_result(span, exchange.result.as_deref()?);
        let (id, name) = routine.map(|it| (it.id, it.name)).unzip();
        let ticket = Some(ticket(span, exchange).or(id)?);
        let bare = self.bare(CallKind::Background, &span.head, Outcome::Sent);
        Some(with_texts(CallFacts { ticket, part: CallFacts::BACKGROUND_PART, ..bare }, name, None))
    }

    /// The call that a client's span for a remote agent makes, with the text of the tool around it.
    pub fn stand_in(&self, spans: Spans<'_, '_, '_>) -> (CallFacts, Option<Said>) {
        let turn = &self.0.turn;
        let outcome = if turn.status.is_failure() { Outcome::Failed } else { Outcome::Answered };
        let mut facts = self.bare(CallKind::StandIn, &spans.group.first.head.owned(), outcome);
        let caller = spans.group.caller.map(spans.read_body);
        let text = |payload: Option<Payload>| Some(payload?.into_text());
        let arguments = caller.as_ref().and_then(|caller| text(caller.input()));
        let own_message = turn.message.iter().map(|message| message.text.clone());
        let phrases = own_message.chain(arguments.iter().flat_map(|it| sketch::phrases(it)));
        let result = caller.and_then(|caller| text(caller.output()));
        let said = Said::of_call(&facts, &Vec::from_iter(phrases), result.as_deref());
        // The agent may go by another name at home, so its name is relied on only without a text.
        facts.call.to_bot = said.is_none().then(|| turn.bot.clone());
        (facts, said)
    }

    /// What inference needs to know of a tool call. `handoffs` are those that it is known to make.
    pub fn sketches(
        &self,
        span: &Span,
        exchange: &Exchange,
        verdict: Option<Verdict>,
        handoffs: &[CallFacts],
        rules: &Rules,
    ) -> Vec<Sketch> {
        let result = exchange.result.as_deref();
        let of_known = handoffs.iter().filter(|it| it.is_left_to_inference()).filter_map(|facts| {
            Said::of_call(facts, std::slice::from_ref(&facts.call.message.as_ref()?.text), result)
        });
        let of_unknown = handoffs.is_empty().then(|| {
            let outcome = outcome(span, verdict, true, result);
            Said::of_candidate(&self.0.turn, &span.head, exchange, outcome, rules)
        });
        of_known.chain(of_unknown.flatten()).map(Sketch::Said).collect()
    }

    fn of_known_tool(
        &self,
        tool: &HandoffTool,
        kind: CallKind,
        span: &Span,
        exchange: &Exchange,
    ) -> Vec<CallFacts> {
        let parse = |json: &Option<String>| json::container(json.as_deref()?);
        let (arguments, result) = (parse(&exchange.arguments), parse(&exchange.result));
        let messages = arguments.as_ref().map(|it| tool.messages(it)).unwrap_or_default();
        let (has_arguments, result) = (arguments.is_some(), result.unwrap_or_default());
        let attributes = Value::Object(span.body.attributes.clone());
        let places = [&arguments.unwrap_or_default(), &result, &attributes];
        let target = tool.target(span.head.tool_name.as_deref().unwrap_or_default(), &places);
        // The tool has other uses too, or is another framework's of the same name.
        let is_subagent = tool.style == Style::Subagent;
        if has_arguments && messages.is_empty() && (is_subagent || target.is_none()) {
            return Vec::new();
        }

        let ticket = ticket(span, exchange);
        let has_only_started = ticket.is_some() || STARTED.iter().any(|it| result["status"] == *it);
        let waits = matches!(tool.style, Style::Waits | Style::Subagent) && !has_only_started;
        let (verdict, error) = Verdict::of(span, exchange.result.as_deref()).unzip();
        let outcome = outcome(span, verdict, waits, exchange.result.as_deref());
        let mut template = CallFacts { ticket, ..self.bare(kind, &span.head, outcome) };
        template.call.to_bot = target.or_else(|| is_subagent.then(|| self.0.turn.bot.clone()));
        template.is_one_of_several = messages.len() > 1;

        let (parts, replies) = (messages.len().clamp(1, MAX_PARTS), tool.replies(&result));
        let part = |part: usize| {
            let own_reply = replies.get(part).filter(|_| replies.len() == parts);
            let answer = own_reply.or(exchange.result.as_ref()).filter(|_| waits);
            let facts = CallFacts { part: part as u16, ..template.clone() };
            let message = messages.get(part).cloned();
            // The other arguments, such as a context, go with the message.
            let sent = if parts == 1 { &exchange.arguments } else { &message };
            let reply = error.as_ref().or(answer).cloned();
            let masks = Text::masks(sent.iter().chain(&reply).map(String::as_str));
            with_texts(CallFacts { masks, ..facts }, message, reply)
        };
        (0..parts).map(part).collect()
    }

    fn of_any_tool(
        &self,
        kind: CallKind,
        span: &Span,
        exchange: &Exchange,
        discovery: Discovery,
    ) -> CallFacts {
        let result = exchange.result.as_deref();
        let (verdict, error) = Verdict::of(span, result).unzip();
        let phrases = exchange.arguments.as_deref().map(sketch::phrases).unwrap_or_default();
        let message = phrases.into_iter().nth(discovery.phrase.into());
        let reply = error.or_else(|| result.filter(|_| discovery.waited).map(sketch::answer_in));
        // Not from every argument, since one may be the key to the receiver's server.
        let masks = Text::masks(message.iter().chain(&reply).map(String::as_str));
        let facts = self.bare(kind, &span.head, outcome(span, verdict, discovery.waited, result));
        with_texts(CallFacts { masks, ..facts }, message, reply)
    }

    /// A call with no receiver and no texts.
    fn bare(&self, kind: CallKind, head: &Head, outcome: Outcome) -> CallFacts {
        let turn = &self.0.turn;
        let call = Call {
            call_span_id: head.span_id,
            from_turn_id: turn.turn_id,
            from_bot: turn.bot.clone(),
            to_bot: None,
            tool_name: head.tool_name.clone(),
            tool_call_id: head.tool_call_id.clone(),
            start_time: head.start(),
            end_time: head.end_time.map(|_| head.end()),
            time_estimated: head.time_estimated || head.start_time.is_none(),
            message: None,
            reply: None,
            outcome,
            from_turn_ended: self.0.has_ended(),
            link: Link::None,
            evidence: String::new(),
        };
        CallFacts {
            call,
            kind,
            part: 0,
            is_one_of_several: false,
            contested_turn_id: self.0.contested_id,
            ticket: None,
            masks: Vec::new(),
            arrival: None,
            is_claimed: false,
            inferred_turn: None,
        }
    }
}

fn outcome(span: &Span, verdict: Option<Verdict>, waits: bool, result: Option<&str>) -> Outcome {
    match verdict {
        Some(Verdict::TimedOut) => Outcome::TimedOut,
        Some(_) => Outcome::Failed,
        None if span.head.is_open() => Outcome::Unknown,
        None if !waits => Outcome::Sent,
        None if result.is_some() => Outcome::Answered,
        None => Outcome::Unknown,
    }
}

fn ticket(span: &Span, exchange: &Exchange) -> Option<String> {
    handoff::ticket(span.head.tool_name.as_deref()?, exchange.result.as_deref()?)
}

fn with_texts(mut facts: CallFacts, message: Option<String>, reply: Option<String>) -> CallFacts {
    facts.call.message = message.and_then(Text::unless_blank);
    facts.call.reply = reply.and_then(Text::unless_blank);
    facts
}
