//! Goes through the spans of a turn once, for their verdicts, their handoffs and their findings.

use swarm_model::text::clip;
use swarm_model::{Kind, Role, Span, Status, Verdict};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::Spans;
use super::calls::CallingTurn;
use crate::exchange::Exchange;
use crate::findings::{self, FindingFacts, ToolRepeats};
use crate::{CallFacts, Denial, Fault, Part, Rules, Sketch, TurnFacts};

const FAULT_EXCERPT_BYTES: usize = 240;

#[derive(Default)]
pub(super) struct Steps {
    pub faults: Vec<Fault>,
    pub findings: Vec<FindingFacts>,
    pub calls: Vec<CallFacts>,
    pub sketches: Vec<Sketch>,
    pub denials: Vec<Denial>,
}

impl Steps {
    pub fn of(spans: Spans<'_, '_, '_>, turn: &TurnFacts, rules: &Rules) -> Self {
        let (exchanges, sender) = (spans.exchanges(), CallingTurn::new(turn));
        let mut steps = Self::default();
        let mut repeats = ToolRepeats::default();
        for (position, member) in spans.group.members.iter().enumerate() {
            let head = &member.span.head;
            let is_tool = head.kind == Kind::Tool;
            let may_say_more = head.has_content || !exchanges.is_empty();
            let may_hand_off = || member.part == Part::Caller || rules.handoff_tool(head).is_some();
            let is_telling = head.status == Status::Error
                || head.is_cut
                || head.role == Some(Role::Denial)
                || is_tool && (may_say_more || may_hand_off());
            if !is_telling || member.part == Part::Repeat {
                continue;
            }
            let span = spans.read(position);
            if head.role == Some(Role::Denial) {
                steps.denials.push(Denial::new(&span));
            }
            let exchange = if is_tool { exchanges.of(&span) } else { Exchange::default() };
            let verdict = steps.judge(position, &span, &exchange);
            if is_tool {
                let calls = sender.handoffs(*member, &span, &exchange, rules);
                steps.sketches.extend(sender.sketches(&span, &exchange, verdict, &calls, rules));
                steps
                    .calls
                    .extend(sender.background(&span, &exchange).filter(|_| calls.is_empty()));
                steps.calls.extend(calls);
                // A tool that raised an exception has no result.
                let fault = verdict.and(steps.faults.last()).map(|fault| &fault.excerpt);
                if let Some(digest) = digest(&exchange, fault) {
                    repeats.add(head, digest, verdict.is_some());
                }
            }
        }
        let bot = &turn.turn.bot;
        steps.findings = repeats.findings(bot).collect();
        steps.findings.sort_by_key(|it| (it.finding.time, it.finding.span_id));
        let faults = steps.faults.iter().map(|fault| (spans.head(fault.member as usize), fault));
        steps.findings.extend(findings::retry_storm(bot, faults));
        steps
    }

    fn judge(&mut self, member: usize, span: &Span, exchange: &Exchange) -> Option<Verdict> {
        let (verdict, words) = Verdict::of(span, exchange.result.as_deref())?;
        let excerpt = clip(&words, FAULT_EXCERPT_BYTES).to_owned();
        self.faults.push(Fault {
            member: member as u32,
            span_id: span.head.span_id,
            time: span.head.start(),
            end_time: span.head.end(),
            site: span.head.kind.into(),
            tool_name: span.head.tool_name.clone(),
            verdict,
            excerpt,
        });
        Some(verdict)
    }
}

fn digest(Exchange { arguments, result }: &Exchange, error: Option<&String>) -> Option<u64> {
    let outcome = result.as_ref().or(error)?;
    Some(xxh3_64_with_seed(outcome.as_bytes(), xxh3_64(arguments.as_ref()?.as_bytes())))
}
