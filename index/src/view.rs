//! Reads the index and the store as they were at one moment.

mod overview;

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};
use swarm_model::TraceId;
use swarm_model::time::Nanos;
use swarm_stitcher::findings::Rhythm;
use swarm_stitcher::{Call, Rules, TurnId};
use swarm_store::{Seq, Snapshot};

use crate::rows::{self, StoredTurn, sql};
use crate::update::{self, Progress};
use crate::{Result, members};

/// Rises with every change to a turn.
pub type Revision = i64;

/// The first record of a span, with who made it if it is a model call that counts.
pub type Ruling = (Seq, Option<Arc<Caller>>);

#[derive(Serialize, Deserialize)]
pub struct Caller {
    pub tree_id: TurnId,
    pub turn_id: TurnId,
    pub bot: String,
}

pub struct View {
    db: Connection,
    snapshot: Snapshot,
    rules: Arc<Rules>,
    revision: Revision,
}

impl View {
    pub(crate) fn begin(db: Connection, snapshot: Snapshot, rules: Arc<Rules>) -> Result<Self> {
        update::plan_once(&db)?;
        db.execute_batch("PRAGMA temp_store = MEMORY; BEGIN")?;
        // The first read fixes what the transaction sees.
        let revision = Progress::read(&db)?.revision;
        Ok(Self { db, snapshot, rules, revision })
    }

    pub fn snapshot(&self) -> &Snapshot {
        &self.snapshot
    }

    pub fn rules(&self) -> &Arc<Rules> {
        &self.rules
    }

    pub fn revision(&self) -> Revision {
        self.revision
    }

    pub fn turn(&self, id: TurnId) -> Result<Option<StoredTurn>> {
        rows::turn(&self.db, id)
    }

    /// The newest first.
    pub fn turns_of_trace(&self, trace: TraceId) -> Result<Vec<StoredTurn>> {
        rows::turns(
            &self.db,
            "trace_head = ? AND trace_tail = ? ORDER BY start DESC, id",
            rows::halves(trace),
        )
    }

    pub fn incomplete_turns(&self) -> Result<Vec<StoredTurn>> {
        rows::turns(&self.db, "status = 'incomplete' ORDER BY start, id", [])
    }

    pub fn denials_between(&self, period: Range<Nanos>) -> Result<Vec<StoredTurn>> {
        rows::turns(
            &self.db,
            "form = 'denial' AND start >= ? AND start < ? ORDER BY start, id",
            [period.start, period.end],
        )
    }

    /// The turns of a bot that were running at an instant and began after `since`, newest first.
    pub fn turns_running(
        &self,
        bot: &str,
        instant: Nanos,
        since: Nanos,
    ) -> Result<Vec<StoredTurn>> {
        let condition = "start BETWEEN ?3 AND ?2 AND bot = ?1 AND form != 'denial'
                         AND (start + length >= ?2 OR status = 'incomplete') ORDER BY start DESC, id";
        rows::turns(&self.db, condition, (bot, instant, since))
    }

    /// The root, then the others in order of start. Empty if `id` is not a root's.
    pub fn turns_of_tree(&self, id: TurnId) -> Result<Vec<StoredTurn>> {
        let mut turns = rows::turns(&self.db, "id = ? AND tree IS NULL", [sql(id)])?;
        turns.extend(rows::turns(&self.db, "tree = ? ORDER BY start, id", [sql(id)])?);
        Ok(turns)
    }

    pub fn calls_of(&self, turn: TurnId) -> Result<Vec<Call>> {
        let calls = rows::calls(&self.db, "from_turn = ?", [sql(turn)])?;
        Ok(calls.into_iter().map(|(call, _)| call).collect())
    }

    /// Up to `limit` trees that began in a period, newest first, after the last of the page before.
    pub fn roots(
        &self,
        period: Range<Nanos>,
        after: Option<(Nanos, TurnId)>,
        limit: u32,
    ) -> Result<Vec<(Nanos, TurnId)>> {
        let query = "SELECT start, id FROM turns INDEXED BY turns_by_start
                     WHERE start >= ?1 AND start <= ?2 AND (start < ?2 OR id < ?3)
                     AND tree IS NULL AND form != 'denial' ORDER BY start DESC, id DESC LIMIT ?4";
        let (start, id) = after.map_or((period.end, i64::MIN), |(start, id)| (start, sql(id)));
        rows::select(&self.db, query, (period.start, start, id, limit), |row| {
            Ok((row.get(0)?, rows::id(row.get(1)?)))
        })
    }

