//! Rules bodies out by a search for the values that a filter names, with no parsing.

use arrow::array::{Array, StringArray};
use arrow::buffer::BooleanBuffer;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use crate::json;
use crate::pieces::MIN_PIECE_BYTES;

/// A body is searched once for each value, so with many values it is quicker to parse it.
const MAX_SOUGHT_VALUES: usize = 16;

/// Values, one of which an attribute must have. Each stands in a stored body exactly as it is
/// written here, so a body without any of them need not be parsed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SoughtValues(Vec<String>);

impl SoughtValues {
    /// Nothing, if there are too many, or a body may hold one in another spelling or as a piece.
    pub fn new(values: Vec<String>) -> Option<Self> {
        let is_stored_as_written = |value: &String| {
            let is_fraction = value.parse::<f64>().is_ok() && value.parse::<i64>().is_err();
            value.len() < MIN_PIECE_BYTES
                && json::escaped(value) == *value
                && !value.starts_with(['[', '{'])
                && !is_fraction
        };
        let is_worth_seeking = values.len() <= MAX_SOUGHT_VALUES;
        (is_worth_seeking && values.iter().all(is_stored_as_written)).then_some(Self(values))
    }

    /// For each JSON text, whether it may have one of the values.
    pub(super) fn may_be_in(&self, texts: &StringArray) -> BooleanBuffer {
        let finders = Vec::from_iter(self.0.iter().map(Finder::new));
        BooleanBuffer::collect_bool(texts.len(), |row| {
            finders.iter().any(|finder| finder.find(texts.value(row).as_bytes()).is_some())
        })
    }
}
