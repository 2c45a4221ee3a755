//! How well one turn fits one call.

use swarm_model::time::{self, MILLISECOND, Nanos, SECOND};

use super::candidates::{Pair, TurnTimes};
use super::clocks::{IDLE_LAG, Pace};
use super::likeness::Likeness::{self, Altered, Different, Same, Unknown, Wrapped};
use super::senders::Sender;
use super::{MAX_DELAY, MAX_SKEW};
use crate::{Call, Outcome, Text};

/// A lag that needs no other evidence, and the error allowed for in a known clock.
const TIGHT: Nanos = 150 * MILLISECOND;
/// The longest lag, on a busy host, at which the message alone is believed.
pub(super) const LOOSE: Nanos = SECOND;

/// What a rival must cost more than the best fit, to have lost.
const END_MARGIN: Nanos = 10 * MILLISECOND;
const TEXTLESS_MARGIN: Nanos = 400 * MILLISECOND;
/// A cold bot takes seconds to start, so starts say much less than ends.
pub(super) const START_MARGIN: Nanos = 6 * SECOND;

/// A reply of fewer words, such as "Done", says nothing by itself about whose it is.
const TELLING_REPLY_WORDS: usize = 3;

#[derive(Clone, Copy, Debug)]
pub(super) struct Fit {
    pub message: Likeness,
    pub reply: Likeness,
    /// How many of the call's words the turn heard, and in which of its phrases the most.
    pub words: u32,
    pub phrase: u16,
    pub is_distinctive: bool,
    /// Whether the call ended because the turn did.
    pub waited: bool,
    /// From the turn's end to the call's; or, where the call did not wait, from start to start.
    pub lag: Nanos,
    /// The error in time, plus a price in time for each weakness of the text.
    pub cost: Nanos,
    pub margin: Nanos,
    /// False for a turn that is too weak to link, but that may still be the true one.
    pub is_convincing: bool,
}

/// The times of a call and a turn, on one clock as far as that is known.
#[derive(Clone, Copy)]
struct Gaps {
    /// From the call's start to the turn's.
    delay: Nanos,
    /// From the turn's end to the call's.
    lag: Option<Nanos>,
    /// How wrong these may be.
    slack: Nanos,
    /// Whether the call failed after the turn began, as it does when a connection breaks.
    broke_off: bool,
}

impl Gaps {
    fn of(call: &Call, turn: TurnTimes, pace: Pace) -> Option<Self> {
        let ahead = pace.ahead.unwrap_or(0);
        let slack = if pace.ahead.is_some() { TIGHT } else { MAX_SKEW };
        let delay = turn.start + ahead - call.start_time;
        let lag = call.end_time.map(|end| end - turn.end - ahead);
        let broke_off = call.outcome == Outcome::Failed
            && call.duration().is_some_and(|duration| (0..duration).contains(&delay));
        (-slack..=MAX_DELAY).contains(&delay).then_some(Self { delay, lag, slack, broke_off })
    }

    /// The lag, if the call lasted through the turn.
    fn lag_if_enclosed(self) -> Option<Nanos> {
        // The sum is how much longer the call lasted than the turn, whatever the clocks say.
        self.lag.filter(|lag| *lag >= -self.slack && self.delay + lag >= -TIGHT)
    }
}

impl Fit {
    /// False only if their times rule a fit out, which spares comparing their texts.
    pub fn is_possible(sender: &Sender<'_>, turn: TurnTimes, pace: Pace) -> bool {
        let must_enclose = sender.is_of_known_tool() && sender.call.awaited_end().is_some();
        let gaps = Gaps::of(&sender.call, turn, pace);
        gaps.is_some_and(|gaps| !must_enclose || gaps.broke_off || gaps.lag_if_enclosed().is_some())
    }

