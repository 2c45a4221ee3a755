//! The rules on handoffs.

use std::cell::OnceCell;

use foldhash::HashMap;
use swarm_model::Bill;
use swarm_model::text::one_line;

use super::{ANSWER_GRACE, FindingFacts, QUOTE_WIDTH, Rule, quote};
use crate::link::MAX_SKEW;
use crate::tree::{Assembly, Paired};
use crate::{Handoff, Link, Outcome, Text, Totals, Turn, TurnStatus};

/// Which of one bot's handoffs to one other, along a chain, are counted together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Repeat {
    Any,
    /// Those with this digest of the message, and of what the sender said as it handed over.
    SameWords(u64, Option<u64>),
    /// Those that it waits for. It is then still waiting for the first as it makes the last.
    Nested,
}

impl Repeat {
    const LOWEST_LIMIT: usize = 3;

    fn kinds_of(
        handoff: &Handoff,
        sender: &Turn,
        receiver: &Turn,
    ) -> impl Iterator<Item = Self> + use<> {
        let call = &handoff.call;
        let takes_over = receiver.cause.is_some_and(|cause| cause.takes_over);
        let is_awaited = call.end_time.is_none() || call.outcome == Outcome::Answered;
        // A transfer's message is often a fixed phrase, and the work is in the conversation.
        let last_said = sender.reply.as_ref().filter(|_| takes_over).map(|reply| reply.digest);
        let words = call.message.as_ref().map(|message| Self::SameWords(message.digest, last_said));
        [Some(Self::Any), words, (is_awaited && !takes_over).then_some(Self::Nested)]
            .into_iter()
            .flatten()
    }

    /// How many make a loop.
    fn limit(self) -> usize {
        if self == Self::Any { 10 } else { Self::LOWEST_LIMIT }
    }
}

pub(super) fn all(assembly: &Assembly<'_>) -> Vec<FindingFacts> {
    let case = Case { assembly, work: OnceCell::new() };
    let of_each = assembly.handoffs.iter().flat_map(|paired| {
        let handoff = &paired.handoff;
        [
            case.lost_reply(handoff).or_else(|| case.failure(handoff)),
            unanswered(handoff),
            crossed_secret(paired),
        ]
    });
    of_each.chain([case.looping()]).flatten().chain(case.repeated_work()).collect()
}

struct Case<'c, 'p> {
    assembly: &'c Assembly<'p>,
    /// What each turn used, together with the turns below it. Few trees need it.
    work: OnceCell<Vec<(Totals, Bill)>>,
}

