//! Reads the store as it was at one moment.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use itertools::Itertools;
use swarm_model::log::SentIds;
use swarm_model::time::Nanos;
use swarm_model::{Head, Span};

use crate::memtable::Memtable;
use crate::rows::{self, Rows, SCHEMA};
use crate::segment::Segment;
use crate::{PackedSpans, Result, Seq};

pub type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

#[derive(Clone)]
pub struct Snapshot {
    parts: Arc<[Part]>,
    end: Seq,
    epoch: u64,
}

/// A run of records that share their pieces.
#[derive(Clone)]
pub struct Part(pub(crate) Storage);

#[derive(Clone)]
pub(crate) enum Storage {
    Disk(Arc<Segment>),
    Memory(Memtable),
}

/// The heads of some records, in order. They borrow from the columns that were read.
#[derive(Default)]
pub struct Heads(Vec<(Rows, Vec<usize>)>);

impl Heads {
    pub fn iter(&self) -> impl Iterator<Item = (Seq, Head<&str>)> {
        self.0
            .iter()
            .flat_map(|(rows, chosen)| chosen.iter().map(|row| (rows.seq(*row), rows.head(*row))))
    }

    /// Heads are large, so this makes room for all of them at once.
    pub fn to_vec(&self) -> Vec<(Seq, Head<&str>)> {
        let mut heads = Vec::with_capacity(self.0.iter().map(|(_, chosen)| chosen.len()).sum());
        self.iter().for_each(|head| heads.push(head));
        heads
    }

    pub fn sent_ids(&self) -> impl Iterator<Item = SentIds> {
        self.0.iter().flat_map(|(rows, chosen)| chosen.iter().map(|row| rows.sent_ids(*row)))
    }
}

impl Snapshot {
    pub(crate) fn new(parts: Arc<[Part]>, end: Seq, epoch: u64) -> Self {
        Self { parts, end, epoch }
    }

    /// The `seq` that the store's own next record will have.
    pub fn end(&self) -> Seq {
        self.end
    }

    /// Differs between two snapshots if records were removed in between.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Oldest first.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// The parts that hold any of `seqs`, which are in order.
    pub fn parts_with<'a>(&'a self, seqs: &'a [Seq]) -> impl Iterator<Item = &'a Part> {
        self.parts.iter().filter(|part| !within(seqs, part.seqs()).is_empty())
    }

    /// The heads of those of `seqs`, which are in order, that are stored.
    pub fn heads(&self, seqs: &[Seq]) -> Result<Heads> {
        let columns = rows::head_columns();
        let mut heads = Heads::default();
        for part in self.parts() {
            let found = part.select(&columns, seqs)?;
            heads.0.extend(found.into_iter().map(|(batch, chosen)| (Rows::new(&batch), chosen)));
        }
        Ok(heads)
    }

    /// Those of `seqs`, which are in order, that are stored, each still as small as it is stored.
    pub fn packed(&self, seqs: &[Seq]) -> Result<PackedSpans> {
        let mut packed = PackedSpans::default();
        for part in self.parts() {
            packed.add(part, part.select(&rows::all_columns(), seqs)?)?;
        }
        Ok(packed)
    }

    /// Those of `seqs`, which are in order, that are stored, all unpacked at once. Copies are not merged.
    pub fn spans(&self, seqs: &[Seq]) -> Result<Vec<(Seq, Span)>> {
        let packed = self.packed(seqs)?;
        Ok(seqs.iter().filter_map(|seq| Some((*seq, packed.span(*seq)?))).collect())
    }
}

impl Part {
    pub fn seqs(&self) -> Range<Seq> {
        match &self.0 {
            Storage::Disk(segment) => segment.entry.seqs.clone(),
            Storage::Memory(memtable) => memtable.start..memtable.end(),
        }
    }

    pub fn records(&self) -> u64 {
        match &self.0 {
            Storage::Disk(segment) => segment.entry.rows,
            Storage::Memory(memtable) => {
                memtable.chunks.iter().map(|c| c.rows.num_rows() as u64).sum()
            }
        }
    }

    pub fn disk_bytes(&self) -> u64 {
        self.segment().map_or(0, |segment| segment.entry.disk_bytes)
    }

