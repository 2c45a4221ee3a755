//! Reads what a model call used from its reply, as the reply passes by.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::Value;
use swarm_model::time::Nanos;
use swarm_model::{Head, Prices, Usage};

use super::turn::Spent;

/// For a reply that states no usage. A bot can ask for one, and that must not make a call free.
const BYTES_PER_TOKEN: u64 = 4;
/// The most that is held of one JSON reply, or of one line of a stream.
const MAX_HELD_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Meter {
    /// Counted by whatever sends the request's body, which need not state its length.
    pub request_bytes: Arc<AtomicU64>,
    /// Whether the reply is a stream of server-sent events, and not one JSON document.
    pub is_stream: bool,
    held: Vec<u8>,
    reply_bytes: u64,
    events: u64,
    usage: Usage,
    model: Option<String>,
}

impl Meter {
    pub fn read(&mut self, chunk: &[u8]) {
        self.reply_bytes += chunk.len() as u64;
        for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
            if self.held.len() < MAX_HELD_BYTES {
                self.held.extend_from_slice(piece);
            }
            if self.is_stream && piece.ends_with(b"\n") {
                self.read_held();
            }
        }
    }

    /// What the call used. It is priced as `usual_model` if the reply names no model with a price.
    pub fn finish(&mut self, prices: &Prices, usual_model: &str, now: Nanos) -> Spent {
        self.read_held();
        // An event of a stream carries about one token.
        let output = if self.is_stream { self.events } else { self.reply_bytes / BYTES_PER_TOKEN };
        let input = self.request_bytes.load(Ordering::Relaxed) / BYTES_PER_TOKEN;
        let input = self.usage.input_tokens.unwrap_or(input as i64);
        let output = self.usage.output_tokens.unwrap_or(output as i64);
        let usage = Usage { input_tokens: Some(input), output_tokens: Some(output), ..self.usage };
        let mut models = self.model.as_deref().into_iter().chain([usual_model]);
        let usd = models.find_map(|model| price(prices, model, usage, now)).unwrap_or_default();
        Spent { tokens: input.unsigned_abs() + output.unsigned_abs(), usd }
    }

    fn read_held(&mut self) {
        let held = std::mem::take(&mut self.held);
        let json = if self.is_stream { held.strip_prefix(b"data:") } else { Some(&held[..]) };
        let Some(Ok(document)) = json.map(serde_json::from_slice::<Value>) else { return };
        self.events += 1;
        // In a stream, the Responses API and Anthropic's wrap the reply in one of these.
        for reply in [&document, &document["response"], &document["message"]] {
            self.model = reply["model"].as_str().map(String::from).or(self.model.take());
            let count = |paths: [&str; 2]| {
                let stated = paths.iter().find_map(|path| reply["usage"].pointer(path)?.as_i64());
                stated.filter(|tokens| *tokens >= 0)
            };
            let cached =
                ["/prompt_tokens_details/cached_tokens", "/input_tokens_details/cached_tokens"];
            // Some servers repeat a running total in each event.
            let Usage { input_tokens, output_tokens, cache_read_tokens, .. } = &mut self.usage;
            *input_tokens = count(["/prompt_tokens", "/input_tokens"]).max(*input_tokens);
            *output_tokens = count(["/completion_tokens", "/output_tokens"]).max(*output_tokens);
            *cache_read_tokens = count(cached).max(*cache_read_tokens);
        }
    }
}

/// Whether a budget in dollars can be kept for a model.
pub fn has_price(prices: &Prices, model: &str) -> bool {
    let usage = Usage { input_tokens: Some(1), output_tokens: Some(1), ..Usage::default() };
    price(prices, model, usage, swarm_model::time::now()).is_some()
}

fn price(prices: &Prices, model: &str, usage: Usage, time: Nanos) -> Option<f64> {
    prices.cost_usd(&Head { model: Some(model), usage, start_time: Some(time), ..Head::default() })
}