    /// It does not check a known tool's message: `Candidates::pair` has left out those that differ.
    pub fn of(pair: &Pair<'_, '_>, pace: Pace) -> Option<Self> {
        if !pair.sender.is_of_known_tool() {
            return Self::of_unknown_tool(pair, pace);
        }
        let (call, gaps) = (&pair.sender.call, Gaps::of(&pair.sender.call, pair.times, pace)?);
        // A turn that had ended before a timeout would have been waited for.
        let had_ended = pair.turn.has_ended() && gaps.lag > Some(gaps.slack + LOOSE);
        match call.awaited_end().map(|_| gaps.lag_if_enclosed()) {
            Some(None) if gaps.broke_off && pair.message.likeness != Unknown => {
                Some(Self::by_start(pair, gaps.delay))
            }
            Some(None) => None,
            Some(Some(lag)) if !pair.sender.is_one_of_several => {
                Some(Self::by_end(pair, lag, pace))
            }
            None if call.outcome == Outcome::TimedOut && had_ended => None,
            _ => Some(Self::by_start(pair, gaps.delay)),
        }
    }

    /// Such a call may or may not have waited, and its message may not be among its arguments.
    fn of_unknown_tool(pair: &Pair<'_, '_>, mut pace: Pace) -> Option<Self> {
        let has_message = matches!(pair.message.likeness, Same | Wrapped | Altered);
        // Words that a turn heard before they were said need the reply too, to prove a wrong clock.
        if !has_message || pair.reply != Same {
            pace.ahead = pace.ahead.or(Some(0));
        }
        let gaps = Gaps::of(&pair.sender.call, pair.times, pace)?;
        let lag = pair.sender.call.awaited_end().and(gaps.lag_if_enclosed());
        let waited = lag.map(|lag| Self::by_end(pair, lag, pace));
        if has_message {
            let was_refused = pair.sender.call.outcome == Outcome::Failed && !gaps.broke_off;
            let may_be_queued = pair.sender.candidate.is_some() && !was_refused;
            let started = may_be_queued.then(|| Self::by_start(pair, gaps.delay));
            return waited.filter(|fit| fit.is_convincing).or(started).or(waited);
        }
        let reply = pair.turn.turn.reply.as_ref().map_or("", Text::excerpt);
        let is_telling =
            reply.split_whitespace().count() >= TELLING_REPLY_WORDS || !reply.is_ascii();
        let is_named = pair.sender.call.to_bot.is_some();
        let is_convincing = (is_named || pair.reply == Same && is_telling) && lag? <= LOOSE;
        waited.filter(|_| is_convincing).map(|fit| Self { message: Unknown, is_convincing, ..fit })
    }

    /// Whether the call and the turn prove by themselves that one caused the other.
    pub fn is_self_evident(&self) -> bool {
        self.waited && self.is_convincing && self.reply == Same
    }

    fn by_end(pair: &Pair<'_, '_>, lag: Nanos, pace: Pace) -> Self {
        let (message, reply) = (pair.message.likeness, pair.reply);
        // A busy host is slower, and less regular.
        let slow = pace.usual_lag + 3 * pace.spread;
        let is_tight = (-IDLE_LAG..=TIGHT.max(slow)).contains(&lag);
        // On one clock, a turn cannot end after its call.
        let error = (lag - pace.usual_lag).abs() + 4 * (-lag).max(0);
        let reply_price = match reply {
            Same | Wrapped | Altered => 0,
            Unknown => IDLE_LAG,
            Different => 3 * SECOND,
        };
        let margin = match message {
            Unknown => TEXTLESS_MARGIN.max(slow),
            // If the clocks differ by as much as this suggests, time cannot choose.
            _ if pace.ahead.is_none() && !is_tight => MAX_SKEW,
            // On a busy host, replies overtake one another. Even an idle one has a few slow ones.
            _ => {
                END_MARGIN.max(pace.usual_lag).max(8 * pace.jitter).max(pace.spread - 2 * IDLE_LAG)
            }
        };
        Self {
            reply,
            waited: true,
            lag,
            cost: price(message) + reply_price + error,
            margin,
            is_convincing: is_convincing_by_end(pair, lag, pace, slow, is_tight),
            ..Self::by_start(pair, 0)
        }
    }

