//! Reads that give a page its outline without reading any tree.

use std::ops::{Range, RangeInclusive};

use itertools::Itertools;
use swarm_model::time::Nanos;
use swarm_stitcher::TurnId;

use super::View;
use crate::{Result, rows};

impl View {
    /// Every bot that has had a turn, by name.
    pub fn bots(&self) -> Result<Vec<String>> {
        let query = "SELECT DISTINCT bot FROM turns WHERE form != 'denial'";
        let mut bots: Vec<String> = rows::select(&self.db, query, [], |row| row.get(0))?;
        bots.sort();
        Ok(bots)
    }

    /// From the first to the last start of a turn since an instant, if there was any.
    pub fn starts_since(&self, since: Nanos) -> Result<Option<RangeInclusive<Nanos>>> {
        let query = "SELECT (SELECT min(start) FROM turns WHERE start >= ?1),
                            (SELECT max(start) FROM turns WHERE start >= ?1)";
        let bounds = |row: &rusqlite::Row<'_>| <(Option<Nanos>, Option<Nanos>)>::try_from(row);
        let found = rows::select(&self.db, query, [since], bounds)?.pop();
        Ok(found.and_then(|(first, last)| Some(first?..=last?)))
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
        let by_call = "SELECT coalesce(sender.tree, sender.id)
            FROM calls CROSS JOIN turns sender ON sender.id = from_turn
            WHERE calls.start >= ?1 AND calls.start < ?2
            AND (?3 IS NULL OR from_bot = ?3) AND (?4 IS NULL OR to_bot = ?4)
            AND (NOT ?5 OR outcome IN ('failed', 'timed_out'))
            ORDER BY calls.start DESC LIMIT ?6";
        let by_turn = "SELECT coalesce(sender.tree, sender.id)
            FROM turns receiver CROSS JOIN turns sender ON sender.id = receiver.cause_turn
            WHERE receiver.start >= ?1 AND receiver.start < ?2 AND receiver.cause_link IS NOT NULL
            AND (?3 IS NULL OR sender.bot = ?3) AND (?4 IS NULL OR receiver.bot = ?4)
            AND (NOT ?5 OR receiver.status = 'error')
            ORDER BY receiver.start DESC LIMIT ?6";
        let values = (period.start, period.end, from_bot, to_bot, only_failed, limit);
        let mut trees = rows::ids(&self.db, by_call, values)?;
        trees.extend(rows::ids(&self.db, by_turn, values)?);
        Ok(trees.into_iter().unique().collect())
    }
}
