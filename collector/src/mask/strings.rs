//! Where the strings of an encoded request are, so that each can be judged without decoding it.

use std::ops::Range;

use prost::encoding::{WireType, decode_key, decode_varint};

/// The messages of OTLP that hold strings.
#[derive(Clone, Copy, PartialEq)]
enum Message {
    Request,
    ResourceSpans,
    Resource,
    ScopeSpans,
    Scope,
    Span,
    Event,
    Link,
    Status,
    KeyValue,
    AnyValue,
    Array,
    Map,
}

impl Message {
    /// The message that a field holds. Any other field with a length is a string.
    fn inside(self, field: u32) -> Option<Self> {
        use Message::*;
        Some(match (self, field) {
            (Request, 1) => ResourceSpans,
            (ResourceSpans, 1) => Resource,
            (ResourceSpans, 2) => ScopeSpans,
            (ScopeSpans, 1) => Scope,
            (ScopeSpans, 2) => Span,
            (Span, 11) => Event,
            (Span, 13) => Link,
            (Span, 15) => Status,
            (Resource | Map, 1) | (Scope | Event, 3) | (Span, 9) | (Link, 4) => KeyValue,
            (KeyValue, 2) | (Array, 1) => AnyValue,
            (AnyValue, 5) => Array,
            (AnyValue, 6) => Map,
            _ => return None,
        })
    }
}

pub(super) struct EncodedString {
    pub bytes: Range<usize>,
    pub role: Role,
}

/// What a string is to the messages around it.
#[derive(PartialEq)]
pub(super) enum Role {
    /// The key of an attribute.
    Key,
    /// The value of the `KeyValue` that is encoded here.
    Value(Range<usize>),
    /// An item of the `ArrayValue` that is encoded here.
    Item(Range<usize>),
    Other,
}

/// Finds the strings at ever later places in a request, and passes over all that lies between.
pub(super) struct Strings<'r> {
    request: &'r [u8],
    /// The start of the next field.
    at: usize,
    /// The messages around that field, the innermost last, each with its place.
    open: Vec<(Message, Range<usize>)>,
}

impl<'r> Strings<'r> {
    pub fn new(request: &'r [u8]) -> Self {
        Self { request, at: 0, open: vec![(Message::Request, 0..request.len())] }
    }

    /// The first string that ends after `place`. `None` if there is none, or the request is damaged.
    pub fn next_past(&mut self, place: usize) -> Option<EncodedString> {
        loop {
            while self.open.pop_if(|(_, bytes)| bytes.end <= self.at).is_some() {}
            let message = self.open.last()?.0;
            let mut rest = self.request.get(self.at..)?;
            let (field, wire_type) = decode_key(&mut rest).ok()?;
            let length = match wire_type {
                WireType::LengthDelimited => {
                    usize::try_from(decode_varint(&mut rest).ok()?).ok()?
                }
                WireType::Varint => decode_varint(&mut rest).map(|_| 0).ok()?,
                WireType::SixtyFourBit => 8,
                WireType::ThirtyTwoBit => 4,
                WireType::StartGroup | WireType::EndGroup => 0,
            };
            let start = self.request.len() - rest.len();
            self.at = start + rest.get(..length)?.len();
            if self.at <= place || wire_type != WireType::LengthDelimited {
                continue;
            }
            let Some(inner) = message.inside(field) else {
                return Some(EncodedString { bytes: start..self.at, role: self.role() });
            };
            self.open.push((inner, start..self.at));
            self.at = start;
        }
    }

    /// Whether all of the request has been passed, which damage prevents.
    pub fn is_at_end(&self) -> bool {
        self.open.is_empty()
    }

    /// That of a string in the innermost open message.
    fn role(&self) -> Role {
        match &self.open[..] {
            [.., (Message::KeyValue, _)] => Role::Key,
            [.., (Message::KeyValue, bytes), (Message::AnyValue, _)] => Role::Value(bytes.clone()),
            [.., (Message::Array, bytes), (Message::AnyValue, _)] => Role::Item(bytes.clone()),
            _ => Role::Other,
        }
    }
}
