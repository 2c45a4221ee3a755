//! Reads a few attributes from stored bodies, without putting the spans back together.

pub(crate) mod labels;
mod members;
mod shared_bodies;
mod sought;

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch, StringBuilder};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Schema;
use foldhash::HashMap;

use self::members::Members;
use self::shared_bodies::SharedBodies;
pub use self::sought::SoughtValues;
use crate::pieces::HOLE;
use crate::rewrite::filtered;
use crate::rows::{BODY, SCHEMA};
use crate::snapshot::{Batches, within};
use crate::{Part, Result, Seq, Snapshot, json, rows};

impl Snapshot {
    /// What [`Part::scan_with_attributes`] gives for some records, which are in order.
    pub fn short_attributes(
        &self,
        seqs: &[Seq],
        keys: &[String],
        values: Option<&SoughtValues>,
    ) -> Result<HashMap<Seq, Option<String>>> {
        let mut found = HashMap::default();
        for part in self.parts_with(seqs) {
            let batches: Batches = match SharedBodies::of(part, keys, values)? {
                Some(shared) => shared.add_to(part.scan(&[0])?),
                None => picking(part.bodies(seqs)?.into_iter().map(Ok), keys, values),
            };
            let wanted = within(seqs, part.seqs());
            for batch in batches {
                let batch = batch?;
                let objects = rows::seqs(&batch).iter().zip(batch[BODY].as_string::<i32>());
                let objects = objects.filter(|(seq, _)| wanted.binary_search(seq).is_ok());
                found.extend(objects.map(|(seq, object)| (*seq, object.map(str::to_owned))));
            }
        }
        Ok(found)
    }

    /// Those of `seqs`, which are in order, that may have any attribute with one of the values.
    pub fn holding(&self, seqs: &[Seq], values: &SoughtValues) -> Result<Vec<Seq>> {
        let mut found = Vec::new();
        for part in self.parts() {
            for batch in part.bodies(seqs)? {
                let may_hold = values.may_be_in(batch[BODY].as_string());
                found.extend(may_hold.set_indices().map(|row| rows::seqs(&batch)[row]));
            }
        }
        Ok(found)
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
            return Ok(shared.add_to(self.scan_with_dictionaries(columns)?));
        }
        let with_bodies = [columns, &[SCHEMA.index_of(BODY)?]].concat();
        Ok(picking(self.scan_with_dictionaries(&with_bodies)?, keys, values))
    }

    /// A quick test of two of its records, which is true only if the second has no attribute with
    /// these keys, or has just the same ones as the first.
    pub fn adds_no_attribute(&self, keys: &[String]) -> Result<impl Fn(Seq, Seq) -> bool + use<>> {
        let Range { start, end } = self.seqs();
        let has_gaps = self.records() < end - start;
        let shared = if has_gaps { None } else { SharedBodies::of(self, keys, None)? };
        Ok(move |first: Seq, copy: Seq| {
            let object = |seq: Seq| shared.as_ref()?.object((seq - start) as usize);
            object(copy).is_some_and(|copy| copy == "{}" || Some(copy) == object(first))
        })
    }

    /// The `seq` and the `body` of those of `seqs`, which are in order, that it holds.
    fn bodies(&self, seqs: &[Seq]) -> Result<Vec<RecordBatch>> {
        let only_chosen = |(batch, chosen): (RecordBatch, Vec<usize>)| {
            let batch = batch.project(&[0, batch.schema_ref().index_of(BODY)?])?;
            filtered(&batch, |row| chosen.binary_search(&row).is_ok())
        };
        self.select(&[0, SCHEMA.index_of(BODY)?], seqs)?.into_iter().map(only_chosen).collect()
    }
}

/// Puts the attributes in place of the bodies, in batches that end with those.
fn picking(
    batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    keys: &[String],
    values: Option<&SoughtValues>,
) -> Batches {
    let (mut reader, values) = (Reader::new(keys), values.cloned());
    Box::new(batches.map(move |batch| {
        let mut batch = batch?;
        if let Some(values) = &values {
            let may_hold = BooleanArray::new(values.may_be_in(batch[BODY].as_string()), None);
            batch = filter_record_batch(&batch, &may_hold)?;
        }
        let bodies = batch.remove_column(batch.num_columns() - 1);
        let mut objects = StringBuilder::with_capacity(bodies.len(), 0);
        for body in bodies.as_string::<i32>() {
            objects.append_option(body.and_then(|it| reader.object(it)).and_then(unless_long));
        }
        with_objects(batch, Arc::new(objects.finish()))
    }))
}

fn with_objects(batch: RecordBatch, objects: ArrayRef) -> Result<RecordBatch> {
    let (schema, mut columns, _) = batch.into_parts();
    let body = Arc::new(SCHEMA.field_with_name(BODY)?.clone());
    let fields = Vec::from_iter(schema.fields().iter().cloned().chain([body]));
    columns.push(objects);
    Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
}

fn unless_long(object: &str) -> Option<&str> {
    (!object.contains(HOLE)).then_some(object)
}

/// Picks attributes out of one body after another.
struct Reader {
    escaped_keys: Vec<String>,
    members: Members,
    object: String,
}

impl Reader {
    fn new(keys: &[String]) -> Self {
        let escaped_keys = keys.iter().map(|key| json::escaped(key)).collect();
        Self { escaped_keys, members: Members::default(), object: String::new() }
    }

    /// The values keep their holes. Nothing, if a hole hides a key or the body's structure.
    fn object(&mut self, body: &str) -> Option<&str> {
        let (Self { escaped_keys, members, object }, mut found) = (self, 0);
        "{".clone_into(object);
        members.each(body, |key, value| {
            if escaped_keys.iter().any(|wanted| wanted == key) {
                object.extend([if found == 0 { "\"" } else { ",\"" }, key, "\":", value]);
                found += 1;
            }
            if found < escaped_keys.len() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        object.push('}');
        Some(object)
    }
}
