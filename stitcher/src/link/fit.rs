//! How well one turn fits one call.

use swarm_model::hermes;
use swarm_model::time::{self, MILLISECOND, Nanos, SECOND};

use super::clocks::{IDLE_LAG, Pace};
use super::likeness::Likeness;
use super::{MAX_DELAY, MAX_SKEW};
use crate::{Call, Outcome, Text, Turn};

/// A lag that needs no other evidence, and the error allowed for in a known clock.
const TIGHT: Nanos = 150 * MILLISECOND;
/// The longest lag, on a busy host, at which the message alone is believed.
pub(super) const LOOSE: Nanos = SECOND;

/// What a rival must cost more than the best fit, to have lost.
const END_MARGIN: Nanos = 10 * MILLISECOND;
const TEXTLESS_MARGIN: Nanos = 400 * MILLISECOND;
/// A cold bot takes seconds to start, so starts say much less than ends.
const START_MARGIN: Nanos = 6 * SECOND;

#[derive(Clone, Copy, Debug)]
pub(super) struct Fit {
    pub message: Likeness,
    reply: Likeness,
    /// From the turn's end to the call's; or, where the call did not wait, from start to start.
    lag: Nanos,
    by_end: bool,
    /// The error in time, plus a price in time for each weakness of the text.
    pub cost: Nanos,
    pub margin: Nanos,
    /// False for a turn that is too weak to link, but that may still be the true one.
    pub is_convincing: bool,
}

/// When the call ended, if that was because the receiver's turn did.
pub(super) fn awaited_end(call: &Call) -> Option<Nanos> {
    call.end_time.filter(|_| !matches!(call.outcome, Outcome::Sent | Outcome::TimedOut))
}

pub(super) fn message_likeness(call: &Call, turn: &Turn) -> Likeness {
    match Likeness::of(call.message.as_ref(), turn.message.as_ref()) {
        Likeness::Unknown
            if call.message.as_ref().is_some_and(|sent| Some(sent.digest) == digest(turn)) =>
        {
            Likeness::Same
        }
        likeness => likeness,
    }
}

/// The digest of the turn's message, which its session id may give where no text was recorded.
pub(super) fn digest(turn: &Turn) -> Option<u64> {
    let of_session = || hermes::opening_digest(turn.session_id.as_ref()?);
    turn.message.as_ref().map(|message| message.digest).or_else(of_session)
}

impl Fit {
    /// `is_common` says that other handoffs have the call's message too.
    pub fn of(call: &Call, turn: &Turn, pace: Pace, is_common: bool) -> Option<Self> {
        let ahead = pace.ahead;
        let slack = if ahead.is_some() { TIGHT } else { MAX_SKEW };
        let delay = turn.start_time + ahead.unwrap_or(0) - call.start_time;
        let lag = call.end_time.map(|end| end - turn.end_time - ahead.unwrap_or(0));
        if turn.turn_id == call.from_turn_id || !(-slack..=MAX_DELAY).contains(&delay) {
            return None;
        }
        let fit = match lag.filter(|_| awaited_end(call).is_some()) {
            // The sum is how much longer the call lasted than the turn, whatever the clocks say.
            Some(lag) if lag < -slack || delay + lag < -TIGHT => return None,
            Some(lag) => Self::by_end(call, turn, lag, pace, is_common),
            // A turn that had ended would have been waited for.
            None if call.outcome == Outcome::TimedOut
                && turn.is_complete()
                && lag > Some(slack + LOOSE) =>
            {
                return None;
            }
            None => Self::by_start(call, turn, delay),
        };
        (fit.message != Likeness::Different).then_some(fit)
    }

