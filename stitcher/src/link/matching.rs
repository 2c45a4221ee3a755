//! Pairs calls and turns one to one, the best fit first. A match stands only if every other way to
//! pair its two ends is clearly worse.

use itertools::Itertools;
use swarm_model::time::Nanos;

use super::Decision;
use super::candidates::Receiver;
use super::fit::{self, Fit};
use super::likeness::Likeness;
use super::senders::Sender;
use crate::{Discovery, Link};

/// How many losing candidates the evidence names.
const NAMED_RIVALS: usize = 3;
/// What a fit costs if the turn heard more of another call's words.
const OUTSPOKEN_PRICE: Nanos = 2 * fit::START_MARGIN;

/// Calls and turns are known by their positions.
pub(super) struct Matching<'m> {
    senders: &'m [Sender<'m>],
    receivers: &'m [Receiver<'m>],
    /// For each call, the turns that fit it, the best first.
    fits: Vec<Vec<(usize, Fit)>>,
    turn_of: Vec<Option<(usize, Fit)>>,
    call_of: Vec<Option<(usize, Fit)>>,
    /// One for each turn.
    leftovers: Vec<Leftovers>,
    /// For each call, whether its turn may have been an earlier call's, which waited in a queue.
    may_be_backlogged: Vec<bool>,
}

/// The calls that fit a turn, and that got no turn at all.
#[derive(Clone, Copy, Default)]
struct Leftovers {
    lowest_cost: Option<Nanos>,
    is_any_convincing: bool,
}

