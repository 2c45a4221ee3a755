//! What a model call cost: as stated, else by the user's prices, else by the bundled table.

mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use bitcode::{Decode, Encode};
use serde::{Deserialize, Serialize};

pub use self::table::TABLE_VERSION;
use crate::{Head, Usage};

/// US dollars for a million tokens. Cached tokens cost the same as others unless stated.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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
        let rates = [self.input, self.output, self.call].into_iter();
        let mut rates = rates.chain(self.cache_read).chain(self.cache_write);
        rates.all(|rate| rate.is_finite() && rate >= 0.0)
    }

    /// Prices each token once, although the input count includes the cache counts.
    fn cost(&self, calls: u32, tokens: Tokens) -> f64 {
        let [input, output, read, written] = tokens.map(|count| count as f64);
        let micros = (input - read - written) * self.input
            + read * self.cache_read.unwrap_or(self.input)
            + written * self.cache_write.unwrap_or(self.input)
            + output * self.output;
        f64::from(calls) * self.call + micros / 1e6
    }
}

/// Input, output, cache read and cache write.
type Tokens = [i64; 4];

/// The input is at least the cached tokens that it holds.
fn tokens(usage: Usage) -> Tokens {
    let Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, .. } = usage;
    let [input, output, read, written] =
        [input_tokens, output_tokens, cache_read_tokens, cache_write_tokens]
            .map(|count| count.unwrap_or(0));
    [input.max(read + written), output, read, written]
}

/// Calls that state no cost, summed by model, so that the user's prices can be applied later.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct Bill(Vec<Charge>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, Encode, Decode)]
struct Charge {
    model: String,
    /// How many spans were summed, and how many calls those stand for.
    spans: u32,
    calls: u32,
    tokens: Tokens,
    /// What the bundled table asks. Its rates depend on each call's size and time.
    listed_usd: Option<f64>,
}

/// What a [`Bill`] comes to.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    pub usd: Option<f64>,
    pub calls_without_price: i64,
}

impl Bill {
    /// Adds a call. Returns false if no price could ever apply, for lack of a model or of usage.
    pub fn add_call(&mut self, call: &Head<&str>) -> bool {
        let Some(model) = call.model.filter(|_| call.usage.is_known()) else { return false };
        let (calls, tokens) = (call.billing.call_count.unwrap_or(1), tokens(call.usage));
        let listed_usd = table::cost_usd(model, call);
        self.add_charge(
            model,
            Charge { model: String::new(), spans: 1, calls, tokens, listed_usd },
        );
        true
    }

    pub fn add(&mut self, other: &Self) {
        for charge in &other.0 {
            self.add_charge(&charge.model, Charge { model: String::new(), ..*charge });
        }
    }

    /// The model is given apart, since its name is copied only the first time.
    fn add_charge(&mut self, model: &str, charge: Charge) {
        let is_alike = |other: &&mut Charge| {
            other.model == model && other.listed_usd.is_some() == charge.listed_usd.is_some()
        };
        let Some(sum) = self.0.iter_mut().find(is_alike) else {
            return self.0.push(Charge { model: model.to_owned(), ..charge });
        };
        sum.spans += charge.spans;
        sum.calls = sum.calls.saturating_add(charge.calls);
        sum.tokens = std::array::from_fn(|at| sum.tokens[at].saturating_add(charge.tokens[at]));
        sum.listed_usd = sum.listed_usd.zip(charge.listed_usd).map(|(sum, more)| sum + more);
    }
}

/// The user's rates, by model name in lower case. They come before the bundled table's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prices {
    own: BTreeMap<String, Rates>,
}

impl Prices {
    /// `own` holds the user's rates by model name, in any letter case.
    pub fn new(own: BTreeMap<String, Rates>) -> Self {
        Self { own: own.into_iter().map(|(model, rates)| (model.to_lowercase(), rates)).collect() }
    }

    /// Unknown, never zero, for an unknown model or unknown usage.
    pub fn cost_usd(&self, call: &Head<&str>) -> Option<f64> {
        call.stated_cost_usd.or_else(|| {
            let model = call.model.filter(|_| call.usage.is_known())?;
            let calls = call.billing.call_count.unwrap_or(1);
            let own = self.own_rates(model).map(|rates| rates.cost(calls, tokens(call.usage)));
            own.or_else(|| table::cost_usd(model, call))
        })
    }

    pub fn cost_of(&self, bill: &Bill) -> Cost {
        let mut cost = Cost::default();
        for charge in &bill.0 {
            let own = self.own_rates(&charge.model).map(|it| it.cost(charge.calls, charge.tokens));
            match own.or(charge.listed_usd) {
                Some(usd) => *cost.usd.get_or_insert(0.0) += usd,
                None => cost.calls_without_price += i64::from(charge.spans),
            }
        }
        cost
    }

    fn own_rates(&self, model: &str) -> Option<&Rates> {
        if self.own.is_empty() {
            return None;
        }
        let model = model.to_lowercase();
        let rates_of = |model| table::spellings(model).find_map(|(_, name)| self.own.get(name));
        rates_of(&model).or_else(|| rates_of(without_date(&model)?))
    }
}

/// Providers answer with the dated version of the model that was asked for.
fn without_date(model: &str) -> Option<&str> {
    ["-20dd-dd-dd", "-20dddddd", "@20dddddd"].into_iter().find_map(|shape| {
        let (name, date) = model.split_at_checked(model.len().checked_sub(shape.len())?)?;
        let fits = |(wanted, byte): (u8, u8)| match wanted {
            b'd' => byte.is_ascii_digit(),
            _ => byte == wanted,
        };
        shape.bytes().zip(date.bytes()).all(fits).then_some(name)
    })
}
