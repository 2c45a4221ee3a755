//! Finds the attribute for each field, with one lookup for each attribute of a span.

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::producers::{self, Oddities};
use crate::text::has_prefix;
use crate::usage::MAX_TOKENS;
use crate::wire::{self, Value};
use crate::{Billing, Kind, ServiceTier, Usage};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Field {
    Kind,
    Purpose,
    Agent,
    Session,
    Model,
    Provider,
    ResponseId,
    FinishReason,
    ServiceTier,
    InputTokens,
    OutputTokens,
    CacheReadTokens,
    CacheWriteTokens,
    HourCacheWriteTokens,
    ReasoningTokens,
    AudioInputTokens,
    AudioOutputTokens,
    CallCount,
    /// The usage object of a provider's reply.
    UsageJson,
    Cost,
    ToolName,
    ToolCallId,
    ErrorType,
    TimeEstimated,
    TraceIdGuessed,
    Revision,
    /// The tree that another swarm exported the span in.
    ExportedTree,
    /// Any input, output or error text. It must stay the last field.
    Content,
}

impl Field {
    /// Whether it counts tokens, calls or dollars.
    pub fn is_count(self) -> bool {
        matches!(
            self,
            Self::InputTokens
                | Self::OutputTokens
                | Self::CacheReadTokens
                | Self::CacheWriteTokens
                | Self::HourCacheWriteTokens
                | Self::ReasoningTokens
                | Self::AudioInputTokens
                | Self::AudioOutputTokens
                | Self::CallCount
                | Self::Cost
        )
    }
}

const FIELDS: usize = Field::Content as usize + 1;

/// A set of producers: one bit for each position in [`producers::ALL`].
type ProducerSet = u32;

#[derive(Clone, Copy, Default)]
struct Meaning {
    /// The field that the key fills, and its rank among that field's keys. The lowest wins.
    field: Option<(Field, u8)>,
    /// The producers whose oddities apply to a span with the key.
    oddities: ProducerSet,
}

