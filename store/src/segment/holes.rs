//! In a file, a body has a hole where it would repeat one of its row's typed columns. Random ids
//! do not compress, so this saves a third of a segment that has no text.
//!
//! Holes exist only on disk. They are filled as a file is read, from that file's own columns, so
//! they do not depend on how spans are read today.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array, RecordBatch, StringArray, StringBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::error::ArrowError;

use crate::json;
use crate::pieces::{HOLE, MIN_PIECE_BYTES};
use crate::rows::BODY;

/// The columns that fill the holes `\x02` to `\x07`, in that order. Every format has these.
pub(super) const COLUMNS: [&str; 6] = [
    "session_id",
    "tool_call_id",
    "input_tokens",
    "output_tokens",
    "cache_read_tokens",
    "turn_key",
];
const FIRST_HOLE: u8 = 2;
const HOLES: Range<u8> = FIRST_HOLE..FIRST_HOLE + COLUMNS.len() as u8;
/// Those for the counts of tokens.
const NUMBER_HOLES: Range<u8> = 4..7;

/// Whether some of a body has a hole for a column.
pub(crate) fn are_in(text: &str) -> bool {
    text.bytes().fold(false, |any, byte| any | HOLES.contains(&byte))
}

/// What lets a body be parsed with its holes unfilled, those for pieces too. An id such as `1}` may
/// have been cut out of the JSON's own punctuation, where a letter then makes the parsing fail.
pub(crate) fn stand_in(byte: u8) -> u8 {
    match byte {
        _ if byte == HOLE as u8 || NUMBER_HOLES.contains(&byte) => b'1',
        _ if HOLES.contains(&byte) => b'x',
        _ => byte,
    }
}

/// A batch as it is written.
pub(super) fn punched(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let (fillers, body_column) = (fillers(batch)?, batch.schema().index_of(BODY)?);
    let whole = batch.column(body_column).as_string::<i32>();
    let mut bodies = StringBuilder::with_capacity(whole.len(), whole.value_data().len());
    let (mut body, mut value) = (String::new(), String::new());
    for (row, text) in whole.iter().enumerate() {
        text.unwrap_or_default().clone_into(&mut body);
        for (hole, column) in (FIRST_HOLE..).zip(&fillers) {
            value.clear();
            column.write(row, &mut value);
            // A single digit is no longer than its hole, and a long value is a piece already.
            let start = (2..MIN_PIECE_BYTES).contains(&value.len()).then(|| find(&body, &value));
            if let Some(start) = start.flatten() {
                body.replace_range(
                    start..start + value.len(),
                    char::from(hole).encode_utf8(&mut [0]),
                );
            }
        }
        bodies.append_value(&body);
    }
    let mut columns = batch.columns().to_vec();
    columns[body_column] = Arc::new(bodies.finish());
    RecordBatch::try_new(batch.schema(), columns)
}

/// Each value is sought once, in a short text, so to prepare a search would cost more than it saves.
fn find(body: &str, value: &str) -> Option<usize> {
    let (body, value) = (body.as_bytes(), value.as_bytes());
    let (first, last) = (*value.first()?, value.last());
    let ends_alike = |at: &usize| body.get(at + value.len() - 1) == last;
    memchr::memchr_iter(first, body).filter(ends_alike).find(|at| body[*at..].starts_with(value))
}

/// The whole bodies of a batch that was read with the [`COLUMNS`].
pub(super) fn filled_bodies(batch: &RecordBatch) -> Result<ArrayRef, ArrowError> {
    let fillers = fillers(batch)?;
    let stored = batch.column(batch.schema().index_of(BODY)?).as_string::<i32>();
    let (text, ends) = (str::from_utf8(stored.value_data())?, stored.value_offsets());
    let (mut bodies, mut lengths) = (String::with_capacity(2 * text.len()), Vec::new());
    // One search of all the bodies is much quicker than one of each.
    let (mut holes, mut done) = (hole_positions(text.as_bytes()).peekable(), 0);
    for (row, end) in ends[1..].iter().map(|end| *end as usize).enumerate() {
        let start = bodies.len();
        while let Some(position) = holes.next_if(|position| *position < end) {
            bodies.push_str(&text[done..position]);
            fillers[usize::from(text.as_bytes()[position] - FIRST_HOLE)].write(row, &mut bodies);
            done = position + 1;
        }
        bodies.push_str(&text[done..end]);
        lengths.push(bodies.len() - start);
        done = end;
    }
    let ends = OffsetBuffer::from_lengths(lengths);
    Ok(Arc::new(StringArray::try_new(ends, bodies.into_bytes().into(), None)?))
}

/// In two searches, since `memchr` looks for three bytes at most.
fn hole_positions(body: &[u8]) -> impl Iterator<Item = usize> {
    let three_from = |first| memchr::memchr3_iter(first, first + 1, first + 2, body);
    itertools::merge(three_from(FIRST_HOLE), three_from(FIRST_HOLE + 3))
}

/// One of the [`COLUMNS`].
enum Filler<'b> {
    Texts(&'b StringArray),
    Numbers(&'b Int64Array),
}

impl Filler<'_> {
    /// As JSON has it, without quotes. A null writes nothing.
    fn write(&self, row: usize, json: &mut String) {
        match self {
            Self::Texts(texts) if texts.is_valid(row) => json::escape(texts.value(row), json),
            Self::Numbers(numbers) if numbers.is_valid(row) => {
                json::integer(numbers.value(row), json)
            }
            _ => {}
        }
    }
}

fn fillers(batch: &RecordBatch) -> Result<Vec<Filler<'_>>, ArrowError> {
    let filler = |name: &&str| {
        let column = batch.column(batch.schema_ref().index_of(name)?);
        Ok(column
            .as_string_opt()
            .map_or_else(|| Filler::Numbers(column.as_primitive()), Filler::Texts))
    };
    COLUMNS.iter().map(filler).collect()
}
