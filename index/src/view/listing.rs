//! Lists the turns of one bot or one session, and reads no shelf that lacks them.
//!
//! Plumbing and repeats are left out.

use std::ops::Range;

use swarm_model::handoff::HandoffToken;
use swarm_model::time::Nanos;
use swarm_stitcher::Claim;

use super::View;
use crate::Result;
use crate::key::Key;
use crate::row::{Family, Row, StoredTurn};

impl View {
    /// What `pick` makes of the turns that began in a period, newest first.
    pub fn latest_turns<T: Send>(
        &self,
        period: Range<Nanos>,
        pick: impl Fn(&StoredTurn) -> Option<T> + Sync,
    ) -> impl DoubleEndedIterator<Item = Result<T>> {
        let starts = period.clone();
        let listed = move |row: &Row| pick(row.turn().filter(|it| is_listed(it, &period))?);
        self.rows.shelves.oldest_first(Family::Turns, starts, listed).rev()
    }

    /// What `pick` makes of the turns that began by an instant and had not ended before it.
    pub fn turns_across<T: Send>(
        &self,
        instant: Nanos,
        pick: impl Fn(&StoredTurn) -> Option<T> + Sync,
    ) -> impl Iterator<Item = Result<T>> {
        let (shelves, starts) = (&self.rows.shelves, Nanos::MIN..instant + 1);
        shelves.pick_from(shelves.active(Family::Turns, &(instant..instant + 1)), move |row| {
            let stored = row.turn().filter(|it| is_listed(it, &starts))?;
            (stored.facts.turn.end_time >= instant).then(|| pick(stored))?
        })
    }

    /// What `pick` makes of a bot's turns that began in a period, oldest first. Shelves are read
    /// as they are reached, from either end.
    pub fn turns_of_bot<T: Send>(
        &self,
        bot: &str,
        period: Range<Nanos>,
        pick: impl Fn(&StoredTurn) -> Option<T> + Sync,
    ) -> impl DoubleEndedIterator<Item = Result<T>> {
        let shelves = &self.rows.shelves;
        shelves.pick_from(shelves.locate(Key::Bot(Key::bot(bot)), &period), move |row| {
            pick(row.turn().filter(|it| it.facts.turn.bot == bot && is_listed(it, &period))?)
        })
    }

    /// The turns of a bot's session that began in a period, oldest first.
    pub fn turns_of_session(
        &self,
        bot: &str,
        session_id: &str,
        period: Range<Nanos>,
    ) -> Result<Vec<StoredTurn>> {
        let claimed = HandoffToken::parse(session_id).and_then(|it| Claim::Token(it).call_name());
        let mut turns = Vec::new();
        for key in claimed.map(Key::Claiming).into_iter().chain([Key::in_session(bot, session_id)])
        {
            turns.extend(self.rows.turns(key, period.clone())?);
        }
        turns.retain(|stored| {
            let turn = &stored.facts.turn;
            turn.bot == bot
                && turn.session_id.as_deref() == Some(session_id)
                && is_listed(stored, &period)
        });
        turns.sort_by_key(StoredTurn::place);
        Ok(turns)
    }
}

fn is_listed(StoredTurn { facts, .. }: &StoredTurn, period: &Range<Nanos>) -> bool {
    period.contains(&facts.turn.start_time) && !facts.is_plumbing() && !facts.is_folded()
}
