//! The rule on bots that have gone quiet.

use bitcode::{Decode, Encode};
use swarm_model::time::{self, HOUR, Nanos};

use super::{Finding, Rule};
use crate::link::MAX_SKEW;
use crate::{Turn, TurnId};

/// A bot with fewer turns has no rhythm to break.
const RHYTHM_TURNS: i64 = 20;

/// How a bot has worked over some time.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Rhythm {
    pub bot: String,
    pub turns: i64,
    first_start: Nanos,
    pub last_turn: TurnId,
    pub last_heard: Nanos,
    longest_pause: Nanos,
}

impl Rhythm {
    pub fn of(turn: &Turn) -> Self {
        Self {
            bot: turn.bot.clone(),
            turns: 1,
            first_start: turn.start_time,
            last_turn: turn.turn_id,
            last_heard: turn.end_time,
            longest_pause: 0,
        }
    }

    /// Adds the bot's next turns.
    pub fn extend(&mut self, later: &Self) {
        let pause = later.first_start - self.last_heard;
        self.longest_pause = self.longest_pause.max(pause).max(later.longest_pause);
        self.turns += later.turns;
        (self.last_turn, self.last_heard) =
            (later.last_turn, self.last_heard.max(later.last_heard));
    }
}

/// The bots that have paused far longer than ever before, while the team worked on.
pub fn silent_bots(team: &[Rhythm], now: Nanos) -> impl Iterator<Item = Finding> {
    // A turn from the future has a wrong clock, and says nothing about when others worked.
    let heard = team.iter().map(|rhythm| rhythm.last_heard).filter(|it| *it <= now + MAX_SKEW);
    let latest = heard.max().unwrap_or_default();
    team.iter().filter_map(move |rhythm| {
        let pause = latest - rhythm.last_heard;
        let is_unusual = pause > HOUR.max(rhythm.longest_pause.saturating_mul(3));
        (rhythm.turns >= RHYTHM_TURNS && is_unusual).then(|| {
            let (pause, usual) = (time::duration(pause), time::duration(rhythm.longest_pause));
            let detail = format!(
                "not heard for {pause} while others worked; its longest pause before was {usual}"
            );
            Finding::new(
                Rule::BotSilent,
                (&rhythm.bot, rhythm.last_turn, rhythm.last_heard),
                &detail,
            )
        })
    })
}
