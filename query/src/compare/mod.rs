//! Compares the requests of two periods, and says which differences could be chance.

mod measures;
mod trees;

use std::cmp::Ordering;
use std::ops::Range;

use foldhash::HashSet;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use swarm_index::View;
use swarm_model::error::Problem;
use swarm_model::named_enum;
use swarm_model::text::{count, dollars};
use swarm_model::time::{self, DAY, LATEST, MILLISECOND, Nanos};

use self::measures::Request;
pub use self::trees::{AlignedStep, Alignment, StepFacts, StepMatch};
use crate::bots::{self, BotChange};
use crate::chance::{self, Share};
use crate::problems::Tallies;
use crate::{Reader, Result};

const USUAL_WINDOW: Nanos = 7 * DAY;

/// What to compare. With no periods and no `at`, that is the time around the bot's latest change,
/// or else the latest window with the one before it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Question {
    /// Only this bot's part of each request.
    pub bot: Option<String>,
    /// The instant that divides the two periods.
    pub at: Option<Nanos>,
    /// How long each of those is. A week unless given.
    pub window: Option<Nanos>,
    /// The period before and the period after, in place of `at`.
    pub periods: Option<[Range<Nanos>; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub bot: Option<String>,
    /// The bot's change that divides the periods, if that is how they were chosen.
    pub change: Option<BotChange>,
    pub before: Side,
    pub after: Side,
    /// The fixed measures, then the problems, the least likely to be chance first.
    pub differences: Vec<Difference>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Side {
    pub start_time: Nanos,
    pub end_time: Nanos,
    /// The requests that began then, apart from those that are still running and not yet overdue.
    pub requests: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    /// What was measured, or a problem in words.
    pub measure: String,
    pub problem_id: Option<String>,
    pub unit: Unit,
    pub before: Option<f64>,
    pub after: Option<f64>,
    /// For each side in which only some requests have the measure, how many do.
    pub known_for: [Option<usize>; 2],
    /// How often chance alone would give such a difference, allowing for how many were looked at.
    pub p_value: f64,
    pub judgement: Judgement,
}

named_enum! {
    Unit {
        /// Of the requests, from 0 to 1.
        Share = "share",
        Milliseconds = "ms",
        Count = "count",
        Dollars = "usd",
    }
}

named_enum! {
    Judgement {
        Worse = "worse",
        Better = "better",
        Chance = "could be chance",
        Same = "same",
        Unknown = "unknown",
    }
}

impl Reader {
    pub fn compare(&self, question: &Question, now: Nanos) -> Result<Comparison> {
        answer(&self.view()?, question, now)
    }
}

pub(crate) fn answer(view: &View, question: &Question, now: Nanos) -> Result<Comparison> {
    if question.periods.is_some() && question.at.or(question.window).is_some() {
        return Err(Problem::input("`periods` cannot be given with `at` or `window`").into());
    }
    let bot = question.bot.as_deref().map(|name| bots::named(view, name)).transpose()?;
    let window = question.window.unwrap_or(USUAL_WINDOW);
    if let (Some(bot), None, None) = (&bot, question.at, &question.periods)
        && let [earlier @ .., latest] = &bots::changes(view, Some(bot))?[..]
    {
        return around_change(view, earlier.last(), latest, window, now);
    }
    let periods = match &question.periods {
        Some(periods) => periods.clone(),
        None => periods_around(view, question.at, window, now)?,
    };
    of_periods(view, bot, periods, now)
}

/// The team's latest window against the one before it, then the time around each bot's latest change.
pub(crate) fn usual(view: &View, now: Nanos) -> Result<Vec<Comparison>> {
    let mut comparisons = vec![answer(view, &Question::default(), now)?];
    let changes = bots::changes(view, None)?;
    for latest in changes.iter().rev().unique_by(|it| &it.bot) {
        let previous = changes.iter().rfind(|it| it.bot == latest.bot && it.time < latest.time);
        comparisons.push(around_change(view, previous, latest, USUAL_WINDOW, now)?);
    }
    Ok(comparisons)
}

/// It looks back only as far as the previous change, or it would judge that one too.
fn around_change(
    view: &View,
    previous: Option<&BotChange>,
    change: &BotChange,
    window: Nanos,
    now: Nanos,
) -> Result<Comparison> {
    let [mut before, after] = periods_around(view, Some(change.time), window, now)?;
    if let Some(previous) = previous.filter(|it| before.contains(&it.time)) {
        before.start = previous.time;
    }
    let comparison = of_periods(view, Some(change.bot.clone()), [before, after], now)?;
    Ok(Comparison { change: Some(change.clone()), ..comparison })
}

fn periods_around(
    view: &View,
    at: Option<Nanos>,
    window: Nanos,
    now: Nanos,
) -> Result<[Range<Nanos>; 2]> {
    let window = window.clamp(0, LATEST / 2);
    // A history that is shorter than two windows is divided in the middle.
    let latest = view.starts_since(0)?.map_or(now, |starts| {
        let (first, last) = (*starts.start(), now.min(*starts.end()) + 1);
        (last - window).max(first.midpoint(last))
    });
    let at = at.unwrap_or(latest).clamp(0, LATEST);
    Ok([at - window..at, at..(at + window).min(now.max(at) + 1)])
}

fn of_periods(
    view: &View,
    bot: Option<String>,
    periods: [Range<Nanos>; 2],
    now: Nanos,
) -> Result<Comparison> {
    let [before, after] = &periods;
    if before.is_empty() || after.is_empty() {
        return Err(Problem::input("a period must end after it starts").into());
    }
    // Two readings of "7 days ago" are a moment apart.
    if before.end.min(after.end).saturating_sub(before.start.max(after.start)) > time::SECOND {
        return Err(Problem::input("the two periods overlap").into());
    }
    let work_of = |period| Request::all(view, bot.as_deref(), period, now);
    let (earlier, later) = (work_of(before)?, work_of(after)?);
    let (requests, tallies) = ([earlier.0, later.0], [earlier.1, later.1]);
    let mut differences = measures::differences(&requests);
    differences.extend(of_problems(&tallies, &requests, bot.as_deref()));
    chance::allow_for_many(differences.iter_mut().map(|it| &mut it.p_value));
    differences.iter_mut().for_each(Difference::judge);
    let [before, after] = [0, 1].map(|side| Side {
        start_time: periods[side].start,
        end_time: periods[side].end,
        requests: requests[side].len() as i64,
    });
    Ok(Comparison { bot, change: None, before, after, differences })
}

/// For each problem, the share of the requests that had it.
fn of_problems(
    tallies: &[Tallies; 2],
    requests: &[Vec<Request>; 2],
    bot: Option<&str>,
) -> impl Iterator<Item = Difference> {
    let signatures = tallies.iter().flat_map(|it| it.by_signature.keys()).unique();
    // What is known only of the present would always look new.
    let comparable =
        signatures.filter(|it| !it.is_of_the_present() && bot.is_none_or(|bot| it.bot == bot));
    let counted =
        requests.each_ref().map(|all| HashSet::from_iter(all.iter().map(|it| it.tree_id)));
    let differences = comparable.map(|signature| {
        let shares = [0, 1].map(|side| {
            let tally = tallies[side].by_signature.get(signature);
            // A request that ran on from before the period is not one of the period's.
            let trees = tally.into_iter().flat_map(|it| it.trees.keys());
            Share::new(trees.filter(|id| counted[side].contains(*id)).count(), requests[side].len())
        });
        let difference = Difference::of_shares(&signature.to_string(), shares);
        Difference { problem_id: Some(signature.id()), ..difference }
    });
    differences.sorted_by(|a, b| a.p_value.total_cmp(&b.p_value).then(a.measure.cmp(&b.measure)))
}

impl Difference {
    fn new(measure: &str, unit: Unit, [before, after]: [Option<f64>; 2], p_value: f64) -> Self {
        let (measure, judgement) = (measure.to_owned(), Judgement::Unknown);
        Self {
            measure,
            problem_id: None,
            unit,
            before,
            after,
            known_for: [None; 2],
            p_value,
            judgement,
        }
    }

    fn of_shares(measure: &str, shares: [Share; 2]) -> Self {
        let p_value = chance::of_shares(shares[0], shares[1]);
        Self::new(measure, Unit::Share, shares.map(Share::value), p_value)
    }

    /// Less is better, by every measure.
    fn judge(&mut self) {
        self.judgement = match self.after.zip(self.before).map(|(new, old)| new.total_cmp(&old)) {
            None => Judgement::Unknown,
            Some(Ordering::Equal) => Judgement::Same,
            Some(_) if self.p_value >= chance::LIMIT => Judgement::Chance,
            Some(Ordering::Greater) => Judgement::Worse,
            Some(Ordering::Less) => Judgement::Better,
        };
    }

    pub fn is_real(&self) -> bool {
        matches!(self.judgement, Judgement::Worse | Judgement::Better)
    }

    /// The value before, the value after and the change, for a person.
    pub fn in_words(&self) -> [String; 3] {
        let shown = |value: Option<f64>, side: usize| match (value, self.known_for[side]) {
            (None, _) => "?".into(),
            (Some(value), None) => self.unit.show(value),
            (Some(value), Some(some)) => format!("{} (of {some})", self.unit.show(value)),
        };
        let change = match self.before.zip(self.after) {
            Some((old, new)) if old == new => String::new(),
            Some((old, new)) if old > 0.0 => format!("{:+.0}%", 100.0 * (new / old - 1.0)),
            Some(_) => "new".into(),
            None => String::new(),
        };
        [shown(self.before, 0), shown(self.after, 1), change]
    }
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Share => format!("{:.1}%", 100.0 * value),
            Self::Milliseconds => time::duration((value * MILLISECOND as f64) as Nanos),
            Self::Count if value < 100.0 => format!("{value:.1}"),
            Self::Count => count(value.round() as i64),
            Self::Dollars => dollars(value),
        }
    }
}

impl Comparison {
    /// Whether an instant is in one of the periods, or between them.
    pub fn covers(&self, time: Nanos) -> bool {
        (self.before.start_time..self.after.end_time).contains(&time)
    }

    /// Every measure, and the problems that really changed or are the most likely to have.
    pub fn notable(&self) -> impl Iterator<Item = &Difference> {
        const USUAL_ROWS: usize = 13;
        let rows = self.differences.iter().enumerate();
        rows.filter(|(position, it)| *position < USUAL_ROWS || it.is_real()).map(|(_, it)| it)
    }

    /// The result in one sentence.
    pub fn conclusion(&self) -> String {
        let judged =
            |judgement| self.differences.iter().filter(|it| it.judgement == judgement).count();
        match (judged(Judgement::Worse), judged(Judgement::Better)) {
            _ if self.before.requests == 0 || self.after.requests == 0 => {
                "There is nothing to compare, since a period has no requests.".into()
            }
            (0, 0) => "No difference is larger than chance could make it.".into(),
            (worse, better) => format!("Beyond chance: {worse} worse, {better} better."),
        }
    }
}