/// Every producer's names, joined.
struct Tables {
    meanings: HashMap<&'static str, Meaning>,
    content_prefixes: Vec<&'static str>,
    name_prefixes: Vec<(&'static str, ProducerSet)>,
    kinds: Vec<(&'static str, Kind)>,
}

static TABLES: LazyLock<Tables> = LazyLock::new(|| {
    let mut meanings = HashMap::<_, Meaning>::default();
    let sides = || producers::ALL.iter().flat_map(|producer| [&producer.input, &producer.output]);
    let texts = sides().flat_map(|side| side.messages.iter().chain(side.values));
    for key in texts.chain(producers::every(|producer| producer.error_keys)) {
        meanings.entry(*key).or_default().field = Some((Field::Content, 0));
    }
    let mut ranks = [0; FIELDS];
    for (field, keys) in producers::every(|producer| producer.keys) {
        for key in *keys {
            meanings.entry(*key).or_default().field = Some((*field, ranks[*field as usize]));
            ranks[*field as usize] += 1;
        }
    }
    let mut name_prefixes = Vec::new();
    for (position, producer) in producers::ALL.iter().enumerate() {
        let Some(oddities) = &producer.oddities else { continue };
        for key in oddities.keys {
            meanings.entry(*key).or_default().oddities |= 1 << position;
        }
        name_prefixes.extend(oddities.name_prefixes.iter().map(|prefix| (*prefix, 1 << position)));
    }
    let kinds = producers::every(|producer| producer.kinds);
    Tables {
        meanings,
        content_prefixes: sides().flat_map(|side| [side.flattened, side.spread].concat()).collect(),
        name_prefixes,
        kinds: kinds.flat_map(|(kind, names)| names.iter().map(|name| (*name, *kind))).collect(),
    }
});

const _: () = assert!(producers::ALL.len() <= ProducerSet::BITS as usize);

/// The best value that one span has for each field.
pub(super) struct Found<'s, 'a> {
    values: [Option<&'s Value<'a>>; FIELDS],
    ranks: [u8; FIELDS],
    kind: Kind,
    /// Whether the span states a kind, even one that is not known here.
    pub states_kind: bool,
    oddities: ProducerSet,
}

impl<'s, 'a> Found<'s, 'a> {
    pub fn in_span(span: &'s wire::Span<'a>) -> Self {
        let tables = &*TABLES;
        let by_name = tables.name_prefixes.iter().filter(|(start, _)| has_prefix(span.name, start));
        let mut found = Self {
            values: [None; FIELDS],
            ranks: [u8::MAX; FIELDS],
            kind: Kind::Other,
            states_kind: false,
            oddities: by_name.fold(0, |set, (_, producer)| set | producer),
        };
        for (key, value) in &span.attributes {
            let meaning = tables.meanings.get(key).copied().unwrap_or_default();
            found.oddities |= meaning.oddities;
            if let Some((field, rank)) = meaning.field {
                found.offer(field, rank, value, tables);
            } else if !found.has(Field::Content)
                && tables.content_prefixes.iter().any(|prefix| has_prefix(key, prefix))
            {
                found.offer(Field::Content, 0, value, tables);
            }
        }
        found
    }

    fn offer(&mut self, field: Field, rank: u8, value: &'s Value<'a>, tables: &Tables) {
        // One instrumentor's zero must not hide another's count.
        let is_total = matches!(field, Field::InputTokens | Field::OutputTokens);
        let rank = if is_total && number(value) == Some(0.0) { u8::MAX } else { rank };
        if matches!(value, Value::Empty | Value::Text("")) || rank > self.ranks[field as usize] {
            return;
        }
        if field == Field::Kind {
            self.states_kind = true;
            let name = text(value).unwrap_or_default();
            // A name that is not known here must not hide another dialect's.
            let known = tables.kinds.iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
            let Some((_, kind)) = known else { return };
            self.kind = *kind;
        }
        (self.values[field as usize], self.ranks[field as usize]) = (Some(value), rank);
    }

    pub fn oddities(&self) -> impl Iterator<Item = &'static Oddities> + use<> {
        // Such a span keeps its producer's name and attributes, but states what it proved to be.
        let mut left = if self.has(Field::ExportedTree) { 0 } else { self.oddities };
        std::iter::from_fn(move || {
            let producer = producers::ALL.get(left.trailing_zeros() as usize)?;
            left &= left - 1;
            producer.oddities.as_ref()
        })
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    pub fn has(&self, field: Field) -> bool {
        self.values[field as usize].is_some()
    }

    pub fn text(&self, field: Field) -> Option<&'a str> {
        text(self.values[field as usize]?)
    }

    pub fn number(&self, field: Field) -> Option<f64> {
        number(self.values[field as usize]?)
    }

    pub fn is_true(&self, field: Field) -> bool {
        self.values[field as usize] == Some(&Value::Bool(true))
    }

    pub fn finish_reason(&self) -> Option<&'a str> {
        match self.values[Field::FinishReason as usize]? {
            Value::Array(reasons) => text(reasons.first()?),
            other => text(other),
        }
    }

    pub fn usage(&self) -> Usage {
        let count = |field| self.number(field).map(|number| number as i64);
        let usage = Usage {
            input_tokens: count(Field::InputTokens),
            output_tokens: count(Field::OutputTokens),
            cache_read_tokens: count(Field::CacheReadTokens),
            cache_write_tokens: count(Field::CacheWriteTokens),
            reasoning_tokens: count(Field::ReasoningTokens),
        };
        let json = self.text(Field::UsageJson).filter(|_| !usage.is_known());
        let reply = json.and_then(|json| serde_json::from_str(json).ok());
        reply.as_ref().map_or(usage, Usage::of_reply)
    }

    pub fn billing(&self) -> Billing {
        let count = |field| self.number(field).map(|number| number as u32).filter(|n| *n > 0);
        Billing {
            hour_cache_write_tokens: count(Field::HourCacheWriteTokens),
            audio_input_tokens: count(Field::AudioInputTokens),
            audio_output_tokens: count(Field::AudioOutputTokens),
            call_count: count(Field::CallCount),
            service_tier: self.text(Field::ServiceTier).and_then(ServiceTier::from_name),
        }
    }
}

pub(super) fn text<'a>(value: &Value<'a>) -> Option<&'a str> {
    match value {
        Value::Text(text) if !text.is_empty() => Some(text),
        _ => None,
    }
}

pub(super) fn number(value: &Value<'_>) -> Option<f64> {
    let number = match value {
        Value::Int(number) => *number as f64,
        Value::Double(number) => *number,
        Value::Text(digits) => digits.trim().parse().ok()?,
        _ => return None,
    };
    (0.0..=MAX_TOKENS as f64).contains(&number).then_some(number)
}
