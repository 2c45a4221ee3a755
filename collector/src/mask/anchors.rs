//! The fast pass over all text, which finds the few places that are worth a closer look.
//!
//! Names and most shapes start with a literal, which a [`Sieve`] finds. The prefixes of keys are too
//! short for that, but keys are long words, and few words are.

use std::ops::Range;
use std::sync::LazyLock;

use foldhash::HashMap;

use super::cursor::is_word_byte;
use super::kinds::SHAPES;
use super::names::STEMS;
use super::sieve::Sieve;
use super::structures::MAX_FLAG_BYTES;
use super::variables::may_start_key;

/// Whether there is an anchor at some place depends on no more than this many bytes from there on.
pub(super) const LOOKAHEAD_BYTES: usize = 24;
/// Every key starts with a word at least this long.
const MIN_KEY_BYTES: usize = 16;
/// A key can start this far into a word, after the letters of an escape such as `\u0020`.
const MAX_ESCAPE_BYTES: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Anchor {
    pub start: usize,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// A position in [`STEMS`].
    Name { stem: u8 },
    /// A position in [`SHAPES`], and the length of the anchor.
    Shape { shape: u8, length: u8 },
    /// An equals sign before something like a key.
    Equals,
    /// In protobuf, the lengths and the dash that start a value such as `-p`.
    Flag,
}

impl Anchor {
    pub fn end(&self) -> usize {
        match self.kind {
            Kind::Name { stem } => self.start + STEMS[usize::from(stem)].text.len(),
            Kind::Shape { length, .. } => self.start + usize::from(length),
            Kind::Equals | Kind::Flag => self.start + 1,
        }
    }
}

/// Literals by their first two bytes.
type Literals = HashMap<[u8; 2], Vec<(Vec<u8>, Kind)>>;

struct Tables {
    sieve: Sieve,
    literals: Literals,
    prefixes: Literals,
}

static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    let (mut literals, mut prefixes) = (Vec::new(), Vec::new());
    for (stem, known) in (0..).zip(STEMS) {
        let (lower, upper) = (known.text.as_bytes(), known.text.to_ascii_uppercase().into_bytes());
        let spellings = [lower.to_vec(), [&upper[..1], &lower[1..]].concat(), upper];
        literals.extend(spellings.map(|spelling| (spelling, Kind::Name { stem })));
    }
    for (shape, known) in (0..).zip(SHAPES) {
        for anchor in known.anchors {
            let is_prefix = known.is_key() && anchor.bytes().all(is_word_byte);
            let kind = Kind::Shape { shape, length: anchor.len() as u8 };
            if is_prefix { &mut prefixes } else { &mut literals }
                .push((anchor.as_bytes().to_vec(), kind));
        }
    }
    // The length of an `AnyValue`, the tag of its string or its bytes, and the length of those.
    for tag in [0x0a, 0x3a] {
        literals.extend((2..=MAX_FLAG_BYTES).map(|it| (vec![it + 2, tag, it, b'-'], Kind::Flag)));
    }
    literals.dedup();
    Tables {
        sieve: Sieve::new(literals.iter().map(|(literal, _)| &literal[..])),
        literals: by_first_bytes(literals),
        prefixes: by_first_bytes(prefixes),
    }
});

fn by_first_bytes(literals: Vec<(Vec<u8>, Kind)>) -> Literals {
    let mut table = Literals::default();
    for (literal, kind) in literals {
        assert!(literal.len() <= LOOKAHEAD_BYTES);
        table.entry([literal[0], literal[1]]).or_default().push((literal, kind));
    }
    table
}

/// Adds the anchors that start in a range of `text`, in no order. Nothing before the range counts.
pub(super) fn find(text: &[u8], range: Range<usize>, anchors: &mut Vec<Anchor>) {
    let Tables { sieve, literals, prefixes } = &*TABLES;
    let text = &text[..text.len().min(range.end + LOOKAHEAD_BYTES)];
    let mut add = |table: &Literals, start: usize| {
        let rest = &text[start..];
        for (literal, kind) in rest.first_chunk().and_then(|it| table.get(it)).into_iter().flatten()
        {
            let is_whole = || match kind {
                Kind::Name { stem } => STEMS[usize::from(*stem)].may_be_whole(text, start),
                Kind::Shape { .. } | Kind::Equals | Kind::Flag => true,
            };
            if start < range.end && rest.starts_with(literal) && is_whole() {
                anchors.push(Anchor { start, kind: *kind });
            }
        }
    };
    sieve.each_start(&text[range.start..], |at| add(literals, range.start + at));
    for word in long_words(text, range.start) {
        // In protobuf, a string's length may look like its first letter.
        let may_have_escape = word == range.start || b"\\%[;".contains(&text[word - 1]);
        let latest = if may_have_escape { MAX_ESCAPE_BYTES } else { 1 };
        (word..=word + latest).for_each(|start| add(prefixes, start));
    }
    let signs = memchr::memchr_iter(b'=', &text[range.clone()]).map(|at| range.start + at);
    let before_keys = signs.filter(|at| may_start_key(&text[at + 1..]));
    anchors.extend(before_keys.map(|start| Anchor { start, kind: Kind::Equals }));
}

/// Where each word of [`MIN_KEY_BYTES`] or more starts. Most bytes are never looked at: a byte that
/// is not of a word rules out every start in the stretch before it.
fn long_words(text: &[u8], mut from: usize) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        loop {
            let stretch = text.get(from..from + MIN_KEY_BYTES)?;
            match stretch.iter().rposition(|byte| !is_word_byte(*byte)) {
                Some(gap) => from += gap + 1,
                None => {
                    let start = from;
                    from += MIN_KEY_BYTES;
                    from += text[from..].iter().take_while(|byte| is_word_byte(**byte)).count();
                    return Some(start);
                }
            }
        }
    })
}
