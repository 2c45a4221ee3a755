//! Links calls to turns where nothing names one in the other. A wrong link is worse than none.
//!
//! Handoffs whose text leaves no doubt first show how the clocks differ. Then calls and turns are
//! matched one to one, the best fit first. A match stands only if every other way to pair its
//! two ends is clearly worse.

mod candidates;
mod clocks;
mod fit;
mod likeness;

use foldhash::HashMap;
use itertools::Itertools;
use swarm_model::hermes::HandoffToken;
use swarm_model::time::{HOUR, LATEST, MINUTE, Nanos, SECOND};
use swarm_model::{Head, Kind, Source};

use self::candidates::Receivers;
use self::clocks::{Clocks, Pace, Sample};
use self::fit::Fit;
use self::likeness::Likeness;
use crate::{Call, Cause, Link, Outcome, Turn, TurnId};

/// The most by which two bots' clocks may differ.
pub const MAX_SKEW: Nanos = 15 * SECOND;
/// The longest that a turn may begin after its call.
pub const MAX_DELAY: Nanos = 5 * MINUTE;
/// How many losing candidates the evidence names.
const NAMED_RIVALS: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Inference {
    pub link: Link,
    pub to_turn_id: Option<TurnId>,
    pub evidence: String,
}

/// The call that a turn's token names, among those of the token's bot with its tool call id.
pub fn by_token<'c>(token: &HandoffToken, turn: &Turn, calls: &'c [Call]) -> Option<&'c Call> {
    // Whoever holds a bot's key can write a token, so the call must name that bot too.
    let possible =
        calls.iter().filter(|call| call.may_go_to(&turn.bot) && call.from_turn_id != turn.turn_id);
    // Some models use one call id again and again. Hermes 0.19 has no turn id to tell those apart.
    let rank = |call: &&Call| {
        let is_other_turn = token.from_turn.is_some_and(|from| from != call.from_turn_id);
        let is_other_text = fit::message_likeness(call, turn) == Likeness::Different;
        let has_ended = fit::awaited_end(call).is_some_and(|end| end < turn.start_time);
        (
            is_other_turn,
            is_other_text,
            has_ended,
            (turn.start_time - call.start_time).abs(),
            call.call_span_id,
        )
    };
    possible.min_by_key(rank).filter(|call| {
        let (is_other_turn, is_other_text, has_ended, ..) = rank(call);
        let is_named_turn = token.from_turn.is_some() && !is_other_turn;
        let is_named_call = is_unique(&token.tool_call_id) && !(is_other_turn && is_other_text);
        // The true call may be lost or late, while another with its id is not.
        let is_in_time = (-MAX_SKEW..=MAX_DELAY).contains(&(turn.start_time - call.start_time));
        is_named_turn
            || is_named_call
            || is_in_time && !(is_other_turn || is_other_text || has_ended)
    })
}

/// How far in time from its turn the call that a token names is looked for.
pub fn token_reach(tool_call_id: &str) -> Nanos {
    if is_unique(tool_call_id) { LATEST } else { HOUR }
}

/// Whether a tool call id is long enough to be random, unlike `call_0`.
fn is_unique(tool_call_id: &str) -> bool {
    tool_call_id.len() >= 20
}

/// The cause that a turn's span link gives, if the linked span of `from` can be one.
pub fn by_span_link(turn: &Turn, from: &Turn, linked: &Head<&str>) -> Option<Cause> {
    let is_handoff = linked.kind == Kind::Tool || from.bot != turn.bot;
    // Otherwise a link within one bot only points at earlier work. ATIF's are all causes.
    let is_cause = from.turn_id != turn.turn_id && (is_handoff || linked.source == Source::Atif);
    is_cause.then(|| Cause {
        turn_id: from.turn_id,
        span_id: linked.span_id,
        link: is_handoff.then_some(Link::Context),
    })
}

