//! The team at a glance.

mod graph;
pub(super) mod roster;

use std::ops::Range;

use axum::extract::{Query, State};
use axum::response::Html;
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::time::{self, DAY, HOUR, MINUTE, Nanos, SECOND, now};
use swarm_query::Order;

use crate::chart::{self, Axis};
use crate::layout::{self, Section, live};
use crate::parts::{self, href};
use crate::rows::Rows;
use crate::saved::{self, Saved};
use crate::site::{Reply, Result, Site};
use crate::time_range::TimeRange;

const MAX_STEPS: i64 = 48;
#[rustfmt::skip]
const STEPS: [Nanos; 13] = [
    SECOND, 2 * SECOND, 5 * SECOND, 15 * SECOND, MINUTE, 5 * MINUTE, 15 * MINUTE, 30 * MINUTE,
    HOUR, 4 * HOUR, DAY, 7 * DAY, 30 * DAY,
];

/// Steps are counted from a midnight of this day, so that weeks begin on a Monday.
const FIRST_MONDAY: Nanos = 4 * DAY;

/// The browser's zone, which the script sends with each panel.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Zone {
    minutes_east: i16,
}

pub async fn page(State(site): State<Site>, Query(times): Query<TimeRange>) -> Reply {
    site.render(move |reader| {
        let view = reader.view()?;
        layout::page_of_trees(Section::Team, &view, "Team", || {
            let times = times.or_latest(&view)?;
            Ok(html! {
                header.heading { h1 { "Team" } (times.picker("/", &[])) }
                (live("/panels/bots", Some(roster::draw(&view, now())?)))
                div.trends { (live(&times.href("/panels/charts", &[]), None)) }
                div.pair {
                    section.card {
                        header { h2 { "Who hands work to whom" } a href=(times.href("/handoffs", &[])) { "All handoffs" } }
                        (live(&times.href("/panels/graph", &[]), None))
                    }
                    section.card {
                        header { h2 { "Open findings" } a href=(times.href("/findings", &[])) { "All findings" } }
                        (live(&times.href("/panels/findings", &[("brief", "true")]), None))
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

pub async fn graph(State(site): State<Site>, Query(times): Query<TimeRange>) -> Reply {
    let (query, _) = fitted(&site, "who-hands-to-whom", times).await?;
    let rows = site.remembered_rows(&query.sql).await?;
    Ok(Html(graph::draw(&rows, times).into_string()))
}

pub async fn charts(
    State(site): State<Site>,
    Query(times): Query<TimeRange>,
    Query(zone): Query<Zone>,
) -> Reply {
    let (query, covered) = fitted(&site, "requests-over-time", times).await?;
    let suits = |step: &Nanos| (covered.end - covered.start) / step <= MAX_STEPS;
    let step = STEPS.into_iter().find(suits).unwrap_or(365 * DAY);
    let query = query.in_steps(step, FIRST_MONDAY - Nanos::from(zone.minutes_east) * MINUTE);
    let rows = site.remembered_rows(&query.sql).await?;
    let drawn = html! {
        @if rows.total == 0 {
            div.card { (parts::nothing("No request began in this period.")) }
        } @else {
            (trends(&rows, times, covered, step))
            p.caption {
                "Each bar is " (time::duration(step).replace(".0", "")) ". Choose one to list its requests. "
                a href=(href("/sql", &[("query", &query.sql)])) { "Open the query" }
            }
        }
    };
    Ok(Html(drawn.into_string()))
}

/// One of our queries over the work of a range, and the time that a chart of it covers. All time
/// runs from the first turn to the last.
///
/// The query names the first turn's start and not the range's, so its text changes only when its
/// answer would.
async fn fitted(site: &Site, name: &str, times: TimeRange) -> Result<(Saved, Range<Nanos>)> {
    let Range { start, end } = times.range();
    let starts = site.read(move |reader| Ok(reader.view()?.starts_since(start)?)).await?;
    let (first, last) = starts.map_or((start, start), |starts| starts.into_inner());
    let covered = if start == 0 { first..end.min(last) } else { start..end.min(now().max(last)) };
    // The first turn since the start may be later than the end.
    let since = if first < end { first } else { start };
    Ok((saved::built_in(name)?.bounded(Some(since), times.end())?, covered))
}

fn trends(rows: &Rows, times: TimeRange, covered: Range<Nanos>, step: Nanos) -> Markup {
    let sum = |name: &str| rows[name].numbers().reduce(|sum, value| sum + value);
    let total = |name: &str, lacking: Option<&str>| {
        let calls = lacking.and_then(sum).unwrap_or_default();
        parts::partial_sum(sum(name).map(|sum| rows[name].quantity(sum)), calls as i64)
    };
    let slowest = rows["p95_ms"].numbers().reduce(f64::max).map(parts::from_millis);
    let trends = [
        ("Requests", "requests", Order::Newest, total("requests", None)),
        ("Tokens", "tokens", Order::Tokens, total("tokens", Some("calls_without_usage"))),
        ("Cost", "cost_usd", Order::Cost, total("cost_usd", Some("calls_without_cost"))),
        ("Errors", "errors", Order::Errors, total("errors", None)),
        ("Slowest 5%, at worst", "p95_ms", Order::Duration, parts::duration(slowest)),
    ];
    let asked = times.range();
    html! {
        div.tiles {
            @for (title, column, order, headline) in trends {
                // The first and the last bar can reach past the range, but count only what is in it.
                @let href = |bar: Range<Nanos>| {
                    let counted = bar.start.max(asked.start)..bar.end.min(asked.end);
                    TimeRange::between(counted).href("/trees", &[("sort", order.name())])
                };
                @let axis = Axis { period: covered.clone(), step, href: &href };
                figure.card.(if order == Order::Errors { "bad" } else { "c0" }) {
                    figcaption { (title) strong { (headline) } }
                    (chart::over_time(rows, &rows["time"], &rows[column], Some(&axis)))
                }
            }
        }
    }
}
