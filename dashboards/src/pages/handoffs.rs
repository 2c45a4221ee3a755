//! Handoffs, newest first: when each was sent, received and answered, and what it carried.

use axum::extract::{Query, RawQuery, State};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::time::{self, LATEST, Nanos};
use swarm_query::{HandoffFilter, ListedHandoff, Reader};

use crate::layout::{self, Section, live};
use crate::paging;
use crate::parts::{self, given};
use crate::period::Period;
use crate::site::{Reply, Result, Site};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    from: String,
    to: String,
    since: Period,
    until: Option<Nanos>,
    skip: u16,
    status: String,
}

pub async fn page(
    State(site): State<Site>,
    Query(filter): Query<Filter>,
    RawQuery(query): RawQuery,
) -> Reply {
    site.render(move |reader| {
        let view = reader.view()?;
        layout::page_of_trees(Section::Handoffs, &view, "Handoffs", || {
            let (bots, listed) = (view.bots()?, list(reader, &filter)?);
            Ok(html! {
                header.heading {
                    h1 { "Handoffs" }
                    form.filters action="/handoffs" {
                        (parts::select_bot("From any bot", "from", &filter.from, &bots))
                        (parts::select_bot("To any bot", "to", &filter.to, &bots))
                        (filter.since.select())
                        (parts::select_status(&filter.status))
                        button { "Filter" }
                    }
                }
                section.card { (live(&format!("/panels/handoffs?{}", query.unwrap_or_default()), Some(listed))) }
            })
        })
    })
    .await
}

pub async fn panel(State(site): State<Site>, Query(filter): Query<Filter>) -> Reply {
    site.render(move |reader| list(reader, &filter)).await
}

fn list(reader: &Reader, filter: &Filter) -> Result<Markup> {
    let handoffs = reader.handoffs(&HandoffFilter {
        period: filter.since.start()..filter.until.unwrap_or(LATEST + 1),
        from_bot: given(&filter.from),
        to_bot: given(&filter.to),
        failed: filter.status == "failed",
        limit: paging::limit(filter.skip) as u32,
    })?;
    if handoffs.is_empty() {
        return Ok(parts::nothing("No handoff matches."));
    }
    let starts = Vec::from_iter(handoffs.iter().map(|listed| listed.handoff.call.start_time));
    let kept = [
        ("from", filter.from.as_str()),
        ("to", &filter.to),
        ("since", filter.since.name()),
        ("status", &filter.status),
    ];
    Ok(html! {
        div.scroll { table.handoffs {
            thead { tr {
                th { "Sent (UTC)" } th { "From and to" } th.wide { "What crossed" }
                th colspan="2" { "Received" } th colspan="2" { "Answered" }
            } }
            tbody { @for listed in paging::shown(&handoffs, filter.skip) { (row(listed)) } }
        } }
        (paging::older("/handoffs", &kept, &starts, filter.skip))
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
