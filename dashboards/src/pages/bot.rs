//! One bot: its state, cost, routines, tools, teammates and changes.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::text::{count, one_line};
use swarm_model::time::{self, now};
use swarm_query::Route;
use swarm_query::bots::{BotChange, Profile, Routine, ToolUse};

use super::team::roster;
use crate::layout::{self, Section, deferred, live};
use crate::parts::{self, NAME_WIDTH, href};
use crate::period::{Period, Since};
use crate::site::{Reply, Site};

const MAX_CHANGES: usize = 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    name: String,
    since: Option<Period>,
}

pub async fn page(State(site): State<Site>, Query(Choice { name, since }): Query<Choice>) -> Reply {
    site.render(move |reader| {
        let (view, title) = (reader.view()?, one_line(&name, NAME_WIDTH));
        let period = Since { since }.or_latest(&view)?;
        let own = [("bot", name.as_str()), ("since", period.name())];
        let content = html! {
            header.heading {
                h1 { (title) }
                form.filters action="/bot" {
                    a.button href=(href("/trees", &own)) { "Its trees" }
                    a.button href=(href("/sessions", &own)) { "Its sessions" }
                    input type="hidden" name="name" value=(name);
                    (period.select())
                    button { "Show" }
                }
            }
            div.profile {
                (deferred(&href("/panels/bot", &[("name", &name), ("since", period.name())])))
                section.card { header { h2 { "Problems" } } (live(&href("/panels/problems", &own), None)) }
            }
        };
        Ok(layout::page(Some((Section::Team, &view)), &title, content))
    })
    .await
}

pub async fn panel(State(site): State<Site>, Query(choice): Query<Choice>) -> Reply {
    site.render(move |reader| {
        let profile = reader.profile(&choice.name, choice.since.unwrap_or_default().start())?;
        let mut state = swarm_query::roster(&reader.view()?, now())?;
        state.retain(|it| it.name == profile.bot);
        let cached = profile.cached_percent().map(|share| html! { (format!("{share:.0}%")) });
        let figures = [
            ("Turns", html! { (count(profile.turns)) }),
            ("Failed turns", html! { (count(profile.failed_turns)) }),
            ("Tokens", parts::tokens(&profile.totals)),
            ("Prompt tokens from a cache", cached.unwrap_or_else(parts::unknown)),
            ("Cost", parts::cost(&profile.totals)),
        ];
        Ok(html! {
            div.profile {
                (roster::cards(&state, now()))
                div.tiles { @for (name, value) in figures { figure.card { figcaption { (name) strong { (value) } } } } }
                div.pair { (tools(&profile.tools)) (teammates(&profile)) }
                @if !profile.routines.is_empty() { (routines(&profile.routines)) }
                (changes(&profile.changes))
            }
        })
    })
    .await
}

fn tools(tools: &[ToolUse]) -> Markup {
    html! {
        section.card {
            header { h2 { "Tools" } span.caption { "In up to " (Profile::TURNS_FOR_TOOLS) " of its latest turns" } }
            @if tools.is_empty() { (parts::nothing("It called no tool.")) } @else {
                div.scroll { table {
                    thead { tr { th { "Tool" } th.number { "Calls" } th.number { "Errors" } th.number { "Time" } } }
                    tbody { @for tool in tools { tr {
                        td { code { (one_line(&tool.tool_name, NAME_WIDTH)) } }
                        td.number { (count(tool.calls)) }
                        td.number { (count(tool.errors)) }
                        td.number { (parts::duration(tool.duration)) }
                    } } }
                } }
            }
        }
    }
}

fn teammates(profile: &Profile) -> Markup {
    let row = |route: &Route| {
        let other =
            route.to_bot.as_ref().filter(|to| **to != profile.bot).unwrap_or(&route.from_bot);
        html! { tr {
            td { a.whole href=(href("/bot", &[("name", other)])) { (parts::route(&route.from_bot, route.to_bot.as_deref())) } }
            td.number { (count(route.handoffs)) }
            td.number { (count(route.failed)) }
        } }
    };
    html! {
        section.card {
            header { h2 { "Teammates" } }
            @if profile.routes.is_empty() { (parts::nothing("It worked alone.")) } @else {
                div.scroll { table {
                    thead { tr { th { "Route" } th.number { "Handoffs" } th.number { "Failed" } } }
                    tbody { @for route in &profile.routes { (row(route)) } }
                } }
            }
        }
    }
}

fn routines(routines: &[Routine]) -> Markup {
    html! {
        section.card {
            header { h2 { "Routines" } span.caption { "Requests that come again in the same words" } }
            div.scroll { table {
                thead { tr {
                    th { "Request" } th.number { "Every" } th.number { "Runs" } th.number { "Failed" }
                    th.number { "Cost" } th colspan="2" { "Last run" }
                } }
                tbody { @for routine in routines { tr {
                    td.wide.cut { a.whole href={ "/trees/" (routine.last_tree_id) } { (parts::excerpt(Some(&routine.message))) } }
                    td.number { (time::duration(routine.interval)) }
                    td.number { (count(routine.runs)) }
                    td.number { (count(routine.failed_runs)) }
                    td.number { (parts::cost(&routine.totals)) }
                    td { (parts::instant(routine.last_time)) }
                    td { (parts::status(routine.last_status, 0)) }
                } } }
            } }
        }
    }
}

fn changes(changes: &[BotChange]) -> Markup {
    html! {
        section.card.changes {
            header { h2 { "Changes of model or system prompt" } }
            @if changes.is_empty() { (parts::nothing("None was seen.")) }
            @for (position, change) in changes.iter().rev().take(MAX_CHANGES).enumerate() {
                details open[position == 0] {
                    summary { (parts::instant(change.time)) " " strong { (one_line(&change.title(), 3 * NAME_WIDTH)) } }
                    p.caption {
                        a href=(href("/compare", &[("bot", &change.bot), ("at", &change.time.to_string())])) { "Compare before and after" }
                        " · " a href={ "/trees/" (change.tree_id) "?span=" (change.turn_id) } { "The first turn with it" }
                    }
                    @if let Some(diff) = &change.prompt_diff { pre.diff { @for line in diff.lines() { (diff_line(line)) } } }
                }
            }
            @if changes.len() > MAX_CHANGES { (parts::nothing("There are earlier ones. swarm bot gives them all.")) }
        }
    }
}

fn diff_line(line: &str) -> Markup {
    html! {
        @match line.chars().next() {
            Some('+') => ins { (parts::prose(line)) },
            Some('-') => del { (parts::prose(line)) },
            _ => span.faint { (parts::prose(line)) },
        }
    }
}
