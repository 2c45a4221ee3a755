//! A bot's API, as the host reaches it.

use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::redirect::Policy;
use reqwest::{Client, RequestBuilder, StatusCode};
use serde_json::{Value, json};
use swarm_model::text::{inert, root_cause};

use crate::error::{Error, Result};
use crate::name::BotName;
use crate::state::random_hex;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(crate) const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const TURN_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const MAX_REPLY_BYTES: usize = 16 << 20;

/// For this machine's own ports, which no proxy should see.
pub(crate) static LOCAL: LazyLock<Client> = LazyLock::new(|| {
    let client = Client::builder().no_proxy().tls_built_in_root_certs(false).timeout(PROBE_TIMEOUT);
    // A bot controls its own API, and must not be able to send the host anywhere.
    client.redirect(Policy::none()).build().expect("a client with no certificates to load")
});

/// What a bot's API says of it, when asked in a way that costs no model call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pulse {
    Idle,
    Working,
    /// It takes the connection, but gives no answer in time.
    Silent,
    Absent,
}

/// One session with one bot, which remembers what was said in it.
pub struct Conversation {
    pub(crate) bot: BotName,
    pub(crate) address: SocketAddr,
    pub(crate) key: String,
    /// Set this to go on with an earlier session.
    pub session_id: String,
}

/// The id of a turn that is yet to start. swarm's plugin gives it to the turn, so that whoever sent
/// the message can cancel that turn and no other.
pub struct NewTurn(pub(crate) String);

impl NewTurn {
    pub fn random() -> Self {
        Self(random_hex::<8>())
    }
}

impl Conversation {
    pub(crate) fn new(bot: BotName, address: SocketAddr, key: String) -> Self {
        Self { bot, address, key, session_id: format!("swarm-{}", random_hex::<8>()) }
    }

    /// The status with which the bot answers a request that needs its key and costs no model call.
    pub(crate) async fn probe_status(&self) -> Option<StatusCode> {
        let request = LOCAL.get(format!("http://{}/v1/models", self.address));
        Some(request.bearer_auth(&self.key).send().await.ok()?.status())
    }

    pub(crate) async fn is_open(&self) -> bool {
        self.probe_status().await == Some(StatusCode::OK)
    }

    pub(crate) async fn pulse(&self, patience: Duration) -> Pulse {
        let request = LOCAL.get(format!("http://{}/health/detailed", self.address));
        let health = match self.send(request.timeout(patience)).await {
            Ok(health) if health["error"].is_null() => health,
            Err(error) if error.downcast_ref().is_some_and(reqwest::Error::is_timeout) => {
                return Pulse::Silent;
            }
            _ => return Pulse::Absent,
        };
        // Our plugin adds chat and scheduled turns to the first. The second has those of Slack and
        // Hermes' other platforms.
        let counts = ["/readiness/checks/background_queues/active_api_runs", "/active_agents"];
        let is_working =
            counts.iter().any(|count| health.pointer(count).and_then(Value::as_u64) > Some(0));
        if is_working { Pulse::Working } else { Pulse::Idle }
    }

    /// Asks the bot to break off a turn. The answer is ignored, since the turn may be over already.
    pub(crate) async fn interrupt(&self, turn: &str) {
        let turn = utf8_percent_encode(turn, NON_ALPHANUMERIC);
        let _ = self.send(LOCAL.post(format!("http://{}/v1/runs/{turn}/stop", self.address))).await;
    }

    /// Runs one turn, and returns the bot's reply.
    pub async fn say(&self, message: &str) -> Result<String> {
        self.say_in(&NewTurn::random(), message).await
    }

    /// The same, in a turn that the caller may want to cancel.
    pub async fn say_in(&self, turn: &NewTurn, message: &str) -> Result<String> {
        let no_answer = |why: &str| Error::NoAnswer { bot: self.bot.clone(), problem: inert(why) };
        let answer =
            self.post(turn, message).await.map_err(|error| no_answer(&root_cause(&*error)))?;
        let choice = &answer["choices"][0];
        let Some(reply) = choice["message"]["content"].as_str() else {
            return Err(no_answer(
                answer["error"]["message"].as_str().unwrap_or("its API sent no reply"),
            ));
        };
        if !matches!(choice["finish_reason"].as_str(), Some("error" | "length")) {
            return Ok(reply.into());
        }
        let problem = answer["hermes"]["error"].as_str().unwrap_or(reply);
        // Hermes often repeats its error as the reply.
        let reply = (!reply.is_empty() && !reply.contains(problem)).then(|| reply.into());
        Err(Error::TurnFailed { bot: self.bot.clone(), problem: inert(problem), reply })
    }

    async fn post(&self, turn: &NewTurn, message: &str) -> Result<Value, BoxError> {
        let messages = json!([{ "role": "user", "content": message }]);
        let request = LOCAL
            .post(format!("http://{}/v1/chat/completions", self.address))
            .timeout(TURN_TIMEOUT)
            .header("X-Hermes-Session-Id", &self.session_id)
            .header("X-Swarm-New-Turn", &turn.0)
            .json(&json!({ "model": "hermes-agent", "messages": messages }));
        self.send(request).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Value, BoxError> {
        let (mut response, mut body) = (request.bearer_auth(&self.key).send().await?, Vec::new());
        while let Some(chunk) = response.chunk().await? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err("its reply is longer than 16 MiB".into());
            }
        }
        Ok(serde_json::from_slice(&body)?)
    }
}
