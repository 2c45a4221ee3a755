//! What is wrong, as far as fixed rules can show from the spans.
//!
//! Findings are worked out afresh from a tree, so a late span that disproves one clears it.

use foldhash::HashMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_model::hermes::Role;
use swarm_model::text::{self, count, counted, dollars, one_line};
use swarm_model::time::{self, HOUR, MINUTE, Nanos};
use swarm_model::{Kind, Span, SpanId, Status, named_enum};

use crate::{
    Budget, Denial, Form, Handoff, Link, Outcome, Placed, Text, Totals, Tree, Turn, TurnId,
    TurnStatus,
};

/// How long a turn may take to appear after a call that did not wait.
const ANSWER_GRACE: Nanos = 10 * MINUTE;
const OPEN_LIMIT: Nanos = 30 * MINUTE;
/// How often one bot may pass work to one other along a chain: in all, and with the same words.
const LOOP_ROUNDS: usize = 10;
const LOOP_ECHOES: usize = 3;
const REPEATED_CALLS: usize = 4;
const STORM_FAILURES: usize = 5;
/// A bot with fewer turns has no rhythm to break.
const RHYTHM_TURNS: i64 = 20;
const QUOTE_WIDTH: usize = 120;

named_enum! {
    Rule {
        HandoffFailed = "handoff_failed",
        HandoffUnanswered = "handoff_unanswered",
        LostReply = "lost_reply",
        RepeatedWork = "repeated_work",
        Loop = "loop",
        RepeatedToolCall = "repeated_tool_call",
        RetryStorm = "retry_storm",
        PolicyDenial = "policy_denial",
        SecretCrossed = "secret_crossed",
        OpenTooLong = "open_too_long",
        BotSilent = "bot_silent",
        OverBudget = "over_budget",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub rule: Rule,
    pub tree_id: Option<TurnId>,
    pub bot: String,
    pub span_id: SpanId,
    pub time: Nanos,
    pub detail: String,
    pub wasted_tokens: Option<i64>,
    pub wasted_usd: Option<f64>,
    /// Until this instant, what is missing may only be late.
    #[serde(skip)]
    pub due: Nanos,
}

impl Finding {
    /// The tokens and dollars that were wasted, in words. Empty if neither is known.
    pub fn waste(&self) -> String {
        let tokens = self.wasted_tokens.map(|tokens| counted(tokens, "token"));
        tokens.into_iter().chain(self.wasted_usd.map(dollars)).join(", ")
    }

    fn new(rule: Rule, (bot, span_id, time): (&str, SpanId, Nanos), detail: String) -> Self {
        let (bot, detail) = (bot.to_owned(), one_line(&detail, 4 * QUOTE_WIDTH));
        Self {
            rule,
            tree_id: None,
            bot,
            span_id,
            time,
            detail,
            wasted_tokens: None,
            wasted_usd: None,
            due: 0,
        }
    }

    fn at_call(rule: Rule, Handoff { call, .. }: &Handoff, detail: String) -> Self {
        Self::new(rule, (&call.from_bot, call.call_span_id, call.start_time), detail)
    }

    fn at_span(rule: Rule, Span { head, .. }: &Span, detail: String) -> Self {
        Self::new(rule, (&head.bot, head.span_id, head.start()), detail)
    }

    fn at_turn(rule: Rule, turn: &Turn, detail: String) -> Self {
        Self::new(rule, (&turn.bot, turn.turn_id, turn.start_time), detail)
    }

    fn wasting(self, waste: Totals) -> Self {
        Self { wasted_tokens: waste.usage.total(), wasted_usd: waste.cost_usd, ..self }
    }

    fn due_after(self, wait: Nanos) -> Self {
        Self { due: self.time + wait, ..self }
    }
}

/// Every finding in a tree whose tools' bodies were read, those not yet due included.
pub fn examine(tree: &Tree, budget: Budget) -> Vec<Finding> {
    let case = Case::new(tree);
    let of_handoffs = tree.handoffs.iter().flat_map(|handoff| {
        [
            case.failure(handoff),
            unanswered(handoff),
            case.lost_reply(handoff),
            crossed_secret(handoff),
        ]
    });
    let of_tree = [case.looping(), over_budget(tree, budget)];
    let findings = of_handoffs.chain(of_tree).flatten().chain(case.repeated_work());
    let findings = findings
        .chain(repeated_tool_calls(tree))
        .chain(retry_storms(tree))
        .chain(open_too_long(tree));
    let in_tree =
        findings.map(|finding| Finding { tree_id: Some(tree.summary.tree_id), ..finding });
    in_tree.sorted_by_key(|finding| (finding.time, finding.rule, finding.span_id)).collect()
}

pub fn of_denial(denial: &Denial) -> Finding {
    let shown = |field: &Option<String>| one_line(field.as_deref().unwrap_or("?"), QUOTE_WIDTH);
    let detail = format!("refused {}: {}", shown(&denial.host), shown(&denial.reason));
    Finding {
        tree_id: denial.tree_id,
        ..Finding::new(Rule::PolicyDenial, (&denial.bot, denial.span_id, denial.time), detail)
    }
}

/// How a bot has worked so far.
#[derive(Clone, Debug, Default)]
pub struct Rhythm {
    pub bot: String,
    pub turns: i64,
    pub last_turn: TurnId,
    pub last_heard: Nanos,
    pub longest_pause: Nanos,
}

/// The bots that have paused far longer than ever before, while the team worked on.
pub fn silent_bots(team: &[Rhythm]) -> impl Iterator<Item = Finding> {
    let latest = team.iter().map(|rhythm| rhythm.last_heard).max().unwrap_or_default();
    team.iter().filter_map(move |rhythm| {
        let pause = latest - rhythm.last_heard;
        (rhythm.turns >= RHYTHM_TURNS && pause > HOUR.max(rhythm.longest_pause.saturating_mul(3))).then(|| {
            let (pause, usual) = (time::duration(pause), time::duration(rhythm.longest_pause));
            let detail = format!("not heard for {pause} while others worked; its longest pause before was {usual}");
            Finding::new(Rule::BotSilent, (&rhythm.bot, rhythm.last_turn, rhythm.last_heard), detail)
        })
    })
}

/// A tree, with each turn and what it used together with the turns below it.
struct Case<'t> {
    tree: &'t Tree,
    turns: HashMap<TurnId, (&'t Turn, Totals)>,
}

impl<'t> Case<'t> {
    fn new(tree: &'t Tree) -> Self {
        let mut turns =
            HashMap::from_iter(tree.turns.iter().map(|turn| (turn.turn_id, (turn, turn.totals))));
        for line in tree.lines.iter().skip(1).rev().filter(|line| line.is_turn) {
            let turn = &tree.turns[line.turn];
            let below = turns[&turn.turn_id].1;
            if let Some((_, totals)) = turn.cause.and_then(|cause| turns.get_mut(&cause.turn_id)) {
                *totals = [*totals, below].into_iter().sum();
            }
        }
        Self { tree, turns }
    }

    fn receiver(&self, handoff: &Handoff) -> Option<(&'t Turn, Totals)> {
        self.turns.get(&handoff.to_turn_id?).copied()
    }

    fn failure(&self, handoff: &Handoff) -> Option<Finding> {
        let receiver = self.receiver(handoff);
        let what = match (handoff.call.outcome, receiver.map(|(turn, _)| turn.status)) {
            (_, Some(TurnStatus::Error)) => "failed in the receiver's turn",
            (Outcome::Failed, _) => "failed",
            (Outcome::TimedOut, None | Some(TurnStatus::Incomplete)) => "timed out",
            _ => return None,
        };
        let detail = format!(
            "the handoff to {} {what}: {}",
            target(handoff),
            quote(handoff.call.reply.as_ref())
        );
        let waste = receiver.map(|(_, totals)| totals).unwrap_or_default();
        Some(Finding::at_call(Rule::HandoffFailed, handoff, detail).wasting(waste))
    }

    fn lost_reply(&self, handoff: &Handoff) -> Option<Finding> {
        let (turn, totals) = self.receiver(handoff)?;
        (handoff.call.outcome == Outcome::TimedOut && turn.status == TurnStatus::Ok).then(|| {
            let detail = format!(
                "{} answered in turn {} after the sender had stopped waiting",
                turn.bot, turn.turn_id
            );
            Finding::at_call(Rule::LostReply, handoff, detail).wasting(totals)
        })
    }

    /// The same words sent again after a failure, although the receiver had done the work.
    fn repeated_work(&self) -> Vec<Finding> {
        let mut given_up = HashMap::default();
        let repeats = self.tree.handoffs.iter().filter_map(|handoff| {
            let (turn, totals) = self.receiver(handoff)?;
            let request =
                (&handoff.call.from_bot, &turn.bot, handoff.call.message.as_ref()?.digest);
            let first = given_up.get(&request).copied();
            if handoff.call.has_failed() && turn.status != TurnStatus::Error {
                given_up.entry(request).or_insert(turn.turn_id);
            }
            let detail = format!(
                "{} did in turn {} what it had done in turn {}",
                turn.bot, turn.turn_id, first?
            );
            Some(Finding::at_call(Rule::RepeatedWork, handoff, detail).wasting(totals))
        });
        repeats.collect()
    }

    /// The first handoff that repeats too often along one chain.
    fn looping(&self) -> Option<Finding> {
        let causes = HashMap::from_iter(
            self.tree.handoffs.iter().map(|handoff| (handoff.to_turn_id, handoff)),
        );
        let mut chain = Vec::new();
        let mut rounds = HashMap::<_, usize>::default();
        for line in self.tree.lines.iter().filter(|line| line.is_turn) {
            while let Some((_, key)) = chain.pop_if(|(depth, _)| *depth >= line.depth) {
                rounds.entry(key).and_modify(|count| *count -= 1);
            }
            let turn = &self.tree.turns[line.turn];
            let Some(handoff) =
                causes.get(&Some(turn.turn_id)).filter(|handoff| handoff.call.from_bot != turn.bot)
            else {
                continue;
            };
            let echo =
                handoff.call.message.as_ref().map(|message| (Some(message.digest), LOOP_ECHOES));
            for (words, limit) in echo.into_iter().chain([(None, LOOP_ROUNDS)]) {
                let key = (&handoff.call.from_bot, &turn.bot, words);
                chain.push((line.depth, key));
                let count = rounds.entry(key).or_default();
                *count += 1;
                if *count == limit {
                    let (from, all) = (&handoff.call.from_bot, self.tree.handoffs.len());
                    let detail = format!(
                        "work keeps coming back from {from} to {}: {all} handoffs in this tree",
                        turn.bot
                    );
                    return Some(
                        Finding::at_call(Rule::Loop, handoff, detail)
                            .wasting(self.turns[&turn.turn_id].1),
                    );
                }
            }
        }
        None
    }
}

fn unanswered(handoff: &Handoff) -> Option<Finding> {
    (handoff.call.outcome == Outcome::Sent && handoff.call.link == Link::None).then(|| {
        let detail = format!(
            "no turn of {} took up {}",
            target(handoff),
            quote(handoff.call.message.as_ref())
        );
        Finding::at_call(Rule::HandoffUnanswered, handoff, detail).due_after(ANSWER_GRACE)
    })
}

fn crossed_secret(handoff: &Handoff) -> Option<Finding> {
    let call = &handoff.call;
    let was_delivered =
        call.outcome != Outcome::Failed && call.to_bot.as_ref() != Some(&call.from_bot);
    let crossed = call.message.iter().chain(&call.reply).flat_map(|said| text::masks(&said.text));
    let masks = crossed.unique().take(5).join(", ");
    (was_delivered && !masks.is_empty()).then(|| {
        let detail = format!("{masks} passed between {} and {}", call.from_bot, target(handoff));
        Finding::at_call(Rule::SecretCrossed, handoff, detail)
    })
}

/// The spans that have a key, in groups of at least `size` that share it.
fn alike<'t, K: Eq + std::hash::Hash>(
    tree: &'t Tree,
    size: usize,
    key: impl Fn(&'t Placed) -> Option<K>,
) -> impl Iterator<Item = Vec<&'t Placed>> {
    let groups = tree
        .spans
        .iter()
        .filter_map(|placed| Some(((placed.turn_id, key(placed)?), placed)))
        .into_group_map();
    groups.into_values().filter(move |group| group.len() >= size)
}

