//! The write-ahead log: requests as they arrived, compressed.
//!
//! A file is named after the `seq` of its first record, and ends where the next file begins. It is
//! a run of frames, each `MAGIC | length u32 | crc32 u32 | first seq u64 | payload`. The magic
//! carries the format version, and finds the next frame after a damaged one.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut, Bytes};
use memchr::memmem;
use swarm_model::Source;

use crate::error::At;
use crate::{Envelope, Result, Seq, files};

const MAGIC: &[u8; 4] = b"\xf5SW1";
const HEADER_BYTES: usize = 12;
/// The log is soon deleted, so speed counts for more than size.
const LEVEL: i32 = -4;
pub(crate) const FOLDER: &str = "log";
const EXTENSION: &str = "log";

/// One request.
pub(crate) struct Frame {
    pub first_seq: Seq,
    pub envelope: Envelope,
    pub request: Bytes,
}

/// Encodes a request for the log, which is slow enough to do before taking a lock.
pub(crate) fn payload(envelope: &Envelope, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut payload = envelope.received.to_le_bytes().to_vec();
    for text in [envelope.source.name(), envelope.sender.as_deref().unwrap_or_default()] {
        payload.put_u32_le(text.len() as u32);
        payload.put_slice(text.as_bytes());
    }
    payload.extend(zstd::bulk::compress(request, LEVEL)?);
    Ok(payload)
}

pub(crate) struct Log {
    folder: PathBuf,
    /// The file being written, and how much of it is known to be on disk.
    current: Option<(File, u64)>,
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
        Self { folder, current: None }
    }

    /// Each file with the `seq` of its first record, in order.
    pub fn files(&self) -> Result<Vec<(Seq, PathBuf)>> {
        files::numbered(&self.folder, EXTENSION).at(&self.folder)
    }

    /// Appends payloads, each with its first `seq`. Once this returns `Ok`, they survive power loss.
    pub fn append(&mut self, records: &[(Seq, &[u8])]) -> Result<()> {
        let Some(&(first_seq, _)) = records.first() else { return Ok(()) };
        // Taken, so that after a failure, when the file's state is unknown, a new one is begun.
        let (mut file, length) = match self.current.take() {
            Some(current) => current,
            None => (self.create(first_seq).at(&self.folder)?, 0),
        };
        let mut frames = Vec::new();
        for (first_seq, payload) in records {
            let first_seq = first_seq.to_le_bytes();
            let mut checksum = crc32fast::Hasher::new();
            [&first_seq[..], payload].iter().for_each(|part| checksum.update(part));
            frames.put_slice(MAGIC);
            frames.put_u32_le((first_seq.len() + payload.len()) as u32);
            frames.put_u32_le(checksum.finalize());
            frames.put_slice(&first_seq);
            frames.put_slice(payload);
        }
        if let Err(error) = file.write_all(&frames).and_then(|()| file.sync_data()) {
            // Only to free the space: recovery copes if this fails too.
            let _ = file.set_len(length);
            return Err(error).at(&self.folder);
        }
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
        let path = self.folder.join(format!("{first_seq:012}.{EXTENSION}"));
        let file = files::private().create(true).write(true).truncate(true).open(&path)?;
        files::sync_name(&path)?;
        Ok(file)
    }
}

/// Gives each intact frame of a file to `replay`, holding one at a time in memory.
pub(crate) fn read(path: &Path, mut replay: impl FnMut(Frame) -> Result<()>) -> Result<Condition> {
    let mut file = BufReader::new(File::open(path).at(path)?);
    let mut take = |bytes: &mut Vec<u8>, count: usize| {
        file.by_ref().take(count as u64).read_to_end(bytes).at(path)
    };
    let (mut bytes, mut intact_bytes) = (Vec::new(), 0);
    while take(&mut bytes, HEADER_BYTES)? > 0 {
        let length = frame_length(&bytes).unwrap_or(HEADER_BYTES);
        take(&mut bytes, length - HEADER_BYTES)?;
        let Some(frame) = first_frame(&bytes) else {
            take(&mut bytes, usize::MAX)?;
            if is_torn_tail(&bytes) {
                return Ok(Condition::Torn(intact_bytes));
            }
            let starts = memmem::find_iter(&bytes, MAGIC);
            starts.filter_map(|start| first_frame(&bytes[start..])).try_for_each(replay)?;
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

fn first_frame(bytes: &[u8]) -> Option<Frame> {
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
    let request = zstd::decode_all(rest).ok()?.into();
    Some(Frame { first_seq, envelope: Envelope { sender, source, received }, request })
}

pub(crate) fn cut(path: &Path, length: u64) -> io::Result<()> {
    File::options().write(true).open(path)?.set_len(length)
}
