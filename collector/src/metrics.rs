//! What was accepted and what was refused.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

use crate::{Receipt, Refusal};

#[derive(Default)]
pub struct Metrics {
    pub spans_accepted: Counter,
    spans_rejected: Counter,
    pub(crate) records_expired: Counter,
    requests_refused: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.register("swarm_spans_accepted", "Spans stored", self.spans_accepted.clone());
        let help = "Invalid spans in requests that were otherwise stored";
        registry.register("swarm_spans_rejected", help, self.spans_rejected.clone());
        let help = "Stored copies of spans that retention deleted";
        registry.register("swarm_records_expired", help, self.records_expired.clone());
        let help = "Requests of which nothing was stored";
        registry.register("swarm_requests_refused", help, self.requests_refused.clone());
    }

    pub(crate) fn count_receipt(&self, receipt: &Receipt) {
        self.spans_accepted.inc_by(receipt.accepted);
        self.spans_rejected.inc_by(receipt.rejected);
    }

    pub(crate) fn count_refusal(&self, refusal: &Refusal) {
        let (reason, ..) = refusal.codes();
        let earlier = self.requests_refused.get_or_create(&[("reason", reason)]).inc();
        // Relay says nothing when it is refused. Ever rarer lines keep a flood out of the log.
        if (earlier + 1).is_power_of_two() {
            tracing::warn!(
                so_far = earlier + 1,
                "refused a request: {}",
                swarm_model::text::one_line(&refusal.to_string(), 300)
            );
        }
    }
}
