//! Handoffs: when each was sent, received and answered, and what it carried.

use axum::extract::{Query, RawQuery, State};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::time::{self, Nanos};
use swarm_query::{HandoffFilter, HandoffOrder, ListedHandoff, Reader};

use crate::layout::{self, Section, live};
use crate::paging::{self, Pages};
use crate::parts::{self, given};
use crate::site::{Reply, Result, Site};
use crate::sorting::Sorting;
use crate::time_range::TimeRange;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    from: String,
    to: String,
    before: Option<Nanos>,
    skip: u16,
    status: String,
    sort: HandoffOrder,
}

impl Filter {
    fn sorted_by(&self, order: HandoffOrder) -> [(&str, &str); 4] {
        [("from", &self.from), ("to", &self.to), ("status", &self.status), ("sort", order.name())]
    }
}

pub async fn page(
    State(site): State<Site>,
    Query(times): Query<TimeRange>,
    Query(filter): Query<Filter>,
    RawQuery(query): RawQuery,
) -> Reply {
    site.render(move |reader| {
        let view = reader.view()?;
        layout::page_of_trees(Section::Handoffs, &view, "Handoffs", || {
            // What a filter wants may be rare, and so take long to find. So may the longest wait.
            let is_quick = filter.sort != HandoffOrder::Duration
                && [&filter.from, &filter.to, &filter.status].iter().all(|value| value.is_empty());
            let listed = is_quick.then(|| list(reader, times, &filter)).transpose()?;
            let bots = view.bots()?;
            Ok(html! {
                header.heading { h1 { "Handoffs" } (times.picker("/handoffs", &filter.sorted_by(filter.sort))) }
                form.filters action="/handoffs" {
                    (parts::select_bot("From any bot", "from", &filter.from, &bots))
                    (parts::select_bot("To any bot", "to", &filter.to, &bots))
                    (parts::select_status(&filter.status))
                    (times.hidden_fields())
                    (parts::hidden_field("sort", filter.sort.name()))
                    button { "Filter" }
                }
                section.card { (live(&format!("/panels/handoffs?{}", query.unwrap_or_default()), listed)) }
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
    site.render(move |reader| list(reader, times, &filter)).await
}

fn list(reader: &Reader, times: TimeRange, filter: &Filter) -> Result<Markup> {
    let handoffs = reader.handoffs(&HandoffFilter {
        period: times.range().start..filter.before.unwrap_or(times.range().end),
        from_bot: given(&filter.from),
        to_bot: given(&filter.to),
        failed: filter.status == "failed",
        order: filter.sort,
        limit: paging::limit(filter.skip) as u32,
    })?;
    if handoffs.is_empty() {
        return Ok(parts::nothing("No handoff matches."));
    }
    let starts = Vec::from_iter(handoffs.iter().map(|listed| listed.handoff.call.start_time));
    let pages = Pages { path: "/handoffs", times, kept: &filter.sorted_by(filter.sort) };
    let href = |order| times.href("/handoffs", &filter.sorted_by(order));
    let sorting = Sorting { current: filter.sort, href: &href };
    Ok(html! {
        div.scroll { table.list.handoffs {
            thead { tr {
                (sorting.time_heading("Sent", [HandoffOrder::Newest, HandoffOrder::Oldest]))
                th { "From and to" } th.wide { "Message and reply" }
                th colspan="2" { "Received" } th { "Answered" }
                (sorting.heading("Waited", HandoffOrder::Duration, "number"))
            } }
            tbody { @for listed in paging::shown(&handoffs, filter.skip) { (row(listed)) } }
        } }
        @if filter.sort == HandoffOrder::Newest { (pages.older(&starts, filter.skip)) }
        @else { (pages.more(handoffs.len(), filter.skip)) }
    })
}

fn row(ListedHandoff { tree_id, handoff, received }: &ListedHandoff) -> Markup {
    let call = &handoff.call;
    let delay = received.filter(|_| !call.time_estimated).map(|start| start - call.start_time);
    let signed = |wait| format!("{}{}", if wait < 0 { "" } else { "+" }, time::duration(wait));
    html! {
        tr {
            td.faint { (parts::instant(call.start_time)) }
            td { (parts::route(&call.from_bot, call.to_bot.as_deref())) }
            td.wide {
                a.whole.cut href={ "/trees/" (tree_id) "?turn=" (call.from_turn_id) "&span=" (call.call_span_id) } {
                    (parts::excerpt(call.message.as_ref()))
                }
                @if call.reply.is_some() {
                    div.reply.cut.failed[call.has_failed()] { (parts::excerpt(call.reply.as_ref())) }
                }
            }
            td.tight { (parts::link(call)) }
            td.number.faint { (delay.map(signed).unwrap_or_default()) }
            td.tight { (parts::outcome(call)) }
            td.number { (call.duration().map(time::duration).unwrap_or_default()) }
        }
    }
}
