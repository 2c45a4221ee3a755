//! Looks up where spans were put at the target.

use std::collections::hash_map::Entry;

use foldhash::HashMap;
use itertools::Itertools;
use rusqlite::{OptionalExtension, Transaction};
use swarm_model::{SpanId, TraceId};

use super::{Ledger, signed, unsigned};
use crate::Result;
use crate::placement::{Placement, SpanKey};

/// A reader of the ledger's placements. It keeps one lock of the file for many lookups, since the lock
/// costs more than a lookup does.
pub(crate) struct Placements<'l> {
    transaction: Transaction<'l>,
    target: i64,
    /// For each source trace, whether any of its spans is recorded. Most trees are wholly new.
    is_recorded: HashMap<SpanId, bool>,
}

impl Ledger {
    pub fn placements(&self) -> Result<Placements<'_>> {
        let transaction = self.db.unchecked_transaction()?;
        Ok(Placements { transaction, target: self.target, is_recorded: HashMap::default() })
    }
}

impl Placements<'_> {
    /// Also finds a span that is recorded by its id alone: a stand-in, one whose trace id was a guess,
    /// or one that an earlier version sent.
    pub fn find(&mut self, key: SpanKey) -> Result<Option<Placement>> {
        let keys = [key, SpanKey::by_id(key.id)].into_iter().dedup();
        keys.map(|key| self.at(key)).flatten_ok().next().transpose()
    }

    fn at(&mut self, SpanKey { source_trace, id }: SpanKey) -> Result<Option<Placement>> {
        if !self.has_any_of(source_trace)? {
            return Ok(None);
        }
        let query = "SELECT trace, parent, stand_in, shift, has_tokens, undelivered.id IS NULL
                     FROM spans LEFT JOIN undelivered USING (target, id)
                     WHERE target = ? AND source_trace = ? AND id = ?";
        let values = [self.target, signed(source_trace), signed(id)];
        let found = self.transaction.prepare_cached(query)?.query_row(values, |row| {
            let (trace, parent, stand_in, shift, has_tokens, is_delivered) = row.try_into()?;
            let [parent, stand_in] = [parent, stand_in].map(|id: Option<i64>| id.map(unsigned));
            let trace = TraceId(u128::from_be_bytes(trace));
            Ok(Placement {
                id,
                source_trace,
                trace,
                parent,
                stand_in,
                shift,
                has_tokens,
                is_delivered,
            })
        });
        Ok(found.optional()?)
    }

    fn has_any_of(&mut self, source_trace: SpanId) -> Result<bool> {
        Ok(match self.is_recorded.entry(source_trace) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => {
                let query = "SELECT 1 FROM spans WHERE target = ? AND source_trace = ?";
                let values = [self.target, signed(source_trace)];
                *unknown.insert(self.transaction.prepare_cached(query)?.exists(values)?)
            }
        })
    }
}
