//! The web pages and their saved queries.
//!
//! Invariants:
//! - All markup is made here, by `maud`, which escapes every text. The script only moves it about.
//! - A page reads the index alone, or one tree. Whatever takes longer is a panel, which the script
//!   fetches from `/panels/` after the first paint, and again whenever `/revision` changes.
//! - Nothing here writes to the store.

mod chart;
mod layout;
mod pages;
mod paging;
mod parts;
mod period;
mod rich;
mod rows;
pub mod saved;
mod site;
mod sorting;
mod time_range;

use axum::http::HeaderName;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::Response;
use axum::routing::{MethodRouter, get};
use axum::{Router, middleware};
use swarm_query::Reader;
use tokio::sync::watch;

use crate::pages::{
    bot, changes, compare, findings, handoffs, problems, sessions, sql, team, tree, trees,
};
use crate::site::Site;

const STYLE: &str = concat!(
    include_str!("../assets/base.css"),
    include_str!("../assets/pages.css"),
    include_str!("../assets/tree.css"),
    include_str!("../assets/insights.css"),
    include_str!("../assets/rich.css"),
);

const SCRIPT: &str =
    concat!(include_str!("../assets/script.js"), include_str!("../assets/times.js"));

const HEADERS: [(HeaderName, &str); 4] = [
    (
        CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (REFERRER_POLICY, "same-origin"),
    // Trace text must not outlive a purge in a browser's cache.
    (CACHE_CONTROL, "no-store"),
];

/// The pages. The server lets only the operator reach them.
///
/// A view of a shared store gives `is_stale`, which is true while it cannot fetch what is new.
pub fn routes(reader: Reader, is_stale: Option<watch::Receiver<bool>>) -> Router {
    Router::new()
        .route("/", get(team::page))
        .route("/trees", get(trees::page))
        .route("/trees/{id}", get(tree::page))
        .route("/handoffs", get(handoffs::page))
        .route("/findings", get(findings::page))
        .route("/problems", get(problems::page))
        .route("/compare", get(compare::page))
        .route("/sessions", get(sessions::page))
        .route("/session", get(sessions::chat_page))
        .route("/bot", get(bot::page))
        .route("/sql", get(sql::page))
        .route("/sql.csv", get(sql::csv))
        .route("/panels/bots", get(team::bots))
        .route("/panels/charts", get(team::charts))
        .route("/panels/graph", get(team::graph))
        .route("/panels/findings", get(findings::panel))
        .route("/panels/trees", get(trees::panel))
        .route("/panels/trees/{id}", get(tree::panel))
        .route("/panels/briefs/{id}", get(tree::briefs))
        .route("/panels/step", get(tree::step::panel))
        .route("/panels/handoffs", get(handoffs::panel))
        .route("/panels/problems", get(problems::panel))
        .route("/panels/compare", get(compare::panel))
        .route("/panels/sessions", get(sessions::panel))
        .route("/panels/session", get(sessions::chat_panel))
        .route("/panels/bot", get(bot::panel))
        .route("/panels/tools", get(bot::tools))
        .route("/panels/teammates", get(bot::teammates))
        .route("/panels/changes", get(changes::panel))
        .route("/panels/sql", get(sql::panel))
        .route("/revision", get(site::revision))
        .route("/style.css", asset("text/css; charset=utf-8", STYLE))
        .route("/script.js", asset("text/javascript", SCRIPT))
        .route("/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .fallback(async || site::Error::NoSuchPage)
        .layer(middleware::map_response(async |response: Response| (HEADERS, response)))
        .with_state(Site::new(reader, is_stale))
}

fn asset(content_type: &'static str, text: &'static str) -> MethodRouter<Site> {
    get(([(CONTENT_TYPE, content_type)], text))
}
