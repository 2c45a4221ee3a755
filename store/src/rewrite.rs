//! Makes one segment out of others: to merge them, to delete or redact records, or to read their
//! typed columns again.

use std::sync::Arc;

use arrow::array::{BooleanArray, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use itertools::Itertools;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use prost::Message;

use crate::manifest::Manifest;
use crate::memtable::{Interner, Memtable};
use crate::rows::{self, Rows};
use crate::segment::Segment;
use crate::{Result, Seq, Store, pack, record};

/// Alters the text of some spans, and neither adds a span nor drops one.
pub type Redact<'a> = &'a dyn Fn(&mut ExportTraceServiceRequest);

/// What a rewrite does to the records whose numbers are given, in order.
pub(crate) enum Edit<'a> {
    None,
    Remove(&'a [Seq]),
    Redact(&'a [Seq], Redact<'a>),
}

impl Store {
    /// Replaces neighbouring segments by one, and deletes their files. The caller holds
    /// `rewriting`. Appends and flushes go on meanwhile.
    pub(crate) fn rewrite(
        &self,
        old: &[Arc<Segment>],
        edit: &Edit<'_>,
        amend: impl FnOnce(&mut Manifest),
    ) -> Result<()> {
        let new = self.rewritten(old, edit)?;
        self.replace(old, new, amend)
    }

    /// Writes a segment with the records of others; or nothing, if the edit leaves none.
    fn rewritten(&self, old: &[Arc<Segment>], edit: &Edit<'_>) -> Result<Option<Arc<Segment>>> {
        let records = records_of(old, edit)?;
        let ([first, ..], [.., last], false) = (old, old, records.chunks.is_empty()) else {
            return Ok(None);
        };
        let seqs = first.entry.seqs.start..last.entry.seqs.end;
        let replaces = old.iter().map(|segment| segment.entry.id).collect();
        Segment::write(&self.folder, self.new_segment_id(), seqs, &records, replaces).map(Some)
    }
}

/// The records of neighbouring segments, edited, and with today's typed columns.
pub(crate) fn records_of(segments: &[Arc<Segment>], edit: &Edit<'_>) -> Result<Memtable> {
    let start = segments.first().map_or(0, |first| first.entry.seqs.start);
    let mut output =
        Output { interner: Interner::default(), records: Memtable::starting_at(start) };
    for segment in segments {
        let content = segment.pieces(None)?;
        for batch in segment.rows(&rows::all_columns(), None)? {
            let mut batch = batch?;
            if let Edit::Remove(doomed) = edit {
                let seqs = rows::seqs(&batch);
                batch = filtered(&batch, |row| doomed.binary_search(&seqs[row]).is_err())?;
            }
            let redaction = |seq: &Seq| match edit {
                Edit::Redact(seqs, redact) if seqs.binary_search(seq).is_ok() => Some(*redact),
                _ => None,
            };
            for run in runs(&batch, |row| redaction(&rows::seqs(&batch)[row]).is_some()) {
                let redact = redaction(&rows::seqs(&run)[0]);
                if redact.is_none() && !segment.entry.is_stale() {
                    output.copy(&run, &content);
                    continue;
                }
                for request in requests_in(&run) {
                    output.repack(&request, &content, redact);
                }
            }
        }
    }
    Ok(output.records)
}

pub(crate) fn filtered(batch: &RecordBatch, keep: impl Fn(usize) -> bool) -> Result<RecordBatch> {
    let is_kept = BooleanArray::from(Vec::from_iter((0..batch.num_rows()).map(keep)));
    Ok(filter_record_batch(batch, &is_kept)?)
}

/// Splits a batch into the runs of records that arrived in one request.
pub(crate) fn requests_in(batch: &RecordBatch) -> Vec<RecordBatch> {
    let rows = Rows::new(batch);
    runs(batch, |row| record::envelope(&rows, row))
}

/// Splits a batch wherever a row's key differs from that of the row before.
fn runs<K: PartialEq>(batch: &RecordBatch, key: impl Fn(usize) -> K) -> Vec<RecordBatch> {
    let lengths = (0..batch.num_rows()).map(key).dedup_with_count().map(|(length, _)| length);
    let slice = |start: &mut usize, length| {
        *start += length;
        Some(batch.slice(*start - length, length))
    };
    lengths.scan(0, slice).collect()
}

struct Output {
    interner: Interner,
    records: Memtable,
}

impl Output {
    fn copy(&mut self, records: &RecordBatch, content: &StringArray) {
        self.records.push(self.interner.adopt(records, content));
    }

    /// Puts the records of one request through the same code as when they arrived.
    fn repack(&mut self, records: &RecordBatch, content: &StringArray, redact: Option<Redact<'_>>) {
        let packed = record::request(records, content).ok().and_then(|mut request| {
            redact.inspect(|redact| redact(&mut request));
            let envelope = record::envelope(&Rows::new(records), 0);
            pack::pack_stored(&request.encode_to_vec().into(), &envelope).ok()
        });
        match packed.filter(|packed| packed.rows.num_rows() == records.num_rows()) {
            Some(packed) => {
                self.records.push(self.interner.admit_as(&packed, records.column(0).clone()));
            }
            None if records.num_rows() > 1 => {
                for row in 0..records.num_rows() {
                    self.repack(&records.slice(row, 1), content, redact);
                }
            }
            // A record that today's code would refuse keeps the columns that it has.
            None if redact.is_none() => self.copy(records, content),
            // Its text must go, and cannot go alone.
            None => {}
        }
    }
}
