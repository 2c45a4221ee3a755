//! Telling words from random text.

use std::sync::OnceLock;

use foldhash::HashSet;

/// No listed word is longer.
const MAX_WORD_BYTES: usize = 24;

/// A set of words, which are looked up in any letter case.
pub(super) struct Vocabulary {
    listed: &'static str,
    words: OnceLock<HashSet<&'static [u8]>>,
}

impl Vocabulary {
    /// `listed` is in lower case, with spaces between the words.
    pub const fn new(listed: &'static str) -> Self {
        Self { listed, words: OnceLock::new() }
    }

    pub fn has(&self, word: &[u8]) -> bool {
        let mut buffer = [0; MAX_WORD_BYTES];
        let Some(lower) = buffer.get_mut(..word.len()) else { return false };
        lower.copy_from_slice(word);
        lower.make_ascii_lowercase();
        let words = || self.listed.split(' ').map(str::as_bytes).collect();
        self.words.get_or_init(words).contains(&*lower)
    }

    /// Whether `text` ends in one of the words, as `myapi` does in `api`.
    pub fn ends(&self, text: &[u8]) -> bool {
        (0..text.len()).any(|start| self.has(&text[start..]))
    }

    /// Whether `text` is nothing but these words run together, as `yourapikey` may be.
    pub fn spells(&self, text: &[u8]) -> bool {
        let splits_at = |at| self.has(&text[..at]) && self.spells(&text[at..]);
        self.has(text) || text.len() <= MAX_WORD_BYTES && (2..text.len()).any(splits_at)
    }
}

/// The words and numbers in a name: `getHTTPKey_v2` has `get`, `HTTP`, `Key`, `v` and `2`.
pub(super) fn segments(mut text: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        text = &text[text.iter().position(u8::is_ascii_alphanumeric)?..];
        let run = |from: usize, is_same: fn(&u8) -> bool| {
            from + text[from..].iter().take_while(|byte| is_same(byte)).count()
        };
        let length = match run(0, u8::is_ascii_uppercase) {
            0 if text[0].is_ascii_digit() => run(0, u8::is_ascii_digit),
            capitals @ (0 | 1) => run(capitals, u8::is_ascii_lowercase),
            // The last capital starts the next word.
            capitals if text.get(capitals).is_some_and(u8::is_ascii_lowercase) => capitals - 1,
            capitals => capitals,
        };
        text.split_off(..length)
    })
}

/// Whether letters could be a word: they have vowels, and no long run without one.
pub(super) fn is_pronounceable(letters: &[u8]) -> bool {
    let is_vowel = |byte: &u8| b"aeiouy".contains(&byte.to_ascii_lowercase());
    let vowels = letters.iter().filter(|byte| is_vowel(byte)).count();
    let is_one_sound = |pair: &&[u8]| matches!(pair, [b'c' | b'p' | b's' | b't', b'h']);
    let sounds =
        |consonants: &[u8]| consonants.len() - consonants.windows(2).filter(is_one_sound).count();
    letters.len() >= 3
        && vowels * 5 >= letters.len().min(letters.len() - 2).max(1)
        && letters.split(is_vowel).all(|consonants| sounds(consonants) <= 4)
}

/// Whether a machine seems to have drawn the text, rather than a person to have named something.
pub(super) fn is_random(text: &[u8]) -> bool {
    let (mut all, mut letters, mut in_words) = (0, 0, 0);
    for segment in segments(text) {
        all += segment.len();
        if segment[0].is_ascii_alphabetic() {
            letters += segment.len();
            in_words += if is_pronounceable(segment) { segment.len() } else { 0 };
        }
    }
    let pieces = text.split(|byte| !byte.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let changes_of_class = segments(text).count() - pieces.count();
    let capitals = text.iter().filter(|byte| byte.is_ascii_uppercase()).count();
    let is_choppy = all >= 16 && changes_of_class * 10 >= all * 3
        || changes_of_class >= 5 && capitals * 3 >= letters;
    let has_inner_numbers = inner_numbers(text) * 12 >= all.max(13);
    all >= 8 && letters >= 3 && (in_words * 2 < all || is_choppy || has_inner_numbers)
}

/// How many numbers run into a letter. In a name, as in `sha256_sum`, they seldom do.
pub(super) fn inner_numbers(text: &[u8]) -> usize {
    text.windows(2).filter(|pair| pair[0].is_ascii_digit() && pair[1].is_ascii_alphabetic()).count()
}
