//! Links calls to turns where nothing names one in the other. A wrong link is worse than none.
//!
//! 1. [`candidates`] finds the turns that heard what each call said, or that were near it in time.
//! 2. The handoffs whose text leaves no doubt show how the [`clocks`] differ.
//! 3. Each pair gets a [`fit`].
//! 4. Tools that are not known to pass work on are judged by all their calls, as [`routes`].
//! 5. Calls and turns are paired one to one, the best fit first, by [`matching`].

mod candidates;
mod clocks;
mod fit;
mod likeness;
mod matching;
mod repeats;
mod routes;
mod senders;
mod transcribed;

use std::ops::{Range, RangeInclusive};

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use swarm_model::time::{DAY, MINUTE, Nanos, SECOND};

use self::candidates::{Candidates, Receiver};
use self::clocks::{Clocks, Pace, Sample};
use self::fit::Fit;
pub(crate) use self::likeness::Likeness;
use self::matching::Matching;
use self::routes::Routes;
use self::senders::Sender;
use crate::rules::Stance;
use crate::{
    Basis, CallFacts, CallId, Cause, Discovery, Link, Outcome, Rules, Sketch, TurnFacts, TurnId,
};

/// The most by which two bots' clocks may differ.
pub const MAX_SKEW: Nanos = 15 * SECOND;
/// The longest that a turn may begin after its call.
pub const MAX_DELAY: Nanos = 5 * MINUTE;

const PERIOD: Nanos = 15 * MINUTE;
const MARGIN: Nanos = MAX_DELAY + MAX_SKEW;
/// How long after a transcript's turn began a piece of its traces is still matched with it.
const TRANSCRIPT_REACH: Nanos = DAY;

/// Links are inferred for the calls of one fixed period at a time, from a fixed window around it.
/// So the way in which spans were batched cannot matter. Each range bounds when things start.
pub struct Window {
    pub period: Range<Nanos>,
    /// The calls that may compete with those of the period.
    pub calls: Range<Nanos>,
    /// Every turn that those could have caused.
    pub turns: Range<Nanos>,
    /// The [long transcripts](TurnFacts::is_long_transcript) that may run on into the period.
    pub earlier_turns: Range<Nanos>,
}

impl Window {
    pub fn numbered(number: i64) -> Self {
        let period = number * PERIOD..(number + 1) * PERIOD;
        let calls = period.start - MARGIN..period.end + MARGIN;
        let turns = calls.start - MAX_SKEW..calls.end + MARGIN;
        Self { earlier_turns: period.start - TRANSCRIPT_REACH..turns.start, turns, calls, period }
    }

    /// Whether a turn began before the window, and still matters to it.
    pub fn continues(&self, facts: &TurnFacts) -> bool {
        facts.is_long_transcript()
            && self.earlier_turns.contains(&facts.turn.start_time)
            && facts.turn.end_time >= self.turns.start
    }

    /// The numbers of the windows that a turn matters to.
    pub fn of_turn(facts: &TurnFacts) -> RangeInclusive<i64> {
        let (start, end) = (facts.turn.start_time, facts.turn.end_time);
        let last =
            if facts.is_long_transcript() { end.min(start + TRANSCRIPT_REACH) } else { start };
        *Self::holding(start).start()..=*Self::holding(last).end()
    }

    /// The numbers of the windows that hold an instant.
    pub fn holding(instant: Nanos) -> RangeInclusive<i64> {
        (instant - 2 * MARGIN).div_euclid(PERIOD)..=(instant + 2 * MARGIN).div_euclid(PERIOD)
    }
}

/// What was inferred for one period.
#[derive(Default)]
pub struct Inferred {
    /// For each known call that is left to inference, and each other call that is a handoff.
    pub decisions: Vec<Decision>,
    /// For the turns whose work is recorded twice.
    pub twins: HashMap<TurnId, Twin>,
}

/// What follows for a turn from another record of the same work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Twin {
    /// It is only a second record of this turn's work.
    Repeats(TurnId),
    /// It is shown in place of the other record, which has this cause.
    Inherits(Cause),
}

impl Twin {
    pub fn original(self) -> Option<TurnId> {
        match self {
            Self::Repeats(original) => Some(original),
            Self::Inherits(_) => None,
        }
    }

