//! Nearly every key that is looked up while new spans are stitched is new, and so is on no shelf.
//! This tells so without a search of the table `keys`.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU8};

use rusqlite::Connection;

use crate::{Result, sql};

/// The filter takes 4 MiB. At ten million spans it lets one new key in twenty through.
const PREFIX_BITS: u32 = 25;
/// One search of the table takes about as long as to read all the entries of this many turns.
const TURNS_PER_SEARCH: i64 = 5;
const FEWEST_SEARCHES: i64 = 4096;

/// Only the index's writer fills one. It only ever gains keys, so it stays true when a transaction is
/// undone or the index is emptied.
#[derive(Default)]
pub(crate) struct KeyFilter {
    /// One for each prefix of a code: whether some entry may start with it.
    bits: OnceLock<Vec<AtomicU8>>,
    /// How many keys it was asked about before it was filled.
    searches: AtomicI64,
}

impl KeyFilter {
    /// Fills it once the searches that it could have spared have cost as much as that does.
    pub fn fill_if_worthwhile(&self, db: &Connection) -> Result<()> {
        let searches = self.searches.load(Relaxed);
        if self.bits.get().is_some() || searches < FEWEST_SEARCHES {
            return Ok(());
        }
        let turns: i64 = sql::numbers(db, "SELECT turns FROM bots", [])?.into_iter().sum();
        if searches * TURNS_PER_SEARCH < turns { Ok(()) } else { self.fill(db) }
    }

    /// No transaction may be open, since the entries that one has deleted can come back.
    pub fn fill(&self, db: &Connection) -> Result<()> {
        let mut bits = vec![0; 1 << (PREFIX_BITS - 3)];
        for entry in db.prepare("SELECT entry FROM keys")?.query_map([], |row| row.get(0))? {
            let (byte, bit) = place_of(entry?);
            bits[byte] |= bit;
        }
        self.bits.get_or_init(|| bits.into_iter().map(AtomicU8::new).collect());
        Ok(())
    }

    pub fn add(&self, entry: i64) {
        let (byte, bit) = place_of(entry);
        if let Some(bits) = self.bits.get() {
            bits[byte].fetch_or(bit, Relaxed);
        }
    }

    /// False only if no shelf has a key with this code.
    pub fn may_have(&self, code: i64) -> bool {
        let Some(bits) = self.bits.get() else {
            self.searches.fetch_add(1, Relaxed);
            return true;
        };
        let (byte, bit) = place_of(code);
        bits[byte].load(Relaxed) & bit != 0
    }
}

fn place_of(code: i64) -> (usize, u8) {
    let prefix = (code.cast_unsigned() >> (i64::BITS - PREFIX_BITS)) as usize;
    (prefix / 8, 1 << (prefix % 8))
}
