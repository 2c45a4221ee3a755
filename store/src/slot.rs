//! A mirror holds the records of several stores. The numbers are divided into slots, and each store
//! gets one, so that its files serve unchanged. A store's own records are in slot 0.

use std::collections::BTreeMap;

use crate::{Seq, Snapshot};

const SLOT_LENGTH: u64 = 1 << 44;

/// The first number of a slot, for records and for segments alike.
pub(crate) fn start(slot: usize) -> u64 {
    slot as u64 * SLOT_LENGTH
}

/// The slot of a record or a segment.
pub(crate) fn of(number: u64) -> usize {
    (number / SLOT_LENGTH) as usize
}

/// How far the records have been read: the next of each slot.
#[derive(Clone, Debug, Default)]
pub struct Bookmark(BTreeMap<usize, Seq>);

impl Bookmark {
    /// Moves to a record in its slot.
    pub fn move_to(&mut self, next: Seq) {
        self.0.insert(of(next), next);
    }

    pub fn places(&self) -> impl Iterator<Item = Seq> {
        self.0.values().copied()
    }

    /// The numbers that follow, in order. Some may be of records that were removed.
    pub fn unread<'a>(&'a self, snapshot: &'a Snapshot) -> impl Iterator<Item = Seq> + 'a {
        snapshot.parts().iter().flat_map(|part| {
            let seqs = part.seqs();
            seqs.start.max(self.next_in(of(seqs.start)))..seqs.end
        })
    }

    /// Whether it was made from a later state of the store's own records.
    pub fn is_beyond(&self, snapshot: &Snapshot) -> bool {
        self.next_in(0) > snapshot.end()
    }

    fn next_in(&self, slot: usize) -> Seq {
        self.0.get(&slot).copied().unwrap_or(0)
    }
}
