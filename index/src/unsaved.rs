//! The changes to rows that are not yet on the shelves, by place and by key.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;
use std::mem::take;
use std::ops::Range;

use foldhash::HashMap;
use itertools::Either;

use crate::key::Key;
use crate::row::{Place, Row};
use crate::shelves::Changes;

#[derive(Default)]
pub(crate) struct Unsaved {
    changes: Changes,
    /// The places of the changed rows that have each key.
    places: HashMap<Key, Places>,
}

/// Most keys are those of one row, and a set for each would cost more than the row does.
enum Places {
    One(Place),
    Several(BTreeSet<Place>),
}

impl Unsaved {
    /// Whether a row was put in a place, or removed from it.
    pub fn covers(&self, place: Place) -> bool {
        self.changes.contains_key(&place)
    }

    /// In order.
    pub fn rows_in(&self, places: Range<Place>) -> impl Iterator<Item = &Row> {
        self.changes.range(places).filter_map(|(_, row)| row.as_ref())
    }

    /// In order.
    pub fn rows_with(&self, key: Key, within: Range<Place>) -> impl Iterator<Item = &Row> {
        let places = match self.places.get(&key) {
            None => Either::Left(None.into_iter()),
            Some(Places::One(only)) => {
                Either::Left(within.contains(only).then_some(only).into_iter())
            }
            Some(Places::Several(all)) => Either::Right(all.range(within)),
        };
        places.filter_map(|place| self.changes[place].as_ref())
    }

    /// With no row, this removes the one in that place.
    pub fn set(&mut self, place: Place, row: Option<Row>) {
        let keys_of = |row: &Option<Row>| row.as_ref().map(Row::keys).unwrap_or_default();
        let new_keys = keys_of(&row);
        let old_keys = keys_of(&self.changes.insert(place, row).flatten());
        for gone in old_keys.iter().filter(|key| !new_keys.contains(key)) {
            self.remove_place(*gone, place);
        }
        for gained in new_keys.iter().filter(|key| !old_keys.contains(key)) {
            self.add_place(*gained, place);
        }
    }

    pub fn take(&mut self) -> Changes {
        self.places.clear();
        take(&mut self.changes)
    }

    fn add_place(&mut self, key: Key, place: Place) {
        let add = |places: &mut Places| match places {
            Places::One(other) => *places = Places::Several([*other, place].into()),
            Places::Several(all) => _ = all.insert(place),
        };
        self.places.entry(key).and_modify(add).or_insert(Places::One(place));
    }

    fn remove_place(&mut self, key: Key, place: Place) {
        let Entry::Occupied(mut entry) = self.places.entry(key) else { return };
        match entry.get_mut() {
            Places::One(_) => _ = entry.remove(),
            Places::Several(all) => _ = all.remove(&place),
        }
    }
}
