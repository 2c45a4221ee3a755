//! What some spans add up to.

use std::iter::Sum;

use bitcode::{Decode, Encode};
use serde::{Deserialize, Serialize};
use swarm_model::{Bill, Head, Prices, Status, Usage};

/// Each model call counts once.
///
/// As the stitcher concludes them, totals hold only the costs that calls state. The other calls are
/// on a [`Bill`] beside them, so that a new price changes nothing that is stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, Encode, Decode)]
pub struct Totals {
    pub spans: i64,
    pub errors: i64,
    pub llm_calls: i64,
    /// Calls that were served, or must have been, and whose tokens the totals lack.
    pub calls_without_usage: i64,
    pub calls_without_cost: i64,
    #[serde(flatten)]
    pub usage: Usage,
    pub cost_usd: Option<f64>,
}

impl Totals {
    /// The totals of one model call. Its tokens go on the bill, unless it states its cost.
    pub(crate) fn of_call(call: &Head<&str>, bill: &mut Bill) -> Self {
        let was_served = call.usage.is_known() || call.status != Status::Error;
        let has_cost = call.stated_cost_usd.is_some() || bill.add_call(call);
        Self {
            llm_calls: 1,
            calls_without_usage: (was_served && !call.usage.is_known()).into(),
            calls_without_cost: (was_served && !has_cost).into(),
            usage: call.usage,
            cost_usd: call.stated_cost_usd,
            ..Self::default()
        }
    }

    /// Stands for calls that must have been made, but were not traced.
    pub(crate) fn of_unseen_calls(calls: i64) -> Self {
        Self { calls_without_usage: calls, calls_without_cost: calls, ..Self::default() }
    }

    pub fn priced(self, bill: &Bill, prices: &Prices) -> Self {
        let cost = prices.cost_of(bill);
        let calls_without_cost = cost.calls_without_price;
        self.plus(Self { cost_usd: cost.usd, calls_without_cost, ..Self::default() })
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            spans: self.spans + other.spans,
            errors: self.errors + other.errors,
            llm_calls: self.llm_calls + other.llm_calls,
            calls_without_usage: self.calls_without_usage + other.calls_without_usage,
            calls_without_cost: self.calls_without_cost + other.calls_without_cost,
            usage: self.usage.plus(other.usage),
            cost_usd: self.cost_usd.into_iter().chain(other.cost_usd).reduce(|a, b| a + b),
        }
    }
}

impl Sum for Totals {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Self::plus)
    }
}
