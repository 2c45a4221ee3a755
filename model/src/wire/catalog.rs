//! Most of a span's attributes are the same as an earlier span's: its bot, its model, its session.
//! So those of a request are numbered, and each is read, written and searched for secrets once.

use std::ops::Range;

use foldhash::{HashMap, HashMapExt};

use super::{Attribute, Value};

/// Past this many, new attributes get no number.
const MAX_ENTRIES: usize = 1 << 14;
/// The bytes of a request for each distinct attribute, where spans are small.
const USUAL_BYTES_PER_ENTRY: usize = 256;
const USUAL_ENTRIES: usize = 1024;
/// The tag and the length that stand before a short attribute.
const HEADER_BYTES: usize = 2;

/// The distinct short attributes of a request's spans, apart from arrays and maps.
pub struct Catalog<'a> {
    request: &'a [u8],
    /// By how each is encoded, its position in `attributes`.
    numbers: HashMap<&'a [u8], u32>,
    attributes: Vec<Attribute<'a>>,
    repeats: Vec<Range<usize>>,
}

impl<'a> Catalog<'a> {
    /// An attribute that takes more than this is not numbered.
    pub const MAX_ATTRIBUTE_BYTES: usize = 96;

    pub fn for_request(request: &'a [u8]) -> Self {
        let entries = (request.len() / USUAL_BYTES_PER_ENTRY).min(USUAL_ENTRIES);
        Self {
            request,
            numbers: HashMap::with_capacity(entries),
            attributes: Vec::with_capacity(entries),
            repeats: Vec::new(),
        }
    }

    /// The parts of the request, in order, that hold only attributes which it has had before.
    pub fn into_repeats(self) -> Vec<Range<usize>> {
        self.repeats
    }

    /// An attribute with its number, if the request has had these bytes before.
    #[inline]
    pub(super) fn find(&mut self, encoded: &[u8]) -> Option<(u32, &Attribute<'a>)> {
        if encoded.len() > Self::MAX_ATTRIBUTE_BYTES {
            return None;
        }
        let number = *self.numbers.get(encoded)?;
        let start = encoded.as_ptr().addr() - self.request.as_ptr().addr();
        match self.repeats.last_mut() {
            Some(last) if last.end + HEADER_BYTES == start => last.end = start + encoded.len(),
            _ => self.repeats.push(start..start + encoded.len()),
        }
        Some((number, &self.attributes[number as usize]))
    }

    /// Numbers an attribute that was not found, if it is of a kind that is numbered.
    #[inline]
    pub(super) fn add(&mut self, encoded: &'a [u8], attribute: &Attribute<'a>) -> Option<u32> {
        let is_plain = !matches!(attribute.1, Value::Array(_) | Value::Map(_));
        let has_room = self.attributes.len() < MAX_ENTRIES;
        (is_plain && has_room && encoded.len() <= Self::MAX_ATTRIBUTE_BYTES).then(|| {
            let number = self.attributes.len() as u32;
            self.numbers.insert(encoded, number);
            self.attributes.push(attribute.clone());
            number
        })
    }
}
