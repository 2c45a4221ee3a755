//! What every page shares: the reader, and how a failure is shown.

use std::collections::HashMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{Markup, html};
use parking_lot::Mutex;
use serde_json::{Value, json};
use swarm_model::error::{Diagnosis, ErrorKind, Problem};
use swarm_model::text::inert;
use swarm_model::time::now;
use swarm_query::{Reader, View};
use tokio::sync::watch;

use crate::layout;
use crate::rows::Rows;

/// How many answers are kept for one revision.
const REMEMBERED_ANSWERS: usize = 16;

pub type Result<T> = std::result::Result<T, Error>;
pub type Reply = Result<Html<String>>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no such page")]
    NoSuchPage,
    #[error(transparent)]
    Problem(#[from] Problem),
    #[error(transparent)]
    Time(#[from] swarm_model::time::ParseError),
    #[error(transparent)]
    Query(#[from] swarm_query::Error),
    #[error(transparent)]
    Index(#[from] swarm_query::IndexError),
    #[error("the result cannot be shown: {0}")]
    Arrow(#[from] arrow::error::ArrowError),
    #[error("the page could not be made: {0}")]
    Task(#[from] tokio::task::JoinError),
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (kind, hints) = match &self {
            Self::NoSuchPage => (ErrorKind::NotFound, vec![]),
            Self::Time(_) => (ErrorKind::Input, vec![]),
            Self::Problem(cause) => (cause.kind(), cause.hints()),
            Self::Query(cause) => (cause.kind(), cause.hints()),
            _ => (ErrorKind::Internal, vec![]),
        };
        let status =
            StatusCode::from_u16(kind.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let title = status.canonical_reason().unwrap_or_default();
        let content = html! {
            header.heading { h1 { (title) } }
            pre.problem role="alert" {
                (inert(&self.to_string()))
                @for hint in &hints { "\nhint: " (inert(hint)) }
            }
        };
        (status, Html(layout::page(None, title, content).into_string())).into_response()
    }
}

#[derive(Clone)]
pub struct Site {
    pub reader: Reader,
    is_stale: Option<watch::Receiver<bool>>,
    answers: Arc<Mutex<Answers>>,
}

/// Answers by their query, all as of one revision.
#[derive(Default)]
struct Answers {
    revision: String,
    by_query: HashMap<String, Arc<Rows>>,
}

impl Answers {
    fn get(&self, revision: &str, query: &str) -> Option<Arc<Rows>> {
        self.by_query.get(query).filter(|_| self.revision == revision).cloned()
    }
}

impl Site {
    pub fn new(reader: Reader, is_stale: Option<watch::Receiver<bool>>) -> Self {
        Self { reader, is_stale, answers: Arc::default() }
    }

    /// Reads off the async threads.
    pub async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reader = self.reader.clone();
        tokio::task::spawn_blocking(move || work(&reader)).await?
    }

    pub async fn render(
        &self,
        draw: impl FnOnce(&Reader) -> Result<Markup> + Send + 'static,
    ) -> Reply {
        Ok(Html(self.read(draw).await?.into_string()))
    }

    pub async fn rows(&self, query: &str) -> Result<Rows> {
        Ok(Rows::new(&self.reader.sql(query, now()).await?)?)
    }

    async fn revision(&self) -> Result<String> {
        self.read(|reader| Ok(revision_of(&reader.view()?))).await
    }

    /// Answers a query that does not depend on the clock, and runs it only if the store changed.
    pub async fn remembered_rows(&self, query: &str) -> Result<Arc<Rows>> {
        let revision = self.revision().await?;
        if let Some(rows) = self.answers.lock().get(&revision, query) {
            return Ok(rows);
        }
        let rows = Arc::new(self.rows(query).await?);
        let mut answers = self.answers.lock();
        if answers.revision != revision || answers.by_query.len() >= REMEMBERED_ANSWERS {
            *answers = Answers { revision, by_query: HashMap::new() };
        }
        answers.by_query.insert(query.to_owned(), rows.clone());
        Ok(rows)
    }
}

/// A text that changes whenever a tree changes or spans are deleted.
pub fn revision_of(view: &View) -> String {
    format!("{}.{}", view.snapshot().epoch(), view.revision())
}

pub async fn revision(State(site): State<Site>) -> Result<Json<Value>> {
    let is_stale = site.is_stale.as_ref().is_some_and(|is_stale| *is_stale.borrow());
    Ok(Json(json!({"revision": site.revision().await?, "is_stale": is_stale})))
}
