//! Reads a few attributes from stored bodies, without putting the spans back together.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int32Array, RecordBatch, StringArray, StringBuilder,
};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter, filter_record_batch, take};
use arrow::datatypes::{Int32Type, Schema};
use jiter::Jiter;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use crate::pieces::{HOLE, MIN_PIECE_BYTES};
use crate::rows::{BODY, SCHEMA};
use crate::segment::holes;
use crate::snapshot::Batches;
use crate::{Part, Result};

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

    /// For each JSON text, whether it may have one of the values.
    pub(crate) fn may_be_in(&self, texts: &StringArray) -> BooleanBuffer {
        let finders = Vec::from_iter(self.0.iter().map(Finder::new));
        BooleanBuffer::collect_bool(texts.len(), |row| {
            finders.iter().any(|finder| finder.find(texts.value(row).as_bytes()).is_some())
        })
    }
}

impl Part {
    /// As [`scan_with_dictionaries`](Self::scan_with_dictionaries), for columns of the head. After
    /// them comes `body`, which here is a JSON object of the attributes with these keys. It is null
    /// where one of them is so long that the body has only a hole for it.
    ///
    /// Records in which none of those attributes has one of the `values` may be left out.
    pub fn scan_with_attributes(
        &self,
        columns: &[usize],
        keys: &[String],
        values: Option<&SoughtValues>,
    ) -> Result<Batches> {
        if let Some(shared) = SharedBodies::of(self, keys, values)? {
            let mut done = 0;
            return Ok(Box::new(self.scan_with_dictionaries(columns)?.map(move |batch| {
                let batch = batch?;
                done += batch.num_rows();
                shared.add_to(&batch, done - batch.num_rows())
            })));
        }
        let (keys, values) = (keys.to_vec(), values.cloned());
        let batches =
            self.scan_with_dictionaries(&[columns, &[SCHEMA.index_of(BODY)?]].concat())?;
        Ok(Box::new(batches.map(move |batch| {
            let mut batch = batch?;
            if let Some(values) = &values {
                let may_hold = BooleanArray::new(values.may_be_in(batch[BODY].as_string()), None);
                batch = filter_record_batch(&batch, &may_hold)?;
            }
            let bodies = batch.remove_column(batch.num_columns() - 1);
            with_objects(batch, Arc::new(short_attributes(bodies.as_string(), &keys)))
        })))
    }
}

/// With their ids and tokens cut out, the bodies of a segment are often a few hundred texts. Each of
/// those is then parsed once.
struct SharedBodies {
    /// For each record, the position of its body among the distinct ones.
    positions: Int32Array,
    objects: StringArray,
    may_hold: Vec<bool>,
}

impl SharedBodies {
    /// Nothing, if the bodies are too many, or what was cut out of one may matter to these keys.
    fn of(part: &Part, keys: &[String], values: Option<&SoughtValues>) -> Result<Option<Self>> {
        let distinct = part.segment().map(|segment| segment.distinct_bodies()).transpose()?;
        let Some(distinct) = distinct.flatten() else { return Ok(None) };
        let distinct = distinct.as_dictionary::<Int32Type>();
        let (bodies, mut reader) = (distinct.values().as_string::<i32>(), Reader::new(keys));
        let mut objects = StringBuilder::new();
        for body in bodies.iter().flatten() {
            match reader.object(body).filter(|object| !holes::are_in(object)) {
                Some(object) => objects.append_option(unless_long(object)),
                None => return Ok(None),
            }
        }
        let all = || BooleanBuffer::new_set(bodies.len());
        let may_hold = values.map_or_else(all, |values| values.may_be_in(bodies)).iter().collect();
        Ok(Some(Self { positions: distinct.keys().clone(), objects: objects.finish(), may_hold }))
    }

    /// `first_row` is the place of the batch in its segment.
    fn add_to(&self, batch: &RecordBatch, first_row: usize) -> Result<RecordBatch> {
        let positions = self.positions.slice(first_row, batch.num_rows());
        let may_hold = |row| self.may_hold[positions.value(row) as usize];
        let are_kept =
            BooleanArray::new(BooleanBuffer::collect_bool(positions.len(), may_hold), None);
        let objects = take(&self.objects, &filter(&positions, &are_kept)?, None)?;
        with_objects(filter_record_batch(batch, &are_kept)?, objects)
    }
}

fn with_objects(batch: RecordBatch, objects: ArrayRef) -> Result<RecordBatch> {
    let (schema, mut columns, _) = batch.into_parts();
    let body = Arc::new(SCHEMA.field_with_name(BODY)?.clone());
    let fields = Vec::from_iter(schema.fields().iter().cloned().chain([body]));
    columns.push(objects);
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

/// For each body, a JSON object of its attributes with these keys; or null, if one of them is long.
pub(crate) fn short_attributes(bodies: &StringArray, keys: &[String]) -> StringArray {
    let (mut objects, mut reader) =
        (StringBuilder::with_capacity(bodies.len(), 0), Reader::new(keys));
    for body in bodies.iter().map(Option::unwrap_or_default) {
        objects.append_option(reader.object(body).and_then(unless_long));
    }
    objects.finish()
}

fn unless_long(object: &str) -> Option<&str> {
    (!object.contains(HOLE)).then_some(object)
}

/// Picks attributes out of one body after another.
struct Reader<'k> {
    keys: &'k [String],
    /// The body with a stand-in for each hole, so that the two have the same positions.
    parsable: Vec<u8>,
    object: String,
}

impl<'k> Reader<'k> {
    fn new(keys: &'k [String]) -> Self {
        Self { keys, parsable: Vec::new(), object: String::new() }
    }

    /// The values keep their holes. Nothing, if a hole hides a key or the body's structure.
    fn object(&mut self, body: &str) -> Option<&str> {
        let Self { keys, parsable, object } = self;
        parsable.clear();
        parsable.extend(body.bytes().map(holes::stand_in));
        let mut parser = Jiter::new(parsable);
        // Passes over a member whose key was just read, and gives its value.
        let mut done = 0;
        let mut value = |parser: &mut Jiter<'_>| {
            let start = parser.current_index();
            parser.next_skip().ok().filter(|()| !holes::are_in(&body[done..start]))?;
            done = parser.current_index();
            Some(&body[start..done])
        };

        let mut field = parser.next_object_bytes().ok()?;
        while field.is_some_and(|name| name != b"attributes") {
            value(&mut parser)?;
            field = parser.next_key_bytes().ok()?;
        }
        let mut key = if field.is_some() { parser.next_object().ok()? } else { None };
        "{".clone_into(object);
        let mut found = 0;
        while let Some(name) = key.filter(|_| found < keys.len()) {
            let wanted = keys.iter().find(|wanted| *wanted == name);
            let value = value(&mut parser)?;
            if let Some(name) = wanted {
                object.push_str(if found == 0 { "\"" } else { ",\"" });
                crate::json::escape(name, object);
                object.extend(["\":", value]);
                found += 1;
            }
            key = parser.next_key().ok()?;
        }
        object.push('}');
        Some(object)
    }
}
