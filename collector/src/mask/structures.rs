//! Finds the secrets in OTLP's arrays and maps that only a neighbouring value points to.

use std::ops::Range;

use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};

use super::assignments::Assignment;
use super::cursor::is_word_byte;
use super::names::Meaning;
use super::search::{meaning_of_key, secrets_in};
use super::values::Standing;
use super::words::Vocabulary;

const MAX_NAME_BYTES: usize = 128;
/// With a longer one, the lengths before it take more bytes than its anchor allows for.
pub(super) const MAX_FLAG_BYTES: u8 = 125;

/// The two keys of a map such as `{name: API_TOKEN, value: …}`.
static NAME_KEYS: Vocabulary = Vocabulary::new("field header key label name parameterkey");
static VALUE_KEYS: Vocabulary = Vocabulary::new("default parametervalue text value");

/// What a value says about another, if it is nothing but the name of a secret.
pub(super) fn meaning_as_name(text: &[u8]) -> Option<Meaning> {
    let is_in_name = |byte: &u8| is_word_byte(*byte) || b"./".contains(byte);
    (text.len() <= MAX_NAME_BYTES && text.iter().all(is_in_name)).then(|| meaning_of_key(text))?
}

/// What a member of a map says about the one that [`holds_named_value`].
pub(super) fn meaning_of_member(member: &KeyValue) -> Option<Meaning> {
    let name = member.value.as_ref().filter(|_| NAME_KEYS.has(member.key.as_bytes()))?;
    meaning_as_name(text_of(name))
}

/// A structure there describes the secret, as a schema does.
pub(super) fn holds_named_value(member: &KeyValue) -> bool {
    VALUE_KEYS.has(member.key.as_bytes())
        && member.value.as_ref().is_some_and(|value| !text_of(value).is_empty())
}

pub(super) fn is_flag(item: &[u8]) -> bool {
    item.starts_with(b"-") && (2..=MAX_FLAG_BYTES.into()).contains(&item.len())
}

/// For each item of an array, the secrets in it that the items before it point to.
pub(super) fn secrets_in_items(items: &[AnyValue]) -> Vec<Vec<Range<usize>>> {
    let items = Vec::from_iter(items.iter().map(text_of));
    let mut found = vec![Vec::new(); items.len()];
    for (&[name, value], found) in items.array_windows().zip(found.iter_mut().skip(1)) {
        if let Some(meaning) = meaning_as_name(name).filter(|_| !value.starts_with(b"--")) {
            // Any other name may be only one in a list of names.
            let is_setting =
                is_flag(name) || items.len() == 2 && !name.iter().any(u8::is_ascii_lowercase);
            let standing = if is_setting { Standing::Bare } else { Standing::Near };
            Assignment::find_in(value, 0..value.len(), meaning, standing, found);
        }
    }
    if items.iter().any(|item| is_flag(item)) {
        let (line, places) = command_line(&items);
        for secret in secrets_in(&line) {
            let item = places.partition_point(|place| place.end <= secret.start);
            if let Some(place) = places.get(item).filter(|place| place.contains(&secret.start)) {
                found[item]
                    .push(secret.start - place.start..secret.end.min(place.end) - place.start);
            }
        }
    }
    found
}

/// Arguments as they would be typed, and where each is in that line.
fn command_line(arguments: &[&[u8]]) -> (Vec<u8>, Vec<Range<usize>>) {
    let (mut line, mut places) = (Vec::new(), Vec::new());
    for argument in arguments {
        let quote: &[u8] = if argument.is_empty() || argument.contains(&b' ') { b"'" } else { b"" };
        let start = line.len() + quote.len();
        places.push(start..start + argument.len());
        line.extend([quote, argument, quote, b" "].concat());
    }
    (line, places)
}

/// Empty unless it is a string or bytes.
fn text_of(value: &AnyValue) -> &[u8] {
    match &value.value {
        Some(Value::StringValue(text)) => text.as_bytes(),
        Some(Value::BytesValue(bytes)) => bytes,
        _ => b"",
    }
}
