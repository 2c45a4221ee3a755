//! The records that are not yet in a segment, with each distinct piece kept once.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, ListArray, RecordBatch, StringArray, StringBuilder, UInt32Array,
    UInt64Array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{concat, concat_batches};
use foldhash::HashMap;

use crate::pack::Packed;
use crate::pieces::{self, Form, Reference};
use crate::rows::{self, Bodies, SCHEMA};
use crate::{Result, Seq, json};

/// This many chunks in a row of fewer records are joined, since each has a fixed cost.
const SMALL: usize = 64;

/// Records, and the pieces that they were the first to refer to.
pub(crate) struct Chunk {
    pub rows: RecordBatch,
    pub first_piece: u32,
    pub pieces: StringArray,
}

impl Chunk {
    fn bytes(&self) -> usize {
        let held = |column: &dyn Array| column.to_data().get_slice_memory_size().unwrap_or(0);
        self.rows.columns().iter().map(|column| held(column)).sum::<usize>() + held(&self.pieces)
    }

    fn join(chunks: &[Arc<Self>]) -> Result<Self> {
        let pieces = Vec::from_iter(chunks.iter().map(|chunk| &chunk.pieces as &dyn Array));
        Ok(Self {
            rows: concat_batches(&SCHEMA, chunks.iter().map(|chunk| &chunk.rows))?,
            first_piece: chunks[0].first_piece,
            pieces: concat(&pieces)?.as_string().clone(),
        })
    }
}

/// Cloning one shares its chunks.
#[derive(Clone)]
pub(crate) struct Memtable {
    pub start: Seq,
    pub chunks: Vec<Arc<Chunk>>,
    pub bytes: usize,
    /// The size of the requests that it was made from, which replaying the log would have to read.
    pub request_bytes: usize,
}

impl Memtable {
    pub fn starting_at(start: Seq) -> Self {
        Self { start, chunks: Vec::new(), bytes: 0, request_bytes: 0 }
    }

    /// The `seq` after that of the last record.
    pub fn end(&self) -> Seq {
        let last = self.chunks.last().and_then(|chunk| rows::seqs(&chunk.rows).last());
        last.map_or(self.start, |seq| seq + 1)
    }

    pub fn push(&mut self, chunk: Chunk) {
        if chunk.rows.num_rows() == 0 {
            return;
        }
        self.bytes += chunk.bytes();
        self.chunks.push(Arc::new(chunk));
        let Some(tail) = self.chunks.len().checked_sub(SMALL) else { return };
        if self.chunks[tail..].iter().all(|chunk| chunk.rows.num_rows() < SMALL)
            && let Ok(joined) = Chunk::join(&self.chunks[tail..])
        {
            self.chunks.splice(tail.., [Arc::new(joined)]);
        }
    }

    pub fn piece(&self, number: u32) -> &str {
        let chunk = &self.chunks[self.chunks.partition_point(|c| c.first_piece <= number) - 1];
        chunk.pieces.value((number - chunk.first_piece) as usize)
    }
}

/// Numbers the distinct pieces of one memtable.
#[derive(Default)]
pub(crate) struct Interner {
    numbers: HashMap<u128, u32>,
    count: u32,
}

impl Interner {
    /// Gives the records of a request their place in the store.
    pub fn admit(&mut self, packed: &Packed, first_seq: Seq) -> Chunk {
        let seqs = UInt64Array::from_iter_values((first_seq..).take(packed.rows.num_rows()));
        self.admit_as(packed, Arc::new(seqs))
    }

    /// The same, for records that already have their numbers.
    pub fn admit_as(&mut self, packed: &Packed, seqs: ArrayRef) -> Chunk {
        let mut known = vec![None; packed.pieces.len()];
        self.chunk(&packed.rows, seqs, |interner, new, position| {
            let piece = &packed.pieces[position as usize];
            *known[position as usize]
                .get_or_insert_with(|| interner.intern(piece.form, piece.hash, &piece.bytes, new))
        })
    }

    /// Takes in records from a segment, whose pieces are `content`.
    pub fn adopt(&mut self, rows: &RecordBatch, content: &StringArray) -> Chunk {
        let mut known = HashMap::default();
        self.chunk(rows, rows.column(0).clone(), |interner, new, old| {
            *known.entry(old).or_insert_with(|| {
                let (form, number) = (Reference(old).form(), Reference(old).number());
                let text = content.value(number as usize).as_bytes();
                interner.intern(form, pieces::hash(form, text), text, new)
            })
        })
    }

    fn chunk(
        &mut self,
        rows: &RecordBatch,
        seqs: ArrayRef,
        mut translate: impl FnMut(&mut Self, &mut StringBuilder, u32) -> Reference,
    ) -> Chunk {
        let first_piece = self.count;
        let mut new = StringBuilder::with_capacity(0, 0);
        // The batch may be a slice, which shares its list of references with other rows.
        let bodies = Bodies::of(rows);
        let lists = (0..rows.num_rows()).map(|row| bodies.references(row));
        let offsets = OffsetBuffer::from_lengths(lists.clone().map(<[u32]>::len));
        let references = lists.flatten().map(|old| translate(self, &mut new, *old).0);
        let references = Arc::new(UInt32Array::from(Vec::from_iter(references)));
        let (field, ..) = bodies.pieces.clone().into_parts();

        let mut columns = rows.columns().to_vec();
        columns[0] = seqs;
        columns.pop();
        columns.push(Arc::new(ListArray::new(field, offsets, references, None)));
        let mut pieces = new.finish();
        pieces.shrink_to_fit();
        Chunk { rows: rows::batch(columns), first_piece, pieces }
    }

    fn intern(
        &mut self,
        form: Form,
        hash: u128,
        bytes: &[u8],
        new: &mut StringBuilder,
    ) -> Reference {
        if let Some(&number) = self.numbers.get(&hash) {
            return Reference::new(number, form);
        }
        let text = simdutf8::basic::from_utf8(bytes).expect("pieces are cut from text");
        let number = if form == Form::Text {
            let stored = json::escaped(text);
            let hash = pieces::hash(Form::Json, stored.as_bytes());
            self.intern(Form::Json, hash, stored.as_bytes(), new).number()
        } else {
            new.append_value(text);
            self.count += 1;
            self.count - 1
        };
        self.numbers.insert(hash, number);
        Reference::new(number, form)
    }
}
