//! What a model call used.

use bitcode::{Decode, Encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::named_enum;

/// A larger count is no real count, and could overflow a sum.
pub(crate) const MAX_TOKENS: i64 = 1 << 40;

/// Token counts. The input includes both cache counts, and the output includes the reasoning.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Encode,
    Decode,
)]
pub struct Usage {
    pub input_tokens: Option<i64>,
    pub output_tokens: Option<i64>,
    pub cache_read_tokens: Option<i64>,
    pub cache_write_tokens: Option<i64>,
    pub reasoning_tokens: Option<i64>,
}

/// What changes the price of a call, beyond its [`Usage`]. Few calls have any of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Billing {
    /// The part of the cache write that is kept for an hour.
    pub hour_cache_write_tokens: Option<u32>,
    pub audio_input_tokens: Option<u32>,
    pub audio_output_tokens: Option<u32>,
    /// How many calls the tokens are the sum of, where one span stands for several.
    pub call_count: Option<u32>,
    pub service_tier: Option<ServiceTier>,
}

named_enum! {
    /// The ways of being served that do not cost the listed price.
    ServiceTier {
        Flex = "flex",
        Batch = "batch",
        Priority = "priority",
    }
}

impl Usage {
    pub fn is_known(&self) -> bool {
        self.input_tokens.is_some() || self.output_tokens.is_some()
    }

    pub fn total(&self) -> Option<i64> {
        add(self.input_tokens, self.output_tokens)
    }

    /// Adds what is known. A count stays unknown only if both are.
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, add)
    }

    pub(crate) fn or(self, other: Self) -> Self {
        self.zip(other, Option::or)
    }

    /// Reads the usage object of a provider's reply.
    pub(crate) fn of_reply(reply: &Value) -> Self {
        let count =
            |pointers: &[&str]| pointers.iter().find_map(|at| token_count(reply.pointer(at)?));
        // Anthropic and Langfuse leave cached tokens out of the input count.
        let apart = Self {
            input_tokens: count(&["/input_tokens"])
                .or(add(count(&["/input"]), count(&["/input_audio"]))),
            cache_read_tokens: count(&[
                "/cache_read_input_tokens",
                "/input_cached_tokens",
                "/input_cache_read",
            ]),
            cache_write_tokens: count(&["/cache_creation_input_tokens", "/input_cache_creation"]),
            ..Self::default()
        };
        // Langfuse does the same with reasoning and audio.
        let reasoning_apart = count(&["/output_reasoning_tokens", "/output_reasoning"]);
        let included = Self {
            input_tokens: count(&["/prompt_tokens"]),
            output_tokens: count(&["/completion_tokens", "/output_tokens"])
                .or(add(add(count(&["/output"]), count(&["/output_audio"])), reasoning_apart)),
            cache_read_tokens: count(&[
                "/prompt_tokens_details/cached_tokens",
                "/input_tokens_details/cached_tokens",
                "/input_token_details/cache_read",
                "/cache_read_tokens",
            ]),
            cache_write_tokens: count(&[
                "/prompt_tokens_details/cache_write_tokens",
                "/input_token_details/cache_creation",
                "/cache_write_tokens",
            ]),
            reasoning_tokens: count(&[
                "/completion_tokens_details/reasoning_tokens",
                "/output_tokens_details/reasoning_tokens",
                "/output_token_details/reasoning",
                "/reasoning_tokens",
            ])
            .or(reasoning_apart),
        };
        included.or(apart.with_cache_added())
    }

    /// For counts whose input leaves the cached tokens out.
    pub(crate) fn with_cache_added(self) -> Self {
        Self { input_tokens: self.input_tokens.map(|input| input + self.cached()), ..self }
    }

    /// Corrects counts that no served call can have.
    pub(crate) fn as_served(mut self) -> Self {
        // A count that is smaller than one of its parts cannot include that part.
        if self.input_tokens.is_some_and(|input| input < self.cached()) {
            self = self.with_cache_added();
        }
        if self.output_tokens.is_some() && self.output_tokens < self.reasoning_tokens {
            self.output_tokens = add(self.output_tokens, self.reasoning_tokens);
        }
        // Zeros are what a streamed call has when the server sent no usage.
        if self.total() == Some(0) { Self::default() } else { self }
    }

    fn cached(&self) -> i64 {
        add(self.cache_read_tokens, self.cache_write_tokens).unwrap_or(0)
    }

    fn zip(self, other: Self, join: fn(Option<i64>, Option<i64>) -> Option<i64>) -> Self {
        Self {
            input_tokens: join(self.input_tokens, other.input_tokens),
            output_tokens: join(self.output_tokens, other.output_tokens),
            cache_read_tokens: join(self.cache_read_tokens, other.cache_read_tokens),
            cache_write_tokens: join(self.cache_write_tokens, other.cache_write_tokens),
            reasoning_tokens: join(self.reasoning_tokens, other.reasoning_tokens),
        }
    }
}

fn add(left: Option<i64>, right: Option<i64>) -> Option<i64> {
    left.into_iter().chain(right).reduce(i64::saturating_add)
}

/// A count in JSON, which may be written as a float or in quotes.
pub fn token_count(value: &Value) -> Option<i64> {
    let count = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
    (0.0..=MAX_TOKENS as f64).contains(&count).then_some(count as i64)
}
