//! A scripted stand-in for a language model, so that real bots can run with no key or GPU.
//!
//! | The last message | The answer |
//! |---|---|
//! | ``Ask BOT …: TEXT`` | a `message_teammate` call, `with_images` if … says that |
//! | ``Run `COMMAND` …`` | a `terminal` call |
//! | a tool's result | what the tool said |
//! | anything else | an acknowledgement, which counts any images |
//!
//! It counts four bytes as a token.

use std::io;
use std::net::Ipv4Addr;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::state::random_hex;

/// An OpenAI-compatible endpoint on loopback, which lasts until it is dropped.
pub struct ScriptedModel {
    pub base_url: Url,
    pub key: String,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl ScriptedModel {
    pub const NAME: &str = "scripted-model";

    pub async fn start() -> io::Result<Self> {
        let key = random_hex::<16>();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let base_url = format!("http://{}/v1", listener.local_addr()?);
        let routes = Router::new()
            .route("/v1/models", get(Json(json!({ "data": [{ "id": Self::NAME }] }))))
            .route("/v1/chat/completions", post(complete))
            .layer(middleware::from_fn_with_state(format!("Bearer {key}"), require_key));
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        let base_url = base_url.parse().map_err(io::Error::other)?;
        Ok(Self { base_url, key, _server: AbortOnDropHandle::new(server) })
    }
}

async fn require_key(State(expected): State<String>, request: Request, next: Next) -> Response {
    match request.headers().get(header::AUTHORIZATION) {
        Some(given) if *given == expected => next.run(request).await,
        _ => StatusCode::UNAUTHORIZED.into_response(),
    }
}

async fn complete(Json(request): Json<Value>) -> Response {
    let last = request["messages"].as_array().and_then(|messages| messages.last());
    let message = answer(last.unwrap_or(&Value::Null));
    let finish_reason = if message["tool_calls"].is_array() { "tool_calls" } else { "stop" };
    let [input, output] = [&request, &message].map(|value| value.to_string().len().div_ceil(4));
    let is_streamed = request["stream"] == true;
    let (object, field) = match is_streamed {
        true => ("chat.completion.chunk", "delta"),
        false => ("chat.completion", "message"),
    };
    let completion = json!({
        "id": format!("chatcmpl-{}", random_hex::<8>()),
        "object": object,
        "model": request["model"],
        "choices": [{ "index": 0, field: message, "finish_reason": finish_reason }],
        "usage": {
            "prompt_tokens": input,
            "completion_tokens": output,
            "total_tokens": input + output,
        },
    });
    if !is_streamed {
        return Json(completion).into_response();
    }
    let events = format!("data: {completion}\n\ndata: [DONE]\n\n");
    ([(header::CONTENT_TYPE, "text/event-stream")], events).into_response()
}

fn answer(last: &Value) -> Value {
    let content = &last["content"];
    let text = content.as_str().or(content[0]["text"].as_str()).unwrap_or_default();
    if last["role"] == "tool" {
        let result: Value = serde_json::from_str(text).unwrap_or_default();
        return say(result["reply"].as_str().or(result["output"].as_str()).unwrap_or(text));
    }
    if let Some((who, message)) = text.strip_prefix("Ask ").and_then(|rest| rest.split_once(": ")) {
        let teammate = who.split(' ').next();
        let mut arguments = json!({ "teammate": teammate, "message": message });
        if who.ends_with(" with_images") {
            arguments["with_images"] = true.into();
        }
        return call("message_teammate", arguments);
    }
    let parts = content.as_array().into_iter().flatten();
    let images = parts.filter(|part| part["type"] == "image_url").count();
    match text.strip_prefix("Run `").and_then(|rest| rest.split_once('`')) {
        Some((command, _)) => call("terminal", json!({ "command": command })),
        None if images > 0 => say(&format!("Images seen: {images}")),
        None => say(&format!("Done, as far as a scripted model can: {text}")),
    }
}

fn say(text: &str) -> Value {
    json!({ "role": "assistant", "content": text })
}

fn call(tool: &str, arguments: Value) -> Value {
    let function = json!({ "name": tool, "arguments": arguments.to_string() });
    let id = format!("call_{}", random_hex::<6>());
    let call = json!({ "index": 0, "id": id, "type": "function", "function": function });
    json!({ "role": "assistant", "content": null, "tool_calls": [call] })
}
