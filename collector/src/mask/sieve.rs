//! Finds where any of a few hundred literals may start, with one lookup for each byte of a text.
//!
//! A search on vector instructions tells only a few dozen literals apart, so it needs several
//! passes, and it stops at most words of ordinary text.

/// The table is small enough to stay in the processor's first cache.
const SLOT_BITS: u32 = 14;
/// So many places are tested before any of them is looked into, which spares a branch for each.
const BLOCK: usize = 8;

/// For each hash of three bytes, a bit for each kind of fourth byte that some literal has after them.
pub(super) struct Sieve(Box<[u8; 1 << SLOT_BITS]>);

impl Sieve {
    /// Each literal has at least three bytes.
    pub fn new<'l>(literals: impl Iterator<Item = &'l [u8]>) -> Self {
        let mut table = Box::new([0; 1 << SLOT_BITS]);
        for literal in literals {
            let any_fourth = [literal[0], literal[1], literal[2], 0];
            table[slot(any_fourth)] |= literal.get(3).map_or(u8::MAX, |fourth| 1 << (fourth % 8));
        }
        Self(table)
    }

    /// Visits, in order, every place where a literal starts, and a few others.
    pub fn each_start(&self, text: &[u8], mut visit: impl FnMut(usize)) {
        let mut at = 0;
        while let Some(block) = text[at..].first_chunk::<{ BLOCK + 3 }>() {
            let windows = || block.array_windows().map(|window| self.lets_through(*window));
            if windows().fold(false, |any, passes| any | passes) {
                let passing = windows().enumerate().filter(|(_, passes)| *passes);
                passing.for_each(|(offset, _)| visit(at + offset));
            }
            at += BLOCK;
        }
        for (offset, &[first, second, third]) in text[at..].array_windows().enumerate() {
            if self.0[slot([first, second, third, 0])] != 0 {
                visit(at + offset);
            }
        }
    }

    fn lets_through(&self, window: [u8; 4]) -> bool {
        self.0[slot(window)] >> (window[3] % 8) & 1 == 1
    }
}

/// A hash of the first three bytes.
fn slot(window: [u8; 4]) -> usize {
    const ODD_MULTIPLIER: u32 = 0x9e37_79b1;
    (u32::from_le_bytes(window).wrapping_mul(ODD_MULTIPLIER << 8) >> (32 - SLOT_BITS)) as usize
}

#[test]
fn a_literal_is_found_at_every_place_of_a_text() {
    let literals: [&[u8]; 2] = [b"key", b"token"];
    let sieve = Sieve::new(literals.into_iter());
    for literal in literals {
        for (before, after) in (0..30).flat_map(|before| (0..14).map(move |after| (before, after)))
        {
            let (text, mut starts) =
                ([&b" ".repeat(before), literal, &b" ".repeat(after)].concat(), Vec::new());
            sieve.each_start(&text, |at| starts.push(at));
            assert_eq!(starts, [before]);
        }
    }
}