    fn by_start(pair: &Pair<'_, '_>, delay: Nanos) -> Self {
        let message = pair.message.likeness;
        let sent = pair.sender.call.message.as_ref();
        // Long messages from one template start alike, and a few words may be anywhere by chance.
        let is_weak = !pair.message.is_distinctive
            || message == Altered && sent.is_some_and(Text::may_be_excerpt);
        Self {
            message,
            reply: Unknown,
            words: pair.message.words,
            phrase: pair.message.phrase,
            is_distinctive: pair.message.is_distinctive,
            waited: false,
            lag: delay,
            // More than any fit by end costs with such a message, so that those choose first.
            cost: price(message) + MAX_SKEW + delay.abs(),
            margin: START_MARGIN,
            is_convincing: message != Unknown && (!is_weak || delay <= 2 * MAX_SKEW),
        }
    }

    /// The evidence, for a person.
    pub fn explain(&self) -> String {
        let said = |likeness, what| match likeness {
            Same => format!("same {what}, "),
            Wrapped => format!("same {what} inside other text, "),
            Altered => format!("altered {what}, "),
            Different => format!("other {what}, "),
            Unknown => String::new(),
        };
        let (edge, side) = match (self.waited, self.lag >= 0) {
            (true, true) => ("ended", "before"),
            (true, false) => ("ended", "after"),
            (false, true) => ("began", "after"),
            (false, false) => ("began", "before"),
        };
        let (message, reply) = (said(self.message, "message"), said(self.reply, "reply"));
        format!("{message}{reply}{edge} {} {side} the call did", time::duration(self.lag.abs()))
    }
}

/// `slow` is the longest lag that is usual on this host, and `is_tight` that this one is usual.
fn is_convincing_by_end(
    pair: &Pair<'_, '_>,
    lag: Nanos,
    pace: Pace,
    slow: Nanos,
    is_tight: bool,
) -> bool {
    let (call, turn) = (&pair.sender.call, &pair.turn.turn);
    let clock_error = if pace.ahead == Some(0) { IDLE_LAG / 2 } else { 3 * IDLE_LAG };
    // Where the true turn was not traced, one with the same words is often close by.
    let lags = match (pair.is_common, pace.ahead.is_some()) {
        (true, true) => -clock_error..=slow.max(3 * IDLE_LAG),
        (true, false) => -3 * IDLE_LAG..=slow.max(2 * TIGHT),
        (false, true) => -TIGHT..=slow.max(LOOSE),
        (false, false) => -MAX_SKEW..=MAX_SKEW,
    };
    let is_near = lags.contains(&lag) || !pair.turn.has_ended() && lag > 0;
    let is_prompt = (-clock_error..=TIGHT).contains(&lag);
    let answer = call.reply.as_ref().filter(|_| call.outcome == Outcome::Answered);
    let replies = answer.zip(turn.reply.as_ref());
    let is_stub = replies.is_some_and(|(whole, seen)| whole.excerpt().starts_with(seen.excerpt()));
    let is_unique_pair = !pair.is_common && pair.message.is_distinctive;
    match (pair.message.likeness, pair.reply) {
        (message, reply) if call.outcome == Outcome::Failed && reply != Same => {
            let has_failed_too = is_near && pair.turn.has_ended() && turn.status.is_failure();
            matches!(message, Same | Wrapped)
                && (is_tight || has_failed_too)
                && turn.start_time >= call.start_time
        }
        // No two turns give one long reply by chance.
        (Same | Wrapped | Altered, Same)
            if !pair.is_common && answer.is_some_and(Text::may_be_excerpt) =>
        {
            true
        }
        // A tool that polls for its reply may get it much later.
        (Same | Wrapped, Same) if is_unique_pair && pair.sender.candidate.is_some() => true,
        (Same | Wrapped | Altered, Same | Altered) | (Same | Wrapped, Unknown) => is_near,
        // Another reply is another turn's, unless streaming lost all but the start of this one.
        (Same, Different) => is_near && is_prompt && is_stub,
        (Altered, Unknown) => is_near && is_prompt,
        (Unknown, Same | Altered | Unknown) => {
            is_tight && call.from_turn_ended && pair.turn.has_ended()
        }
        _ => false,
    }
}

fn price(message: Likeness) -> Nanos {
    match message {
        Same => 0,
        Wrapped | Altered => 2 * SECOND,
        Unknown | Different => 3 * MAX_SKEW,
    }
}
