//! What each target has had. Every change is durable on return.

mod file;
mod placements;
mod pruning;
mod unconfirmed;

use std::path::Path;

use itertools::Itertools;
use rusqlite::backup::Backup;
use rusqlite::{Connection, Params, Row, Transaction, TransactionBehavior};
use serde::{Deserialize, Serialize};
use swarm_model::time::{Nanos, now};
use swarm_model::{SpanId, TraceId};
use swarm_query::{Revision, View};
use swarm_stitcher::TurnId;

use self::file::connect;
pub(crate) use self::file::{FILE_NAME, set_aside_if_damaged};
pub(crate) use self::placements::Placements;
pub(crate) use self::unconfirmed::Unconfirmed;
use crate::encode::Outgoing;
use crate::placement::Placement;
use crate::transport::QUOTATION;
use crate::{Failure, Obstacle, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TargetStatus {
    pub target: String,
    /// Trees that are yet to be sent, settled or not.
    pub backlog: i64,
    /// Trees that are too old or too large for the target, or that it refused.
    pub set_aside: i64,
    /// Trees that retention or a purge deleted before they were sent.
    pub deleted_unsent: i64,
    pub spans_sent: i64,
    /// Why the latest request failed, if it did.
    pub last_error: Option<String>,
}

impl TargetStatus {
    /// The last error without the target's own words, which are only for the operator.
    pub fn public_error(&self) -> Option<&str> {
        self.last_error.as_deref()?.split(QUOTATION).next()
    }
}

/// What a target did with spans that need not be sent again.
#[derive(Clone, Copy)]
pub(crate) enum Receipt {
    /// It took so many of them, and dropped the rest.
    Took(i64),
    /// It took all, and must be seen to have stored them.
    Promised,
    /// It had them already.
    Had,
}

pub(crate) struct Queued {
    pub tree: TurnId,
    pub revision: Revision,
    pub noticed: Nanos,
    pub obstacle: Option<Obstacle>,
}

/// One target's part of the file.
pub(crate) struct Ledger {
    db: Connection,
    target: i64,
}

impl Ledger {
    pub fn open(folder: &Path, target: &str) -> Result<Self> {
        Self::of(connect(folder)?, target)
    }

    /// A copy that is thrown away.
    pub fn scratch(folder: &Path, target: &str) -> Result<Self> {
        let mut copy = Connection::open("")?;
        Backup::new(&connect(folder)?, &mut copy)?.step(-1)?;
        Self::of(copy, target)
    }

    fn of(db: Connection, name: &str) -> Result<Self> {
        db.execute("INSERT OR IGNORE INTO targets (name) VALUES (?)", [name])?;
        let target = db.query_row("SELECT id FROM targets WHERE name = ?", [name], first)?;
        Ok(Self { db, target })
    }

    pub fn targets(folder: &Path) -> Result<Vec<String>> {
        if !file::exists(folder) {
            return Ok(Vec::new());
        }
        let db = connect(folder)?;
        let mut names = db.prepare("SELECT name FROM targets ORDER BY name")?;
        Ok(names.query_map([], first)?.collect::<rusqlite::Result<_>>()?)
    }

    /// Queues the trees that have changed, and forgets those that are gone. `view` is called once others are locked out, so that it
    /// is no older than what they queued.
    pub fn catch_up(
        &self,
        view: impl FnOnce() -> swarm_query::Result<View>,
        now: Nanos,
    ) -> Result<View> {
        let change = self.begin()?;
        let view = view()?;
        let mut seen = self.row("SELECT revision FROM targets WHERE id = ?", first)?;
        if seen > view.revision() {
            // The index was restored from an older copy.
            self.run("DELETE FROM queue WHERE target = ?", [self.target])?;
            seen = 0;
        }
        for (tree, revision) in view.trees_changed_since(seen).map_err(swarm_query::Error::from)? {
            // A turn that has found its caller is no longer a tree.
            for stored in view.turns_of_tree(tree).map_err(swarm_query::Error::from)? {
                self.dequeue(stored.id(), Revision::MAX)?;
                self.note_turn(&stored)?;
            }
            let values = (self.target, signed(tree), revision, now);
            self.run("REPLACE INTO queue VALUES (?, ?, ?, ?, NULL)", values)?;
        }
        let values = (self.target, view.revision());
        self.run("UPDATE targets SET revision = ?2 WHERE id = ?1 AND revision != ?2", values)?;
        self.prune(&view)?;
        change.commit()?;
        Ok(view)
    }

    pub fn start_over(&self) -> Result<()> {
        let change = self.begin()?;
        let forget =
            "INSERT OR IGNORE INTO undelivered SELECT target, id FROM spans WHERE target = ?";
        self.run(forget, [self.target])?;
        self.run("UPDATE targets SET revision = 0, spans_sent = 0 WHERE id = ?", [self.target])?;
        Ok(change.commit()?)
    }

    /// The next trees in the queue, in order.
    pub fn queued(
        &self,
        after: Revision,
        with_set_aside: bool,
        limit: usize,
    ) -> Result<Vec<Queued>> {
        let query = format!(
            "SELECT tree, revision, noticed, obstacle FROM queue
             WHERE target = ? AND revision > ? {} ORDER BY revision LIMIT {limit}",
            if with_set_aside { "" } else { "AND obstacle IS NULL" }
        );
        self.rows(&query, [self.target, after], |row| {
            let (tree, revision, noticed, obstacle): (_, _, _, Option<String>) = row.try_into()?;
            let obstacle = obstacle.as_deref().and_then(Obstacle::from_name);
            Ok(Queued { tree: unsigned(tree), revision, noticed, obstacle })
        })
    }

    pub fn queued_after(&self, after: Revision) -> Result<i64> {
        let query = "SELECT count(*) FROM queue WHERE target = ? AND revision > ?";
        Ok(self.db.query_row(query, [self.target, after], first)?)
    }

    /// Takes trees off the queue or sets them aside, unless they have changed again.
    pub fn conclude<'q>(
        &self,
        trees: impl Iterator<Item = (&'q Queued, Option<Obstacle>)>,
    ) -> Result<()> {
        let change = self.begin()?;
        for (Queued { tree, revision, .. }, obstacle) in trees {
            match obstacle {
                Some(obstacle) => self.run(
                    "UPDATE queue SET obstacle = ? WHERE target = ? AND tree = ? AND revision = ?",
                    (obstacle.name(), self.target, signed(*tree), revision),
                )?,
                None => self.dequeue(*tree, *revision)?,
            }
        }
        Ok(change.commit()?)
    }

    fn dequeue(&self, tree: TurnId, up_to: Revision) -> Result<()> {
        let statement = "DELETE FROM queue WHERE target = ? AND tree = ? AND revision <= ?";
        self.run(statement, [self.target, signed(tree), up_to])
    }

    /// Whether swarm gave this id to a trace for this target.
    pub fn has_trace(&self, trace: TraceId) -> Result<bool> {
        let query = "SELECT 1 FROM traces WHERE target = ? AND trace = ?";
        Ok(self.db.prepare_cached(query)?.exists((self.target, trace.to_bytes()))?)
    }

    /// To be called before these are sent.
    pub fn record(&self, spans: &[Outgoing]) -> Result<()> {
        let change = self.begin()?;
        for Outgoing { turn, placement, .. } in spans {
            let Placement { id, source_trace, trace, parent, stand_in, shift, has_tokens, .. } =
                *placement;
            let [id, source_trace, turn] = [id, source_trace, *turn].map(signed);
            let [parent, stand_in] = [parent, stand_in].map(|id| id.map(signed));
            let values = (
                self.target,
                source_trace,
                id,
                trace.to_bytes(),
                parent,
                stand_in,
                shift,
                has_tokens,
                turn,
            );
            self.run("REPLACE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", values)?;
            self.run("INSERT OR IGNORE INTO undelivered VALUES (?, ?)", [self.target, id])?;
        }
        for (trace, turn) in spans.iter().map(|span| (span.placement.trace, span.turn)).unique() {
            let values = (self.target, trace.to_bytes(), signed(turn));
            self.run("INSERT OR IGNORE INTO traces VALUES (?, ?, ?)", values)?;
        }
        Ok(change.commit()?)
    }

    pub fn mark_delivered(&self, spans: &[Outgoing], receipt: Receipt) -> Result<()> {
        let change = self.begin()?;
        for span in spans {
            let statement = "DELETE FROM undelivered WHERE target = ? AND id = ?";
            self.run(statement, [self.target, signed(span.placement.id)])?;
            match receipt {
                Receipt::Promised => self.await_confirmation(span, now())?,
                Receipt::Had => self.stop_watching(span.placement.id)?,
                Receipt::Took(_) => {}
            }
        }
        let taken = match receipt {
            Receipt::Took(count) => count,
            Receipt::Promised => spans.len() as i64,
            Receipt::Had => 0,
        };
        let statement =
            "UPDATE targets SET spans_sent = spans_sent + ?, last_error = NULL WHERE id = ?";
        self.run(statement, [taken, self.target])?;
        Ok(change.commit()?)
    }

    pub fn note_error(&self, message: &str, not_before: Nanos) -> Result<()> {
        let statement = "UPDATE targets SET last_error = ?, not_before = ? WHERE id = ?";
        self.run(statement, (message, not_before, self.target))
    }

    pub fn note_failure(&self, failure: &Failure) -> Result<()> {
        self.note_error(&failure.to_string(), now() + failure.retry_after.as_nanos() as Nanos)
    }

    pub fn has_delivered(&self) -> Result<bool> {
        self.row("SELECT EXISTS (SELECT 1 FROM delivered WHERE target = ?)", first)
    }

    pub fn not_before(&self) -> Result<Nanos> {
        self.row("SELECT not_before FROM targets WHERE id = ?", first)
    }

    pub fn status(&self) -> Result<TargetStatus> {
        let query = "SELECT name, count(tree) - count(obstacle), count(obstacle), deleted_unsent,
                            spans_sent, last_error
                     FROM targets LEFT JOIN queue ON target = id WHERE id = ?";
        self.row(query, |row| {
            let (target, backlog, set_aside, deleted_unsent, spans_sent, last_error) =
                row.try_into()?;
            Ok(TargetStatus { target, backlog, set_aside, deleted_unsent, spans_sent, last_error })
        })
    }

    fn begin(&self) -> Result<Transaction<'_>> {
        Ok(Transaction::new_unchecked(&self.db, TransactionBehavior::Immediate)?)
    }

    fn run(&self, statement: &str, values: impl Params) -> Result<()> {
        Ok(self.db.prepare_cached(statement)?.execute(values).map(drop)?)
    }

    fn rows<T>(
        &self,
        query: &str,
        values: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self
            .db
            .prepare_cached(query)?
            .query_map(values, read)?
            .collect::<rusqlite::Result<_>>()?)
    }

    /// The one row of a query whose only parameter is the target.
    fn row<T>(&self, query: &str, read: impl FnOnce(&Row<'_>) -> rusqlite::Result<T>) -> Result<T> {
        Ok(self.db.query_row(query, [self.target], read)?)
    }
}

fn first<T: rusqlite::types::FromSql>(row: &Row<'_>) -> rusqlite::Result<T> {
    row.get(0)
}

fn signed(id: SpanId) -> i64 {
    id.0.cast_signed()
}

fn unsigned(id: i64) -> SpanId {
    SpanId(id.cast_unsigned())
}