impl<'c> Case<'c, '_> {
    fn handoffs(&self) -> impl Iterator<Item = &'c Handoff> {
        self.assembly.handoffs.iter().map(|paired| &paired.handoff)
    }

    fn receiver(&self, handoff: &Handoff) -> Option<&'c Turn> {
        Some(&self.assembly.turns[self.assembly.positions[&handoff.to_turn_id?]].turn)
    }

    /// A finding that takes all the receiver's work for waste.
    fn wasted(&self, rule: Rule, handoff: &Handoff, detail: &str) -> FindingFacts {
        let finding = at_call(rule, handoff, detail);
        let Some(turn) = self.receiver(handoff) else { return finding };
        let work = self.work.get_or_init(|| self.sum_work());
        finding.lasting_until(turn.end_time).wasting(&work[self.assembly.positions[&turn.turn_id]])
    }

    fn sum_work(&self) -> Vec<(Totals, Bill)> {
        let turns = self.assembly.turns.iter();
        let mut work = Vec::from_iter(turns.map(|it| (it.turn.totals, it.facts.bill.clone())));
        for (turn, _) in self.assembly.depth_first().into_iter().rev() {
            let Some(above) = self.assembly.above(turn) else { continue };
            let (totals, bill) = work[turn].clone();
            work[above].0 = work[above].0.plus(totals);
            work[above].1.add(&bill);
        }
        work
    }

    fn failure(&self, handoff: &'c Handoff) -> Option<FindingFacts> {
        let what = match (handoff.call.outcome, self.receiver(handoff).map(|turn| turn.status)) {
            (_, Some(TurnStatus::Error)) => "failed in the receiver's turn",
            (_, Some(TurnStatus::Interrupted)) => "was interrupted in the receiver's turn",
            (Outcome::Failed, _) => "failed",
            (Outcome::TimedOut, None | Some(TurnStatus::Incomplete)) => "timed out",
            _ => return None,
        };
        let error = self.error(handoff);
        let words = error.map(|it| format!(": {}", one_line(it, QUOTE_WIDTH))).unwrap_or_default();
        let detail = format!("the handoff to {} {what}{words}", target(handoff));
        Some(self.wasted(Rule::HandoffFailed, handoff, &detail).resting_on(error.or(Some(what))))
    }

    /// A receiver that failed knows best why. Otherwise the call's result does, if it is an error.
    fn error(&self, handoff: &'c Handoff) -> Option<&'c str> {
        let Assembly { turns, positions, .. } = self.assembly;
        let receiver = handoff.to_turn_id.map(|id| &turns[positions[&id]]);
        let at_receiver =
            receiver.filter(|it| it.turn.status.is_failure()).and_then(|it| it.error());
        let at_sender = handoff.call.reply.as_ref().filter(|_| handoff.call.has_failed());
        at_receiver.map(|fault| fault.excerpt.as_str()).or(at_sender.map(Text::excerpt))
    }

    fn lost_reply(&self, handoff: &Handoff) -> Option<FindingFacts> {
        let Turn { bot, turn_id, status, end_time, .. } = self.receiver(handoff)?;
        let had_stopped_waiting = match handoff.call.outcome {
            Outcome::Failed => handoff.call.end_time.is_some_and(|end| end + MAX_SKEW < *end_time),
            outcome => outcome == Outcome::TimedOut,
        };
        (had_stopped_waiting && *status == TurnStatus::Ok).then(|| {
            let detail =
                format!("{bot} answered in turn {turn_id} after the sender had stopped waiting");
            self.wasted(Rule::LostReply, handoff, &detail)
        })
    }

    /// The same words sent again after a failure, although the receiver had done the work.
    fn repeated_work(&self) -> Vec<FindingFacts> {
        let mut given_up = HashMap::default();
        let repeats = self.handoffs().filter_map(|handoff| {
            let Turn { bot, turn_id, status, .. } = self.receiver(handoff)?;
            let request = (&handoff.call.from_bot, bot, handoff.call.message.as_ref()?.digest);
            let first = given_up.get(&request).copied();
            if handoff.call.has_failed() && !status.is_failure() {
                given_up.entry(request).or_insert(turn_id);
            }
            let detail = format!("{bot} did in turn {turn_id} what it had done in turn {}", first?);
            Some(self.wasted(Rule::RepeatedWork, handoff, &detail))
        });
        repeats.collect()
    }

    /// The first handoff that repeats too often along one chain.
    fn looping(&self) -> Option<FindingFacts> {
        let all = self.assembly.handoffs.len();
        if all < Repeat::LOWEST_LIMIT {
            return None;
        }
        let causes =
            HashMap::from_iter(self.handoffs().map(|handoff| (handoff.to_turn_id, handoff)));
        let (mut chain, mut rounds) = (Vec::new(), HashMap::<_, usize>::default());
        for (position, depth) in self.assembly.depth_first() {
            while let Some((_, key)) = chain.pop_if(|(earlier, _)| *earlier >= depth) {
                rounds.entry(key).and_modify(|count| *count -= 1);
            }
            let turn @ Turn { bot, turn_id, .. } = &self.assembly.turns[position].turn;
            let cause = causes.get(&Some(*turn_id));
            let Some(handoff) = cause.filter(|it| it.call.from_bot != *bot) else { continue };
            let sender = &self.assembly.turns[self.assembly.above(position).unwrap_or(0)].turn;
            for repeat in Repeat::kinds_of(handoff, sender, turn) {
                let from = &handoff.call.from_bot;
                chain.push((depth, (from, bot, repeat)));
                let count = rounds.entry((from, bot, repeat)).or_default();
                *count += 1;
                if *count == repeat.limit() {
                    let detail = format!(
                        "work keeps coming back from {from} to {bot}: {all} handoffs in this tree"
                    );
                    return Some(self.wasted(Rule::Loop, handoff, &detail));
                }
            }
        }
        None
    }
}

fn unanswered(handoff: &Handoff) -> Option<FindingFacts> {
    (handoff.call.outcome == Outcome::Sent && handoff.call.link == Link::None).then(|| {
        let (target, message) = (target(handoff), quote(handoff.call.message.as_ref()));
        let detail = format!("no turn of {target} took up {message}");
        at_call(Rule::HandoffUnanswered, handoff, &detail).due_after(ANSWER_GRACE)
    })
}

fn crossed_secret(Paired { handoff, masks, .. }: &Paired<'_>) -> Option<FindingFacts> {
    let call = &handoff.call;
    let was_delivered =
        call.outcome != Outcome::Failed && call.to_bot.as_ref() != Some(&call.from_bot);
    (was_delivered && !masks.is_empty()).then(|| {
        let detail = format!(
            "{} passed between {} and {}",
            masks.join(", "),
            call.from_bot,
            target(handoff)
        );
        at_call(Rule::SecretCrossed, handoff, &detail)
    })
}

fn at_call(rule: Rule, Handoff { call, .. }: &Handoff, detail: &str) -> FindingFacts {
    FindingFacts::new(rule, (&call.from_bot, call.call_span_id, call.start_time), detail)
        .lasting_until(call.end_time.unwrap_or(call.start_time))
        .about(call.to_bot.as_deref(), call.tool_name.as_deref())
}

fn target(handoff: &Handoff) -> &str {
    handoff.call.to_bot.as_deref().unwrap_or("an unknown bot")
}
