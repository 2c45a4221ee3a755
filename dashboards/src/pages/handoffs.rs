//! Handoffs, newest first: when each was sent, received and answered, and what it carried.

use axum::extract::{Query, RawQuery, State};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::time::{self, Nanos};
use swarm_query::{HandoffFilter, ListedHandoff, Reader};

use crate::layout::{self, Section, live};
use crate::paging::{self, Pages};
use crate::parts::{self, given};
use crate::site::{Reply, Result, Site};
use crate::time_range::TimeRange;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    from: String,
    to: String,
    before: Option<Nanos>,
    skip: u16,
    status: String,
}

impl Filter {
    fn parameters(&self) -> [(&str, &str); 3] {
        [("from", &self.from), ("to", &self.to), ("status", &self.status)]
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
            let (bots, listed) = (view.bots()?, list(reader, times, &filter)?);
            Ok(html! {
                header.heading { h1 { "Handoffs" } (times.picker("/handoffs", &filter.parameters())) }
                form.filters action="/handoffs" {
                    (parts::select_bot("From any bot", "from", &filter.from, &bots))
                    (parts::select_bot("To any bot", "to", &filter.to, &bots))
                    (parts::select_status(&filter.status))
                    (times.hidden_fields())
                    button { "Filter" }
                }
                section.card { (live(&format!("/panels/handoffs?{}", query.unwrap_or_default()), Some(listed))) }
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
        limit: paging::limit(filter.skip) as u32,
    })?;
    if handoffs.is_empty() {
        return Ok(parts::nothing("No handoff matches."));
    }
    let starts = Vec::from_iter(handoffs.iter().map(|listed| listed.handoff.call.start_time));
    let pages = Pages { path: "/handoffs", times, kept: &filter.parameters() };
    Ok(html! {
        div.scroll { table.handoffs {
            thead { tr {
                th { "Sent" } th { "From and to" } th.wide { "Message and reply" }
                th colspan="2" { "Received" } th colspan="2" { "Answered" }
            } }
            tbody { @for listed in paging::shown(&handoffs, filter.skip) { (row(listed)) } }
        } }
        (pages.older(&starts, filter.skip))
    })
}

fn row(ListedHandoff { tree_id, handoff, received }: &ListedHandoff) -> Markup {
    let call = &handoff.call;
    let delay = received.filter(|_| !call.time_estimated).map(|start| start - call.start_time);
    let after = |wait: Option<Nanos>| {
        wait.map(|wait| format!("{}{}", if wait < 0 { "" } else { "+" }, time::duration(wait)))
    };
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
            td.number.faint { (after(delay).unwrap_or_default()) }
            td.tight { (parts::outcome(call)) }
            td.number { (after(call.duration()).unwrap_or_default()) }
        }
    }
}
