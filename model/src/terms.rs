//! The words that formats are made of, such as `input_tokens` or `assistant`. They are nobody's
//! text, and a span cannot be read without them.

use std::ops::Range;
use std::sync::LazyLock;

use foldhash::HashSet;

use crate::producers;

/// Those that no producer's table has: of resources, exceptions and the JSON of messages.
const COMMON_WORDS: &str = "service instance exception stacktrace parts role system developer user \
    assistant human content contents text type function arguments args kwargs call calls result \
    response choices candidates generations delta reasoning thinking data value teammate reply \
    message name id";

static WORDS: LazyLock<HashSet<String>> = LazyLock::new(|| {
    let keys = producers::every(|producer| producer.keys).flat_map(|(_, keys)| *keys);
    let kinds = producers::every(|producer| producer.kinds).flat_map(|(_, names)| *names);
    let oddities = producers::ALL.iter().flat_map(|it| &it.oddities).flat_map(|it| it.keys);
    let sides = producers::ALL.iter().flat_map(|producer| [&producer.input, &producer.output]);
    let texts = sides.flat_map(|it| [it.messages, it.flattened, it.values, it.spread]).flatten();
    let names = keys.chain(kinds).chain(oddities).chain(texts).copied();
    let words = names.flat_map(words_in).chain(COMMON_WORDS.split_whitespace());
    words.filter(|word| !word.is_empty()).map(str::to_ascii_lowercase).collect()
});

/// Whether a key or a value is nothing but such words, and positions in lists between them.
pub fn is_term(name: &str) -> bool {
    let is_position = |word: &str| word.parse::<u16>().is_ok();
    !name.starts_with(|first: char| first.is_ascii_digit())
        && words_in(name)
            .all(|word| is_position(word) || WORDS.contains(&word.to_ascii_lowercase()))
}

/// Whether messages, or the kinds of spans, are written with this very word. It stands in nearly every
/// span, and they cannot be read without it.
pub fn is_structural(word: &str) -> bool {
    is_kind(word) || COMMON_WORDS.split_whitespace().any(|it| it.eq_ignore_ascii_case(word))
}

/// Whether a producer names a kind of span with this word, such as `chat`.
pub fn is_kind(word: &str) -> bool {
    let mut kinds = producers::every(|producer| producer.kinds).flat_map(|(_, names)| *names);
    kinds.any(|kind| kind.eq_ignore_ascii_case(word))
}

/// Whether some bytes of a name are only a part of how a producer's own names begin, as `claude` is
/// in `claude_code.user_prompt`.
pub fn is_inside_own_prefix(name: &[u8], found: Range<usize>) -> bool {
    producers::every(|producer| producer.own_prefixes).any(|prefix| {
        let mut starts = found.end.saturating_sub(prefix.len())..=found.start;
        found.len() < prefix.len() && starts.any(|at| name[at..].starts_with(prefix.as_bytes()))
    })
}

/// Whether an attribute counts tokens or dollars.
pub fn is_count(key: &str) -> bool {
    let counts = producers::every(|producer| producer.keys).filter(|(field, _)| field.is_count());
    counts.flat_map(|(_, keys)| *keys).any(|known| *known == key)
}

fn words_in(name: &str) -> impl Iterator<Item = &str> {
    name.split(['.', '_'])
}

#[test]
fn a_name_with_any_other_word_is_no_term() {
    for term in ["gen_ai.usage.input_tokens", "llm.input_messages.3.message.role", "parts", "LLM"] {
        assert!(is_term(term), "{term}");
    }
    for other in ["user.jane.name", "Ken", "4821", ""] {
        assert!(!is_term(other), "{other}");
    }
}