    pub(crate) fn segment(&self) -> Option<&Segment> {
        if let Storage::Disk(segment) = &self.0 { Some(segment) } else { None }
    }

    /// False only if no span here starts between these instants.
    pub fn may_start_within(&self, from: Nanos, to: Nanos) -> bool {
        match &self.0 {
            Storage::Disk(segment) => segment.entry.times.0 <= to && from <= segment.entry.times.1,
            Storage::Memory(_) => true,
        }
    }

    /// False only if no record here is a log record.
    pub fn may_have_logs(&self) -> bool {
        self.segment().is_none_or(|segment| segment.entry.has_logs)
    }

    /// False only if every record here has a value in this column.
    pub fn may_have_nulls(&self, column: &str) -> Result<bool> {
        self.segment().map_or(Ok(true), |segment| segment.may_have_nulls(column))
    }

    /// Reads columns, given in order by their place in [`SCHEMA`], of every record.
    pub fn scan(&self, columns: &[usize]) -> Result<Batches> {
        self.scan_as(&SCHEMA, columns)
    }

    /// The same, but [`DICTIONARY_COLUMNS`](rows::DICTIONARY_COLUMNS) may come as the dictionaries
    /// that they are stored as.
    pub fn scan_with_dictionaries(&self, columns: &[usize]) -> Result<Batches> {
        self.scan_as(&rows::SCHEMA_WITH_DICTIONARIES, columns)
    }

    fn scan_as(&self, schema: &SchemaRef, columns: &[usize]) -> Result<Batches> {
        Ok(match &self.0 {
            Storage::Disk(segment) => Box::new(segment.rows_as(schema, columns, None)?),
            Storage::Memory(memtable) => {
                let columns = columns.to_vec();
                let chunks = memtable.chunks.clone().into_iter();
                Box::new(chunks.map(move |chunk| Ok(chunk.rows.project(&columns)?)))
            }
        })
    }

    /// The records whose heads pass a test, in order.
    pub fn matching(&self, test: impl Fn(&Rows, usize) -> bool) -> Result<Vec<Seq>> {
        let mut found = Vec::new();
        for batch in self.scan(&rows::head_columns())? {
            let rows = Rows::new(&batch?);
            found
                .extend((0..rows.count()).filter(|row| test(&rows, *row)).map(|row| rows.seq(row)));
        }
        Ok(found)
    }

    /// Batches that hold the wanted records, each with the positions of those records in it.
    pub(crate) fn select(
        &self,
        columns: &[usize],
        seqs: &[Seq],
    ) -> Result<Vec<(RecordBatch, Vec<usize>)>> {
        let seqs = within(seqs, self.seqs());
        match &self.0 {
            _ if seqs.is_empty() => Ok(Vec::new()),
            Storage::Disk(segment) => {
                let batches = segment.rows(columns, Some(&segment.positions(seqs)?))?;
                let whole = |batch: RecordBatch| (Vec::from_iter(0..batch.num_rows()), batch);
                batches.map_ok(whole).map_ok(|(all, batch)| (batch, all)).try_collect()
            }
            Storage::Memory(memtable) => {
                let found = memtable.chunks.iter().filter_map(|chunk| {
                    let held = rows::seqs(&chunk.rows);
                    let wanted = within(seqs, *held.first()?..held.last()? + 1);
                    let chosen = Vec::from_iter(
                        wanted.iter().filter_map(|seq| held.binary_search(seq).ok()),
                    );
                    (!chosen.is_empty()).then(|| (chunk.rows.clone(), chosen))
                });
                Ok(found.collect())
            }
        }
    }
}

impl From<Arc<Segment>> for Part {
    fn from(segment: Arc<Segment>) -> Self {
        Self(Storage::Disk(segment))
    }
}

impl From<Memtable> for Part {
    fn from(memtable: Memtable) -> Self {
        Self(Storage::Memory(memtable))
    }
}

/// The part of `seqs`, which are in order, that lies in `range`.
pub(crate) fn within(seqs: &[Seq], range: Range<Seq>) -> &[Seq] {
    let place = |bound| seqs.partition_point(|seq| *seq < bound);
    &seqs[place(range.start)..place(range.end)]
}