/// Infers a link for each call. Calls and turns are in order of start, then id.
pub fn infer(calls: &[&Call], turns: &[&Turn]) -> Vec<Inference> {
    let receivers = Receivers::new(turns);
    let clocks = Clocks::estimate(&Vec::from_iter(sure_handoffs(calls, turns, &receivers)));
    let matching = Matching::new(calls, turns, &receivers, &clocks);
    let mut inferences = Vec::from_iter((0..calls.len()).map(|call| matching.judge(call)));
    distrust_coincidences(calls, &mut inferences);
    inferences
}

/// The handoffs whose text only one turn has.
fn sure_handoffs<'a>(
    calls: &[&'a Call],
    turns: &[&'a Turn],
    receivers: &Receivers<'a>,
) -> impl Iterator<Item = Sample<'a>> {
    let pairs = calls.iter().filter(|call| call.outcome == Outcome::Answered).filter_map(|call| {
        let end = call.end_time?;
        let [receiver] = receivers.of(call)[..] else { return None };
        let &[(_, turn)] = receiver.with_message_of(call)?.ending(end - MAX_SKEW, end + MAX_SKEW)
        else {
            return None;
        };
        let fit = Fit::of(call, turns[turn], Pace::UNKNOWN, false)?;
        (fit.is_convincing && turns[turn].is_complete()).then_some((turn, (*call, end)))
    });
    let mut by_turn = Vec::from_iter(pairs.into_group_map());
    by_turn.sort_by_key(|(turn, _)| *turn);
    by_turn.into_iter().filter_map(|(turn, callers)| {
        let (&[(call, end)], turn) = (&callers[..], turns[turn]) else { return None };
        Some((call.from_bot.as_str(), turn.bot.as_str(), end - turn.end_time))
    })
}

/// Calls and turns are known by their positions.
struct Matching<'a> {
    turns: &'a [&'a Turn],
    /// For each call, the turns that fit it, the best first.
    fits: Vec<Vec<(usize, Fit)>>,
    /// For each turn, the calls that it fits.
    suitors: Vec<Vec<(usize, Fit)>>,
    turn_of: Vec<Option<(usize, Fit)>>,
    call_of: Vec<Option<(usize, Fit)>>,
}