fn repeated_tool_calls(tree: &Tree) -> impl Iterator<Item = Finding> {
    let repeats = alike(tree, REPEATED_CALLS, |placed| {
        Some((
            placed.span.head.tool_name.as_ref()?,
            placed.arguments.as_ref()?,
            placed.result.as_ref()?,
        ))
    });
    repeats.map(|calls| {
        let tool = calls[0].span.head.tool_name.as_deref().unwrap_or_default();
        let took = time::duration(calls[1..].iter().filter_map(|call| call.span.head.duration()).fold(0, Nanos::saturating_add));
        let detail = format!("{tool} was called {} times with the same arguments and result; the repeats took {took}", calls.len());
        Finding::at_span(Rule::RepeatedToolCall, &calls[0].span, detail)
    })
}

fn retry_storms(tree: &Tree) -> impl Iterator<Item = Finding> {
    let is_failed_call = |placed: &Placed| {
        placed.span.head.kind == Kind::Llm && placed.span.head.status == Status::Error
    };
    alike(tree, STORM_FAILURES, move |placed| is_failed_call(placed).then_some(())).map(
        |failures| {
            let (first, last) = (failures[0], failures[failures.len() - 1]);
            let took = time::duration(last.span.head.end() - first.span.head.start());
            let error =
                one_line(last.error.as_deref().unwrap_or("no error was recorded"), QUOTE_WIDTH);
            Finding::at_span(
                Rule::RetryStorm,
                &first.span,
                format!("{} model calls failed in {took}: {error}", failures.len()),
            )
        },
    )
}

