//! The operator's API. An error's body is JSON: its kind, its cause and hints.

use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use http::HeaderMap;
use serde::{Deserialize, Serialize};
use swarm_collector::{MAX_REQUEST_BYTES, Purge};
use swarm_export::{Job, Step};
use swarm_model::Source;
use swarm_model::error::Problem;
use swarm_model::time::{Nanos, now};
use swarm_query::sql::{Engine, Format};
use swarm_query::{FindingFilter, Revision, TreeFilter, period};
use swarm_stitcher::{Summary, TurnId};
use url::Url;

use crate::node::Node;
use crate::shared::{Sharing, retrying};
use crate::{Result, blocking, insights, maintenance, streaming};

pub(crate) fn routes(node: Node) -> Router {
    let repeatable = Router::new()
        .route("/api/trees", get(trees))
        .route("/api/trees/{id}", get(tree))
        .route("/api/trees/{id}/atif", get(atif))
        .route("/api/trees/{id}/briefs", get(briefed_tree))
        .route("/api/spans/{id}", get(span))
        .route("/api/matches", get(matches))
        .route("/api/outlines", post(outlines))
        .route("/api/findings", get(findings))
        .route("/api/health", get(health))
        .route("/api/routes", get(handoff_routes))
        .route("/api/status", get(status))
        .route("/api/sql", post(sql))
        .route("/api/export", post(export))
        .with_state(node.clone())
        .merge(insights::routes(node.clone()));
    Router::new()
        .route("/api/import", post(import).layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES)))
        .route("/api/purge", post(purge))
        .route("/api/refresh", post(refresh))
        .with_state(node.clone())
        .merge(retrying(repeatable, &node))
        .merge(maintenance::routes(node))
}

/// Does blocking work, and serialises its result on the same thread.
pub(crate) async fn answer<T: Serialize>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Response {
    blocking(|| work().map(Json).into_response()).await
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TreeList {
    /// Give this as the next request's `changed_since` to get only the trees that have changed.
    pub revision: Revision,
    pub trees: Vec<Summary>,
}

async fn trees(State(node): State<Node>, Query(filter): Query<TreeFilter>) -> Response {
    answer(move || {
        // The revision is read first, so that a change in between is listed twice and never missed.
        let revision = node.reader.view()?.revision();
        Ok(TreeList { revision, trees: node.reader.trees(&filter, now())? })
    })
    .await
}

/// The query parameters of the requests that take only one or two. Each ignores the others.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Options {
    pub bodies: bool,
    pub since: Option<Nanos>,
    pub until: Option<Nanos>,
    pub format: Format,
    pub source: Source,
    pub cluster: Option<Url>,
}

async fn tree(
    State(node): State<Node>,
    Path(id): Path<String>,
    Query(options): Query<Options>,
) -> Response {
    answer(move || Ok(node.reader.tree(&id, options.bodies, now())?)).await
}

async fn atif(State(node): State<Node>, Path(id): Path<String>) -> Response {
    answer(move || Ok(swarm_export::atif::trajectory(&node.reader, &id, now())?)).await
}

async fn briefed_tree(State(node): State<Node>, Path(id): Path<String>) -> Response {
    answer(move || Ok(node.reader.briefed_tree(&id, now())?)).await
}

async fn span(State(node): State<Node>, Path(id): Path<String>) -> Response {
    answer(move || Ok(node.reader.span(&id)?)).await
}

async fn matches(State(node): State<Node>, Query(filter): Query<TreeFilter>) -> Response {
    answer(move || Ok(node.reader.listed_trees(&filter, now())?)).await
}

async fn outlines(State(node): State<Node>, Json(roots): Json<Vec<TurnId>>) -> Response {
    answer(move || Ok(node.reader.outlines(&roots, now())?)).await
}

async fn findings(State(node): State<Node>, Query(filter): Query<FindingFilter>) -> Response {
    answer(move || Ok(node.reader.filtered_findings(&filter, now())?)).await
}

async fn health(State(node): State<Node>) -> Response {
    answer(move || Ok(node.reader.health(now())?)).await
}

async fn handoff_routes(State(node): State<Node>, Query(options): Query<Options>) -> Response {
    answer(move || Ok(node.reader.routes(period(options.since, options.until)?)?)).await
}

async fn status(State(node): State<Node>) -> Response {
    let collectors = match &node.sharing {
        Sharing::Viewing(viewing) => viewing.members().await,
        _ => Vec::new(),
    };
    answer(move || node.status(collectors)).await
}

async fn sql(
    State(node): State<Node>,
    Query(Options { format, cluster, .. }): Query<Options>,
    headers: HeaderMap,
    query: String,
) -> Result<Response> {
    let engine = cluster.map_or(Engine::Local, Engine::Cluster);
    let pieces = node.reader.sql_result(&query, engine, format, now()).await?;
    let content_type = match format {
        Format::Table => "text/plain; charset=utf-8",
        Format::Json => "application/json",
        Format::JsonLines => "application/jsonl",
        Format::Csv => "text/csv; charset=utf-8",
        Format::Parquet => "application/vnd.apache.parquet",
    };
    Ok(streaming::respond(&headers, content_type, pieces))
}

/// A request that is at fault is told so in its receipt, so that the rest of an import goes on.
async fn import(
    State(node): State<Node>,
    Query(options): Query<Options>,
    request: Bytes,
) -> Response {
    answer(move || {
        if matches!(node.sharing, Sharing::Viewing(_)) {
            let problem = Problem::input("a view takes no spans").hint("send them to a collector");
            return Err(problem.into());
        }
        let receipt = match node.collector.intake.ingest(request, None, options.source, now()) {
            Ok(receipt) => receipt,
            Err(swarm_collector::Refusal::Storage(cause)) => return Err(cause.into()),
            Err(refusal) => swarm_collector::Receipt {
                rejected: 1,
                message: refusal.to_string(),
                ..Default::default()
            },
        };
        if node.index.store().is_full() {
            node.collector.upkeep(now())?;
        }
        Ok(receipt)
    })
    .await
}

async fn export(State(node): State<Node>, Json(job): Json<Job>) -> Result<Json<Step>> {
    Ok(Json(node.exporter.step(&job).await?))
}

async fn purge(State(node): State<Node>, Json(purge): Json<Purge>) -> Result<Json<usize>> {
    node.purge(purge).await.map(Json)
}

async fn refresh(State(node): State<Node>) -> Result<()> {
    node.exchange().await
}
