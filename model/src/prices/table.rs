//! The bundled table of vendors' prices.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::time::{Duration, UNIX_EPOCH};

use foldhash::HashMap;
use genai_prices::{PriceRequest, UsageKey};

use super::{Rates, Tokens, tokens};
use crate::time::{MINUTE, Nanos};
use crate::{Billing, Head, ServiceTier};

/// The version of `genai-prices`. Stored bills hold its prices, and are made again when it changes.
pub const TABLE_VERSION: &str = "0.2.1";

/// Up to this many input tokens, no listed model changes its rates.
const FLAT_RATE_TOKENS: i64 = 30_000;
/// Listed prices change on the half hour at the finest.
const PRICE_PERIOD: Nanos = 30 * MINUTE;
const MAX_REMEMBERED_MODELS: usize = 1024;

/// Servers that people run themselves. What these serve does not cost a vendor's price.
#[rustfmt::skip]
const OWN_SERVERS: [&str; 11] = [
    "ollama", "ollama_chat", "vllm", "hosted_vllm", "sglang", "llama.cpp", "llama_cpp", "llamafile",
    "lm_studio", "lmstudio", "local",
];

thread_local! {
    /// The table takes far longer to search than a span takes to store.
    static FLAT_RATES: RefCell<HashMap<u64, Option<Rates>>> = RefCell::default();
}

pub(super) fn cost_usd(model: &str, call: &Head<&str>) -> Option<f64> {
    let period = call.start() - call.start() % PRICE_PERIOD;
    let lookup = Lookup { model, provider: call.provider, period };
    let (rates, tokens) = (lookup.remembered_flat_rates()?, tokens(call.usage));
    let share = match call.billing.service_tier {
        None => 1.0,
        Some(ServiceTier::Flex | ServiceTier::Batch) => 0.5,
        // Its rates differ from model to model, and the table lacks them.
        Some(ServiceTier::Priority) => return None,
    };
    let is_flat = tokens[0] < FLAT_RATE_TOKENS && call.billing == Billing::default();
    Some(share * if is_flat { rates.cost(1, tokens) } else { lookup.price(tokens, call.billing)? })
}

/// A model's name as it was given, then without each router's prefix in turn. Each comes with the
/// prefix that was just before it.
pub(super) fn spellings(model: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    std::iter::successors(Some((None, model)), |(_, name)| {
        let split = name.split_once(':').filter(|(before, _)| is_provider(before));
        split.or_else(|| name.split_once('/')).map(|(router, name)| (Some(router), name))
    })
}

/// Frameworks write `provider:model`, but a colon also starts a tag or a version, and `ft:` marks a
/// fine-tuned model, which does not cost what its base does.
fn is_provider(prefix: &str) -> bool {
    let is_of_word = |it: char| it.is_ascii_alphabetic() || "-_".contains(it);
    prefix != "ft" && prefix.chars().all(is_of_word)
}

/// Ollama's names end in a tag, as in `deepseek-r1:7b`, whichever client they are sent with.
fn has_ollama_tag(model: &str) -> bool {
    let Some((_, tag)) = model.rsplit_once(':') else { return false };
    let size = tag.split('-').next().and_then(|first| first.strip_suffix('b'));
    tag == "latest" || size.is_some_and(|billions| billions.parse::<f32>().is_ok())
}

/// A model as the table knew it at one time.
#[derive(Hash)]
struct Lookup<'a> {
    model: &'a str,
    provider: Option<&'a str>,
    period: Nanos,
}

impl Lookup<'_> {
    fn remembered_flat_rates(&self) -> Option<Rates> {
        FLAT_RATES.with_borrow_mut(|known| {
            if known.len() >= MAX_REMEMBERED_MODELS {
                known.clear();
            }
            let key = known.hasher().hash_one(self);
            *known.entry(key).or_insert_with(|| self.flat_rates())
        })
    }

    fn flat_rates(&self) -> Option<Rates> {
        const PROBE: i64 = 1000;
        let price = |tokens| self.price(tokens, Billing::default());
        let call = price([0; 4])?;
        let rate = |tokens| Some((price(tokens)? - call) * 1e6 / PROBE as f64);
        Some(Rates {
            input: rate([PROBE, 0, 0, 0])?,
            output: rate([0, PROBE, 0, 0])?,
            cache_read: rate([PROBE, 0, PROBE, 0]),
            cache_write: rate([PROBE, 0, 0, PROBE]),
            call,
        })
    }

    fn price(&self, [input, output, read, written]: Tokens, billing: Billing) -> Option<f64> {
        if self.is_served_by_user() {
            return None;
        }
        // OpenRouter's free models are often called through another vendor's client.
        if self.model.ends_with(":free") {
            return Some(0.0);
        }
        // Rates rise with the size of one call, so a sum of several is priced as their average.
        let calls = f64::from(billing.call_count.unwrap_or(1));
        let part_of = |whole: i64, part: Option<u32>| i64::from(part.unwrap_or(0)).min(whole);
        let counts = [
            (UsageKey::INPUT_TOKENS, input),
            (UsageKey::OUTPUT_TOKENS, output),
            (UsageKey::CACHE_READ_TOKENS, read),
            (UsageKey::CACHE_WRITE_TOKENS, written),
            (UsageKey::CACHE_WRITE_1H_TOKENS, part_of(written, billing.hour_cache_write_tokens)),
            (UsageKey::INPUT_AUDIO_TOKENS, part_of(input, billing.audio_input_tokens)),
            (UsageKey::OUTPUT_AUDIO_TOKENS, part_of(output, billing.audio_output_tokens)),
        ];
        let used = counts.into_iter().filter(|(_, count)| *count > 0);
        let usage = used.map(|(key, count)| (key, count as f64 / calls)).collect();
        let time = UNIX_EPOCH + Duration::from_nanos(self.period.unsigned_abs());
        let mut prices = self.listings().filter_map(|(provider, model)| {
            let request = PriceRequest::new(model, &usage).with_timestamp(time);
            let request = provider.into_iter().fold(request, PriceRequest::with_provider_id);
            genai_prices::calculate(&request).ok()
        });
        Some(calls * prices.next()?.total_price)
    }

    /// The providers and names under which the table may have the model, the likeliest first.
    ///
    /// Producers often name the API's style or their framework, and not who serves the model.
    fn listings(&self) -> impl Iterator<Item = (Option<&str>, &str)> {
        spellings(self.model).flat_map(|(router, name)| {
            // Vertex puts a version after `@`. Bedrock's names are `region.vendor.model`.
            let name = name.split_once('@').map_or(name, |(name, _)| name);
            let cloud = name.split('.').take(2).any(is_bedrock_vendor).then_some("aws");
            let providers = [router, self.provider, cloud].into_iter().flatten().map(Some);
            providers.chain([None]).map(move |provider| (provider, name))
        })
    }

    fn is_served_by_user(&self) -> bool {
        let routers = spellings(self.model).filter_map(|(router, _)| router);
        // A provider may be followed by its API, as in `ollama.chat`.
        let without_api = self.provider.and_then(|provider| Some(provider.rsplit_once('.')?.0));
        let mut servers = routers.chain(self.provider).chain(without_api);
        has_ollama_tag(self.model)
            || servers.any(|server| OWN_SERVERS.iter().any(|own| own.eq_ignore_ascii_case(server)))
    }
}

fn is_bedrock_vendor(name: &str) -> bool {
    ["amazon", "anthropic", "cohere", "deepseek", "meta", "mistral", "openai", "qwen"]
        .contains(&name)
}
