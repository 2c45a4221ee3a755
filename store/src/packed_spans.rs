//! Records that were read and are not yet unpacked.

use arrow::array::{RecordBatch, StringArray};
use itertools::Itertools;
use swarm_model::{Body, Span};

use crate::memtable::Memtable;
use crate::pieces::{Form, Reference, SHARED_PIECES};
use crate::rows::{self, Bodies, Rows};
use crate::snapshot::Storage;
use crate::{Part, Result, Seq, body};

/// Some records, with each distinct piece of their text held once. So they take about the memory
/// that they took when stored, however often their prompts repeat one another.
#[derive(Default)]
pub struct PackedSpans {
    /// In the order of their records.
    groups: Vec<Group>,
    pieces: Vec<Pieces>,
}

struct Group {
    batch: RecordBatch,
    rows: Rows,
    /// The positions of the records that were asked for.
    chosen: Vec<usize>,
    /// The position of their pieces in [`PackedSpans::pieces`].
    pieces: usize,
}

enum Pieces {
    InMemory(Memtable),
    /// Those of a segment that have these numbers, which are in order.
    Read {
        numbers: Vec<usize>,
        texts: StringArray,
    },
}

impl PackedSpans {
    /// Unpacks one record, if it is among these.
    pub fn span(&self, seq: Seq) -> Option<Span> {
        self.unpack(seq, 0)
    }

    /// The same, with an empty resource and scope, which are the same for many and may be large.
    pub fn bare_span(&self, seq: Seq) -> Option<Span> {
        self.unpack(seq, SHARED_PIECES)
    }

    /// Takes batches of a part, each with the positions of the wanted records in it.
    pub(crate) fn add(&mut self, part: &Part, found: Vec<(RecordBatch, Vec<usize>)>) -> Result<()> {
        let pieces = self.pieces.len();
        self.pieces.push(match &part.0 {
            _ if found.is_empty() => return Ok(()),
            Storage::Memory(memtable) => Pieces::InMemory(memtable.clone()),
            Storage::Disk(segment) => {
                let numbers = pieces_in(&found);
                Pieces::Read { texts: segment.pieces(Some(&numbers))?, numbers }
            }
        });
        let group = |(batch, chosen)| Group { rows: Rows::new(&batch), batch, chosen, pieces };
        self.groups.extend(found.into_iter().map(group));
        Ok(())
    }

    /// Leaves out the first `skipped` pieces of the body.
    fn unpack(&self, seq: Seq, skipped: usize) -> Option<Span> {
        let after = self.groups.partition_point(|group| rows::seqs(&group.batch)[0] <= seq);
        let group = &self.groups[after.checked_sub(1)?];
        let found = group.chosen.binary_search_by_key(&seq, |row| group.rows.seq(*row)).ok()?;
        let (row, bodies) = (group.chosen[found], Bodies::of(&group.batch));

        let references = bodies.references(row)[skipped..].iter().map(|stored| Reference(*stored));
        let pieces = references.map(|it| (it.form(), self.pieces[group.pieces].text(it.number())));
        let pieces = std::iter::repeat_n((Form::Json, "{}"), skipped).chain(pieces);
        // One record must never make the whole store unreadable.
        let body = body::read(bodies.json.value(row), pieces).unwrap_or_else(|cause| Body {
            status_message: format!("swarm cannot read this span's body: {cause}"),
            ..Body::default()
        });
        Some(Span { head: group.rows.head(row).owned(), body })
    }
}

impl Pieces {
    fn text(&self, number: u32) -> &str {
        match self {
            Self::InMemory(memtable) => memtable.piece(number),
            Self::Read { numbers, texts } => {
                texts.value(numbers.partition_point(|read| *read < number as usize))
            }
        }
    }
}

/// The numbers, in order, of the pieces that the chosen records refer to.
fn pieces_in(found: &[(RecordBatch, Vec<usize>)]) -> Vec<usize> {
    let references = found.iter().flat_map(|(batch, chosen)| {
        let bodies = Bodies::of(batch);
        chosen.iter().flat_map(move |row| bodies.references(*row))
    });
    let numbers = references.map(|stored| Reference(*stored).number() as usize);
    numbers.sorted_unstable().dedup().collect()
}
