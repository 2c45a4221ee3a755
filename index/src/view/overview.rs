//! Reads that give a page its outline without reading any tree.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use swarm_model::time::Nanos;
use swarm_stitcher::findings::Rhythm;

use super::View;
use crate::row::{Family, Row};
use crate::{Result, sql};

impl View {
    /// Every bot that has had a turn, by name.
    pub fn bots(&self) -> Result<Vec<String>> {
        let bots = sql::select(self.rows.db(), "SELECT name FROM bots ORDER BY name", [])?;
        Ok(bots.into_iter().map(|(name,)| name).collect())
    }

    /// How each bot has worked since an instant, by name.
    pub fn rhythms(&self, since: Nanos) -> Result<Vec<Rhythm>> {
        let shelves = &self.rows.shelves;
        let ids = shelves.starting(Family::Turns, &(since..Nanos::MAX))?;
        let Some((first, later)) = ids.split_first() else { return Ok(Vec::new()) };
        // Only the first shelf can have turns from before the instant.
        let mut rows = shelves.read(*first)?.rows;
        rows.retain(|row| row.place().start >= since);
        let mut pieces = rhythms_of(&rows);
        for id in later {
            pieces.extend(shelves.rhythms(*id)?);
        }
        Ok(by_bot(pieces))
    }

    /// From the first to the last start of a turn since an instant, if there was any.
    pub fn starts_since(&self, since: Nanos) -> Result<Option<RangeInclusive<Nanos>>> {
        let start = |row: &Row| Some(row.turn()?.facts.turn.start_time);
        let mut starts = self.rows.shelves.oldest_first(Family::Turns, since..Nanos::MAX, start);
        let Some(first) = starts.next().transpose()? else { return Ok(None) };
        Ok(Some(first..=starts.next_back().unwrap_or(Ok(first))?))
    }
}

pub(crate) fn rhythms_of(rows: &[Row]) -> Vec<Rhythm> {
    let turns = rows.iter().filter_map(Row::turn).map(|stored| &stored.facts);
    let timed = turns.filter(|facts| !facts.is_plumbing() && !facts.turn.time_estimated);
    by_bot(timed.map(|facts| Rhythm::of(&facts.turn)))
}

/// Joins pieces that are in order of time.
fn by_bot(pieces: impl IntoIterator<Item = Rhythm>) -> Vec<Rhythm> {
    let mut team = BTreeMap::<String, Rhythm>::new();
    for piece in pieces {
        match team.get_mut(&piece.bot) {
            Some(rhythm) => rhythm.extend(&piece),
            None => _ = team.insert(piece.bot.clone(), piece),
        }
    }
    team.into_values().collect()
}
