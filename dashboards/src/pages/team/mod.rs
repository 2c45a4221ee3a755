//! The team at a glance.

mod graph;
pub(super) mod roster;

use axum::extract::{Query, State};
use axum::response::Html;
use maud::{Markup, html};
use swarm_model::time::{self, DAY, HOUR, MINUTE, Nanos, SECOND, now};

use crate::chart;
use crate::layout::{self, Section, live};
use crate::parts::{self, href};
use crate::period::{Period, Since};
use crate::rows::Rows;
use crate::saved::{self, Saved};
use crate::site::{Reply, Result, Site};

const MAX_STEPS: i64 = 48;
#[rustfmt::skip]
const STEPS: [Nanos; 13] = [
    SECOND, 2 * SECOND, 5 * SECOND, 15 * SECOND, MINUTE, 5 * MINUTE, 15 * MINUTE, 30 * MINUTE,
    HOUR, 4 * HOUR, DAY, 7 * DAY, 30 * DAY,
];

pub async fn page(State(site): State<Site>, Query(since): Query<Since>) -> Reply {
    site.render(move |reader| {
        let view = reader.view()?;
        layout::page_of_trees(Section::Team, &view, "Team", || {
            let period = since.or_latest(&view)?;
            Ok(html! {
                header.heading { h1 { "Team" } (period.tabs("/")) }
                (live("/panels/bots", Some(roster::draw(&view, now())?)))
                div.trends { (live(&format!("/panels/charts?since={period}"), None)) }
                div.pair {
                    section.card {
                        header { h2 { "Who hands work to whom" } a href={ "/handoffs?since=" (period) } { "All handoffs" } }
                        (live(&format!("/panels/graph?since={period}"), None))
                    }
                    section.card {
                        header { h2 { "Open findings" } a href={ "/findings?since=" (period) } { "All findings" } }
                        (live(&format!("/panels/findings?since={period}&brief=true"), None))
                    }
                }
            })
        })
    })
    .await
}

pub async fn bots(State(site): State<Site>) -> Reply {
    site.render(|reader| roster::draw(&reader.view()?, now())).await
}

pub async fn graph(State(site): State<Site>, Query(Since { since }): Query<Since>) -> Reply {
    let period = since.unwrap_or_default();
    let (query, _) = fitted(&site, "who-hands-to-whom", period).await?;
    let rows = site.remembered_rows(&query.sql).await?;
    Ok(Html(graph::draw(&rows, period).into_string()))
}

pub async fn charts(State(site): State<Site>, Query(Since { since }): Query<Since>) -> Reply {
    let (query, step) = fitted(&site, "requests-over-time", since.unwrap_or_default()).await?;
    let rows = site.remembered_rows(&query.sql).await?;
    let drawn = html! {
        @if rows.total == 0 {
            div.card { (parts::nothing("No request began in this period.")) }
        } @else {
            (trends(&rows, step))
            p.caption {
                "Each bar is " (time::duration(step).replace(".0", "")) ". Times are in UTC. "
                a href=(href("/sql", &[("query", &query.sql)])) { "Open the query" }
            }
        }
    };
    Ok(Html(drawn.into_string()))
}

/// One of our queries over the work of a period, and a step that suits how long that work took.
///
/// The query names the first turn's start and not the period's, so its text changes only when its
/// answer would.
async fn fitted(site: &Site, name: &str, period: Period) -> Result<(Saved, Nanos)> {
    let start = period.start();
    let starts = site.read(move |reader| Ok(reader.view()?.starts_since(start)?)).await?;
    let (first, last) = starts.map_or((start, start), |starts| starts.into_inner());
    let suits = |step: &Nanos| (last - first) / step < MAX_STEPS;
    let step = STEPS.into_iter().find(suits).unwrap_or(365 * DAY);
    Ok((saved::built_in(name)?.since(first)?.in_steps(step), step))
}

fn trends(rows: &Rows, step: Nanos) -> Markup {
    let sum = |name: &str| rows[name].numbers().reduce(|sum, value| sum + value);
    let total = |name: &str, lacking: Option<&str>| {
        let calls = lacking.and_then(sum).unwrap_or_default();
        parts::partial_sum(sum(name).map(|sum| rows[name].quantity(sum)), calls as i64)
    };
    let slowest = rows["p95_ms"].numbers().reduce(f64::max).map(parts::from_millis);
    let trends = [
        ("Requests", "requests", "c0", total("requests", None)),
        ("Tokens", "tokens", "c0", total("tokens", Some("calls_without_usage"))),
        ("Cost", "cost_usd", "c0", total("cost_usd", Some("calls_without_cost"))),
        ("Errors", "errors", "bad", total("errors", None)),
        ("p95 duration, at worst", "p95_ms", "c0", parts::duration(slowest)),
    ];
    html! {
        div.tiles {
            @for (title, column, colour, headline) in trends {
                figure.card.(colour) {
                    figcaption { (title) strong { (headline) } }
                    (chart::over_time(rows, &rows["time"], &rows[column], Some(step)))
                }
            }
        }
    }
}