    /// Every tree with a span in a period, roughly in the order of its records; and every denial
    /// there, if asked.
    pub fn trees_active(&self, period: Range<Nanos>, with_denials: bool) -> Result<Vec<TurnId>> {
        let query = "SELECT coalesce(tree, id) FROM turns
                     WHERE start + length + after >= ? AND start - before < ? AND (? OR form != 'denial')";
        Ok(rows::ids(&self.db, query, (period.start, period.end, with_denials))?
            .into_iter()
            .unique()
            .collect())
    }

    /// The trees in which something went wrong since an instant, some more than once.
    pub fn trees_with_failure(&self, since: Nanos) -> Result<Vec<TurnId>> {
        let query = "SELECT coalesce(tree, id) FROM turns
                     WHERE (errors > 0 OR status = 'error') AND start >= ? AND form != 'denial'";
        rows::ids(&self.db, query, [since])
    }

    /// The trees that have changed since a revision, each with its latest, in that order.
    pub fn trees_changed_since(&self, revision: Revision) -> Result<Vec<(TurnId, Revision)>> {
        let query = "SELECT coalesce(tree, id), max(revision) FROM turns WHERE revision > ? AND form != 'denial'
                     GROUP BY 1 ORDER BY 2";
        rows::select(&self.db, query, [revision], |row| Ok((rows::id(row.get(0)?), row.get(1)?)))
    }

    /// Rules, in order, on the spans of the turns that were active in a period.
    ///
    /// Usually a turn's model calls are just its `llm` spans. Such turns are left out, unless `all`.
    pub fn model_calls(&self, period: Range<Nanos>, all: bool) -> Result<Vec<Ruling>> {
        let which = if all { "" } else { "INDEXED BY turns_unusual" };
        let query = format!(
            "SELECT coalesce(tree, id), id, bot, members FROM turns {which}
             WHERE {} AND start + length + after >= ? AND start - before < ?",
            if all { "llm_calls > 0" } else { "unusual" }
        );
        let mut rulings = Vec::new();
        rows::select(&self.db, &query, [period.start, period.end], |row| {
            let (tree_id, turn_id) = (rows::id(row.get(0)?), rows::id(row.get(1)?));
            let caller = Arc::new(Caller { tree_id, turn_id, bot: row.get(2)? });
            let spans = members::firsts(row.get_ref(3)?.as_blob()?);
            let telling = spans.filter(|(_, is_call)| *is_call || !all);
            rulings.extend(telling.map(|(seq, is_call)| (seq, is_call.then(|| caller.clone()))));
            Ok(())
        })?;
        rulings.sort_unstable_by_key(|(seq, _)| *seq);
        Ok(rulings)
    }

    /// The records of each span that has several.
    pub fn copies(&self) -> Result<Vec<Vec<Seq>>> {
        let query = "SELECT first_seq, seq FROM copies ORDER BY 1, 2";
        let pairs: Vec<(i64, i64)> = rows::select(&self.db, query, [], |row| row.try_into())?;
        let spans = pairs.chunk_by(|left, right| left.0 == right.0);
        Ok(spans
            .map(|copies| copies.iter().map(|(_, seq)| seq.cast_unsigned()).collect_vec())
            .collect())
    }

    /// How each bot has worked since an instant, by name.
    pub fn rhythms(&self, since: Nanos) -> Result<Vec<Rhythm>> {
        let query = "SELECT bot, id, start, start + length FROM turns
                     WHERE start >= ? AND form != 'denial' AND NOT estimated ORDER BY start";
        let mut team = std::collections::BTreeMap::<String, Rhythm>::new();
        rows::select(&self.db, query, [since], |row| {
            let (bot, id, start, end): (String, _, Nanos, Nanos) = row.try_into()?;
            let first =
                |bot: &String| Rhythm { bot: bot.clone(), last_heard: start, ..Rhythm::default() };
            let rhythm = team.entry(bot).or_insert_with_key(first);
            rhythm.turns += 1;
            rhythm.longest_pause = rhythm.longest_pause.max(start - rhythm.last_heard);
            (rhythm.last_turn, rhythm.last_heard) = (rows::id(id), rhythm.last_heard.max(end));
            Ok(())
        })?;
        Ok(team.into_values().collect())
    }
}
