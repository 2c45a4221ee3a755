//! The write-ahead log: requests as they arrived, compressed.
//!
//! A file is named after the `seq` of its first record, and ends where the next file begins. It is
//! a run of frames, each `MAGIC | length u32 | crc32 u32 | first seq u64 | payload`. The magic
//! carries the format version, and finds the next frame after a damaged one.

use std::fs::{self, File};
use std::io::{self, Write};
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
const EXTENSION: &str = "log";

pub(crate) struct Record {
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

impl Log {
    /// Replays every record from `start` on, and says whether any was damaged.
    pub fn recover(
        store: &Path,
        start: Seq,
        mut replay: impl FnMut(Record) -> Option<()>,
    ) -> Result<(Self, bool)> {
        let log = Self { folder: store.join("log"), current: None };
        log.remove_before(start)?;
        let files = files::numbered(&log.folder, EXTENSION).at(&log.folder)?;
        let mut was_damaged = false;
        for (position, (_, path)) in files.iter().enumerate() {
            // A write that was reported as failed may still have reached the disk. Its numbers
            // were then used again in the next file.
            let end = files.get(position + 1).map_or(Seq::MAX, |(first_seq, _)| *first_seq);
            let contents = fs::read(path).at(path)?;
            let whole = scan(&contents, |record| match record.first_seq < end {
                true => replay(record),
                false => Some(()),
            });
            match whole {
                Some(length) if length == contents.len() => {}
                Some(length) => cut(path, length).at(path)?,
                None => {
                    files::keep_damaged(store, path).at(path)?;
                    was_damaged = true;
                }
            }
        }
        Ok((log, was_damaged))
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

    /// Deletes the files before `seq`, at which the log was rolled.
    pub fn remove_before(&self, seq: Seq) -> Result<()> {
        let files = files::numbered(&self.folder, EXTENSION).at(&self.folder)?;
        let mut earlier = files.iter().take_while(|(first_seq, _)| *first_seq < seq);
        earlier.try_for_each(|(_, path)| fs::remove_file(path).at(path))
    }

    fn create(&self, first_seq: Seq) -> io::Result<File> {
        let path = self.folder.join(format!("{first_seq:012}.{EXTENSION}"));
        let file = files::private().create(true).write(true).truncate(true).open(&path)?;
        files::sync_name(&path)?;
        Ok(file)
    }
}

/// Replays every intact frame. Returns where a torn tail begins, or the length if there is none;
/// or nothing if the file is damaged in any other way.
fn scan(contents: &[u8], mut replay: impl FnMut(Record) -> Option<()>) -> Option<usize> {
    let mut position = 0;
    let mut is_intact = true;
    while position < contents.len() {
        let rest = &contents[position..];
        let frame = frame_length(rest).and_then(|length| rest.get(..length));
        if let Some(frame) = frame.filter(|frame| decode(frame).and_then(&mut replay).is_some()) {
            position += frame.len();
        } else if let Some(gap) = memmem::find(&rest[1..], MAGIC) {
            is_intact = false;
            position += 1 + gap;
        } else {
            let is_cut_short = frame.is_none() && MAGIC.starts_with(&rest[..rest.len().min(4)]);
            is_intact &= is_cut_short || rest.iter().all(|byte| *byte == 0);
            break;
        }
    }
    is_intact.then_some(position)
}

fn frame_length(bytes: &[u8]) -> Option<usize> {
    Some(HEADER_BYTES + bytes.strip_prefix(MAGIC)?.try_get_u32_le().ok()? as usize)
}

fn decode(frame: &[u8]) -> Option<Record> {
    let mut rest = &frame[HEADER_BYTES - 4..];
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
    Some(Record { first_seq, envelope: Envelope { sender, source, received }, request })
}

fn cut(path: &Path, length: usize) -> io::Result<()> {
    tracing::info!(file = %path.display(), "cutting off a write that was never acknowledged");
    File::options().write(true).open(path)?.set_len(length as u64)
}
