//! The spans that a target took, and may yet lose before it stores them.

use swarm_model::time::Nanos;
use swarm_model::{SpanId, TraceId};

use super::{Ledger, first, signed, unsigned};
use crate::Result;
use crate::encode::Outgoing;

pub(crate) struct Unconfirmed {
    pub id: SpanId,
    pub trace: TraceId,
    pub last_sent: Nanos,
    /// How often the target has lost it.
    pub losses: u32,
}

impl Ledger {
    /// To be called within the change that marks it as delivered.
    pub(super) fn await_confirmation(&self, span: &Outgoing, now: Nanos) -> Result<()> {
        // A replaced row goes to the end of the order, and keeps its history.
        let statement = "REPLACE INTO unconfirmed
            SELECT ?1, ?2, ?3, ?4, ?5, coalesce(min(first_sent), ?6), ?6, coalesce(min(losses), 0)
            FROM unconfirmed WHERE target = ?1 AND id = ?2";
        let (id, trace) = (signed(span.placement.id), span.placement.trace.to_bytes());
        self.run(statement, (self.target, id, trace, signed(span.tree), span.revision, now))
    }

    /// Those that were sent earliest, in order.
    pub fn unconfirmed(&self, limit: u32) -> Result<Vec<Unconfirmed>> {
        let query = "SELECT id, trace, last_sent, losses FROM unconfirmed
                     WHERE +target = ? AND last_sent IS NOT NULL ORDER BY rowid LIMIT ?";
        self.rows(query, (self.target, limit), |row| {
            let (id, trace, last_sent, losses) = row.try_into()?;
            let (id, trace) = (unsigned(id), TraceId(u128::from_be_bytes(trace)));
            Ok(Unconfirmed { id, trace, last_sent, losses })
        })
    }

    /// When the earliest span that the target took and may not hold was first sent.
    pub fn unconfirmed_since(&self) -> Result<Option<Nanos>> {
        let query =
            "SELECT min(first_sent) FROM unconfirmed WHERE target = ? AND last_sent IS NOT NULL";
        self.row(query, first)
    }

    /// When the target was last seen to have stored the span that was next in line.
    pub fn last_stored(&self) -> Result<Nanos> {
        self.row("SELECT last_stored FROM targets WHERE id = ?", first)
    }

    /// Stops watching the spans in `closed`, and queues those in `lost` to be sent again.
    pub fn note_read_back(
        &self,
        closed: &[SpanId],
        lost: &[SpanId],
        last_stored: Nanos,
    ) -> Result<()> {
        let change = self.begin()?;
        for id in closed {
            self.stop_watching(*id)?;
        }
        for id in lost {
            let statements = [
                "INSERT OR IGNORE INTO queue
                 SELECT target, tree, min(revision, (SELECT revision FROM targets WHERE id = ?1)), 0, NULL
                 FROM unconfirmed WHERE target = ?1 AND id = ?2",
                "UPDATE unconfirmed SET last_sent = NULL, losses = losses + 1 WHERE target = ? AND id = ?",
                "INSERT OR IGNORE INTO undelivered VALUES (?, ?)",
            ];
            statements.iter().try_for_each(|it| self.run(it, [self.target, signed(*id)]))?;
        }
        let statement = "UPDATE targets SET last_stored = ?, spans_sent = max(spans_sent - ?, 0),
                         last_error = NULL WHERE id = ?";
        self.run(statement, [last_stored, lost.len() as i64, self.target])?;
        Ok(change.commit()?)
    }

    pub(super) fn stop_watching(&self, id: SpanId) -> Result<()> {
        self.run("DELETE FROM unconfirmed WHERE target = ? AND id = ?", [self.target, signed(id)])
    }
}
