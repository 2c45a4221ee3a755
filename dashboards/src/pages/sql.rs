//! The SQL editor, with the saved queries and the schema beside it.

use std::path::Path;

use axum::extract::{Query, RawQuery, State};
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{Html, IntoResponse};
use maud::{Markup, html};
use serde::Deserialize;
use swarm_model::text::{count, counted};
use swarm_model::time::now;
use swarm_query::sql::{self, Engine, Format};

use crate::layout::{self, Section, deferred};
use crate::parts::{self, Tone, href};
use crate::saved::Saved;
use crate::site::{Reply, Result, Site};
use crate::time_range::TimeRange;
use crate::{chart, saved};

const EXAMPLE: &str = "SELECT tree_id, root_bot, start_time, duration_ms, handoffs, errors\n\
                       FROM trees\nORDER BY start_time DESC\nLIMIT 20";
/// A query travels in the URL, which may be 64 KiB long once it is encoded.
const MAX_QUERY_LENGTH: usize = 20_000;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Request {
    query: String,
    /// The name of a saved query, to run in place of `query`.
    saved: String,
    view: String,
    /// Another period for a saved query.
    #[serde(flatten)]
    times: TimeRange,
}

impl Request {
    fn sql(&self, store: &Path) -> Result<String> {
        Ok(match self.saved.as_str() {
            "" => self.query.clone(),
            name => saved::find(store, name)?.bounded(self.times.start(), self.times.end())?.sql,
        })
    }

    /// Offers other periods, if this is a saved query that has one.
    fn heading(&self, store: &Path) -> Option<Markup> {
        let saved = saved::find(store, &self.saved).ok().filter(Saved::has_period)?;
        let kept = [("saved", self.saved.as_str()), ("view", &self.view)];
        Some(
            html! { header.heading { h1 { (saved.title) } (self.times.optional_picker("/sql", &kept)) } },
        )
    }

    fn href(&self, path: &str, view: &str) -> String {
        self.times.href(path, &[("saved", &self.saved), ("query", &self.query), ("view", view)])
    }

    async fn read_sql(&self, site: &Site) -> Result<String> {
        let request = self.clone();
        site.read(move |reader| request.sql(reader.folder())).await
    }
}

pub async fn page(
    State(site): State<Site>,
    Query(request): Query<Request>,
    RawQuery(query): RawQuery,
) -> Reply {
    site.render(move |reader| {
        let sql = request.sql(reader.folder())?;
        let is_asked = !sql.trim().is_empty();
        let content = html! {
            (request.heading(reader.folder()).unwrap_or_default())
            div.workbench {
                aside.card { (saved_queries(reader.folder(), &request.saved)?) }
                div {
                    (editor(if is_asked { &sql } else { EXAMPLE }, &request.view))
                    section.card.result {
                        @if is_asked { (deferred(&format!("/panels/sql?{}", query.unwrap_or_default()))) }
                        @else { (parts::nothing("Run the query, or choose a saved one.")) }
                    }
                }
                aside.card { (schema()) }
            }
        };
        Ok(layout::page(Some((Section::Sql, &reader.view()?)), "SQL", content))
    })
    .await
}

pub async fn panel(State(site): State<Site>, Query(request): Query<Request>) -> Reply {
    let rows = site.rows(&request.read_sql(&site).await?).await?;
    let is_chart = request.view == "chart";
    let drawn = html! {
        header {
            h2 {
                @if rows.shown < rows.total { "The first " (count(rows.shown as i64)) " of " }
                (counted(rows.total as i64, "row"))
            }
            nav.tabs aria-label="View" {
                (parts::tab("Table", &request.href("/sql", ""), !is_chart))
                (parts::tab("Chart", &request.href("/sql", "chart"), is_chart))
            }
            a.button href=(request.href("/sql.csv", "")) { "Download CSV" }
        }
        @if rows.total == 0 { (parts::nothing("Nothing matches. If the query names a period, try a longer one.")) }
        @else if is_chart { (chart::of_answer(&rows)) }
        @else { div.scroll tabindex="0" { (rows.table()) } }
    };
    Ok(Html(drawn.into_string()))
}

pub async fn csv(
    State(site): State<Site>,
    Query(request): Query<Request>,
) -> Result<impl IntoResponse> {
    let query = request.read_sql(&site).await?;
    let csv = site.reader.sql_result(&query, Engine::Local, Format::Csv, now()).await?;
    let headers = [
        (CONTENT_TYPE, "text/csv; charset=utf-8"),
        (CONTENT_DISPOSITION, "attachment; filename=\"swarm.csv\""),
    ];
    Ok((headers, axum::body::Body::from_stream(csv)))
}

fn editor(sql: &str, view: &str) -> Markup {
    html! {
        form.card.editor action="/sql" {
            textarea #editor name="query" aria-label="Query" spellcheck="false" autocapitalize="off" required
                rows=(sql.lines().count().clamp(6, 16) + 1) maxlength=(MAX_QUERY_LENGTH) { (sql) }
            @if !view.is_empty() { input type="hidden" name="view" value=(view); }
            footer {
                span.faint { "Read-only. Times are in UTC, and NULL means unknown." }
                span.faint { kbd { "Ctrl" } " " kbd { "Enter" } }
                button.primary { "Run" }
            }
        }
    }
}

fn saved_queries(store: &Path, chosen: &str) -> Result<Markup> {
    Ok(html! {
        header { h2 { "Saved queries" } }
        nav.saved aria-label="Saved queries" {
            @for (name, query) in saved::all(store)? {
                a href=(href("/sql", &[("saved", &name)])) aria-current=[(name == chosen).then_some("true")] {
                    @match query {
                        Ok(query) => (query.title),
                        Err(_) => { (name) " " (Tone::Bad.badge("unreadable")) },
                    }
                }
            }
        }
        p.caption { "Add your own as " code { ".sql" } " files in " code { (saved::folder(store).display()) } }
    })
}

fn schema() -> Markup {
    html! {
        header { h2 { "Schema" } }
        @for table in sql::tables() {
            details.schema {
                summary { code { (table.name) } span.faint { (table.row) } }
                @for column in table.columns {
                    button type="button" data-insert=(column.name) title=(column.description.replace('`', "")) {
                        code { (column.name) } span.faint { (column.type_name) }
                    }
                }
            }
        }
    }
}
