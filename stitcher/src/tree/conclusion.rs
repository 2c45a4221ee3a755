//! What is concluded about a whole tree: its row, its handoffs in brief, and its findings.

use std::ops::RangeInclusive;

use bitcode::{Decode, Encode};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_model::time::{self, Nanos};
use swarm_model::{Bill, Prices, Purpose, SpanId};

use super::TurnParts;
use super::assembly::Assembly;
use super::handoffs::Paired;
use crate::findings::{self, FindingFacts, SpanError};
use crate::{Call, Form, Handoff, Link, Outcome, Text, Totals, TurnId, TurnStatus};

/// A tree in one row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct Summary {
    pub tree_id: TurnId,
    pub root_bot: String,
    /// The name of the routine that it is a run of.
    pub routine: Option<String>,
    pub message: Option<Text>,
    pub reply: Option<Text>,
    /// The request's: that of the root turn, or of the last turn that took over from it.
    pub status: TurnStatus,
    /// Whether it is known to be running still.
    pub is_open: bool,
    pub start_time: Nanos,
    pub end_time: Nanos,
    /// Unknown where the root's times were made up.
    pub duration_ms: Option<f64>,
    /// In order of first appearance.
    pub bots: Vec<String>,
    pub turns: i64,
    pub handoffs: i64,
    #[serde(flatten)]
    pub totals: Totals,
}

impl Summary {
    /// Makes the duration of a request that is still open count up to an instant.
    pub fn count_until(&mut self, now: Nanos) {
        self.duration_ms = self.duration_ms_at(now);
    }

    pub fn duration_ms_at(&self, now: Nanos) -> Option<f64> {
        let so_far = || time::as_millis(now.max(self.end_time) - self.start_time);
        self.is_open.then(so_far).or(self.duration_ms)
    }

    pub fn has_failure(&self) -> bool {
        self.totals.errors > 0 || self.status.is_failure()
    }

    pub fn duration(&self) -> Option<Nanos> {
        self.duration_ms.map(|millis| (millis * time::MILLISECOND as f64) as Nanos)
    }
}

/// All that the stitcher has concluded about a tree. Its summary has no texts and no prices.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct TreeFacts {
    pub summary: Summary,
    pub bill: Bill,
    pub passages: Vec<Passage>,
    /// Those that are not yet due are among them.
    pub findings: Vec<FindingFacts>,
    /// Those that no finding tells of.
    pub errors: Vec<SpanError>,
}

/// A handoff in brief.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct Passage {
    pub from_bot: String,
    pub tool_name: Option<String>,
    pub to_bot: Option<String>,
    pub link: Link,
    pub outcome: Outcome,
    /// Counted from the tree's start.
    pub offset: Nanos,
    pub duration: Option<Nanos>,
}

impl Passage {
    /// The ids and the texts are left empty.
    pub(super) fn into_handoff(self, tree_start: Nanos) -> Handoff {
        let Self { from_bot, tool_name, to_bot, link, outcome, offset, duration } = self;
        let start_time = tree_start + offset;
        let call = Call {
            call_span_id: SpanId::default(),
            from_turn_id: TurnId::default(),
            from_bot,
            to_bot,
            tool_name,
            tool_call_id: None,
            start_time,
            end_time: duration.map(|duration| start_time + duration),
            time_estimated: false,
            message: None,
            reply: None,
            outcome,
            from_turn_ended: true,
            link,
            evidence: String::new(),
        };
        Handoff { call, to_turn_id: None }
    }
}

impl TreeFacts {
    pub fn priced(&self, prices: &Prices) -> Summary {
        Summary { totals: self.summary.totals.priced(&self.bill, prices), ..self.summary.clone() }
    }

    /// From the first to the last instant of its turns, its handoffs, its findings and its errors.
    pub fn active(&self) -> RangeInclusive<Nanos> {
        let Summary { start_time, end_time, .. } = self.summary;
        let handoffs = self.passages.iter().map(|passage| start_time + passage.offset);
        let instants = handoffs.chain(self.findings.iter().map(FindingFacts::instant));
        let (first, last) = instants
            .chain(self.errors.iter().flat_map(|error| [error.fault.time, error.fault.end_time]))
            .fold((start_time, end_time), |(first, last), it| (first.min(it), last.max(it)));
        first..=last
    }
}

