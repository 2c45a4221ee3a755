//! A gram is four ASCII letters in a row, in lower case. A text can only hold a phrase if it holds
//! each of the phrase's grams, so a small filter of the grams in a block of text lets a search skip
//! most blocks without unpacking them.
//!
//! Grams have no digits, because ids and numbers would fill every filter. Filters are stored, so
//! the hash and the order of bits here must never change.

use std::hint::select_unpredictable;

use arrow::buffer::BooleanBuffer;
use arrow::util::bit_util::get_bit;

/// The distinct grams of a page of prose or code set about half of this many bits.
const MOST_BITS: usize = 1 << 15;
const FEWEST_BITS: usize = 64;

/// The grams of a phrase, as their bits in the largest filter.
#[derive(Default)]
pub(crate) struct Grams(Vec<usize>);

impl Grams {
    pub fn of(phrase: &str) -> Self {
        let is_whole = |letters: &u32| letters.to_be_bytes()[0] != 0;
        Self(last_letters(phrase).filter(is_whole).map(bit_of).collect())
    }

    /// False only if the texts that the filter was made from lack the phrase.
    pub fn may_be_in(&self, filter: &[u8]) -> bool {
        self.0.iter().all(|bit| get_bit(filter, bit % (8 * filter.len())))
    }
}

/// A Bloom filter with one hash, of the grams in some texts.
pub(crate) fn filter<'t>(texts: impl Iterator<Item = &'t str>) -> Vec<u8> {
    let mut is_set = [false; MOST_BITS];
    for text in texts {
        last_letters(text).for_each(|letters| is_set[bit_of(letters)] = true);
    }
    let mut bits = BooleanBuffer::from(&is_set[..]);
    while bits.len() > FEWEST_BITS {
        let half = bits.len() / 2;
        let folded = &bits.slice(0, half) | &bits.slice(half, half);
        if 2 * folded.count_set_bits() > half {
            break;
        }
        bits = folded;
    }
    bits.values()[..bits.len() / 8].to_vec()
}

/// At each byte of a text, the letters that end there, up to four. The starts of words go into a
/// filter along with the grams, since to leave them out would cost a branch for every byte.
fn last_letters(text: &str) -> impl Iterator<Item = u32> {
    const LOWER_CASE_BIT: u8 = 0x20;
    text.bytes().scan(0, |letters, byte| {
        let letter = byte | LOWER_CASE_BIT;
        let longer = *letters << 8 | u32::from(letter);
        *letters = select_unpredictable(letter.is_ascii_lowercase(), longer, 0);
        Some(*letters)
    })
}

fn bit_of(letters: u32) -> usize {
    const ODD_MULTIPLIER: u32 = 0x9e37_79b1;
    (letters.wrapping_mul(ODD_MULTIPLIER) >> (u32::BITS - MOST_BITS.ilog2())) as usize
}

#[test]
fn stored_filters_keep_their_meaning() {
    let filter = filter(["Quill, wort"].into_iter());
    assert_eq!(filter, [1, 131, 0, 132, 16, 8, 0, 192]);
    assert!(Grams::of("qUILL").may_be_in(&filter) && Grams::of("1234").may_be_in(&filter));
    assert!(!Grams::of("quillwort").may_be_in(&filter));
}
