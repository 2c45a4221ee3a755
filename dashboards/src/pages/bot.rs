//! One bot: its state, cost, routines, tools, teammates and changes.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::bot;
use swarm_model::text::{count, one_line};
use swarm_model::time::{self, now};
use swarm_query::Route;
use swarm_query::bots::{Routine, TURNS_FOR_TOOLS};

use super::changes;
use super::team::roster;
use crate::layout::{self, Section, deferred, live};
use crate::parts::{self, NAME_WIDTH, Tone};
use crate::site::{Reply, Site};
use crate::time_range::TimeRange;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    name: String,
}

pub async fn page(
    State(site): State<Site>,
    Query(times): Query<TimeRange>,
    Query(Choice { name }): Query<Choice>,
) -> Reply {
    site.render(move |reader| {
        let (view, title) = (reader.view()?, one_line(&name, NAME_WIDTH));
        let times = times.or_latest(&view)?;
        let (named, own) = ([("name", name.as_str())], [("bot", name.as_str())]);
        let content = html! {
            header.heading {
                h1 { (title) }
                a.button href=(times.href("/trees", &own)) { "Its trees" }
                a.button href=(times.href("/sessions", &own)) { "Its sessions" }
                (times.picker("/bot", &named))
            }
            div.profile {
                (live(&times.href("/panels/bot", &named), None))
                div.pair {
                    section.card {
                        header { h2 { "Tools" } span.caption { "In up to " (TURNS_FOR_TOOLS) " of its latest turns" } }
                        (deferred(&times.href("/panels/tools", &named)))
                    }
                    section.card { header { h2 { "Teammates" } } (deferred(&times.href("/panels/teammates", &named))) }
                }
                (changes::card(&name))
                section.card { header { h2 { "Problems" } } (live(&times.href("/panels/problems", &own), None)) }
            }
        };
        Ok(layout::page(Some((Section::Team, &view)), &title, content))
    })
    .await
}

pub async fn panel(
    State(site): State<Site>,
    Query(times): Query<TimeRange>,
    Query(Choice { name }): Query<Choice>,
) -> Reply {
    site.render(move |reader| {
        let work = reader.work_of(&name, times.range(), now())?;
        let mut state = swarm_query::roster(&reader.view()?, now())?;
        state.retain(|it| it.name == work.bot);
        let cached = work.cached_percent().map(|share| html! { (format!("{share:.0}%")) });
        let figures = [
            ("Turns", html! { (count(work.turns)) }),
            ("Failed turns", html! { (count(work.failed_turns)) }),
            ("Tokens", parts::tokens(&work.totals)),
            ("Prompt tokens from a cache", cached.unwrap_or_else(parts::unknown)),
            ("Cost", parts::cost(&work.totals)),
        ];
        Ok(html! {
            div.profile {
                (roster::cards(&state))
                div.tiles { @for (name, value) in figures { figure.card { figcaption { (name) strong { (value) } } } } }
                @if !work.routines.is_empty() { (routines(&work.routines)) }
            }
        })
    })
    .await
}

pub async fn tools(
    State(site): State<Site>,
    Query(times): Query<TimeRange>,
    Query(Choice { name }): Query<Choice>,
) -> Reply {
    site.render(move |reader| {
        let tools = reader.tools_of(&name, times.range())?;
        Ok(html! {
            @if tools.is_empty() { (parts::nothing("It called no tool.")) } @else {
                div.scroll { table {
                    thead { tr { th { "Tool" } th.number { "Calls" } th.number { "Errors" } th.number { "Time" } } }
                    tbody { @for tool in &tools { tr {
                        td { code { (one_line(&tool.tool_name, NAME_WIDTH)) } }
                        td.number { (count(tool.calls)) }
                        td.number { (count(tool.errors)) }
                        td.number { (parts::duration(tool.duration)) }
                    } } }
                } }
            }
        })
    })
    .await
}

pub async fn teammates(
    State(site): State<Site>,
    Query(times): Query<TimeRange>,
    Query(Choice { name }): Query<Choice>,
) -> Reply {
    site.render(move |reader| {
        let routes = reader.routes_of(&name, times.range())?;
        let row = |route: &Route| {
            let other = route.to_bot.as_ref().filter(|to| !bot::is_same(&name, to));
            html! { tr {
                td { a.whole href=(times.href("/bot", &[("name", other.unwrap_or(&route.from_bot))])) {
                    (parts::route(&route.from_bot, route.to_bot.as_deref()))
                } }
                td.number { (count(route.handoffs)) }
                td.number { (count(route.failed)) }
            } }
        };
        Ok(html! {
            @if routes.is_empty() { (parts::nothing("It worked alone.")) } @else {
                div.scroll { table {
                    thead { tr { th { "Route" } th.number { "Handoffs" } th.number { "Failed" } } }
                    tbody { @for route in &routes { (row(route)) } }
                } }
            }
        })
    })
    .await
}

fn routines(routines: &[Routine]) -> Markup {
    html! {
        section.card {
            header { h2 { "Routines" } span.caption { "Named by a schedule, or sent again and again in the same words" } }
            div.scroll { table {
                thead { tr {
                    th { "Routine" } th.number { "Every" } th.number { "Runs" } th.number { "Failed" }
                    th.number { "Cost" } th colspan="2" { "Last run" } th { "Next run" }
                } }
                tbody { @for routine in routines { tr {
                    td.wide.cut { a.whole href=[routine.last_tree_id.map(|id| format!("/trees/{id}"))] { (parts::prose(&routine.title)) } }
                    td.number { (routine.interval.map(time::duration).unwrap_or_default()) }
                    td.number { (count(routine.runs)) }
                    td.number { (count(routine.failed_runs)) }
                    td.number { (parts::cost(&routine.totals)) }
                    @match routine.last_time.zip(routine.last_status) {
                        Some((time, status)) => { td { (parts::instant(time)) } td { (parts::status(status, 0)) } },
                        None => td.faint colspan="2" { "None in this period" },
                    }
                    td { @if let Some(due) = routine.next_time {
                        (parts::instant(due)) @if due < now() { " " (Tone::Odd.badge("overdue")) }
                    } }
                } } }
            } }
        }
    }
}