impl<'a> Matching<'a> {
    fn new(
        calls: &[&Call],
        turns: &'a [&'a Turn],
        receivers: &Receivers<'_>,
        clocks: &Clocks<'_>,
    ) -> Self {
        let fits = Vec::from_iter(calls.iter().map(|call| {
            let fits = receivers.of(call).into_iter().flat_map(|receiver| {
                let pace = clocks.pace(&call.from_bot, receiver.bot);
                let near = receiver.near(call, pace.ahead.unwrap_or(0));
                let is_common =
                    receiver.with_message_of(call).is_some_and(|alike| alike.is_crowded_at(call));
                near.filter_map(move |turn| {
                    Some((turn, Fit::of(call, turns[turn], pace, is_common)?))
                })
            });
            Vec::from_iter(fits.sorted_by_key(|(turn, fit)| (fit.cost, *turn)))
        }));
        let pairs = fits
            .iter()
            .enumerate()
            .flat_map(|(call, fits)| fits.iter().map(move |(turn, fit)| (call, *turn, *fit)));
        let mut suitors = vec![Vec::new(); turns.len()];
        let (mut turn_of, mut call_of) = (vec![None; calls.len()], vec![None; turns.len()]);
        for (call, turn, fit) in pairs.sorted_by_key(|(call, turn, fit)| (fit.cost, *call, *turn)) {
            suitors[turn].push((call, fit));
            if fit.is_convincing && turn_of[call].is_none() && call_of[turn].is_none() {
                (turn_of[call], call_of[turn]) = (Some((turn, fit)), Some((call, fit)));
            }
        }
        Self { turns, fits, suitors, turn_of, call_of }
    }

    fn judge(&self, call: usize) -> Inference {
        let name = |(turn, fit): &(usize, Fit)| {
            format!("turn {}: {}", self.turns[*turn].turn_id, fit.explain())
        };
        let unlinked = |link, evidence| Inference { link, to_turn_id: None, evidence };
        let Some(best @ (turn, fit)) = self.turn_of[call] else {
            // It lost a turn that it fitted about as well as the winner.
            let is_close = |(turn, fit): &&(usize, Fit)| {
                let winner = self.call_of[*turn];
                fit.is_convincing
                    && winner.is_some_and(|(_, best)| fit.cost - best.cost < best.margin)
            };
            return match self.fits[call].iter().find(is_close) {
                Some(lost) => unlinked(
                    Link::Ambiguous,
                    format!("{}; another call fits it as well", name(lost)),
                ),
                None => unlinked(Link::None, "no turn that was seen fits".into()),
            };
        };
        let others = || self.fits[call].iter().filter(|(other, _)| *other != turn);
        let ties = others()
            .filter(|rival| self.extra_cost(best, rival).is_some_and(|extra| extra < fit.margin));
        let ties = Vec::from_iter(ties.take(NAMED_RIVALS));
        if !ties.is_empty() {
            let names = [&best].into_iter().chain(ties).map(name).join("; ");
            return unlinked(Link::Ambiguous, format!("these fit equally well: {names}"));
        }
        // Had it taken a turn that was left over, a call that was left over could have had this one.
        let is_spare = |(other, rival): &(usize, Fit)| {
            self.call_of[*other].is_none()
                && rival.is_convincing
                && rival.cost - fit.cost < fit::LOOSE
        };
        let has_spare = others().any(is_spare);
        let is_tied = |(other, rival): &(usize, Fit)| {
            self.turn_of[*other].is_none()
                && (rival.cost - fit.cost < fit.margin || has_spare && rival.is_convincing)
        };
        if self.suitors[turn].iter().any(is_tied) {
            return unlinked(
                Link::Ambiguous,
                format!("{}; another call fits it as well", name(&best)),
            );
        }
        let losers = others().filter(|(_, fit)| fit.is_convincing).take(NAMED_RIVALS);
        Inference {
            link: if fit.message == Likeness::Unknown { Link::Timing } else { Link::Content },
            to_turn_id: Some(self.turns[turn].turn_id),
            evidence: [fit.explain()]
                .into_iter()
                .chain(losers.map(|loser| format!("not {}", name(loser))))
                .join("; "),
        }
    }

    /// How much worse it would be for a call to have `rival` in place of `best`, with the rival's
    /// own call taking `best` in return. Nothing, if that call cannot.
    fn extra_cost(
        &self,
        (turn, best): (usize, Fit),
        (other_turn, rival): &(usize, Fit),
    ) -> Option<Nanos> {
        let exchange = match self.call_of[*other_turn] {
            Some((other_call, held)) => {
                self.fits[other_call].iter().find(|(fitting, _)| *fitting == turn)?.1.cost
                    - held.cost
            }
            None => 0,
        };
        Some(rival.cost - best.cost + exchange)
    }
}

/// Where clocks differ, a few turns still end just before a call by chance. Where they agree, most
/// calls have such a turn. So timing is believed only for a pair of bots where most calls link.
fn distrust_coincidences(calls: &[&Call], inferences: &mut [Inference]) {
    let mut tallies = HashMap::<_, (usize, usize)>::default();
    for (call, inference) in
        calls.iter().zip(&*inferences).filter(|(call, _)| fit::awaited_end(call).is_some())
    {
        let (linked, all) = tallies.entry((&call.from_bot, &call.to_bot)).or_default();
        *linked += usize::from(inference.to_turn_id.is_some());
        *all += 1;
    }
    let (linked, all) =
        tallies.values().fold((0, 0), |sum, tally| (sum.0 + tally.0, sum.1 + tally.1));
    let is_rare_in_team = 8 * linked < all;
    for (call, inference) in
        calls.iter().zip(inferences).filter(|(_, inference)| inference.link == Link::Timing)
    {
        let (linked, all) = tallies[&(&call.from_bot, &call.to_bot)];
        if 3 * linked < 2 * all || is_rare_in_team {
            let evidence = "only time fits, and too few of this bot's calls fit to rule out chance";
            *inference =
                Inference { link: Link::Ambiguous, to_turn_id: None, evidence: evidence.into() };
        }
    }
}
