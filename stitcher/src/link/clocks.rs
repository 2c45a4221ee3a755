//! How far the bots' clocks are apart, judged from the handoffs whose text leaves no doubt.

use std::collections::BTreeMap;

use swarm_model::time::{MILLISECOND, Nanos};

/// Bots with fewer sure handoffs than this could be judged by a wrong one.
const MIN_SAMPLES: usize = 3;
/// Estimates are no better than this, so clocks that seem closer are taken to be the same one.
const SAME_CLOCK: Nanos = 80 * MILLISECOND;
const ROUNDS: usize = 4;

pub(super) struct Clocks<'a> {
    by_bot: BTreeMap<&'a str, Clock<'a>>,
    /// Whether the team seems to share one clock, which then goes for its rarely heard bots too.
    is_shared: bool,
}

#[derive(Clone, Copy)]
struct Clock<'a> {
    /// The bot whose clock `ahead` is counted from.
    reference: &'a str,
    ahead: Nanos,
    samples: usize,
    /// Whether some sure handoff showed it agreeing with another bot's.
    is_in_step: bool,
}

impl<'a> Clocks<'a> {
    /// Each sample is two bots, and how far the first one's clock seemed ahead of the second's.
    pub fn estimate(samples: impl Iterator<Item = (&'a str, &'a str, Nanos)>) -> Self {
        let mut against = BTreeMap::<_, Vec<_>>::new();
        for (first, second, ahead) in samples.filter(|(first, second, _)| first != second) {
            against.entry(first).or_default().push((second, ahead));
            against.entry(second).or_default().push((first, -ahead));
        }
        let offsets = Vec::from_iter(against.values().flatten().map(|(_, ahead)| ahead.abs()));
        let apart = offsets.iter().filter(|ahead| **ahead >= SAME_CLOCK).count();
        let is_shared = offsets.len() >= 4 * MIN_SAMPLES && 8 * apart <= offsets.len();
        let mut clocks = Self { by_bot: BTreeMap::new(), is_shared };
        for &reference in against.keys() {
            if clocks.by_bot.contains_key(reference) {
                continue;
            }
            let mut reached = std::collections::VecDeque::from([reference]);
            while let Some(bot) = reached.pop_front() {
                if !clocks.by_bot.contains_key(bot) {
                    clocks.set(bot, reference, &against[bot]);
                    reached.extend(against[bot].iter().map(|(other, _)| *other));
                }
            }
        }
        for (bot, samples) in std::iter::repeat_n(&against, ROUNDS).flatten() {
            clocks.set(bot, clocks.by_bot[bot].reference, samples);
        }
        clocks
    }

    /// Sets a clock to the median of what the clocks already set say about it.
    fn set(&mut self, bot: &'a str, reference: &'a str, samples: &[(&str, Nanos)]) {
        let said =
            samples.iter().filter_map(|(other, ahead)| Some(self.by_bot.get(other)?.ahead + ahead));
        let mut said = Vec::from_iter(said);
        said.sort_unstable();
        let ahead = said.get(said.len() / 2).copied().unwrap_or(0);
        let is_in_step = samples.iter().any(|(_, ahead)| ahead.abs() < SAME_CLOCK);
        self.by_bot.insert(bot, Clock { reference, ahead, samples: samples.len(), is_in_step });
    }

    /// How far the first bot's clock is ahead of the second's, if that is known.
    pub fn ahead(&self, first: &str, second: &str) -> Option<Nanos> {
        if first == second {
            return Some(0);
        }
        let trusted = |bot| self.by_bot.get(bot).filter(|clock| clock.samples >= MIN_SAMPLES);
        let Some((first, second)) = trusted(first).zip(trusted(second)) else {
            // A bot on another host shows in even one sure handoff.
            let is_in_step = |bot| self.by_bot.get(bot).is_none_or(|clock| clock.is_in_step);
            return (self.is_shared && is_in_step(first) && is_in_step(second)).then_some(0);
        };
        let ahead = first.ahead - second.ahead;
        (first.reference == second.reference).then_some(if ahead.abs() < SAME_CLOCK {
            0
        } else {
            ahead
        })
    }
}
