//! A model server that can misbehave as real ones do, and that keeps a list of its calls.
//!
//! | The last message | The answer |
//! |---|---|
//! | `Ping`, or `Fan` | The same message to the other bot, once or twice |
//! | `Ask BOT …: TEXT` | A handoff |
//! | ``Run `COMMAND` `` | A `terminal` call |
//! | `Hang` | None until [`Endpoint::release`] |
//! | anything else | That message |

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::Notify;

pub const KEY: &str = "key-of-the-stand-in-endpoint";
pub const TOKENS_PER_CALL: usize = 1000;

#[derive(Default)]
struct Shared {
    lacks_tool_parser: bool,
    /// Its answer to a request that it has no page for, in place of 404.
    other_status: Option<StatusCode>,
    /// The call to hold until it is released: how its message starts, and which such call it is.
    held: Mutex<Option<(String, usize)>>,
    calls: Mutex<Vec<String>>,
    release: Notify,
}

impl Shared {
    fn count_starting(&self, start: &str) -> usize {
        self.calls.lock().iter().filter(|call| call.starts_with(start)).count()
    }

    fn holds_latest_call(&self) -> bool {
        self.held.lock().take_if(|(start, nth)| self.count_starting(start) == *nth).is_some()
    }
}

pub struct Endpoint {
    pub url: String,
    shared: Arc<Shared>,
    _runtime: Runtime,
}

impl Endpoint {
    /// `pages` are what it answers to GET, by path. Like many public lists of models, they need no key.
    pub fn start(pages: &[(&str, Value)]) -> Self {
        Self::start_with(pages, Shared::default())
    }

    pub fn without_tool_parser() -> Self {
        Self::start_with(&[], Shared { lacks_tool_parser: true, ..Shared::default() })
    }

    pub fn answering_all_else(status: StatusCode) -> Self {
        Self::start_with(&[], Shared { other_status: Some(status), ..Shared::default() })
    }

    fn start_with(pages: &[(&str, Value)], shared: Shared) -> Self {
        let (runtime, shared) = (Runtime::new().unwrap(), Arc::new(shared));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let mut routes = Router::new().route("/v1/chat/completions", post(complete));
        if let Some(status) = shared.other_status {
            routes = routes.fallback(move || async move { status });
        }
        for (path, page) in pages {
            routes = routes.route(path, get(Json(page.clone())));
        }
        runtime.spawn(axum::serve(listener, routes.with_state(shared.clone())).into_future());
        Self { url, shared, _runtime: runtime }
    }

    /// The last message of each call so far, whatever its key.
    pub fn calls(&self) -> Vec<String> {
        self.shared.calls.lock().clone()
    }

    pub fn count(&self, message: &str) -> usize {
        self.calls().iter().filter(|call| *call == message).count()
    }

    pub fn count_starting(&self, start: &str) -> usize {
        self.shared.count_starting(start)
    }

    /// Leaves the `nth` call whose message starts so without an answer, until [`Self::release`].
    pub fn hold(&self, start: &str, nth: usize) {
        *self.shared.held.lock() = Some((start.into(), nth));
    }

    pub fn release(&self) {
        self.shared.release.notify_waiters();
    }
}

async fn complete(
    State(shared): State<Arc<Shared>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    let messages = request["messages"].as_array().unwrap();
    let text = messages.last().unwrap()["content"].as_str().unwrap_or_default();
    // Hermes joins a message to an earlier one of its session that got no answer.
    let text = if text.ends_with("\nHang") { "Hang" } else { text };
    let released = shared.release.notified();
    shared.calls.lock().push(text.into());
    if headers["authorization"] != format!("Bearer {KEY}") {
        return StatusCode::UNAUTHORIZED.into_response();
    } else if text == "Hang" || shared.holds_latest_call() {
        released.await;
    }
    let is_reviewer = messages[0].to_string().contains("Your name is reviewer");
    let calls = tool_calls(text, if is_reviewer { "researcher" } else { "reviewer" });
    let (message, finish_reason) = match calls.is_empty() || shared.lacks_tool_parser {
        true => (json!({ "role": "assistant", "content": text }), "stop"),
        false => (json!({ "role": "assistant", "tool_calls": calls }), "tool_calls"),
    };
    let field = if request["stream"] == true { "delta" } else { "message" };
    let completion = json!({
        "id": format!("call-{}", rand::random::<u64>()),
        "model": request["model"],
        "choices": [{ "index": 0, field: message, "finish_reason": finish_reason }],
        "usage": { "prompt_tokens": TOKENS_PER_CALL, "completion_tokens": 0, "total_tokens": TOKENS_PER_CALL },
    });
    if field == "message" {
        return Json(completion).into_response();
    }
    ([("content-type", "text/event-stream")], format!("data: {completion}\n\ndata: [DONE]\n\n"))
        .into_response()
}

fn tool_calls(text: &str, other_bot: &str) -> Vec<Value> {
    let hand =
        |to: &str, text: &str| ("message_teammate", json!({ "teammate": to, "message": text }));
    let asked = text.strip_prefix("Ask ").and_then(|rest| rest.split_once(": "));
    let command = text.strip_prefix("Run `").and_then(|rest| rest.split_once('`'));
    let calls = match (asked, command) {
        (Some((to, text)), _) => vec![hand(to.split(' ').next().unwrap(), text)],
        (_, Some((command, _))) => vec![("terminal", json!({ "command": command }))],
        _ if text == "Ping" => vec![hand(other_bot, text)],
        // Hermes would take two equal calls for one.
        _ if text.starts_with("Fan") => vec![hand(other_bot, "Fan 1"), hand(other_bot, "Fan 2")],
        _ => vec![],
    };
    let describe = |(index, (name, arguments)): (usize, (&str, Value))| {
        let function = json!({ "name": name, "arguments": arguments.to_string() });
        let id = format!("call_{}", rand::random::<u64>());
        json!({ "index": index, "id": id, "type": "function", "function": function })
    };
    calls.into_iter().enumerate().map(describe).collect()
}
