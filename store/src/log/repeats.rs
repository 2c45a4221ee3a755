//! Packs a request for the log, without the long texts that its file already holds. An agent sends
//! its tools and its whole conversation with every call, and to compress and write them each time
//! would be a third of the work of ingest.
//!
//! A packed request is a zstd frame, with an *outline* before it if the request has any long
//! [`Run`]. That is [`OUTLINE_TAG`] and varints: the count of runs, and for each one the bytes since
//! the last, its number in the file, and its length, or 0 if it is left out.

use std::cell::RefCell;
use std::io;
use std::ops::Range;

use foldhash::HashMap;
use parking_lot::Mutex;
use prost::encoding::{decode_varint, encode_varint};
use zstd::bulk::Compressor;

use crate::Run;

/// The log is soon deleted, so speed counts for more than size.
const LEVEL: i32 = -4;
/// No zstd frame starts with this.
const OUTLINE_TAG: u8 = 0;
/// A shorter run is not worth the memory that it takes to remember.
const MIN_RUN_BYTES: usize = 256;
/// A run is left out once two requests hold it that are this far apart in the file. So a bad block
/// of the disk loses only the requests that it touches.
const BYTES_BETWEEN_COPIES: u64 = 8 << 10;

thread_local! {
    static ZSTD: RefCell<Compressor<'static>> = RefCell::default();
}

/// The runs in the log file that is being written. Requests are packed before the log's lock is
/// taken, so this has a lock of its own.
#[derive(Default)]
pub(crate) struct Repeats(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// Counts the files that were begun.
    file: u64,
    /// Counts the requests that were packed.
    requests: u64,
    numbers: HashMap<u128, usize>,
    /// By the number of a run.
    sightings: Vec<Sightings>,
}

#[derive(Default)]
struct Sightings {
    /// Where the first request that holds it ends in the file.
    first_copy_end: Option<u64>,
    has_spare_copy: bool,
    last_request: u64,
}

pub(crate) struct PackedRequest {
    pub(super) bytes: Vec<u8>,
    /// The only file in which it can be unpacked.
    file: u64,
    /// The numbers of the runs that it holds.
    held: Vec<usize>,
}

impl Repeats {
    pub fn pack(&self, request: &[u8], runs: &[Run]) -> io::Result<PackedRequest> {
        let runs = Vec::from_iter(runs.iter().filter(|run| run.bytes.len() >= MIN_RUN_BYTES));
        let (file, numbered) = self.number(&runs);
        let mut packed = PackedRequest { bytes: Vec::new(), file, held: Vec::new() };
        if runs.is_empty() {
            return Ok(PackedRequest { bytes: compressed(request)?, ..packed });
        }
        packed.bytes.push(OUTLINE_TAG);
        encode_varint(runs.len() as u64, &mut packed.bytes);
        let (mut kept, mut done) = (Vec::new(), 0);
        for (Run { bytes: run, .. }, (number, is_needed)) in runs.into_iter().zip(numbered) {
            let length = if is_needed { run.len() } else { 0 };
            for field in [run.start - done, number, length] {
                encode_varint(field as u64, &mut packed.bytes);
            }
            kept.push(&request[done..run.start + length]);
            packed.held.extend(is_needed.then_some(number));
            done = run.end;
        }
        kept.push(&request[done..]);
        packed.bytes.extend(compressed(&kept.concat())?);
        Ok(packed)
    }

    /// The current file, and each run's number in it, with whether its bytes must be written.
    fn number(&self, runs: &[&Run]) -> (u64, Vec<(usize, bool)>) {
        let Known { file, requests, numbers, sightings } = &mut *self.0.lock();
        *requests += 1;
        let numbered = runs.iter().map(|run| {
            let number = *numbers.entry(run.hash).or_insert_with(|| {
                sightings.push(Sightings::default());
                sightings.len() - 1
            });
            let seen = &mut sightings[number];
            let is_first_here = std::mem::replace(&mut seen.last_request, *requests) != *requests;
            (number, is_first_here && !seen.has_spare_copy)
        });
        (*file, numbered.collect())
    }

    pub(super) fn begin_file(&self) {
        let known = &mut *self.0.lock();
        *known = Known { file: known.file + 1, ..Known::default() };
    }

    /// False if a file was begun since it was packed.
    pub(super) fn fits_file(&self, packed: &PackedRequest) -> bool {
        packed.file == self.0.lock().file
    }

    /// Call it once the request is synced, with the bytes of the file that it takes.
    pub(super) fn note_written(&self, packed: &PackedRequest, bytes: Range<u64>) {
        let known = &mut *self.0.lock();
        for number in &packed.held {
            let seen = &mut known.sightings[*number];
            let first_copy_end = *seen.first_copy_end.get_or_insert(bytes.end);
            seen.has_spare_copy |= bytes.start >= first_copy_end + BYTES_BETWEEN_COPIES;
        }
    }
}

fn compressed(bytes: &[u8]) -> io::Result<Vec<u8>> {
    ZSTD.with_borrow_mut(|zstd| {
        zstd.set_compression_level(LEVEL)?;
        zstd.compress(bytes)
    })
}

/// Unpacks the requests of one file, in order.
#[derive(Default)]
pub(super) struct Unpacker {
    runs: HashMap<usize, Vec<u8>>,
}

impl Unpacker {
    /// Nothing, if the bytes are damaged, or every request that held one of its runs was.
    pub fn unpack(&mut self, packed: &[u8]) -> Option<Vec<u8>> {
        let Some(mut rest) = packed.strip_prefix(&[OUTLINE_TAG]) else {
            return zstd::decode_all(packed).ok();
        };
        let mut field = || usize::try_from(decode_varint(&mut rest).ok()?).ok();
        let outline = (0..field()?).map(|_| Some([field()?, field()?, field()?]));
        let outline = outline.collect::<Option<Vec<_>>>()?;
        let kept = zstd::decode_all(rest).ok()?;

        // Its runs are kept first, since later requests may need them even if this one is lost.
        let (mut kept, mut parts) = (&kept[..], Vec::new());
        for [gap, number, length] in outline {
            parts.push((kept.split_off(..gap)?, number));
            if length > 0 {
                self.runs.insert(number, kept.split_off(..length)?.to_vec());
            }
        }
        let mut request = Vec::new();
        for (gap, number) in parts {
            request.extend_from_slice(gap);
            request.extend_from_slice(self.runs.get(&number)?);
        }
        request.extend_from_slice(kept);
        Some(request)
    }
}
