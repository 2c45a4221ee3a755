//! What is wrong, as far as the rules can show.

use axum::extract::{Query, State};
use itertools::Itertools;
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::SpanId;
use swarm_model::text::count;
use swarm_model::time::now;
use swarm_query::{FindingFilter, FindingOrder};
use swarm_stitcher::findings::{Finding, Rule};

use crate::layout::{self, Section, live};
use crate::parts::{self, Tone};
use crate::site::{Reply, Site};
use crate::time_range::TimeRange;

const BRIEF_LENGTH: usize = 8;
const FULL_LENGTH: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    rule: String,
    sort: FindingOrder,
    /// For the team's page: the first few of those that were not acknowledged, muted or resolved.
    brief: bool,
}

const ORDERS: [(FindingOrder, &str); 3] = [
    (FindingOrder::Newest, "Newest"),
    (FindingOrder::Oldest, "Oldest"),
    (FindingOrder::Waste, "Most wasteful"),
];

impl Filter {
    fn sorted_by(&self, order: FindingOrder) -> [(&str, &str); 2] {
        [("rule", &self.rule), ("sort", order.name())]
    }
}

pub async fn page(
    State(site): State<Site>,
    Query(times): Query<TimeRange>,
    Query(filter): Query<Filter>,
) -> Reply {
    site.render(move |reader| {
        let view = reader.view()?;
        layout::page_of_trees(Section::Findings, &view, "Findings", || {
            let (times, kept) = (times.or_latest(&view)?, filter.sorted_by(filter.sort));
            let source = times.href("/panels/findings", &kept);
            Ok(html! {
                header.heading {
                    h1 { "Findings" }
                    nav.tabs aria-label="Order" {
                        @for (order, label) in ORDERS {
                            (parts::tab(label, &times.href("/findings", &filter.sorted_by(order)), order == filter.sort))
                        }
                    }
                    (times.picker("/findings", &kept))
                }
                section.card { (live(&source, None)) }
            })
        })
    })
    .await
}

pub async fn panel(
    State(site): State<Site>,
    Query(times): Query<TimeRange>,
    Query(filter): Query<Filter>,
) -> Reply {
    site.render(move |reader| {
        let wanted = FindingFilter {
            since: times.start(),
            until: times.end(),
            open: filter.brief,
            order: filter.sort,
            ..FindingFilter::default()
        };
        let mut findings = reader.filtered_findings(&wanted, now())?;
        if findings.is_empty() {
            return Ok(parts::nothing(match filter.brief {
                true => "No finding of this period is open.",
                false => "No rule found anything wrong in this period.",
            }));
        }
        let chosen = Rule::from_name(&filter.rule);
        let tally = tally(&findings, chosen, filter.sort, times);
        findings.retain(|finding| chosen.is_none_or(|rule| rule == finding.rule));
        let length = if filter.brief { BRIEF_LENGTH } else { FULL_LENGTH };
        Ok(html! {
            (tally)
            (list(findings.iter().take(length)))
            @if findings.len() > length {
                (parts::nothing(&format!("The first {length} of {}.", count(findings.len() as i64))))
            }
        })
    })
    .await
}

pub fn title(rule: Rule) -> String {
    rule.name().replace('_', " ")
}

fn tone(rule: Rule) -> Tone {
    match rule {
        Rule::HandoffFailed
        | Rule::PolicyDenial
        | Rule::SecretCrossed
        | Rule::BotSilent
        | Rule::BotDown
        | Rule::BotStuck
        | Rule::MutualWait => Tone::Bad,
        _ => Tone::Odd,
    }
}

fn tally(
    findings: &[Finding],
    chosen: Option<Rule>,
    order: FindingOrder,
    times: TimeRange,
) -> Markup {
    let by_rule = findings.iter().map(|finding| finding.rule).sorted().dedup_with_count();
    let tabs = [(findings.len(), None)]
        .into_iter()
        .chain(by_rule.map(|(found, rule)| (found, Some(rule))));
    html! {
        nav.tally aria-label="Rules" {
            @for (found, rule) in tabs {
                a href=(times.href("/findings", &[("rule", rule.map_or("", Rule::name)), ("sort", order.name())]))
                    aria-current=[(rule == chosen).then_some("true")] {
                    (rule.map_or("all".into(), title)) strong { (count(found as i64)) }
                }
            }
        }
    }
}

/// Where a finding shows: at its span, or on the team's page if it rests on heartbeats.
pub fn evidence_href(tree_id: Option<SpanId>, span_id: SpanId) -> String {
    match span_id == SpanId::default() {
        true => "/".into(),
        false => format!("/trees/{}?span={span_id}", tree_id.unwrap_or(span_id)),
    }
}

/// Each finding, as a link to the span that shows it.
pub fn list<'f>(findings: impl Iterator<Item = &'f Finding>) -> Markup {
    html! {
        ul.findings {
            @for finding in findings {
                @let waste = finding.waste();
                li { a href=(evidence_href(finding.tree_id, finding.span_id)) {
                    (tone(finding.rule).badge(title(finding.rule)))
                    (parts::bot(&finding.bot))
                    span.when.faint { @if !waste.is_empty() { "wasted " (waste) " · " } (parts::instant(finding.time)) }
                    span.detail { (parts::prose(&finding.detail)) }
                } }
            }
        }
    }
}
