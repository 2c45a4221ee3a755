//! Tries an endpoint as a bot would use it, so that a mistake shows before any bot is started.

use std::time::Duration;

use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use swarm_model::text::{one_line, root_cause};

use super::endpoint::Endpoint;
use super::key::Key;
use crate::error::{Error, Result};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
/// A local server may have to load its model first.
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// Hermes refuses to run a turn with less.
const MIN_CONTEXT_TOKENS: u64 = 64_000;
/// A model that can call tools sometimes chooses not to.
const TOOL_CALL_ATTEMPTS: usize = 2;

pub struct Trial<'a> {
    endpoint: &'a Endpoint,
    key: &'a Key,
    client: Client,
}

impl<'a> Trial<'a> {
    pub fn new(endpoint: &'a Endpoint, key: &'a Key) -> Result<Self> {
        // A bot reaches this machine's own ports through no proxy, so the trial must not either.
        let client = match crate::address::is_loopback(&endpoint.url) {
            true => Client::builder().no_proxy(),
            false => Client::builder(),
        };
        Ok(Self { endpoint, key, client: client.build().map_err(Error::trying("make a client"))? })
    }

    /// The models that the endpoint lists. Many good ones list none, or need no key for it.
    pub async fn models(&self) -> Vec<String> {
        let listed = self.listed_models().await.unwrap_or_default();
        listed.iter().filter_map(|model| Some(one_line(model["id"].as_str()?, 200))).collect()
    }

    /// A sign that the key is wrong, but no proof: a key may be allowed only to make calls.
    pub(crate) async fn is_refused_the_list(&self) -> bool {
        matches!(self.listed_models().await, Err(Error::WrongKey(_)))
    }

    /// Makes one small real call. Only that shows that the key, the model and tools all work.
    pub async fn call_tool(&self) -> Result<()> {
        let command = json!({ "type": "string", "description": "The command to run." });
        let parameters = json!({ "type": "object", "properties": { "command": command }, "required": ["command"] });
        let tool = json!({ "name": "terminal", "description": "Runs a command.", "parameters": parameters });
        let request = json!({
            "model": self.endpoint.model,
            "messages": [{ "role": "user", "content": "Run `echo ready` with the terminal tool." }],
            "tools": [{ "type": "function", "function": tool }],
        });
        let mut reply = String::new();
        for _ in 0..TOOL_CALL_ATTEMPTS {
            let call = self.client.post(self.below_base("chat/completions")).json(&request);
            let answer = self.send(call.timeout(CALL_TIMEOUT)).await?;
            let message = &answer["choices"][0]["message"];
            if message["tool_calls"][0].is_object() {
                return Ok(());
            } else if !message.is_object() {
                let problem =
                    format!("it sent no completion: {}", one_line(&answer.to_string(), 200));
                return Err(Error::ModelRefused { model: self.endpoint.model.clone(), problem });
            }
            reply = message["content"].as_str().unwrap_or_default().into();
        }
        Err(Error::NoToolCall { model: self.endpoint.model.clone(), reply: one_line(&reply, 200) })
    }

    /// Compares the context that is set, that is served and that Hermes needs.
    pub async fn check_context(&self) -> Result<()> {
        let require = |source_of_limit, tokens| match tokens < MIN_CONTEXT_TOKENS {
            true => {
                Err(Error::ContextTooSmall { source_of_limit, tokens, needed: MIN_CONTEXT_TOKENS })
            }
            false => Ok(()),
        };
        let configured = u64::from(self.endpoint.context_length);
        require("INFERENCE_CONTEXT_LENGTH", configured)?;
        let Some(served) = self.served_context().await else { return Ok(()) };
        require("the server", served)?;
        if served < configured {
            Err(Error::ContextOverstated { served, configured })
        } else {
            Ok(())
        }
    }

    /// The context that the server says it gives the model, if it says.
    async fn served_context(&self) -> Option<u64> {
        // vLLM, OpenRouter and Groq say it in their lists.
        let listed = self.listed_models().await.unwrap_or_default();
        let entry = listed.iter().find(|entry| self.is_our_model(&entry["id"]));
        let fields = ["max_model_len", "context_length", "context_window"];
        if let Some(tokens) = entry.and_then(|it| fields.iter().find_map(|name| it[name].as_u64()))
        {
            return Some(tokens);
        }
        // llama.cpp and Ollama say it beside their APIs, and Ollama only for a model that is loaded.
        let beside = async |path| {
            let url = self.below_base("").parse::<url::Url>().ok()?.join(path).ok()?;
            let request = self.client.get(url).query(&[("model", &self.endpoint.model)]);
            self.send(request.timeout(LOOKUP_TIMEOUT)).await.ok()
        };
        let (llama, ollama) = tokio::join!(beside("../props"), beside("../api/ps"));
        let of_llama =
            llama.and_then(|props| props["default_generation_settings"]["n_ctx"].as_u64());
        let mut loaded = ollama.iter().filter_map(|ps| ps["models"].as_array()).flatten();
        let loaded = loaded.find(|model| self.is_our_model(&model["name"]));
        let stated = of_llama.or(loaded.and_then(|model| model["context_length"].as_u64()));
        stated.filter(|tokens| *tokens > 0)
    }

    /// Ollama lists `tiny` as `tiny:latest`.
    fn is_our_model(&self, listed: &Value) -> bool {
        let ours = self.endpoint.model.trim_end_matches(":latest");
        listed.as_str().is_some_and(|name| name.trim_end_matches(":latest") == ours)
    }

    async fn listed_models(&self) -> Result<Vec<Value>> {
        let request = self.client.get(self.below_base("models")).timeout(LOOKUP_TIMEOUT);
        Ok(self.send(request).await?["data"].as_array().cloned().unwrap_or_default())
    }

    fn below_base(&self, path: &str) -> String {
        format!("{}/{path}", self.endpoint.url.as_str().trim_end_matches('/'))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Value> {
        let Endpoint { url, model, .. } = self.endpoint;
        let unavailable = |problem| Error::ModelUnavailable { url: url.clone(), problem };
        let exchange = async {
            let response = request.bearer_auth(self.key.expose()).send().await?;
            Ok::<_, reqwest::Error>((response.status(), response.text().await?))
        };
        let (status, body) = exchange.await.map_err(|error| unavailable(root_cause(&error)))?;
        let answer: Value = serde_json::from_str(&body).unwrap_or_default();
        let message = answer["error"]["message"].as_str().unwrap_or(&body);
        let problem = format!("{status}: {}", one_line(message, 300));
        match status {
            _ if status.is_success() => Ok(answer),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Error::WrongKey(url.clone())),
            StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS => {
                Err(unavailable(problem))
            }
            // llama.cpp answers 500 when it was started without support for tools.
            _ if status.is_server_error() && !message.contains("tool") => Err(unavailable(problem)),
            _ => Err(Error::ModelRefused { model: model.clone(), problem }),
        }
    }
}
