//! A mirror holds the records of several stores. Each store's are numbered in a lane of their own,
//! so that its files serve unchanged. A store's own records are in lane 0.

use std::collections::BTreeMap;

use crate::{Seq, Snapshot};

const LANE_LENGTH: u64 = 1 << 44;

/// The first number of a lane, for records and for segments alike.
pub(crate) fn start(lane: usize) -> u64 {
    lane as u64 * LANE_LENGTH
}

/// The lane of a record or a segment.
pub(crate) fn of(number: u64) -> usize {
    (number / LANE_LENGTH) as usize
}

/// How far the records have been read: the next of each lane.
#[derive(Clone, Debug, Default)]
pub struct Bookmark(BTreeMap<usize, Seq>);

impl Bookmark {
    /// Moves to a record in its lane.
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

    fn next_in(&self, lane: usize) -> Seq {
        self.0.get(&lane).copied().unwrap_or(0)
    }
}
