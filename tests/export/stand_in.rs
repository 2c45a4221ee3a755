//! A stand-in for LangSmith that enforces its documented rules. It serves as any OTLP receiver too.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{DefaultBodyLimit, State};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use bytes::Bytes;
use http::{HeaderMap, StatusCode};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use prost::Message;
use swarm_model::time::{DAY, now};
use swarm_simulator::handmade::Request;
use tokio::runtime::Runtime;

use crate::support::Store;

pub const KEY: &str = "made-up-key-for-the-stand-in";
/// A request that holds this is refused.
pub const POISON: &str = "☠";
const MAX_BODY_BYTES: usize = 20 << 20;
const MAX_TRACE_RUNS: usize = 25_000;
const MAX_REQUESTS_A_MINUTE: usize = 2_000;

#[derive(Default)]
pub struct Held {
    pub spans: Vec<Span>,
    pub requests: Vec<Instant>,
    /// Those of the latest request.
    pub headers: HeaderMap,
    /// Requests that were refused for breaking a rule.
    pub breaches: Vec<StatusCode>,
    /// The answers to the next requests, whatever they hold.
    pub script: VecDeque<Response>,
    pub is_down: bool,
    closed_until: Option<Instant>,
}

pub struct StandIn {
    pub url: String,
    pub held: Arc<Mutex<Held>>,
    _runtime: Runtime,
}

/// Serves until the runtime is dropped.
pub fn serve(routes: Router) -> (String, Runtime) {
    let runtime = Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, routes.layer(DefaultBodyLimit::disable())).into_future());
    (url, runtime)
}

impl StandIn {
    pub fn start() -> Self {
        let held = Arc::<Mutex<Held>>::default();
        let routes = Router::new().route("/otel/v1/traces", post(receive));
        let (url, _runtime) = serve(routes.with_state(held.clone()));
        Self { url, held, _runtime }
    }

    /// A store whose settings name it as LangSmith.
    pub fn store(&self) -> Store {
        Store::new().with("SWARM_LANGSMITH_ENDPOINT", &self.url).with("LANGSMITH_API_KEY", KEY)
    }

    /// Answers 429 for a while, and counts any request in that time as a breach.
    pub fn use_up_rate(&self, seconds: u64) {
        let answer = (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds.to_string())]);
        self.held.lock().script.push_back(answer.into_response());
    }

    /// Each trace, without the orphans, which LangSmith drops.
    pub fn outline(&self) -> String {
        fn draw(spans: &[Span], parent: Option<&Span>, depth: usize) -> String {
            let is_child = |span: &&Span| match parent {
                Some(parent) => {
                    span.parent_span_id == parent.span_id && span.trace_id == parent.trace_id
                }
                None => span.parent_span_id.is_empty(),
            };
            let line = |span: &Span| {
                format!(
                    "{}{}\n{}",
                    "  ".repeat(depth),
                    span.name,
                    draw(spans, Some(span), depth + 1)
                )
            };
            spans.iter().filter(is_child).map(line).collect()
        }
        draw(&self.held.lock().spans, None, 0)
    }

    /// The first span of this name.
    pub fn span(&self, name: &str) -> Span {
        self.held.lock().spans.iter().find(|span| span.name == name).unwrap().clone()
    }

    pub fn sum(&self, key: &str) -> i64 {
        let held = self.held.lock();
        held.spans.iter().filter_map(|span| attribute(span, key)?.parse::<i64>().ok()).sum()
    }

    #[track_caller]
    pub fn assert_no_breach(&self) {
        assert_eq!(self.held.lock().breaches, [] as [StatusCode; 0]);
    }
}

pub fn attribute(span: &Span, key: &str) -> Option<String> {
    Some(match span.attributes.iter().find(|it| it.key == key)?.value.clone()?.value? {
        Value::StringValue(text) => text,
        Value::IntValue(number) => number.to_string(),
        Value::BoolValue(flag) => flag.to_string(),
        other => format!("{other:?}"),
    })
}

async fn receive(
    State(held): State<Arc<Mutex<Held>>>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let mut held = held.lock();
    held.requests.push(Instant::now());
    held.headers = headers.clone();
    if held.is_down {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    if let Some(answer) = held.script.pop_front() {
        let wait =
            answer.headers().get("retry-after").map(|it| it.to_str().unwrap().parse().unwrap());
        held.closed_until = wait.map(|seconds| Instant::now() + Duration::from_secs(seconds));
        return answer;
    }
    let resources = Request::decode(&*body).unwrap().resource_spans.into_iter();
    let spans = Vec::from_iter(resources.flat_map(|it| it.scope_spans).flat_map(|it| it.spans));
    if let Some(status) = held.breach(&headers, &body, &spans) {
        held.breaches.push(status);
        return (status, format!("refused for {:?}", headers.get("x-api-key"))).into_response();
    }
    held.spans.extend(spans);
    StatusCode::OK.into_response()
}

impl Held {
    fn breach(&self, headers: &HeaderMap, body: &[u8], spans: &[Span]) -> Option<StatusCode> {
        let is_recent = |request: &&Instant| request.elapsed() < Duration::from_secs(60);
        let is_too_fast = self.closed_until.is_some_and(|until| Instant::now() < until)
            || self.requests.iter().filter(is_recent).count() > MAX_REQUESTS_A_MINUTE;
        let is_old = |span: &Span| (now() - span.start_time_unix_nano.cast_signed()).abs() > DAY;
        let (all, mut ids) = (|| self.spans.iter().chain(spans), HashSet::new());
        let runs = itertools::Itertools::counts(all().map(|span| &span.trace_id));
        let rules = [
            (headers.get("x-api-key").is_none_or(|key| key != KEY), 401),
            (is_too_fast, 429),
            (body.len() > MAX_BODY_BYTES, 413),
            (spans.iter().any(is_old), 422),
            (runs.values().any(|runs| *runs > MAX_TRACE_RUNS), 422),
            (memchr::memmem::find(body, POISON.as_bytes()).is_some(), 422),
            (!all().all(|span| ids.insert(&span.span_id)), 409),
        ];
        rules.iter().find(|(is_broken, _)| *is_broken).map(|(_, code)| (*code).try_into().unwrap())
    }
}
