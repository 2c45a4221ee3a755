//! The write-ahead log: requests as they arrived, compressed.
//!
//! A file is named after the `seq` of its first record, and ends where the next file begins. It is
//! a run of frames, each `MAGIC | length u32 | crc32 u32 | first seq u64 | envelope | request`,
//! with the request packed by [`repeats`]. The magic finds the next frame after a damaged one.

mod repeats;

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use memchr::memmem;
use swarm_model::Source;

use self::repeats::Unpacker;
pub(crate) use self::repeats::{PackedRequest, Repeats};
use crate::error::At;
use crate::{Batch, Envelope, Result, Seq, files};

const MAGIC: &[u8; 4] = b"\xf5SW1";
const HEADER_BYTES: usize = 12;
pub(crate) const FOLDER: &str = "log";
const EXTENSION: &str = "log";

/// One request.
pub(crate) struct Frame {
    pub first_seq: Seq,
    pub envelope: Envelope,
    pub request: Bytes,
}

/// A request to append. It is packed beforehand, since that is too slow to do under a lock.
pub(crate) struct PendingFrame<'a> {
    pub first_seq: Seq,
    pub batch: &'a Batch,
    pub packed: &'a PackedRequest,
}

pub(crate) struct Log {
    folder: PathBuf,
    /// The file being written, and how much of it is known to be on disk.
    current: Option<(File, u64)>,
    /// What packs the requests for it.
    pub repeats: Arc<Repeats>,
}

/// What state a file was in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Whole,
    /// It ends in a write that was cut short, after this many bytes.
    Torn(u64),
    Damaged,
}

impl Log {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, current: None, repeats: Arc::default() }
    }

    /// Each file with the `seq` of its first record, in order.
    pub fn files(&self) -> Result<Vec<(Seq, PathBuf)>> {
        files::numbered(&self.folder, EXTENSION).at(&self.folder)
    }

    /// Once this returns `Ok`, the requests survive power loss.
    pub fn append(&mut self, entries: &[PendingFrame<'_>]) -> Result<()> {
        let Some(first) = entries.first() else { return Ok(()) };
        // Taken, so that after a failure, when the file's state is unknown, a new one is begun.
        let (mut file, length) = match self.current.take() {
            Some(current) => current,
            None => (self.create(first.first_seq).at(&self.folder)?, 0),
        };
        let (mut frames, mut fitting) = (Vec::new(), Vec::new());
        for &PendingFrame { first_seq, batch, packed } in entries {
            if self.repeats.fits_file(packed) {
                let start = length + frames.len() as u64;
                put_frame(first_seq, batch.envelope(), packed, &mut frames);
                fitting.push((packed, start..length + frames.len() as u64));
            } else {
                let again = self.repeats.pack(batch.request(), batch.runs()).at(&self.folder)?;
                put_frame(first_seq, batch.envelope(), &again, &mut frames);
            }
        }
        if let Err(error) = file.write_all(&frames).and_then(|()| file.sync_data()) {
            // Only to free the space: recovery copes if this fails too.
            let _ = file.set_len(length);
            return Err(error).at(&self.folder);
        }
        fitting.into_iter().for_each(|(packed, bytes)| self.repeats.note_written(packed, bytes));
        self.current = Some((file, length + frames.len() as u64));
        Ok(())
    }

    /// Makes the next record begin a new file.
    pub fn roll(&mut self) {
        self.current = None;
    }

    /// Deletes the files that begin within `seqs`.
    pub fn remove(&self, seqs: impl RangeBounds<Seq>) -> Result<()> {
        let mut doomed =
            self.files()?.into_iter().filter(|(first_seq, _)| seqs.contains(first_seq));
        doomed.try_for_each(|(_, path)| fs::remove_file(&path).at(&path))
    }

    fn create(&self, first_seq: Seq) -> io::Result<File> {
        self.repeats.begin_file();
        let path = self.folder.join(format!("{first_seq:012}.{EXTENSION}"));
        let file = files::private().create(true).write(true).truncate(true).open(&path)?;
        files::sync_name(&path)?;
        Ok(file)
    }
}

