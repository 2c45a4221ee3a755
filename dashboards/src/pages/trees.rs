//! Trees, newest first.

use axum::extract::{Query, RawQuery, State};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::text::count;
use swarm_model::time::{Nanos, now};
use swarm_model::{SpanId, TraceId};
use swarm_query::{Reader, TreeFilter};
use swarm_stitcher::Summary;
use swarm_stitcher::findings::Rule;

use super::findings;
use crate::chart::percent;
use crate::layout::{self, Section, live};
use crate::paging;
use crate::parts::{self, given};
use crate::period::Period;
use crate::site::{Reply, Result, Site};

const BOTS_NAMED: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    search: String,
    bot: String,
    since: Period,
    until: Option<Nanos>,
    skip: u16,
    status: String,
    finding: String,
}

pub async fn page(
    State(site): State<Site>,
    Query(filter): Query<Filter>,
    RawQuery(query): RawQuery,
) -> Result<Response> {
    let id = filter.search.trim().to_owned();
    if (id.parse::<SpanId>().is_ok() || id.parse::<TraceId>().is_ok())
        && let target = Redirect::to(&format!("/trees/{id}"))
        && site.read(move |reader| Ok(reader.tree_id(&id).is_ok())).await?
    {
        return Ok(target.into_response());
    }
    let page = site.render(move |reader| {
        let view = reader.view()?;
        layout::page_of_trees(Section::Trees, &view, "Trees", || {
            // What a filter wants may be rare, and so take long to find.
            let wanted = [&filter.search, &filter.bot, &filter.status, &filter.finding];
            let is_quick = wanted.iter().all(|field| field.is_empty());
            let listed = is_quick.then(|| list(reader, &filter)).transpose()?;
            Ok(html! {
                header.heading { h1 { "Trees" } (form(&filter, &view.bots()?)) }
                section.card { (live(&format!("/panels/trees?{}", query.unwrap_or_default()), listed)) }
            })
        })
    });
    Ok(page.await.into_response())
}

pub async fn panel(State(site): State<Site>, Query(filter): Query<Filter>) -> Reply {
    site.render(move |reader| list(reader, &filter)).await
}

fn form(filter: &Filter, bots: &[String]) -> Markup {
    let rules = Rule::ALL.iter().map(|rule| (rule.name(), findings::title(*rule)));
    html! {
        form.filters action="/trees" {
            input type="search" name="search" value=(filter.search) aria-label="Text to find"
                placeholder="Text in any message, argument or error";
            (parts::select_bot("Any bot", "bot", &filter.bot, bots))
            (filter.since.select())
            (parts::select_status(&filter.status))
            (parts::select("Finding", "finding", &filter.finding, [("", "Any finding or none".into())].into_iter().chain(rules)))
            button { "Filter" }
        }
    }
}

fn list(reader: &Reader, filter: &Filter) -> Result<Markup> {
    let wanted = TreeFilter {
        bot: given(&filter.bot),
        since: Some(filter.since.start()),
        until: filter.until,
        search: given(filter.search.trim()),
        failed: filter.status == "failed",
        finding: Rule::from_name(&filter.finding),
        limit: paging::limit(filter.skip),
        ..TreeFilter::default()
    };
    let trees = reader.trees(&wanted, now())?;
    if trees.is_empty() {
        return Ok(parts::nothing("No tree matches."));
    }
    let longest = trees.iter().filter_map(|tree| tree.duration_ms).fold(1.0, f64::max);
    let starts = Vec::from_iter(trees.iter().map(|tree| tree.start_time));
    let kept = [
        ("search", filter.search.as_str()),
        ("bot", &filter.bot),
        ("since", filter.since.name()),
        ("status", &filter.status),
        ("finding", &filter.finding),
    ];
    Ok(html! {
        div.scroll { table.trees {
            thead { tr {
                th { "Began (UTC)" } th.wide { "Request" } th { "Bots" } th.number { "Handoffs" }
                th.number colspan="2" { "Duration" } th.number { "Tokens" } th.number { "Cost" } th { "Status" }
            } }
            tbody { @for tree in paging::shown(&trees, filter.skip) { (row(tree, longest)) } }
        } }
        (paging::older("/trees", &kept, &starts, filter.skip))
    })
}

fn row(tree: &Summary, longest_ms: f64) -> Markup {
    html! {
        tr {
            td.faint { (parts::instant(tree.start_time)) }
            td.wide.cut {
                a.whole href={ "/trees/" (tree.tree_id) } { (parts::excerpt(tree.message.as_ref())) }
                @if tree.reply.is_some() { span.reply { (parts::excerpt(tree.reply.as_ref())) } }
            }
            td { span.route {
                @for bot in tree.bots.iter().take(BOTS_NAMED) { (parts::bot(bot)) }
                @if tree.bots.len() > BOTS_NAMED { span.faint { "+" (tree.bots.len() - BOTS_NAMED) } }
            } }
            td.number.faint[tree.handoffs == 0] { (count(tree.handoffs)) }
            td.gauge { svg.(parts::colour(&tree.root_bot)) aria-hidden="true" {
                rect width=(percent(tree.duration_ms.unwrap_or_default().max(0.0) / longest_ms)) height="100%" rx="2" {}
            } }
            td.number { (parts::duration(tree.duration_ms.map(parts::from_millis))) }
            td.number { (parts::tokens(&tree.totals)) }
            td.number { (parts::cost(&tree.totals)) }
            td { (parts::status(tree.status, tree.totals.errors)) }
        }
    }
}
