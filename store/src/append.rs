//! Takes requests in. Appends that arrive together share one sync.

use std::sync::{Arc, OnceLock};

use bytes::Bytes;

use crate::error::At;
use crate::log::{self, Log};
use crate::memtable::Interner;
use crate::pack::{self, Packed};
use crate::rows::Rows;
use crate::{Envelope, Error, PackError, Rejected, Result, Run, Store};

/// One OTLP request, checked and ready to append.
pub struct Batch {
    request: Bytes,
    envelope: Envelope,
    packed: Packed,
}

impl Batch {
    pub fn new(request: Bytes, envelope: Envelope) -> std::result::Result<Self, PackError> {
        Ok(Self { packed: pack::pack(&request, &envelope)?, request, envelope })
    }

    /// How many spans will be stored.
    pub fn spans(&self) -> usize {
        self.packed.rows.num_rows()
    }

    pub fn rows(&self) -> Rows {
        Rows::new(&self.packed.rows)
    }

    /// In order. None overlaps another.
    pub fn runs(&self) -> &[Run] {
        &self.packed.runs
    }

    pub fn rejected(&self) -> &Rejected {
        &self.packed.rejected
    }
}

pub(crate) struct Writer {
    pub log: Log,
    /// Knows the pieces of the live memtable.
    pub interner: Interner,
}

type Outcome = OnceLock<std::result::Result<(), Arc<Error>>>;

pub(crate) struct Pending {
    packed: Packed,
    payload: Vec<u8>,
    outcome: Arc<Outcome>,
}

impl Store {
    /// Stores a request. Once this returns `Ok`, its spans are readable and survive power loss.
    /// Any error is worth retrying.
    pub fn append(&self, batch: Batch) -> Result<()> {
        if batch.spans() == 0 {
            return Ok(());
        }
        self.wait_for_room()?;
        let payload = log::payload(&batch.envelope, &batch.request).at(&self.folder)?;
        let outcome = Arc::new(Outcome::new());
        self.pending.lock().push(Pending {
            packed: batch.packed,
            payload,
            outcome: outcome.clone(),
        });

        // Whoever gets the writer first commits everything that queued up behind the last sync.
        let mut writer = self.writer.lock();
        let outcome = outcome.get().cloned().unwrap_or_else(|| {
            let group = std::mem::take(&mut *self.pending.lock());
            let result = self.commit(&mut writer, &group).map_err(Arc::new);
            for pending in &group {
                pending.outcome.get_or_init(|| result.clone());
            }
            result
        });
        outcome.map_err(Error::Shared)
    }

    /// Whether the newest records fill a segment, so that it is time to [`flush`](Self::flush).
    pub fn is_full(&self) -> bool {
        self.fullness() >= 1.0
    }

    /// How much of a segment they fill.
    pub fn fullness(&self) -> f64 {
        self.state.lock().live.bytes as f64 / self.options.segment_bytes as f64
    }

    /// Bounds memory when the owner's flushing falls behind, by making the senders do it.
    fn wait_for_room(&self) -> Result<()> {
        let is_overfull = || self.fullness() >= 2.0;
        if is_overfull() {
            let mut manifest = self.manifest.lock();
            if is_overfull() {
                self.flush_into(&mut manifest)?;
            }
        }
        Ok(())
    }

    fn commit(&self, writer: &mut Writer, group: &[Pending]) -> Result<()> {
        let (free_bytes, _) = self.disk_space()?;
        if free_bytes < self.options.reserve_bytes {
            return Err(Error::DiskFull { free_mib: free_bytes >> 20 });
        }
        let mut next_seq = self.state.lock().live.end();
        let records = Vec::from_iter(group.iter().map(|pending| {
            let first_seq = next_seq;
            next_seq += pending.packed.rows.num_rows() as u64;
            (first_seq, &pending.payload[..])
        }));
        writer.log.append(&records)?;
        for (pending, (first_seq, _)) in group.iter().zip(records) {
            let chunk = writer.interner.admit(&pending.packed, first_seq);
            self.state.lock().live.push(chunk);
        }
        Ok(())
    }
}