    pub(crate) fn cause(self) -> Cause {
        match self {
            Self::Repeats(original) => Cause::below(original),
            Self::Inherits(cause) => cause,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub call: CallId,
    pub link: Link,
    pub to_turn_id: Option<TurnId>,
    pub evidence: String,
    /// Present for a call whose tool was not known to pass work on.
    pub discovery: Option<Discovery>,
}

impl Decision {
    pub fn is_applied_to(&self, facts: &CallFacts) -> bool {
        (facts.call.link, &facts.call.evidence, facts.inferred_turn)
            == (self.link, &self.evidence, self.to_turn_id)
    }

    pub fn apply_to(self, facts: &mut CallFacts) {
        (facts.call.link, facts.call.evidence) = (self.link, self.evidence);
        facts.inferred_turn = self.to_turn_id;
    }
}

/// The cause of a turn, given the calls that it was inferred for.
pub fn inferred_cause(calls: &[CallFacts]) -> Option<(Cause, Basis)> {
    match calls {
        [only] => Some((only.call.as_cause(Some(only.call.link)), Basis::Inference)),
        // Two periods, which saw different windows, disagree.
        _ => None,
    }
}

/// Infers the links of a period. The turns, calls and sketches must include all of its window's.
pub fn infer<'a>(
    window: &Window,
    turns: impl Iterator<Item = &'a TurnFacts>,
    calls: impl Iterator<Item = &'a CallFacts>,
    sketches: &[&'a Sketch],
    rules: &Rules,
) -> Inferred {
    let (earlier, turns): (Vec<_>, Vec<_>) = turns
        .filter(|it| window.turns.contains(&it.turn.start_time) || window.continues(it))
        .filter(|it| !it.is_plumbing())
        .sorted_by_key(|it| (it.turn.start_time, it.turn.turn_id))
        .partition(|it| window.continues(it));
    let mut twins = repeats::find(&turns);
    let others = earlier.iter().chain(&turns).filter(|it| !twins.contains_key(&it.turn.turn_id));
    twins.extend(transcribed::find(others.copied()));
    let is_free = |it: &&&TurnFacts| {
        // A routine's run hears the words of the call that scheduled it, and is a request of its own.
        it.is_left_to_inference()
            && it.turn.routine.is_none()
            && !twins.contains_key(&it.turn.turn_id)
    };
    let receivers = Receiver::all(turns.iter().filter(is_free).copied(), sketches);
    let senders = Sender::all(&window.calls, calls, sketches);

    let candidates = Candidates::new(&senders, &receivers);
    let clocks = Clocks::estimate(&sure_handoffs(&senders, &candidates));
    let fits = senders.iter().map(|sender| fits_of(sender, &candidates, &clocks, rules));
    let mut fits = Vec::from_iter(fits);
    let routes = Routes::judge(&senders, &receivers, &mut fits, rules);
    let mut decisions = Matching::new(&senders, &receivers, fits).decisions();
    distrust_coincidences(&senders, &mut decisions);
    let decisions = routes.keep_handoffs(decisions).filter_map(|(sender, decision)| {
        window.period.contains(&sender.call.start_time).then_some(decision)
    });

    let own = turns.iter().filter(|it| window.period.contains(&it.turn.start_time));
    let own = HashSet::from_iter(own.map(|it| it.turn.turn_id));
    twins.retain(|turn_id, _| own.contains(turn_id));
    Inferred { decisions: decisions.collect(), twins }
}

/// The turns that fit a call, each by its position.
fn fits_of(
    sender: &Sender<'_>,
    candidates: &Candidates<'_, '_>,
    clocks: &Clocks<'_>,
    rules: &Rules,
) -> Vec<(usize, Fit)> {
    let (from, tool) =
        (&sender.call.from_bot, sender.call.tool_name.as_deref().unwrap_or_default());
    let mut fits = candidates.fits(sender, |to| clocks.pace(from, to));
    fits.retain(|(turn, _)| {
        rules.stance_on(from, tool, candidates.bot_at(*turn)) != Some(Stance::Forbidden)
    });
    // Some of a call's texts may be in every such call, so only the turns with the most of them fit.
    let most = fits.iter().map(|(_, fit)| fit.words).max().unwrap_or(0);
    fits.retain(|(_, fit)| sender.candidate.is_none() || fit.words == most);
    fits
}

/// The handoffs whose text only one turn has.
fn sure_handoffs<'a>(
    senders: &'a [Sender<'_>],
    candidates: &Candidates<'_, 'a>,
) -> Vec<Sample<'a>> {
    let answered = senders.iter().filter(|sender| sender.call.outcome == Outcome::Answered);
    let sure = answered.filter_map(|sender| {
        let pair = candidates.only_one_ending_with(sender)?;
        let fit = Fit::of(&pair, Pace::UNKNOWN)?;
        let is_sure = fit.is_convincing && fit.waited && pair.turn.has_ended();
        let lag = sender.call.end_time? - pair.turn.turn.end_time;
        let sample = (sender.call.from_bot.as_str(), pair.turn.turn.bot.as_str(), lag);
        (is_sure && (sender.candidate.is_none() || fit.is_self_evident()))
            .then_some((pair.times.position, sample))
    });
    let by_turn = sure.into_group_map().into_iter().sorted_unstable();
    by_turn.filter_map(|(_, samples)| samples.into_iter().exactly_one().ok()).collect()
}

/// Where clocks differ, a few turns still end just before a call by chance. Where they agree, most
/// calls have such a turn. So timing is believed only for a pair of bots where most calls link.
fn distrust_coincidences(senders: &[Sender<'_>], decisions: &mut [Decision]) {
    let mut tallies = HashMap::<_, (usize, usize)>::default();
    for (sender, decision) in senders.iter().zip(&*decisions) {
        if sender.candidate.is_none() && sender.call.awaited_end().is_some() {
            let (linked, all) = tallies.entry(sender.bots()).or_default();
            *linked += usize::from(decision.to_turn_id.is_some());
            *all += 1;
        }
    }
    let (linked, all) = tallies.values().fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let is_rare_in_team = 8 * linked < all;
    for (sender, decision) in senders.iter().zip(decisions) {
        let (linked, all) = tallies.get(&sender.bots()).copied().unwrap_or_default();
        if decision.link == Link::Timing && (3 * linked < 2 * all || is_rare_in_team) {
            let evidence = "only time fits, and too few of this bot's calls fit to rule out chance";
            (decision.link, decision.to_turn_id) = (Link::Ambiguous, None);
            decision.evidence = evidence.into();
        }
    }
}
