//! Finds the turns that are worth comparing with a call, however many share its text or its time.

use foldhash::HashMap;
use itertools::Itertools;
use swarm_model::time::Nanos;

use super::{MAX_SKEW, fit};
use crate::handoff::bot_key;
use crate::{Call, Turn};

/// How many turns on each side of a call's end are compared with it.
const NEAR_END: usize = 16;
/// How many turns from a call's start on are compared with it, where it did not wait.
const NEAR_START: usize = 256;

/// Turns, by their positions, in order of time.
#[derive(Default)]
pub(super) struct Timeline {
    starts: Vec<(Nanos, usize)>,
    ends: Vec<(Nanos, usize)>,
}

impl Timeline {
    /// The turns that end between two instants.
    pub fn ending(&self, from: Nanos, to: Nanos) -> &[(Nanos, usize)] {
        let ends = &self.ends[self.ends.partition_point(|(end, _)| *end < from)..];
        &ends[..ends.partition_point(|(end, _)| *end <= to)]
    }

    /// Whether several turns end so close to a call that a wrong clock could mix them up.
    pub fn is_crowded_at(&self, call: &Call) -> bool {
        call.end_time.is_some_and(|end| self.ending(end - MAX_SKEW, end + MAX_SKEW).len() > 1)
    }

    fn near(&self, call: &Call, ahead: Nanos) -> &[(Nanos, usize)] {
        let (times, instant, after) = match fit::awaited_end(call) {
            Some(end) => (&self.ends, end, NEAR_END),
            None => (&self.starts, call.start_time, NEAR_START),
        };
        let middle = times.partition_point(|(time, _)| *time < instant - ahead);
        &times[middle.saturating_sub(NEAR_END)..times.len().min(middle + after)]
    }
}

/// The turns of one bot.
#[derive(Default)]
pub(super) struct Receiver<'t> {
    pub bot: &'t str,
    all: Timeline,
    by_message: HashMap<u64, Timeline>,
}

impl Receiver<'_> {
    pub fn with_message_of(&self, call: &Call) -> Option<&Timeline> {
        self.by_message.get(&call.message.as_ref()?.digest)
    }

    pub fn near(&self, call: &Call, ahead: Nanos) -> impl Iterator<Item = usize> {
        let timelines = [Some(&self.all), self.with_message_of(call)].into_iter().flatten();
        timelines
            .flat_map(|timeline| timeline.near(call, ahead))
            .map(|(_, turn)| *turn)
            .sorted_unstable()
            .dedup()
    }
}

pub(super) struct Receivers<'t>(HashMap<String, Receiver<'t>>);

impl<'t> Receivers<'t> {
    /// `turns` are in order of start.
    pub fn new(turns: &[&'t Turn]) -> Self {
        let mut receivers = HashMap::<_, Receiver<'_>>::default();
        for (position, turn) in turns.iter().enumerate() {
            let receiver = receivers.entry(bot_key(&turn.bot)).or_default();
            receiver.bot = &turn.bot;
            let alike =
                fit::digest(turn).map(|digest| receiver.by_message.entry(digest).or_default());
            for timeline in alike.into_iter().chain([&mut receiver.all]) {
                timeline.starts.push((turn.start_time, position));
                timeline.ends.push((turn.end_time, position));
            }
        }
        for receiver in receivers.values_mut() {
            let timelines = receiver.by_message.values_mut().chain([&mut receiver.all]);
            timelines.for_each(|timeline| timeline.ends.sort_unstable());
        }
        Self(receivers)
    }

    /// The bot that the call names; or, if that was not recorded, every other bot.
    pub fn of(&self, call: &Call) -> Vec<&Receiver<'t>> {
        match &call.to_bot {
            Some(name) => self.0.get(&bot_key(name)).into_iter().collect(),
            None => self.0.values().filter(|receiver| receiver.bot != call.from_bot).collect(),
        }
    }
}
