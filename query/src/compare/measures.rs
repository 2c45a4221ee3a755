//! What is measured of each request, and how two sets of requests are told apart by it.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_index::{StoredTurn, View};
use swarm_model::time::{Nanos, as_millis};
use swarm_stitcher::findings::Rule;
use swarm_stitcher::{Totals, TreeFacts, Turn, TurnId};

use super::{Difference, Unit};
use crate::Result;
use crate::chance::{self, Share};
use crate::load::status_in_tree;
use crate::problems::Tallies;

/// The values above this quantile are the tail.
const TAIL: f64 = 0.95;

/// A tree, or one bot's part of it. The turns of a tree fail together, so to count each of them
/// would make one bad request look like many.
pub(super) struct Request {
    pub tree_id: TurnId,
    has_failed: bool,
    is_running: bool,
    duration_ms: Option<f64>,
    totals: Totals,
}

impl Request {
    /// The requests that began in a period, and its problems. One that is still running counts only
    /// once it has been open too long, or a change that makes requests hang would show no harm.
    pub fn all(
        view: &View,
        bot: Option<&str>,
        period: &Range<Nanos>,
        now: Nanos,
    ) -> Result<(Vec<Self>, Tallies)> {
        let prices = &view.rules().prices;
        let of_tree = |TreeFacts { summary, bill, .. }: &TreeFacts| {
            (bot.is_none() && period.contains(&summary.start_time)).then(|| Self {
                tree_id: summary.tree_id,
                has_failed: summary.status.is_failure(),
                is_running: summary.is_open,
                duration_ms: summary.duration_ms.filter(|_| !summary.is_open),
                totals: summary.totals.priced(bill, prices),
            })
        };
        let (tallies, mut requests) = Tallies::with_picked(view, period, now, of_tree)?;
        if let Some(bot) = bot {
            let mut by_tree = HashMap::<TurnId, Vec<Turn>>::default();
            let mut running = HashSet::default();
            let read =
                |it: &StoredTurn| Some((it.tree_id, it.facts.is_open, it.facts.priced(prices)));
            for found in view.turns_of_bot(bot, period.clone(), read) {
                let (tree_id, has_open_span, mut turn) = found?;
                turn.status = status_in_tree(view, tree_id, &turn)?;
                // The spans of a bot that was killed stay open for ever.
                if has_open_span && !turn.is_complete() {
                    running.insert(tree_id);
                }
                by_tree.entry(tree_id).or_default().push(turn);
            }
            let of_tree =
                |(id, turns): (_, Vec<_>)| Self::of_turns(id, &turns, running.contains(&id));
            requests.extend(by_tree.into_iter().map(of_tree));
        }
        let overdue = HashSet::from_iter(tallies.trees_with(Rule::OpenTooLong));
        requests.retain(|it| !it.is_running || overdue.contains(&it.tree_id));
        Ok((requests, tallies))
    }

    fn of_turns(tree_id: TurnId, turns: &[Turn], is_running: bool) -> Self {
        Self {
            tree_id,
            has_failed: turns.iter().any(|turn| turn.status.is_failure()),
            is_running,
            duration_ms: turns.iter().map(|turn| turn.duration().map(as_millis)).sum(),
            totals: turns.iter().map(|turn| turn.totals).sum(),
        }
    }

    /// A total that lacks some calls would pass for a cheap request, so it counts as unknown.
    fn tokens(&self) -> Option<f64> {
        Some(self.totals.usage.total().filter(|_| self.totals.calls_without_usage == 0)? as f64)
    }

    fn cost_usd(&self) -> Option<f64> {
        self.totals.cost_usd.filter(|_| self.totals.calls_without_cost == 0)
    }
}

pub(super) fn differences(sides: &[Vec<Request>; 2]) -> Vec<Difference> {
    let share = |measure, holds: fn(&Request) -> bool| {
        let of_side =
            |all: &Vec<Request>| Share::new(all.iter().filter(|it| holds(it)).count(), all.len());
        Difference::of_shares(measure, sides.each_ref().map(of_side))
    };
    let values = |value: fn(&Request) -> Option<f64>| {
        let ended = sides.each_ref().map(|all| all.iter().filter(|it| !it.is_running));
        ended.map(|all| ascending(all.filter_map(value)))
    };
    let average = |measure, unit, value| {
        let values = values(value);
        let known = |side: usize| Some(values[side].len()).filter(|it| *it < sides[side].len());
        Difference { known_for: [0, 1].map(known), ..of_means(measure, unit, &values) }
    };
    let durations = values(|it| it.duration_ms);
    vec![
        share("requests that failed", |it| it.has_failed),
        share("requests with an error", |it| it.totals.errors > 0),
        shift("median duration", Unit::Milliseconds, &durations, |all| quantile(all, 0.5)),
        slowest(&durations),
        average("steps per request", Unit::Count, |it| Some(it.totals.spans as f64)),
        average("model calls per request", Unit::Count, |it| Some(it.totals.llm_calls as f64)),
        average("tokens per request", Unit::Count, Request::tokens),
        average("cost per request", Unit::Dollars, Request::cost_usd),
    ]
}

fn shift(
    measure: &str,
    unit: Unit,
    sides: &[Vec<f64>; 2],
    typical: fn(&[f64]) -> Option<f64>,
) -> Difference {
    let [before, after] = sides.each_ref().map(|values| typical(values));
    let p_value = chance::of_values(&sides[0], &sides[1], after > before);
    Difference::new(measure, unit, [before, after], p_value)
}

/// A few huge values can move a mean one way while the ranks go the other, so both are tested.
fn of_means(measure: &str, unit: Unit, sides: &[Vec<f64>; 2]) -> Difference {
    let by_rank = shift(measure, unit, sides, mean);
    let [before, after] = shares_of_tail(sides);
    let tail_agrees = (after.value() > before.value()) == (by_rank.after > by_rank.before);
    let by_tail = if tail_agrees { chance::of_shares(before, after) } else { 1.0 };
    Difference { p_value: chance::of_either(by_rank.p_value, by_tail), ..by_rank }
}

/// A slow tail hardly moves the ranks. It shows as more than one side's share of the slowest.
fn slowest(sides: &[Vec<f64>; 2]) -> Difference {
    let [before, after] = shares_of_tail(sides);
    let values = sides.each_ref().map(|all| quantile(all, TAIL));
    let p_value = chance::of_shares(before, after);
    Difference::new("duration of the slowest 5%", Unit::Milliseconds, values, p_value)
}

/// How many of each side's values are among the highest of both.
fn shares_of_tail(sides: &[Vec<f64>; 2]) -> [Share; 2] {
    let both = ascending(sides.iter().flatten().copied());
    let limit = quantile(&both, TAIL);
    // Where many share the highest value, that is the limit too.
    let is_in_tail = |value: &&f64| Some(**value) > limit || Some(*value) == both.last();
    sides.each_ref().map(|all| Share::new(all.iter().filter(is_in_tail).count(), all.len()))
}

fn ascending(values: impl Iterator<Item = f64>) -> Vec<f64> {
    values.sorted_unstable_by(f64::total_cmp).collect()
}

fn quantile(ascending: &[f64], share: f64) -> Option<f64> {
    let rank = (share * ascending.len() as f64).ceil() as usize;
    ascending.get(rank.checked_sub(1)?).copied()
}

/// It is rounded, so that equal values have the same mean however many they are.
fn mean(values: &[f64]) -> Option<f64> {
    let mean = values.iter().sum1::<f64>()? / values.len() as f64;
    Some((mean * 1e9).round() / 1e9)
}
