//! Problems, comparisons, sessions and bots: both ends of their API.

use axum::extract::{Path, Query, State};
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use http::Method;
use serde::{Deserialize, Serialize};
use swarm_model::time::{Nanos, now};
use swarm_query::bots::{BotChange, Profile};
use swarm_query::compare::{Alignment, Comparison, Question};
use swarm_query::period;
use swarm_query::problems::{self, ProblemFilter, ProblemGroup};
use swarm_query::sessions::{Session, SessionFilter, Transcript, TranscriptRequest};

use crate::api::answer;
use crate::node::Node;
use crate::{Client, Result};

pub(crate) fn routes(node: Node) -> Router {
    Router::new()
        .route("/api/problems", get(list_problems).post(decide))
        .route("/api/compare", post(compare))
        .route("/api/compare/{left}/{right}", get(align))
        .route("/api/sessions", get(sessions))
        .route("/api/session", get(transcript))
        .route("/api/bot", get(profile))
        .route("/api/changes", get(changes))
        .with_state(node)
}

#[derive(Serialize, Deserialize)]
struct Decision {
    ids: Vec<String>,
    state: problems::State,
}

#[derive(Serialize, Deserialize)]
struct ProfileRequest {
    name: String,
    since: Option<Nanos>,
    until: Option<Nanos>,
}

async fn list_problems(State(node): State<Node>, Query(filter): Query<ProblemFilter>) -> Response {
    answer(move || Ok(node.reader.problems(&filter, now())?)).await
}

async fn decide(State(node): State<Node>, Json(decision): Json<Decision>) -> Response {
    answer(move || Ok(node.reader.decide(&decision.ids, decision.state, now())?)).await
}

async fn compare(State(node): State<Node>, Json(question): Json<Question>) -> Response {
    answer(move || Ok(node.reader.compare(&question, now())?)).await
}

async fn align(State(node): State<Node>, Path((left, right)): Path<(String, String)>) -> Response {
    answer(move || Ok(node.reader.align(&left, &right)?)).await
}

async fn sessions(State(node): State<Node>, Query(filter): Query<SessionFilter>) -> Response {
    answer(move || Ok(node.reader.sessions(&filter)?)).await
}

async fn transcript(State(node): State<Node>, Query(wanted): Query<TranscriptRequest>) -> Response {
    answer(move || Ok(node.reader.transcript(&wanted)?)).await
}

async fn profile(State(node): State<Node>, Query(wanted): Query<ProfileRequest>) -> Response {
    let ProfileRequest { name, since, until } = wanted;
    answer(move || Ok(node.reader.profile(&name, period(since, until)?, now())?)).await
}

async fn changes(State(node): State<Node>) -> Response {
    answer(move || Ok(node.reader.changes(None)?)).await
}

impl Client {
    pub async fn problems(&self, filter: &ProblemFilter) -> Result<Vec<ProblemGroup>> {
        self.json(self.request(Method::GET, &["problems"], filter)).await
    }

    /// Gives some problems a state, and returns them as they now are.
    pub async fn decide(
        &self,
        ids: Vec<String>,
        state: problems::State,
    ) -> Result<Vec<ProblemGroup>> {
        let decision = Decision { ids, state };
        self.json(self.request(Method::POST, &["problems"], &()).json(&decision)).await
    }

    pub async fn compare(&self, question: &Question) -> Result<Comparison> {
        self.json(self.request(Method::POST, &["compare"], &()).json(question)).await
    }

    pub async fn align(&self, left: &str, right: &str) -> Result<Alignment> {
        self.json(self.request(Method::GET, &["compare", left, right], &())).await
    }

    pub async fn sessions(&self, filter: &SessionFilter) -> Result<Vec<Session>> {
        self.json(self.request(Method::GET, &["sessions"], filter)).await
    }

    pub async fn transcript(&self, wanted: &TranscriptRequest) -> Result<Transcript> {
        self.json(self.request(Method::GET, &["session"], wanted)).await
    }

    pub async fn profile(
        &self,
        name: String,
        since: Option<Nanos>,
        until: Option<Nanos>,
    ) -> Result<Profile> {
        self.json(self.request(Method::GET, &["bot"], &ProfileRequest { name, since, until })).await
    }

    /// Every bot's changes of model or system prompt, oldest first.
    pub async fn changes(&self) -> Result<Vec<BotChange>> {
        self.json(self.request(Method::GET, &["changes"], &())).await
    }
}
