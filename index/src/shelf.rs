//! A shelf: a few hundred rows that are neighbours in time, compressed together.

use std::cell::{OnceCell, RefCell};
use std::io;

use bitcode::{DecodeOwned, Encode};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::{CParameter, get_frame_content_size};

use crate::key::Key;
use crate::row::Row;

pub(crate) struct Shelf {
    /// In order of place.
    pub rows: Vec<Row>,
    /// Each key with the position of a row that has it, in order.
    keys: OnceCell<Vec<(Key, usize)>>,
}

impl Shelf {
    /// Gives nothing if the bytes are damaged.
    pub fn unpack(packed: &[u8]) -> Option<Self> {
        let mut rows: Vec<Row> = decode(packed)?;
        let mut last_start = 0;
        for (start, end) in rows.iter_mut().map(Row::times_mut) {
            last_start += *start;
            *start = last_start;
            end.into_iter().for_each(|end| *end += last_start);
        }
        for (session, token) in rows.iter_mut().filter_map(Row::token_session_mut) {
            if !session.contains('.') {
                *session = token.prefix() + session;
            }
        }
        Some(Self { rows, keys: OnceCell::new() })
    }

    pub fn with(&self, key: Key) -> impl Iterator<Item = &Row> {
        let keys = self.keys.get_or_init(|| {
            let rows = self.rows.iter().enumerate();
            let mut keys = Vec::from_iter(
                rows.flat_map(|(at, row)| row.keys().into_iter().map(move |key| (key, at))),
            );
            keys.sort_unstable();
            keys
        });
        let first = keys.partition_point(|(other, _)| *other < key);
        let found = keys[first..].iter().take_while(move |(other, _)| *other == key);
        found.map(|(_, at)| &self.rows[*at])
    }
}

pub(crate) struct Packer(Compressor<'static>);

impl Packer {
    pub fn new() -> io::Result<Self> {
        let mut zstd = Compressor::new(5)?;
        zstd.set_parameter(CParameter::ChecksumFlag(true))?;
        Ok(Self(zstd))
    }

    /// Ends are stored as lengths and starts as steps, which have fewer digits. A session id keeps
    /// only what its token does not say.
    pub fn pack(&mut self, mut rows: Vec<Row>) -> io::Result<Vec<u8>> {
        let mut last_start = 0;
        for (start, end) in rows.iter_mut().map(Row::times_mut) {
            end.into_iter().for_each(|end| *end -= *start);
            (*start, last_start) = (*start - last_start, *start);
        }
        for (session, token) in rows.iter_mut().filter_map(Row::token_session_mut) {
            if let Some(nonce) = session.strip_prefix(&token.prefix()) {
                *session = nonce.to_owned();
            }
        }
        self.encode(&rows)
    }

    pub fn encode(&mut self, value: &impl Encode) -> io::Result<Vec<u8>> {
        self.0.compress(&bitcode::encode(value))
    }
}

/// Undoes [`Packer::encode`]. Gives nothing if the bytes are damaged.
pub(crate) fn decode<T: DecodeOwned>(packed: &[u8]) -> Option<T> {
    thread_local! {
        static ZSTD: RefCell<Decompressor<'static>> = RefCell::default();
    }
    let mut bytes = Vec::new();
    bytes.try_reserve(get_frame_content_size(packed).ok()??.try_into().ok()?).ok()?;
    ZSTD.with_borrow_mut(|zstd| zstd.decompress_to_buffer(packed, &mut bytes)).ok()?;
    bitcode::decode(&bytes).ok()
}
