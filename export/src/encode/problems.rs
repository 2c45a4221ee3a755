//! A span's denials and findings, as events.

use itertools::Itertools;
use opentelemetry_proto::tonic::trace::v1::span::Event;
use swarm_model::time::Nanos;

use super::attributes::Attributes;
use super::event;
use crate::node::Node;

/// A bot that retries can be denied thousands of times in one call.
const MAX_OF_EACH: usize = 50;

pub(super) fn events(node: &Node<'_>, instant: impl Fn(Nanos) -> u64) -> Vec<Event> {
    let denials = node.denials().take(MAX_OF_EACH).map(|denial| {
        let mut details = Attributes::under("swarm.denial.");
        details.put("host", denial.host.as_deref());
        details.put("port", denial.port);
        details.put("method", denial.method.as_deref());
        details.put("path", denial.path.as_deref());
        details.put("rule", denial.rule.as_deref());
        details.put("reason", denial.reason.as_deref());
        event("swarm.denial", instant(denial.time), details)
    });
    let findings = node.findings().take(MAX_OF_EACH).map(|finding| {
        let mut details = Attributes::under("swarm.finding.");
        details.put("rule", finding.rule.name());
        details.put("bot", &*finding.bot);
        details.put("detail", &*finding.detail);
        event("swarm.finding", instant(finding.time), details)
    });
    denials.chain(findings).collect()
}

/// The rules of the span's findings, with commas between, to filter by.
pub(super) fn rules(node: &Node<'_>) -> Option<String> {
    let rules = node.findings().map(|finding| finding.rule).unique().join(",");
    (!rules.is_empty()).then_some(rules)
}
