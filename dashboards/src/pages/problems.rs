//! Findings and errors, grouped by cause.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::text::count;
use swarm_model::time::now;
use swarm_query::problems::{self, ProblemFilter, ProblemGroup, Trend};

use crate::chart::percent;
use crate::layout::{self, Section, live};
use crate::parts::{self, Tone, given, href};
use crate::period::{Period, Since};
use crate::site::{Reply, Site};

const MAX_LISTED: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    since: Option<Period>,
    bot: String,
    /// `all` adds those that are muted or resolved.
    show: String,
    /// One problem, which is then shown with its examples.
    id: String,
}

pub async fn page(State(site): State<Site>, Query(filter): Query<Filter>) -> Reply {
    site.render(move |reader| {
        let view = reader.view()?;
        layout::page_of_trees(Section::Problems, &view, "Problems", || {
            let Filter { since, bot, show, id } = &filter;
            let period = Since { since: *since }.or_latest(&view)?;
            let asked = [("since", period.name()), ("bot", bot), ("show", show), ("id", id)];
            let states = [("", "Not muted or resolved".into()), ("all", "In any state".into())];
            Ok(html! {
                header.heading {
                    h1 { "Problems" }
                    form.filters action="/problems" {
                        (parts::select_bot("Any bot", "bot", bot, &view.bots()?))
                        (parts::select("State", "show", show, states))
                        (period.select())
                        button { "Show" }
                    }
                }
                section.card { (live(&href("/panels/problems", &asked), None)) }
            })
        })
    })
    .await
}

pub async fn panel(State(site): State<Site>, Query(filter): Query<Filter>) -> Reply {
    site.render(move |reader| {
        let period = filter.since.unwrap_or_default();
        let wanted = ProblemFilter {
            id: given(&filter.id),
            bot: given(&filter.bot),
            since: Some(period.start()),
            until: None,
            all: filter.show == "all",
        };
        let problems = reader.problems(&wanted, now())?;
        Ok(match &problems[..] {
            [] => parts::nothing("No problems in this period."),
            [problem] if wanted.id.is_some() => {
                html! { (list(&problems, period)) (details(problem)) }
            }
            _ => list(&problems, period),
        })
    })
    .await
}

fn list(problems: &[ProblemGroup], period: Period) -> Markup {
    html! {
        div.scroll { table.problems {
            thead { tr {
                th { "Problem" } th { "Bot" } th { "Cause" } th.number { "Times" } th colspan="2" { "Trend" }
                th.number { "Wasted" } th { "First seen" } th { "Last seen" } th { "State" }
            } }
            tbody { @for problem in problems.iter().take(MAX_LISTED) {
                @let signature = &problem.signature;
                tr {
                    td { a.whole href=(href("/problems", &[("id", &problem.problem_id), ("since", period.name())])) {
                        strong { (signature.rule.replace('_', " ")) }
                    } }
                    td { (parts::bot(&signature.bot)) }
                    td.wide.cut { (parts::prose(&signature.particulars())) }
                    td.number { (count(problem.count)) }
                    td { (history(&problem.history)) }
                    td { (trend(problem.trend)) }
                    td.number { (problem.waste()) }
                    td.faint { (parts::instant(problem.first_seen)) }
                    td { (parts::instant(problem.last_seen)) }
                    td { (state(problem.state)) }
                }
            } }
        } }
        @if problems.len() > MAX_LISTED {
            (parts::nothing(&format!("The first {MAX_LISTED} of {}.", count(problems.len() as i64))))
        }
    }
}

/// A browser's sign-in only reads, so the page gives the commands that change a problem's state.
fn details(problem: &ProblemGroup) -> Markup {
    let decisions = [
        ("acknowledge", "keeps it listed, with no more alarms"),
        ("mute", "hides it too"),
        ("resolve", "hides it until it happens again"),
        ("reopen", "undoes any of these"),
    ];
    html! {
        ul.findings.examples aria-label="Examples" {
            @for example in &problem.examples {
                li { a href=(super::findings::evidence_href(example.tree_id, example.span_id)) {
                    span.id { (example.tree_id.unwrap_or(example.span_id)) }
                    span.faint { (parts::instant(example.time)) }
                    span.detail { (parts::prose(&example.detail)) }
                } }
            }
        }
        dl.decisions {
            @for (flag, effect) in decisions {
                dt { code { "swarm problems " (problem.problem_id) " --" (flag) } } dd.faint { (effect) }
            }
        }
    }
}

fn history(counts: &[i64]) -> Markup {
    let highest = counts.iter().copied().fold(1, i64::max) as f64;
    let step = 1.0 / counts.len() as f64;
    html! {
        svg.history aria-hidden="true" {
            @for (position, times) in counts.iter().enumerate().filter(|(_, times)| **times > 0) {
                @let height = (*times as f64 / highest).max(0.1);
                rect x=(percent(step * position as f64)) width=(percent(0.8 * step))
                    y=(percent(1.0 - height)) height=(percent(height)) {}
            }
        }
    }
}

fn trend(trend: Trend) -> Markup {
    let tone = match trend {
        Trend::New | Trend::Rising => Tone::Bad,
        Trend::Steady | Trend::Quiet => Tone::Plain,
        Trend::Falling => Tone::Good,
    };
    tone.badge(trend.name())
}

fn state(state: problems::State) -> Markup {
    let tone = match state {
        problems::State::Open => Tone::Odd,
        problems::State::Reopened => Tone::Bad,
        problems::State::Acknowledged | problems::State::Muted => Tone::Plain,
        problems::State::Resolved => Tone::Good,
    };
    tone.badge(state.name())
}
