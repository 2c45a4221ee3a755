//! The list of trees.

use axum::extract::{Query, RawQuery, State};
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::text::{count, inert, one_line};
use swarm_model::time::{Nanos, now};
use swarm_model::{SpanId, TraceId};
use swarm_query::{ListedTree, Match, Order, Reader, TreeFilter};
use swarm_stitcher::TurnId;
use swarm_stitcher::findings::Rule;

use super::findings;
use crate::chart::percent;
use crate::layout::{self, Section, live};
use crate::paging::{self, Pages};
use crate::parts::{self, NAME_WIDTH, flag, given, href};
use crate::site::{Reply, Result, Site};
use crate::sorting::Sorting;
use crate::time_range::TimeRange;

const BOTS_NAMED: usize = 3;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    search: String,
    system_prompts: bool,
    bot: String,
    status: String,
    finding: String,
    all: bool,
    sort: Order,
    before: Option<Nanos>,
    skip: u16,
}

impl Filter {
    fn conditions(&self) -> [(&str, &str); 6] {
        [
            ("search", &self.search),
            ("system_prompts", flag(self.system_prompts)),
            ("bot", &self.bot),
            ("status", &self.status),
            ("finding", &self.finding),
            ("all", flag(self.all)),
        ]
    }

    fn sorted_by(&self, order: Order) -> Vec<(&str, &str)> {
        self.conditions().into_iter().chain([("sort", order.name())]).collect()
    }
}

pub async fn page(
    State(site): State<Site>,
    Query(times): Query<TimeRange>,
    Query(filter): Query<Filter>,
    RawQuery(query): RawQuery,
) -> Result<Response> {
    let text = filter.search.trim().to_owned();
    if let Some(target) = site.read(move |reader| tree_named(reader, &text)).await? {
        return Ok(Redirect::to(&target).into_response());
    }
    let page = site.render(move |reader| {
        let view = reader.view()?;
        layout::page_of_trees(Section::Trees, &view, "Trees", || {
            // What a filter wants may be rare, and so take long to find. Sorting reads every row.
            let is_quick = filter.sort == Order::Newest
                && filter.conditions().iter().all(|(_, value)| value.is_empty());
            let listed = is_quick.then(|| list(reader, times, &filter)).transpose()?;
            Ok(html! {
                header.heading { h1 { "Trees" } (times.picker("/trees", &filter.sorted_by(filter.sort))) }
                (form(times, &filter, &view.bots()?))
                section.card { (live(&format!("/panels/trees?{}", query.unwrap_or_default()), listed)) }
            })
        })
    });
    Ok(page.await.into_response())
}

pub async fn panel(
    State(site): State<Site>,
    Query(times): Query<TimeRange>,
    Query(filter): Query<Filter>,
) -> Reply {
    site.render(move |reader| list(reader, times, &filter)).await
}

/// The page of the tree whose id was typed. The start of an id could as well be a number in a
/// message, so it counts only if no message has it.
fn tree_named(reader: &Reader, text: &str) -> Result<Option<String>> {
    let Ok(tree_id) = reader.tree_id(text) else { return Ok(None) };
    if text.parse::<SpanId>().is_ok() || text.parse::<TraceId>().is_ok() {
        return Ok(Some(format!("/trees/{text}")));
    }
    let saying = TreeFilter { search: given(text), limit: 1, ..TreeFilter::default() };
    Ok(reader.trees(&saying, now())?.is_empty().then(|| format!("/trees/{tree_id}")))
}

fn form(times: TimeRange, filter: &Filter, bots: &[String]) -> Markup {
    let rules = Rule::ALL.iter().map(|rule| (rule.name(), findings::title(*rule)));
    html! {
        form.filters action="/trees" {
            input type="search" name="search" value=(filter.search) aria-label="Text to find"
                placeholder="Text in any message, argument or error";
            (parts::select_bot("Any bot", "bot", &filter.bot, bots))
            (parts::select_status(&filter.status))
            (parts::select("Finding", "finding", &filter.finding, [("", "Any finding or none".into())].into_iter().chain(rules)))
            (parts::checkbox("Search system prompts", "system_prompts", filter.system_prompts))
            (parts::checkbox("Traces with no model or tool", "all", filter.all))
            (times.hidden_fields())
            (parts::hidden_field("sort", filter.sort.name()))
            button { "Filter" }
        }
    }
}

