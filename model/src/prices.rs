//! What a model call cost: as stated, else by the user's prices, else by the bundled table.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use foldhash::HashMap;
use genai_prices::{PriceRequest, UsageKey};
use serde::{Deserialize, Serialize};

use crate::time::{MINUTE, Nanos};
use crate::{Head, Usage};

/// Up to this many input tokens, no listed model changes its rates.
const FLAT_RATE_TOKENS: i64 = 30_000;
/// Listed prices change on the half hour at the finest.
const PRICE_PERIOD: Nanos = 30 * MINUTE;
const MAX_CACHED_MODELS: usize = 1024;

/// US dollars for a million tokens. Cached tokens cost the same as others unless stated.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rates {
    input: f64,
    output: f64,
    cache_read: Option<f64>,
    cache_write: Option<f64>,
    /// US dollars for each call.
    #[serde(default)]
    call: f64,
}

impl Rates {
    pub fn are_possible(&self) -> bool {
        let rates = [
            Some(self.input),
            Some(self.output),
            self.cache_read,
            self.cache_write,
            Some(self.call),
        ];
        rates.into_iter().flatten().all(|rate| rate.is_finite() && rate >= 0.0)
    }

    /// Prices each token once, although the input count includes the cache counts.
    fn cost(&self, usage: Usage) -> f64 {
        let [input, output, read, written] = counts(usage);
        let micros = (input - read - written) * self.input
            + read * self.cache_read.unwrap_or(self.input)
            + written * self.cache_write.unwrap_or(self.input)
            + output * self.output;
        self.call + micros / 1e6
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Prices {
    own: BTreeMap<String, Rates>,
    /// The table takes far longer to search than a span takes to store.
    #[serde(skip)]
    listed: Mutex<HashMap<u64, Option<Rates>>>,
}

impl Prices {
    /// `own` holds the user's rates by model name, in any letter case.
    pub fn new(own: BTreeMap<String, Rates>) -> Self {
        let own = own.into_iter().map(|(model, rates)| (model.to_lowercase(), rates)).collect();
        Self { own, ..Self::default() }
    }

    /// Differs whenever the user's rates do.
    pub fn fingerprint(&self) -> String {
        format!("{:?}", self.own)
    }

    /// Unknown, never zero, for an unknown model or unknown usage.
    pub fn cost_usd(&self, call: &Head<&str>) -> Option<f64> {
        call.stated_cost_usd.or_else(|| {
            let model = call.model.filter(|_| call.usage.is_known())?;
            let own = (!self.own.is_empty()).then(|| self.own.get(&model.to_lowercase()));
            if let Some(rates) = own.flatten() {
                return Some(rates.cost(call.usage));
            }
            let period = call.start() - call.start() % PRICE_PERIOD;
            let listing = Listing { model, provider: call.provider, period };
            let rates = self.flat_rates(&listing)?;
            match call.usage.input_tokens {
                Some(FLAT_RATE_TOKENS..) => listing.price(counts(call.usage)),
                _ => Some(rates.cost(call.usage)),
            }
        })
    }

    fn flat_rates(&self, listing: &Listing<'_>) -> Option<Rates> {
        use std::hash::BuildHasher;
        let mut listed = self.listed.lock().unwrap_or_else(PoisonError::into_inner);
        if listed.len() >= MAX_CACHED_MODELS {
            listed.clear();
        }
        let key = listed.hasher().hash_one(listing);
        *listed.entry(key).or_insert_with(|| listing.flat_rates())
    }
}

/// A model as the bundled table knew it at one time.
#[derive(Hash)]
struct Listing<'a> {
    model: &'a str,
    provider: Option<&'a str>,
    period: Nanos,
}

impl Listing<'_> {
    fn price(&self, [input, output, read, written]: [f64; 4]) -> Option<f64> {
        let usage = genai_prices::Usage::from([
            (UsageKey::INPUT_TOKENS, input),
            (UsageKey::OUTPUT_TOKENS, output),
            (UsageKey::CACHE_READ_TOKENS, read),
            (UsageKey::CACHE_WRITE_TOKENS, written),
        ]);
        let time = UNIX_EPOCH + Duration::from_nanos(self.period.unsigned_abs());
        let request = || PriceRequest::new(self.model, &usage).with_timestamp(time);
        // Producers often name the API's style, such as `openai`, rather than who serves the model.
        let of_provider = self.provider.map(|provider| request().with_provider_id(provider));
        let mut requests = of_provider.into_iter().chain([request()]);
        Some(requests.find_map(|request| genai_prices::calculate(&request).ok())?.total_price)
    }

    fn flat_rates(&self) -> Option<Rates> {
        const PROBE: f64 = 1000.0;
        let call = self.price([0.0; 4])?;
        let rate = |counts| Some((self.price(counts)? - call) * 1e6 / PROBE);
        Some(Rates {
            input: rate([PROBE, 0.0, 0.0, 0.0])?,
            output: rate([0.0, PROBE, 0.0, 0.0])?,
            cache_read: rate([PROBE, 0.0, PROBE, 0.0]),
            cache_write: rate([PROBE, 0.0, 0.0, PROBE]),
            call,
        })
    }
}

/// Input, output, cache read and cache write. Input is at least the cached tokens that it holds.
fn counts(usage: Usage) -> [f64; 4] {
    let [input, output, read, written] = [
        usage.input_tokens,
        usage.output_tokens,
        usage.cache_read_tokens,
        usage.cache_write_tokens,
    ]
    .map(|count| count.unwrap_or(0) as f64);
    [input.max(read + written), output, read, written]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn call(model: &str, [input, output, read, written]: [i64; 4]) -> Head<&str> {
        let usage = Usage {
            input_tokens: Some(input),
            output_tokens: Some(output),
            cache_read_tokens: Some(read),
            cache_write_tokens: Some(written),
        };
        Head {
            model: Some(model),
            usage,
            start_time: Some(1_790_000_000 * 10_i64.pow(9)),
            ..Head::default()
        }
    }

    #[test]
    fn each_part_of_the_input_is_priced_once() {
        let own = r#"{"Ours": {"input": 1e6, "output": 0, "cache_read": 1, "cache_write": 1000}}"#;
        let prices = Prices::new(serde_json::from_str(own).unwrap());
        let cost = prices.cost_usd(&call("ours", [130_213, 0, 128_955, 1_253])).unwrap();
        assert!((cost - (5.0 + 0.128_955 + 1.253)).abs() < 1e-9, "{cost}");
    }

    #[test]
    fn remembered_rates_agree_with_the_table() {
        let call = call("claude-sonnet-4-5", [20_000, 300, 15_000, 2_000]);
        let listing = Listing { model: "claude-sonnet-4-5", provider: None, period: call.start() };
        let listed = listing.price(counts(call.usage)).unwrap();
        assert!((Prices::default().cost_usd(&call).unwrap() - listed).abs() < 1e-12);
    }

    #[test]
    fn an_unknown_model_has_no_cost() {
        assert_eq!(Prices::default().cost_usd(&call("no-such-model", [10, 10, 0, 0])), None);
    }
}