impl<'m> Matching<'m> {
    pub fn new(
        senders: &'m [Sender<'m>],
        receivers: &'m [Receiver<'m>],
        mut fits: Vec<Vec<(usize, Fit)>>,
    ) -> Self {
        let mut most_words = vec![0; receivers.len()];
        for (turn, fit) in fits.iter().flatten() {
            most_words[*turn] = fit.words.max(most_words[*turn]);
        }
        for fits in &mut fits {
            for (turn, fit) in &mut *fits {
                if fit.message == Likeness::Wrapped && fit.words < most_words[*turn] {
                    fit.cost += OUTSPOKEN_PRICE;
                }
            }
            fits.sort_unstable_by_key(|(turn, fit)| (fit.cost, *turn));
        }
        let numbered = fits.iter().enumerate();
        let pairs = numbered
            .flat_map(|(call, fits)| fits.iter().map(move |(turn, fit)| (call, *turn, fit)));
        let (mut turn_of, mut call_of) = (vec![None; senders.len()], vec![None; receivers.len()]);
        let convincing = pairs.clone().filter(|(.., fit)| fit.is_convincing);
        for (call, turn, fit) in
            convincing.sorted_by_key(|(call, turn, fit)| (fit.cost, *call, *turn))
        {
            if turn_of[call].is_none() && call_of[turn].is_none() {
                (turn_of[call], call_of[turn]) = (Some((turn, *fit)), Some((call, *fit)));
            }
        }
        let mut leftovers = vec![Leftovers::default(); receivers.len()];
        for (_, turn, fit) in pairs.filter(|(call, ..)| turn_of[*call].is_none()) {
            let Leftovers { lowest_cost, is_any_convincing } = &mut leftovers[turn];
            *lowest_cost = Some(lowest_cost.map_or(fit.cost, |cost| cost.min(fit.cost)));
            *is_any_convincing |= fit.is_convincing;
        }
        let may_be_backlogged = vec![false; senders.len()];
        let mut matching =
            Self { senders, receivers, fits, turn_of, call_of, leftovers, may_be_backlogged };
        matching.find_backlogs();
        matching
    }

    /// A call is matched with the nearest turn that heard its words. If an earlier call with those
    /// words got none, the queue may be behind: that turn is then the earlier call's, and so on.
    fn find_backlogs(&mut self) {
        let unmatched = self.turn_of.iter().positions(Option::is_none);
        let mut displaced = Vec::from_iter(unmatched);
        while let Some(call) = displaced.pop() {
            let filed = &self.senders[call].call;
            let queued = self.fits[call].iter().filter(|(_, fit)| fit.is_convincing && !fit.waited);
            for (turn, fit) in queued.filter(|_| !filed.has_failed()) {
                let Some((holder, held)) = self.call_of[*turn] else { continue };
                let later = &self.senders[holder].call;
                let is_alike = (&filed.from_bot, &filed.tool_name, fit.message, fit.words)
                    == (&later.from_bot, &later.tool_name, held.message, held.words);
                // A turn that began at once shows that the queue was not behind.
                let was_queued = !held.waited && held.lag > fit::START_MARGIN;
                if is_alike && holder > call && was_queued && !self.may_be_backlogged[holder] {
                    self.may_be_backlogged[holder] = true;
                    displaced.push(holder);
                }
            }
        }
    }

    /// One for each sender.
    pub fn decisions(&self) -> Vec<Decision> {
        let decision = |(call, sender): (usize, &Sender<'_>)| {
            let (link, evidence) = self.judge(call);
            let best = self.turn_of[call].or(self.fits[call].first().copied());
            let discovery =
                best.map(|(_, fit)| Discovery { phrase: fit.phrase, waited: fit.waited });
            let linked = best.filter(|_| link < Link::Ambiguous);
            Decision {
                call: sender.id,
                link,
                to_turn_id: linked.map(|(turn, _)| self.receivers[turn].facts.turn.turn_id),
                evidence,
                discovery: discovery.filter(|_| sender.candidate.is_some()),
            }
        };
        self.senders.iter().enumerate().map(decision).collect()
    }

    fn name(&self, (turn, fit): &(usize, Fit)) -> String {
        format!("turn {}: {}", self.receivers[*turn].facts.turn.turn_id, fit.explain())
    }

    fn judge(&self, call: usize) -> (Link, String) {
        let contested =
            |it| (Link::Ambiguous, format!("{}; another call fits it as well", self.name(it)));
        let Some(best @ (turn, fit)) = &self.turn_of[call] else {
            // It may have lost a turn that it fitted about as well as the winner.
            let is_close = |(turn, fit): &&(usize, Fit)| {
                let winner = self.call_of[*turn];
                fit.is_convincing
                    && winner.is_some_and(|(_, best)| fit.cost - best.cost < best.margin)
            };
            let none = || (Link::None, "no turn that was seen fits".into());
            return self.fits[call].iter().find(is_close).map_or_else(none, contested);
        };
        let others = || self.fits[call].iter().filter(|(other, _)| other != turn);
        let ties = others().filter(|rival| self.is_tie(*best, rival));
        let ties = Vec::from_iter(ties.take(NAMED_RIVALS));
        if !ties.is_empty() {
            let names = [best].into_iter().chain(ties).map(|it| self.name(it)).join("; ");
            return (Link::Ambiguous, format!("these fit equally well: {names}"));
        }
        // Had it taken a turn that was left over, a call that was left over could have had this one.
        let has_spare = others().any(|(other, rival)| {
            self.call_of[*other].is_none()
                && rival.is_convincing
                && rival.cost - fit.cost < fit::LOOSE
        });
        let Leftovers { lowest_cost, is_any_convincing } = self.leftovers[*turn];
        let is_tied = lowest_cost.is_some_and(|cost| cost - fit.cost < fit.margin);
        if is_tied || has_spare && is_any_convincing || self.may_be_backlogged[call] {
            return contested(best);
        }
        let losers = others().filter(|(_, fit)| fit.is_convincing).take(NAMED_RIVALS);
        let losers = losers.map(|loser| format!("not {}", self.name(loser)));
        let is_by_reply = fit.reply == Likeness::Same && self.senders[call].call.to_bot.is_none();
        let has_text = fit.message != Likeness::Unknown || is_by_reply;
        let link = if has_text { Link::Content } else { Link::Timing };
        (link, [fit.explain()].into_iter().chain(losers).join("; "))
    }

    /// Whether it would be about as good for a call to have `rival` in place of `best`, with the
    /// rival's own call taking `best` in return.
    fn is_tie(&self, (turn, best): (usize, Fit), (other_turn, rival): &(usize, Fit)) -> bool {
        let spare_margin = best.margin - (rival.cost - best.cost);
        let Some((other_call, held)) = self.call_of[*other_turn] else { return spare_margin > 0 };
        let fits = self.fits[other_call].iter();
        fits.take_while(|(_, fit)| fit.cost - held.cost < spare_margin).any(|(it, _)| *it == turn)
    }
}
