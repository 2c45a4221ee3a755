//! Reads a few attributes from stored bodies, without putting the spans back together.

use arrow::array::{Array, RecordBatch, StringArray, StringBuilder};
use arrow::buffer::BooleanBuffer;
use jiter::{Jiter, JiterResult};
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use crate::pieces::{HOLE, MIN_PIECE_BYTES};
use crate::rows::BODY;

/// Stands for a hole while a body is parsed. It is valid JSON both as a value and inside a string.
const FILLER: u8 = b'0';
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
                && crate::json::escaped(value) == *value
                && !value.starts_with(['[', '{'])
                && !is_fraction
        };
        let is_worth_seeking = values.len() <= MAX_SOUGHT_VALUES;
        (is_worth_seeking && values.iter().all(is_stored_as_written)).then_some(Self(values))
    }

    /// For each row of a batch that has the `body` column, whether it may have one of the values.
    pub fn may_be_in(&self, batch: &RecordBatch) -> BooleanBuffer {
        let bodies = arrow::array::as_string_array(&batch[BODY]);
        let finders = Vec::from_iter(self.0.iter().map(Finder::new));
        BooleanBuffer::collect_bool(bodies.len(), |row| {
            finders.iter().any(|finder| finder.find(bodies.value(row).as_bytes()).is_some())
        })
    }
}

/// For each row of a batch that has the `body` column, a JSON object of its attributes with these
/// keys. It is null where one of them is so long that the body holds only a hole for it.
pub fn short_attributes(batch: &RecordBatch, keys: &[String]) -> StringArray {
    let bodies = arrow::array::as_string_array(&batch[BODY]);
    let mut objects = StringBuilder::with_capacity(bodies.len(), 0);
    let (mut filled, mut object) = (Vec::new(), String::new());
    for body in bodies.iter().map(Option::unwrap_or_default) {
        filled.clear();
        filled.extend(body.bytes().map(|byte| if byte == HOLE as u8 { FILLER } else { byte }));
        object.clear();
        let is_read = write_members(body, Jiter::new(&filled), keys, &mut object).is_ok();
        objects.append_option((is_read && !object.contains(HOLE)).then_some(&object));
    }
    objects.finish()
}

/// `parser` reads a copy of `body` whose holes are filled, so the two have the same positions.
fn write_members(
    body: &str,
    mut parser: Jiter<'_>,
    keys: &[String],
    object: &mut String,
) -> JiterResult<()> {
    object.push('{');
    let mut field = parser.next_object_bytes()?;
    while field.is_some_and(|name| name != b"attributes") {
        parser.next_skip()?;
        field = parser.next_key_bytes()?;
    }
    let mut key = if field.is_some() { parser.next_object()? } else { None };
    let mut found = 0;
    while let Some(name) = key.filter(|_| found < keys.len()) {
        let wanted = keys.iter().find(|wanted| *wanted == name);
        let start = parser.current_index();
        parser.next_skip()?;
        if let Some(name) = wanted {
            object.push_str(if found == 0 { "\"" } else { ",\"" });
            crate::json::escape(name, object);
            object.extend(["\":", &body[start..parser.current_index()]]);
            found += 1;
        }
        key = parser.next_key()?;
    }
    object.push('}');
    Ok(())
}