fn open_too_long(tree: &Tree) -> impl Iterator<Item = Finding> {
    // A lone session is no work, and another producer's missing root may never have been sampled.
    let is_working = |placed: &&Placed| {
        let (head, role) = (&placed.span.head, placed.span.head.role());
        role != Some(Role::Session) && (head.is_open() || role.is_some() || head.turn_key.is_some())
    };
    let working = foldhash::HashSet::from_iter(
        tree.spans.iter().filter(is_working).map(|placed| placed.turn_id),
    );
    let is_stuck = move |turn: &&Turn| {
        !turn.is_complete()
            && !turn.time_estimated
            && turn.form != Form::Denial
            && working.contains(&turn.turn_id)
    };
    tree.turns.iter().filter(is_stuck).map(|turn| {
        let detail = format!(
            "the turn has not ended after {}: {}",
            time::duration(OPEN_LIMIT),
            quote(turn.message.as_ref())
        );
        Finding::at_turn(Rule::OpenTooLong, turn, detail).due_after(OPEN_LIMIT)
    })
}

fn over_budget(tree: &Tree, budget: Budget) -> Option<Finding> {
    let totals = tree.summary.totals;
    let tokens = totals.usage.total().zip(budget.tokens).filter(|(used, limit)| used > limit);
    let usd = totals.cost_usd.zip(budget.usd).filter(|(used, limit)| used > limit);
    let said = [
        tokens.map(|(used, limit)| format!("used {} tokens of {}", count(used), count(limit))),
        usd.map(|(used, limit)| format!("cost {} of {}", dollars(used), dollars(limit))),
    ];
    (tokens.is_some() || usd.is_some()).then(|| Finding {
        wasted_tokens: tokens.map(|(used, limit)| used - limit),
        wasted_usd: usd.map(|(used, limit)| used - limit),
        ..Finding::at_turn(
            Rule::OverBudget,
            &tree.turns[0],
            format!("the tree {}", said.into_iter().flatten().join(" and ")),
        )
    })
}

fn target(handoff: &Handoff) -> &str {
    handoff.call.to_bot.as_deref().unwrap_or("an unknown bot")
}

fn quote(said: Option<&Text>) -> String {
    said.map_or("(no text was recorded)".into(), |said| {
        format!("\"{}\"", one_line(&said.text, QUOTE_WIDTH))
    })
}
