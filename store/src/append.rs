//! Takes requests in. Appends that arrive together share one sync.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use swarm_model::wire;

use crate::error::At;
use crate::log::{Log, PackedRequest, PendingFrame};
use crate::memtable::Interner;
use crate::pack::{self, Packed};
use crate::rows::Rows;
use crate::{Envelope, Error, PackError, Rejected, Result, Run, Seq, Store};

/// The log holds requests of at most this many times a segment's size. Text that they repeat takes
/// no room in a segment, yet recovery has to read it all.
const LOG_SEGMENTS: usize = 16;

/// One OTLP request, checked and ready to append.
pub struct Batch {
    request: Bytes,
    envelope: Envelope,
    packed: Packed,
}

impl Batch {
    /// A span that cannot be read is rejected alone, and cut out of the request.
    pub fn new(request: Bytes, envelope: Envelope) -> std::result::Result<Self, PackError> {
        match pack::pack(&request, &envelope) {
            Err(PackError::Wire(cause)) if cause.spoils_only_its_span() => {
                let (readable, spoiled) = wire::without_spoiled_spans(&request)?;
                let request = Bytes::from(readable);
                let mut packed = pack::pack(&request, &envelope)?;
                packed.rejected.count += spoiled;
                packed.rejected.first_cause = Some(cause.to_string());
                Ok(Self { request, envelope, packed })
            }
            packed => Ok(Self { packed: packed?, request, envelope }),
        }
    }

    /// A request that was once acknowledged.
    pub(crate) fn stored(request: Bytes, envelope: Envelope) -> Option<Self> {
        Some(Self { packed: pack::pack_stored(&request, &envelope).ok()?, request, envelope })
    }

    pub fn request(&self) -> &Bytes {
        &self.request
    }

    pub fn envelope(&self) -> &Envelope {
        &self.envelope
    }

    /// How many spans will be stored.
    pub fn spans(&self) -> usize {
        self.packed.rows.num_rows()
    }

    /// How many of those are log records.
    pub fn log_records(&self) -> usize {
        self.packed.log_records
    }

    pub fn rows(&self) -> Rows {
        Rows::new(&self.packed.rows)
    }

    /// In order. None overlaps another.
    pub fn runs(&self) -> &[Run] {
        &self.packed.runs
    }

    /// The parts of the request, in order, that hold only short attributes which it has had before.
    /// None overlaps a run.
    pub fn repeated_attributes(&self) -> &[Range<usize>] {
        &self.packed.repeated_attributes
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
    batch: Batch,
    for_log: PackedRequest,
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
        let for_log = self.repeats.pack(&batch.request, batch.runs()).at(&self.folder)?;
        let outcome = Arc::new(Outcome::new());
        self.pending.lock().push(Pending { batch, for_log, outcome: outcome.clone() });

        // Whoever gets the writer first commits everything that queued up behind the last sync.
        let mut writer = self.writer.lock();
        let outcome = outcome.get().cloned().unwrap_or_else(|| {
            let group = std::mem::take(&mut *self.pending.lock());
            let result = self.append_group(&mut writer, &group).map_err(Arc::new);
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

    /// How much of a segment they fill, or of the log if that is more.
    pub fn fullness(&self) -> f64 {
        let live = &self.state.lock().live;
        live.bytes.max(live.request_bytes / LOG_SEGMENTS) as f64 / self.options.segment_bytes as f64
    }

    /// Bounds memory and the log when the disk falls behind, by making the senders flush.
    fn wait_for_room(&self) -> Result<()> {
        let is_overfull = || self.fullness() >= 2.0;
        if is_overfull() {
            let flushing = self.flushing.lock();
            if is_overfull() {
                self.flush_holding(&flushing)?;
            }
        }
        Ok(())
    }

    fn append_group(&self, writer: &mut Writer, group: &[Pending]) -> Result<()> {
        self.options.ensure_room(&self.folder)?;
        let mut next_seq = self.state.lock().live.end();
        let entries = Vec::from_iter(group.iter().map(|Pending { batch, for_log, .. }| {
            let first_seq = next_seq;
            next_seq += batch.spans() as u64;
            PendingFrame { first_seq, batch, packed: for_log }
        }));
        writer.log.append(&entries)?;
        self.high_water.note_seq(next_seq);
        for entry in entries {
            self.admit(writer, &entry.batch.packed, entry.first_seq);
        }
        Ok(())
    }

    /// Makes records that the log holds readable.
    pub(crate) fn admit(&self, writer: &mut Writer, packed: &Packed, first_seq: Seq) {
        let chunk = writer.interner.admit(packed, first_seq);
        let live = &mut self.state.lock().live;
        live.push(chunk);
        live.request_bytes += packed.request_bytes;
    }
}
