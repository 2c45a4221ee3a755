//! Reads that give a page its outline without reading any tree.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use itertools::Itertools;
use swarm_model::time::Nanos;
use swarm_stitcher::findings::Rhythm;
use swarm_stitcher::{Turn, TurnId, TurnStatus};

use super::View;
use crate::row::{Row, StoredCall, StoredTurn};
use crate::{Result, sql};

impl View {
    /// Every bot that has had a turn, by name.
    pub fn bots(&self) -> Result<Vec<String>> {
        let bots = sql::select(self.rows.db(), "SELECT name FROM bots ORDER BY name", [])?;
        Ok(bots.into_iter().map(|(name,)| name).collect())
    }

    /// How each bot has worked since an instant, by name.
    pub fn rhythms(&self, since: Nanos) -> Result<Vec<Rhythm>> {
        let mut team = BTreeMap::<String, Rhythm>::new();
        self.each_turn(self.rows.shelves.starting(&(since..Nanos::MAX))?, |stored| {
            let Turn { turn_id, start_time, end_time, .. } = stored.turn;
            if start_time < since || stored.is_denial() || stored.turn.time_estimated {
                return;
            }
            let first = |bot: &String| Rhythm {
                bot: bot.clone(),
                last_heard: start_time,
                ..Rhythm::default()
            };
            let rhythm = team.entry(stored.turn.bot.clone()).or_insert_with_key(first);
            rhythm.turns += 1;
            rhythm.longest_pause = rhythm.longest_pause.max(start_time - rhythm.last_heard);
            (rhythm.last_turn, rhythm.last_heard) = (turn_id, rhythm.last_heard.max(end_time));
        })?;
        Ok(team.into_values().collect())
    }

    /// From the first to the last start of a turn since an instant, if there was any.
    pub fn starts_since(&self, since: Nanos) -> Result<Option<RangeInclusive<Nanos>>> {
        let start = |row: &Row| Some(row.turn()?.turn.start_time);
        let mut starts = self.rows.shelves.oldest_first(since..Nanos::MAX, start);
        let Some(first) = starts.next().transpose()? else { return Ok(None) };
        Ok(Some(first..=starts.next_back().unwrap_or(Ok(first))?))
    }

    /// Trees that between them hold the `limit` newest such handoffs of a period.
    ///
    /// A handoff may be known by its call alone or by its receiving turn alone, so both are asked.
    pub fn trees_handing_off(
        &self,
        period: Range<Nanos>,
        (from_bot, to_bot): (Option<&str>, Option<&str>),
        only_failed: bool,
        limit: u32,
    ) -> Result<Vec<TurnId>> {
        let is_from = |bot: &str| from_bot.is_none_or(|wanted| wanted == bot);
        let is_to = |bot: Option<&str>| to_bot.is_none() || to_bot == bot;
        let sender = |row: &Row| match row {
            Row::Call(stored) => {
                let StoredCall { call, .. } = &**stored;
                let passes = is_from(&call.from_bot)
                    && is_to(call.to_bot.as_deref())
                    && (!only_failed || call.has_failed());
                passes.then_some((call.from_turn_id, true))
            }
            Row::Turn(stored) => {
                let StoredTurn { turn, .. } = &**stored;
                let passes =
                    is_to(Some(&turn.bot)) && (!only_failed || turn.status == TurnStatus::Error);
                Some((turn.cause.filter(|cause| passes && cause.link.is_some())?.turn_id, false))
            }
        };
        let (mut trees, mut counts) = (Vec::new(), [0; 2]);
        for found in self.rows.shelves.oldest_first(period, sender).rev() {
            let (sender, is_call) = found?;
            let count = &mut counts[usize::from(is_call)];
            if *count < limit
                && let Some(sender) = self.turn(sender)?
                && is_from(&sender.turn.bot)
            {
                trees.push(sender.tree_id);
                *count += 1;
            }
            if counts == [limit; 2] {
                break;
            }
        }
        Ok(trees.into_iter().unique().collect())
    }
}
