//! Cutting protobuf into requests, which stay encoded.

use std::io::{self, BufRead, ErrorKind, Read};

use swarm_model::wire::{self, SpanReader, WireError};

use super::pieces::MAX_PIECE_BYTES;
use super::sniff::RESOURCE_SPANS_TAG;

/// The next `resource_spans` field of a request, which by itself is a request too.
pub fn next_field(input: &mut dyn BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut field = Vec::new();
    for byte in input.bytes().take(1 + 10) {
        field.push(byte?);
        if field.len() > 1 && field.last().is_some_and(|byte| byte & 0x80 == 0) {
            break;
        }
    }
    let length = match field.split_first() {
        None => return Ok(None),
        Some((&RESOURCE_SPANS_TAG, length)) => prost::decode_length_delimiter(length).ok(),
        Some(_) => None,
    };
    let length = length.ok_or_else(|| invalid("not an OTLP protobuf request"))?;
    append(input, length, field).map(Some)
}

/// The next request that follows its length in four bytes.
pub fn next_frame(input: &mut dyn BufRead) -> io::Result<Option<Vec<u8>>> {
    if input.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let prefix = append(input, 4, Vec::new())?;
    let length = prefix.iter().fold(0, |length, &byte| length << 8 | usize::from(byte));
    append(input, length, Vec::new()).map(Some)
}

/// Reads a request as the collector will.
pub fn check(request: &[u8]) -> Result<(), WireError> {
    let mut spans = SpanReader::for_request(request);
    for resource in wire::resources(request) {
        for scope in resource?.scopes() {
            scope?.spans().try_for_each(|span| spans.read(span?).map(drop))?;
        }
    }
    Ok(())
}

fn append(input: &mut dyn BufRead, length: usize, mut bytes: Vec<u8>) -> io::Result<Vec<u8>> {
    if length > MAX_PIECE_BYTES {
        let limit = MAX_PIECE_BYTES >> 20;
        return Err(invalid(&format!("a protobuf record is over the limit of {limit} MiB")));
    }
    if input.take(length as u64).read_to_end(&mut bytes)? < length {
        return Err(invalid("the protobuf is cut short"));
    }
    Ok(bytes)
}

fn invalid(cause: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}
