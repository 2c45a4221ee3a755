//! A bot's API, as the host reaches it.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use reqwest::redirect::Policy;
use reqwest::{Client, StatusCode};
use serde_json::{Value, json};
use swarm_model::text::{inert, root_cause};

use crate::BotName;
use crate::error::{Error, Result};
use crate::state::random_hex;

const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const TURN_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MAX_REPLY_BYTES: usize = 16 << 20;

/// For this machine's own ports, which no proxy should see.
pub(crate) static LOCAL: LazyLock<Client> = LazyLock::new(|| {
    let client = Client::builder().no_proxy().tls_built_in_root_certs(false).timeout(PROBE_TIMEOUT);
    // A bot controls its own API, and must not be able to send the host anywhere.
    client.redirect(Policy::none()).build().expect("a client with no certificates to load")
});

/// One session with one bot, which remembers what was said in it.
pub struct Conversation {
    pub(crate) bot: BotName,
    pub(crate) address: SocketAddr,
    pub(crate) key: String,
    pub(crate) session_id: String,
}

impl Conversation {
    pub(crate) fn new(bot: BotName, address: SocketAddr, key: String) -> Self {
        Self { bot, address, key, session_id: format!("swarm-{}", random_hex::<8>()) }
    }

    /// How the bot answers a request that costs no model call.
    pub(crate) async fn knock(&self) -> Option<StatusCode> {
        let request = LOCAL.get(format!("http://{}/v1/models", self.address));
        Some(request.bearer_auth(&self.key).send().await.ok()?.status())
    }

    pub(crate) async fn is_open(&self) -> bool {
        self.knock().await == Some(StatusCode::OK)
    }

    /// Runs one turn, and returns the bot's reply.
    pub async fn say(&self, message: &str) -> Result<String> {
        let no_answer = |why: &str| Error::NoAnswer { bot: self.bot.clone(), problem: inert(why) };
        let answer = self.post(message).await.map_err(|error| no_answer(&root_cause(&*error)))?;
        let choice = &answer["choices"][0];
        match choice["message"]["content"].as_str() {
            Some(reply) if choice["finish_reason"] != "error" => Ok(reply.into()),
            failure => {
                let problem = failure.or(answer["error"]["message"].as_str());
                Err(no_answer(problem.unwrap_or("its API sent no reply")))
            }
        }
    }

    async fn post(&self, message: &str) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        let messages = json!([{ "role": "user", "content": message }]);
        let request = LOCAL
            .post(format!("http://{}/v1/chat/completions", self.address))
            .timeout(TURN_TIMEOUT)
            .bearer_auth(&self.key)
            .header("X-Hermes-Session-Id", &self.session_id)
            .json(&json!({ "model": "hermes-agent", "messages": messages }));
        let (mut response, mut body) = (request.send().await?, Vec::new());
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err("its reply is longer than 16 MiB".into());
            }
        }
        Ok(serde_json::from_slice(&body)?)
    }
}