fn list(reader: &Reader, times: TimeRange, filter: &Filter) -> Result<Markup> {
    let wanted = TreeFilter {
        bot: given(&filter.bot),
        since: Some(times.range().start),
        until: filter.before.or(Some(times.range().end)),
        search: given(filter.search.trim()),
        system_prompts: filter.system_prompts,
        failed: filter.status == "failed",
        finding: Rule::from_name(&filter.finding),
        all: filter.all,
        order: filter.sort,
        limit: paging::limit(filter.skip),
        ..TreeFilter::default()
    };
    let trees = reader.listed_trees(&wanted, now())?;
    if trees.is_empty() {
        return Ok(parts::nothing("No tree matches."));
    }
    let longest = trees.iter().filter_map(|tree| tree.summary.duration_ms).fold(1.0, f64::max);
    let starts = Vec::from_iter(trees.iter().map(|tree| tree.summary.start_time));
    let pages = Pages { path: "/trees", times, kept: &filter.sorted_by(filter.sort) };
    Ok(html! {
        div.scroll { table.list.trees {
            thead { (headings(times, filter)) }
            tbody { @for tree in paging::shown(&trees, filter.skip) { (row(tree, longest)) } }
        } }
        @if filter.sort == Order::Newest { (pages.older(&starts, filter.skip)) }
        @else { (pages.more(trees.len(), filter.skip)) }
    })
}

fn headings(times: TimeRange, filter: &Filter) -> Markup {
    let href = |order| times.href("/trees", &filter.sorted_by(order));
    let sorting = Sorting { current: filter.sort, href: &href };
    html! {
        tr {
            (sorting.time_heading("Began", [Order::Newest, Order::Oldest]))
            th.wide { "Request" }
            th { "Bots" }
            (sorting.heading("Handoffs", Order::Handoffs, "number"))
            th {}
            (sorting.heading("Duration", Order::Duration, "number"))
            (sorting.heading("Tokens", Order::Tokens, "number"))
            (sorting.heading("Cost", Order::Cost, "number"))
            (sorting.heading("Status", Order::Errors, ""))
        }
    }
}

/// Leads to a tree, with the step open in which a search matched.
fn target(tree_id: TurnId, matched: Option<&Match>) -> String {
    let span = matched.map(|found| found.span_id.to_string());
    href(&format!("/trees/{tree_id}"), &[("span", &span.unwrap_or_default())])
}

fn matched(Match { bot, field, before, found, after, .. }: &Match) -> Markup {
    html! {
        div.matched.faint {
            (parts::bot(bot)) ", in " (one_line(field, NAME_WIDTH)) ": "
            (inert(before)) mark.hit { (inert(found)) } (inert(after))
        }
    }
}

fn row(listed: &ListedTree, longest_ms: f64) -> Markup {
    let tree = &listed.summary;
    html! {
        tr {
            td.faint { (parts::instant(tree.start_time)) }
            td.wide.cut {
                (parts::routine(tree))
                a.whole href=(target(tree.tree_id, listed.matched.as_ref())) { (parts::excerpt(tree.message.as_ref())) }
                @if tree.reply.is_some() { span.reply { (parts::excerpt(tree.reply.as_ref())) } }
                @if let Some(found) = &listed.matched { (matched(found)) }
            }
            td { span.route {
                @for bot in tree.bots.iter().take(BOTS_NAMED) { (parts::bot(bot)) }
                @if tree.bots.len() > BOTS_NAMED { span.faint { "+" (tree.bots.len() - BOTS_NAMED) } }
            } }
            td.number.faint[tree.handoffs == 0] { (count(tree.handoffs)) }
            td.gauge { svg.(parts::colour(&tree.root_bot)) aria-hidden="true" {
                rect width=(percent(tree.duration_ms.unwrap_or_default().max(0.0) / longest_ms)) height="100%" rx="2" {}
            } }
            td.number { (parts::tree_duration(tree)) }
            td.number data-label="tokens" { (parts::tokens(&tree.totals)) }
            td.number data-label="cost" { (parts::cost(&tree.totals)) }
            td { (parts::tree_status(tree)) }
        }
    }
}
