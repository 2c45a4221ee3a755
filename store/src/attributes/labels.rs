//! An attribute is a *label* in a segment if it has only a few short values there, as a bot's version
//! or a customer's plan does. Those are what queries filter and group by. So a segment's file repeats
//! each record's labels in a column of their own, which has so few distinct values that it takes
//! about a byte a record, and which a query reads in place of the bodies.

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::{AsArray, DictionaryArray, Int32Array, RecordBatch, StringArray};
use arrow::datatypes::Int32Type;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;

use super::members::Members;
use crate::pieces::HOLE;
use crate::rows::BODY;

/// The column's name. Each value is a body that has nothing but the labels.
pub(crate) const COLUMN: &str = "labels";

const MAX_VALUES: usize = 64;
const MAX_VALUE_BYTES: usize = 256;
/// A segment with more keys or a longer one gets no labels, since its footer lists the other keys.
const MAX_KEYS: usize = 512;
const MAX_KEY_BYTES: usize = 256;
/// The distinct sets of labels must fit in Parquet's dictionary for the column.
const MAX_BYTES: usize = 192 << 10;
/// Until they do, each attempt leaves out one more key.
const MAX_ATTEMPTS: usize = 12;

pub(crate) struct Labels {
    /// One for each record.
    pub column: DictionaryArray<Int32Type>,
    /// The keys that some record has and that are no labels, as JSON escapes them.
    pub unlabelled_keys: Vec<String>,
}

/// Whether a key is part of a flattened list, as `messages.3.role` is. Those are never labels, since
/// they would give each length of the list its own set.
pub(crate) fn is_in_list(key: &str) -> bool {
    key.as_bytes().array_windows().any(|[dot, next]| *dot == b'.' && next.is_ascii_digit())
}

/// The position of a key among a segment's, and that of a value among the key's.
type Pair = (u16, u8);

/// The attributes of a segment's records.
#[derive(Default)]
struct Census<'b> {
    /// Each key with its values, for as long as it may be a label.
    keys: IndexMap<&'b str, Option<IndexSet<&'b str, RandomState>>, RandomState>,
    /// The distinct lists of pairs that records have.
    lists: IndexSet<Vec<Pair>, RandomState>,
    /// For each record, the position of its list.
    records: Vec<usize>,
}

impl Labels {
    pub fn of(batches: &[RecordBatch]) -> Option<Self> {
        let mut census = Census::of(batches)?;
        let (bodies, positions) = (0..MAX_ATTEMPTS).find_map(|_| {
            let fitting = census.distinct_bodies();
            if fitting.is_none() {
                census.drop_most_varied_key();
            }
            fitting
        })?;
        let positions =
            Int32Array::from_iter_values(census.records.iter().map(|it| positions[*it]));
        let others = census.keys.iter().filter(|(_, values)| values.is_none());
        Some(Self {
            column: DictionaryArray::try_new(positions, Arc::new(bodies)).ok()?,
            unlabelled_keys: others.map(|(key, _)| (*key).to_owned()).collect(),
        })
    }
}

impl<'b> Census<'b> {
    fn of(batches: &'b [RecordBatch]) -> Option<Self> {
        let (mut census, mut members, mut list) = (Self::default(), Members::default(), Vec::new());
        for body in batches.iter().flat_map(|batch| batch[BODY].as_string::<i32>()) {
            list.clear();
            members.each(body?, |key, value| {
                list.extend(census.pair(key, value));
                ControlFlow::Continue(())
            })?;
            if census.keys.len() > MAX_KEYS {
                return None;
            }
            let known = census.lists.get_index_of(&list);
            let position = known.unwrap_or_else(|| census.lists.insert_full(list.clone()).0);
            census.records.push(position);
        }
        census.keys.keys().all(|key| key.len() <= MAX_KEY_BYTES).then_some(census)
    }

    /// Nothing, if the key is no label.
    fn pair(&mut self, key: &'b str, value: &'b str) -> Option<Pair> {
        if is_in_list(key) {
            return None;
        }
        let entry = self.keys.entry(key);
        let (key_position, values) =
            (entry.index(), entry.or_insert_with(|| Some(IndexSet::default())));
        let (value_position, is_new) = values.as_mut()?.insert_full(value);
        let is_long = || value.len() > MAX_VALUE_BYTES || value.contains(HOLE);
        if is_new && (value_position == MAX_VALUES || is_long()) {
            *values = None;
            return None;
        }
        Some((key_position as u16, value_position as u8))
    }

    /// The bodies of the labels, and the position among them of each list's. Nothing, if they are
    /// too large.
    fn distinct_bodies(&self) -> Option<(StringArray, Vec<i32>)> {
        let member = |(key, value): &Pair| {
            let (key, values) = self.keys.get_index((*key).into())?;
            Some((key, values.as_ref()?[usize::from(*value)]))
        };
        let (mut bodies, mut positions, mut bytes) =
            (IndexSet::<_, RandomState>::default(), Vec::new(), 0);
        for list in &self.lists {
            let members =
                list.iter().filter_map(member).map(|(key, value)| format!("\"{key}\":{value}"));
            let (position, is_new) =
                bodies.insert_full(format!("{{\"attributes\":{{{}}}}}", members.format(",")));
            bytes += if is_new { bodies[position].len() } else { 0 };
            if bytes > MAX_BYTES {
                return None;
            }
            positions.push(position as i32);
        }
        Some((StringArray::from_iter_values(bodies), positions))
    }

    fn drop_most_varied_key(&mut self) {
        let most_varied =
            self.keys.values_mut().max_by_key(|values| values.as_ref().map(IndexSet::len));
        most_varied.into_iter().for_each(|values| *values = None);
    }
}