    fn by_end(call: &Call, turn: &Turn, lag: Nanos, pace: Pace, is_common: bool) -> Self {
        let is_clock_known = pace.ahead.is_some();
        // A busy host is slower, and less regular.
        let slow = pace.usual_lag + 3 * pace.spread;
        use Likeness::{Altered, Different, Same, Unknown};
        let message = message_likeness(call, turn);
        let answer = call.reply.as_ref().filter(|_| call.outcome == Outcome::Answered);
        // What looked like an error may be the teammate's own words.
        let was_relayed = Likeness::of(call.reply.as_ref(), turn.reply.as_ref()) == Same;
        let reply = if was_relayed { Same } else { Likeness::of(answer, turn.reply.as_ref()) };
        // On one clock, a turn cannot end after its call.
        let error = (lag - pace.usual_lag).abs() + 4 * (-lag).max(0);
        let is_tight = (-IDLE_LAG..=TIGHT.max(slow)).contains(&lag);
        let clock_error = if pace.ahead == Some(0) { IDLE_LAG / 2 } else { 3 * IDLE_LAG };
        // Where Hermes left the true turn untraced, one with the same words is often close by.
        let lags = match (is_common, is_clock_known) {
            (true, true) => -clock_error..=slow.max(3 * IDLE_LAG),
            (true, false) => -3 * IDLE_LAG..=slow.max(2 * TIGHT),
            (false, true) => -TIGHT..=slow.max(LOOSE),
            (false, false) => -MAX_SKEW..=MAX_SKEW,
        };
        let is_near = lags.contains(&lag) || !turn.is_complete() && lag > 0;
        let is_prompt = (-clock_error..=TIGHT).contains(&lag);
        let replies = answer.zip(turn.reply.as_ref());
        let is_stub = replies.is_some_and(|(whole, seen)| whole.text.starts_with(&seen.text));
        let is_convincing = match (message, reply) {
            _ if call.outcome == Outcome::Failed && !was_relayed => {
                message == Same && is_tight && turn.start_time >= call.start_time
            }
            // No two turns give one long reply by chance.
            (Same | Altered, Same) if !is_common && answer.is_some_and(Text::may_be_cut) => true,
            (Same | Altered, Same | Altered) | (Same, Unknown) => is_near,
            // Another reply is another turn's, unless streaming lost all but the start of this one.
            (Same, Different) => is_near && is_prompt && is_stub,
            (Altered, Unknown) => is_near && is_prompt,
            (Unknown, Same | Altered | Unknown) => {
                is_tight && call.from_turn_ended && turn.is_complete()
            }
            _ => false,
        };
        let reply_price = match reply {
            Same | Altered => 0,
            Unknown => IDLE_LAG,
            Different => 3 * SECOND,
        };
        let margin = match message {
            Unknown => TEXTLESS_MARGIN.max(slow),
            // If the clocks differ by as much as this suggests, time cannot choose.
            _ if !is_clock_known && !is_tight => MAX_SKEW,
            // On a busy host, replies overtake one another. Even an idle one has a few slow ones.
            _ => {
                END_MARGIN.max(pace.usual_lag).max(8 * pace.jitter).max(pace.spread - 2 * IDLE_LAG)
            }
        };
        let cost = price(message) + reply_price + error;
        Self { message, reply, lag, by_end: true, cost, margin, is_convincing }
    }

    fn by_start(call: &Call, turn: &Turn, delay: Nanos) -> Self {
        let message = message_likeness(call, turn);
        Self {
            message,
            reply: Likeness::Unknown,
            lag: delay,
            by_end: false,
            // More than any fit by end costs with such a message, so that those choose first.
            cost: price(message) + MAX_SKEW + delay.abs(),
            margin: START_MARGIN,
            is_convincing: match message {
                // Long messages from one template start alike, and only their starts are compared.
                Likeness::Altered if call.message.as_ref().is_some_and(Text::may_be_cut) => {
                    delay <= 2 * MAX_SKEW
                }
                message => message != Likeness::Unknown,
            },
        }
    }

    /// The evidence, for a person.
    pub fn explain(&self) -> String {
        let said = |likeness, what| match likeness {
            Likeness::Same => format!("same {what}, "),
            Likeness::Altered => format!("altered {what}, "),
            Likeness::Different => format!("other {what}, "),
            Likeness::Unknown => String::new(),
        };
        let (edge, side) = match (self.by_end, self.lag >= 0) {
            (true, true) => ("ended", "before"),
            (true, false) => ("ended", "after"),
            (false, true) => ("began", "after"),
            (false, false) => ("began", "before"),
        };
        let (message, reply) = (said(self.message, "message"), said(self.reply, "reply"));
        format!("{message}{reply}{edge} {} {side} the call did", time::duration(self.lag.abs()))
    }
}

fn price(message: Likeness) -> Nanos {
    match message {
        Likeness::Same => 0,
        Likeness::Altered => 2 * SECOND,
        Likeness::Unknown | Likeness::Different => 3 * MAX_SKEW,
    }
}
