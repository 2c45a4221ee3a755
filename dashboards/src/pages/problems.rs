//! Findings and errors, grouped by cause.

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::text::count;
use swarm_model::time::now;
use swarm_query::problems::{self, ProblemFilter, ProblemGroup, ProblemOrder, Trend};

use crate::chart::percent;
use crate::layout::{self, Section, live};
use crate::parts::{self, Tone, given};
use crate::site::{Reply, Site};
use crate::sorting::Sorting;
use crate::time_range::TimeRange;

const MAX_LISTED: usize = 200;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    bot: String,
    /// `all` adds those that are muted or resolved.
    show: String,
    /// One problem, which is then shown with its examples.
    id: String,
    sort: ProblemOrder,
}

impl Filter {
    fn sorted_by(&self, order: ProblemOrder) -> [(&str, &str); 4] {
        [("bot", &self.bot), ("show", &self.show), ("id", &self.id), ("sort", order.name())]
    }
}

pub async fn page(
    State(site): State<Site>,
    Query(times): Query<TimeRange>,
    Query(filter): Query<Filter>,
) -> Reply {
    site.render(move |reader| {
        let view = reader.view()?;
        layout::page_of_trees(Section::Problems, &view, "Problems", || {
            let (times, kept) = (times.or_latest(&view)?, filter.sorted_by(filter.sort));
            let states = [("", "Not muted or resolved".into()), ("all", "In any state".into())];
            Ok(html! {
                header.heading { h1 { "Problems" } (times.picker("/problems", &kept)) }
                form.filters action="/problems" {
                    (parts::select_bot("Any bot", "bot", &filter.bot, &view.bots()?))
                    (parts::select("State", "show", &filter.show, states))
                    (times.hidden_fields())
                    (parts::hidden_field("sort", filter.sort.name()))
                    button { "Filter" }
                }
                section.card { (live(&times.href("/panels/problems", &kept), None)) }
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
        let wanted = ProblemFilter {
            id: given(&filter.id),
            bot: given(&filter.bot),
            since: Some(times.range().start),
            until: Some(times.range().end),
            all: filter.show == "all",
            order: filter.sort,
        };
        let problems = reader.problems(&wanted, now())?;
        Ok(match &problems[..] {
            [] => parts::nothing("No problems in this period."),
            [problem] if wanted.id.is_some() => {
                html! { (list(&problems, times, &filter)) (details(problem)) }
            }
            _ => list(&problems, times, &filter),
        })
    })
    .await
}

fn list(problems: &[ProblemGroup], times: TimeRange, filter: &Filter) -> Markup {
    let href = |order| times.href("/problems", &filter.sorted_by(order));
    let sorting = Sorting { current: filter.sort, href: &href };
    html! {
        div.scroll { table.list.problems {
            thead { tr {
                th { "Problem" } th { "Bot" } th { "Cause" }
                (sorting.heading("Times", ProblemOrder::Count, "number"))
                th colspan="2" { "Trend" }
                (sorting.heading("Wasted", ProblemOrder::Waste, "number"))
                (sorting.heading("First seen", ProblemOrder::FirstSeen, ""))
                (sorting.heading("Last seen", ProblemOrder::LastSeen, ""))
                (sorting.heading("State", ProblemOrder::Reach, ""))
            } }
            tbody { @for problem in problems.iter().take(MAX_LISTED) {
                @let signature = &problem.signature;
                tr {
                    td { a.whole href=(times.href("/problems", &[("id", &problem.problem_id)])) {
                        strong { (signature.rule.replace('_', " ")) }
                    } }
                    td { (parts::bot(&signature.bot)) }
                    td.wide.cut { (parts::prose(&signature.particulars())) }
                    td.number data-label="times" { (count(problem.count)) }
                    td { (history(&problem.history)) }
                    td { (trend(problem.trend)) }
                    td.number { (problem.waste()) }
                    td.faint data-label="first" { (parts::instant(problem.first_seen)) }
                    td data-label="last" { (parts::instant(problem.last_seen)) }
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
        Trend::New | Trend::Rising | Trend::Ongoing => Tone::Bad,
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
