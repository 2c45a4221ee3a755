//! Reads attributes from a column's dictionary, where a segment has one that holds them.

use arrow::array::{Array, AsArray, BooleanArray, Int32Array, StringArray, StringBuilder};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{filter, filter_record_batch, take};
use arrow::datatypes::Int32Type;

use super::{Reader, SoughtValues, labels, unless_long, with_objects};
use crate::rows::BODY;
use crate::segment::holes;
use crate::snapshot::Batches;
use crate::{Part, Result, json};

/// A few hundred texts that stand for all the bodies of a segment, so that each is parsed once: its
/// [`labels`], or else the bodies themselves, which with their ids and tokens cut out may be that few.
pub(super) struct SharedBodies {
    /// For each record, the position of its body among the distinct ones.
    positions: Int32Array,
    objects: StringArray,
    may_hold: Vec<bool>,
}

impl SharedBodies {
    /// Nothing, if the segment has no such texts, or what they lack may matter to these keys.
    pub fn of(part: &Part, keys: &[String], values: Option<&SoughtValues>) -> Result<Option<Self>> {
        let Some(segment) = part.segment() else { return Ok(None) };
        let is_label = |others: Vec<String>| {
            !keys.iter().any(|key| labels::is_in_list(key) || others.contains(&json::escaped(key)))
        };
        let column =
            if segment.unlabelled_keys()?.is_some_and(is_label) { labels::COLUMN } else { BODY };
        let Some(distinct) = segment.as_dictionary(column)? else { return Ok(None) };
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

    /// Nothing, if one of the attributes is long.
    pub fn object(&self, row: usize) -> Option<&str> {
        let position = self.positions.value(row) as usize;
        self.objects.is_valid(position).then(|| self.objects.value(position))
    }

    /// The batches are all of the segment's, in order.
    pub fn add_to(self, batches: Batches) -> Batches {
        let mut done = 0;
        Box::new(batches.map(move |batch| {
            let batch = batch?;
            let positions = self.positions.slice(done, batch.num_rows());
            done += batch.num_rows();
            let may_hold = |row| self.may_hold[positions.value(row) as usize];
            let are_kept =
                BooleanArray::new(BooleanBuffer::collect_bool(positions.len(), may_hold), None);
            let objects = take(&self.objects, &filter(&positions, &are_kept)?, None)?;
            with_objects(filter_record_batch(&batch, &are_kept)?, objects)
        }))
    }
}