fn put_frame(first_seq: Seq, envelope: &Envelope, packed: &PackedRequest, frames: &mut Vec<u8>) {
    let mut head = [first_seq.to_le_bytes(), envelope.received.to_le_bytes()].concat();
    for text in [envelope.source.name(), envelope.sender.as_deref().unwrap_or_default()] {
        head.put_u32_le(text.len() as u32);
        head.put_slice(text.as_bytes());
    }
    let mut checksum = crc32fast::Hasher::new();
    [&head, &packed.bytes].iter().for_each(|part| checksum.update(part));
    frames.put_slice(MAGIC);
    frames.put_u32_le((head.len() + packed.bytes.len()) as u32);
    frames.put_u32_le(checksum.finalize());
    frames.put_slice(&head);
    frames.put_slice(&packed.bytes);
}

/// Gives each intact frame of a file to `replay`. It holds one at a time in memory, and each distinct
/// long text.
pub(crate) fn read(path: &Path, mut replay: impl FnMut(Frame) -> Result<()>) -> Result<Condition> {
    let mut file = BufReader::new(File::open(path).at(path)?);
    let mut take = |bytes: &mut Vec<u8>, count: usize| {
        file.by_ref().take(count as u64).read_to_end(bytes).at(path)
    };
    let (mut bytes, mut intact_bytes, mut unpacker) = (Vec::new(), 0, Unpacker::default());
    while take(&mut bytes, HEADER_BYTES)? > 0 {
        let length = frame_length(&bytes).unwrap_or(HEADER_BYTES);
        take(&mut bytes, length - HEADER_BYTES)?;
        let Some(frame) = first_frame(&bytes, &mut unpacker) else {
            take(&mut bytes, usize::MAX)?;
            if is_torn_tail(&bytes) {
                return Ok(Condition::Torn(intact_bytes));
            }
            let starts = memmem::find_iter(&bytes, MAGIC);
            let mut frames = starts.filter_map(|start| first_frame(&bytes[start..], &mut unpacker));
            frames.try_for_each(replay)?;
            return Ok(Condition::Damaged);
        };
        replay(frame)?;
        intact_bytes += length as u64;
        bytes.clear();
    }
    Ok(Condition::Whole)
}

/// Whether what follows the last intact frame is the start of one more, or zeros.
fn is_torn_tail(tail: &[u8]) -> bool {
    let is_cut_short = MAGIC.starts_with(&tail[..tail.len().min(MAGIC.len())])
        && frame_length(tail).is_none_or(|length| length > tail.len())
        && memmem::find(&tail[1..], MAGIC).is_none();
    is_cut_short || tail.iter().all(|byte| *byte == 0)
}

fn frame_length(bytes: &[u8]) -> Option<usize> {
    Some(HEADER_BYTES + bytes.strip_prefix(MAGIC)?.try_get_u32_le().ok()? as usize)
}

fn first_frame(bytes: &[u8], unpacker: &mut Unpacker) -> Option<Frame> {
    let mut rest = bytes.get(HEADER_BYTES - 4..frame_length(bytes)?)?;
    if rest.try_get_u32_le().ok()? != crc32fast::hash(rest) {
        return None;
    }
    let first_seq = rest.try_get_u64_le().ok()?;
    let received = rest.try_get_i64_le().ok()?;
    let mut text = || {
        let length = rest.try_get_u32_le().ok()? as usize;
        str::from_utf8(rest.split_off(..length)?).ok()
    };
    let source = Source::from_name(text()?)?;
    let sender = Some(text()?.to_owned()).filter(|name| !name.is_empty());
    let request = unpacker.unpack(rest)?.into();
    Some(Frame { first_seq, envelope: Envelope { sender, source, received }, request })
}

pub(crate) fn cut(path: &Path, length: u64) -> io::Result<()> {
    File::options().write(true).open(path)?.set_len(length)
}
