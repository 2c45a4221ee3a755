//! Reads a few attributes from stored bodies, without putting the spans back together.

use arrow::array::{Array, RecordBatch, StringArray, StringBuilder};
use jiter::{Jiter, JiterResult};

use crate::pieces::HOLE;
use crate::rows::BODY;

/// Stands for a hole while a body is parsed. It is valid JSON both as a value and inside a string.
const FILLER: u8 = b'0';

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