/// `parts` are the root, then the other turns in order of start. Their spans are not needed.
pub fn conclude(parts: &[TurnParts]) -> TreeFacts {
    let assembly = Assembly::new(parts);
    let (summary, bill) = summary(&assembly);
    let passage = |Paired { handoff: Handoff { call, .. }, .. }: &Paired<'_>| Passage {
        from_bot: call.from_bot.clone(),
        tool_name: call.tool_name.clone(),
        to_bot: call.to_bot.clone(),
        link: call.link,
        outcome: call.outcome,
        offset: call.start_time - summary.start_time,
        duration: call.duration(),
    };
    let findings = findings::of_tree(&assembly, &summary);
    TreeFacts {
        passages: assembly.handoffs.iter().map(passage).collect(),
        errors: findings::errors_beside(&assembly, &findings),
        findings,
        summary: Summary { message: None, reply: None, ..summary },
        bill,
    }
}

pub(super) fn summary(assembly: &Assembly<'_>) -> (Summary, Bill) {
    let turns = || assembly.turns.iter().map(|it| &it.turn);
    let (root, last) = (&assembly.turns[0].turn, assembly.last_to_answer());
    let timed =
        turns().filter(|turn| !turn.time_estimated && turn.purpose == Purpose::Conversation);
    let end_time = timed.map(|turn| turn.end_time).fold(root.end_time, Nanos::max);
    // An agent that only runs other agents is asked, and answers, through them.
    let is_workflow = root.form == Form::Span && root.totals.llm_calls == 0;
    let steps = || turns().filter(move |_| is_workflow);
    let status = match assembly.turns[0].facts.wrapper_failed {
        Some(true) if !last.turn.status.is_failure() => TurnStatus::Error,
        // With no wrapper to judge the whole, a later success does not undo the first turn's failure.
        None if root.status.is_failure() => root.status,
        _ => last.turn.status,
    };
    let mut bill = Bill::default();
    assembly.turns.iter().for_each(|it| bill.add(&it.facts.bill));
    let unseen = Totals::of_unseen_calls(unseen_receivers(assembly));
    let summary = Summary {
        tree_id: root.turn_id,
        root_bot: root.bot.clone(),
        routine: root.routine.clone(),
        message: root.message.clone().or_else(|| steps().find_map(|turn| turn.message.clone())),
        reply: last
            .turn
            .reply
            .clone()
            .or_else(|| steps().rev().find_map(|turn| turn.reply.clone())),
        status,
        is_open: status == TurnStatus::Incomplete && last.facts.is_open,
        start_time: root.start_time,
        end_time,
        duration_ms: (!root.time_estimated).then(|| time::as_millis(end_time - root.start_time)),
        bots: turns().map(|turn| &turn.bot).unique().cloned().collect(),
        turns: assembly.turns.len() as i64,
        handoffs: assembly.handoffs.len() as i64,
        totals: turns().map(|turn| turn.totals).sum::<Totals>().plus(unseen),
    };
    (summary, bill)
}

/// How many handoffs gave work to a bot whose model calls were not seen.
fn unseen_receivers(assembly: &Assembly<'_>) -> i64 {
    let traces_calls = assembly.turns.iter().any(|it| it.turn.totals.llm_calls > 0);
    let mut has_turn_below = vec![false; assembly.turns.len()];
    (1..assembly.turns.len())
        .filter_map(|it| assembly.above(it))
        .for_each(|it| has_turn_below[it] = true);
    let is_unseen = |handoff: &&Handoff| match handoff.to_turn_id.map(|id| assembly.positions[&id])
    {
        None => handoff.call.outcome != Outcome::Failed,
        Some(at) => {
            let turn = &assembly.turns[at].turn;
            let has_no_calls = turn.totals.llm_calls + turn.totals.calls_without_usage == 0;
            traces_calls && has_no_calls && turn.status == TurnStatus::Ok && !has_turn_below[at]
        }
    };
    assembly.handoffs.iter().map(|it| &it.handoff).filter(is_unseen).count() as i64
}
