//! How far the bots' clocks are apart, and how long replies take to cross, judged from the handoffs
//! whose text leaves no doubt.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use swarm_model::time::{MILLISECOND, Nanos, SECOND};

/// How long a reply takes from the end of a turn to the end of its call, on an idle host.
pub(super) const IDLE_LAG: Nanos = 20 * MILLISECOND;
/// The lags that one clock explains, on however busy a host.
const POSSIBLE_LAGS: RangeInclusive<Nanos> = -IDLE_LAG / 2..=SECOND;
/// Bots with fewer sure handoffs than this could be judged by a wrong one.
const MIN_SAMPLES: usize = 3;
const ROUNDS: usize = 4;

/// A caller, a receiver, and the time from the turn's end to the call's, each by its own clock.
pub(super) type Sample<'a> = (&'a str, &'a str, Nanos);

/// What to expect of the handoffs from one bot to another.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// How far the caller's clock is ahead of the receiver's, if that is known.
    pub ahead: Option<Nanos>,
    pub usual_lag: Nanos,
    /// Half of the lags are this close to the usual one.
    pub jitter: Nanos,
    /// Nine lags in ten are this close to the usual one.
    pub spread: Nanos,
}

impl Pace {
    pub const UNKNOWN: Self = Self { ahead: None, usual_lag: IDLE_LAG, jitter: 0, spread: 0 };
}

pub(super) struct Clocks<'a> {
    by_bot: BTreeMap<&'a str, Clock<'a>>,
    /// Whether the team seems to share one clock, which then goes for its rarely heard bots too.
    is_shared: bool,
    pace: Pace,
}

#[derive(Clone, Copy)]
struct Clock<'a> {
    /// The bot whose clock `ahead` is counted from.
    reference: &'a str,
    ahead: Nanos,
    samples: usize,
    /// Whether one clock explains most of its handoffs.
    is_in_step: bool,
}

/// Another bot, how far this bot's clock seemed ahead of that one's, and whether a lag explains it.
type Reading<'a> = (&'a str, Nanos, bool);

impl<'a> Clocks<'a> {
    pub fn estimate(samples: &[Sample<'a>]) -> Self {
        let possible = Vec::from_iter(
            samples.iter().map(|(.., lag)| *lag).filter(|lag| POSSIBLE_LAGS.contains(lag)),
        );
        let is_shared = samples.len() >= 2 * MIN_SAMPLES && 8 * possible.len() >= 7 * samples.len();
        // Where clocks differ, a slow reply cannot be told from a clock that is behind.
        let usual_lag = if is_shared { percentile(possible, 50) } else { IDLE_LAG };
        let mut clocks =
            Self { by_bot: BTreeMap::new(), is_shared, pace: Pace { usual_lag, ..Pace::UNKNOWN } };

        let mut readings = BTreeMap::<_, Vec<Reading<'_>>>::new();
        for &(caller, receiver, lag) in
            samples.iter().filter(|(caller, receiver, _)| caller != receiver)
        {
            let is_possible = POSSIBLE_LAGS.contains(&lag);
            readings.entry(caller).or_default().push((receiver, lag - usual_lag, is_possible));
            readings.entry(receiver).or_default().push((caller, usual_lag - lag, is_possible));
        }
        for &reference in readings.keys() {
            let mut reached = VecDeque::from([reference]);
            while let Some(bot) = reached.pop_front() {
                if !clocks.by_bot.contains_key(bot) {
                    clocks.set(bot, reference, &readings[bot]);
                    reached.extend(readings[bot].iter().map(|(other, ..)| *other));
                }
            }
        }
        for (bot, readings) in std::iter::repeat_n(&readings, ROUNDS).flatten() {
            clocks.set(bot, clocks.by_bot[bot].reference, readings);
        }
        let errors = samples.iter().filter_map(|(caller, receiver, lag)| {
            Some((lag - usual_lag - clocks.ahead(caller, receiver)?).abs())
        });
        let errors = Vec::from_iter(errors);
        [clocks.pace.jitter, clocks.pace.spread] =
            [50, 90].map(|it| percentile(errors.clone(), it));
        clocks
    }

    /// Sets a clock to the median of what the clocks already set say about it.
    fn set(&mut self, bot: &'a str, reference: &'a str, readings: &[Reading<'_>]) {
        let said = readings
            .iter()
            .filter_map(|(other, ahead, _)| Some(self.by_bot.get(other)?.ahead + ahead));
        let ahead = percentile(said.collect(), 50);
        let is_in_step =
            2 * readings.iter().filter(|(.., is_possible)| *is_possible).count() >= readings.len();
        self.by_bot.insert(bot, Clock { reference, ahead, samples: readings.len(), is_in_step });
    }

    pub fn pace(&self, caller: &str, receiver: &str) -> Pace {
        Pace { ahead: self.ahead(caller, receiver), ..self.pace }
    }

    fn ahead(&self, first: &str, second: &str) -> Option<Nanos> {
        let is_in_step = |bot| self.by_bot.get(bot).is_none_or(|clock| clock.is_in_step);
        if first == second || self.is_shared && is_in_step(first) && is_in_step(second) {
            return Some(0);
        }
        let trusted = |bot| self.by_bot.get(bot).filter(|clock| clock.samples >= MIN_SAMPLES);
        let (first, second) = (trusted(first)?, trusted(second)?);
        (first.reference == second.reference).then_some(first.ahead - second.ahead)
    }
}

/// Zero if there are no values.
fn percentile(mut values: Vec<Nanos>, percent: usize) -> Nanos {
    values.sort_unstable();
    values.get(values.len() * percent / 100).copied().unwrap_or(0)
}
