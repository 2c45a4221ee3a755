//! All that a deployment asks of the collector and its store.

use std::time::Duration;

use bytesize::ByteSize;
use reqwest::StatusCode;
use serde::Deserialize;
use swarm_collector::Tokens;
use swarm_model::text::root_cause;
use swarm_server::Client;
use tokio::time::{Instant, sleep};

use crate::api::LOCAL;
use crate::checks::{Check, Outcome, expect};
use crate::error::{Error, Result};
use crate::state::{Item, State, random_hex};
use crate::{BotName, Conversation, Setup};

/// Relay holds a span for up to ten seconds.
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Gives a bot an ingest token, unless it has one that this store knows.
pub(crate) fn admit(setup: &Setup, state: &State, bot: &BotName) -> Result<()> {
    let tokens = Tokens::new(&setup.store);
    let held = state.read(bot, Item::IngestToken)?.unwrap_or_default();
    let owner = tokens.owner(&held).map_err(Error::at(&setup.store))?;
    if !setup.settings.tracing || owner.as_deref() == Some(bot.as_str()) {
        return Ok(());
    }
    state.write(bot, Item::IngestToken, &tokens.issue(bot.as_str())?)
}

pub(crate) fn expel(setup: &Setup, state: &State, bot: &BotName) -> Result<()> {
    if state.path(bot, Item::IngestToken).exists() {
        Tokens::new(&setup.store).revoke(bot.as_str())?;
    }
    Ok(())
}

impl Conversation {
    /// Waits for a turn of this conversation to be in the store, and returns its tree's id.
    pub(crate) async fn tree(&self, setup: &Setup) -> Result<String> {
        await_tree(setup, &self.finished_turns()).await
    }

    /// The same, for a turn whose handoff to `receiver` is linked by token to a finished turn.
    pub async fn tree_with_handoff(&self, setup: &Setup, receiver: &BotName) -> Result<String> {
        let query = format!(
            "{} AND turn_id IN (SELECT from_turn_id FROM handoffs WHERE link = 'token' AND \
             to_turn_id IN (SELECT turn_id FROM turns WHERE bot = '{receiver}' AND reply <> ''))",
            self.finished_turns()
        );
        await_tree(setup, &query).await
    }

    fn finished_turns(&self) -> String {
        let Self { bot, session_id, .. } = self;
        let ours = format!("bot = '{bot}' AND session_id = '{session_id}'");
        format!("SELECT tree_id FROM turns WHERE {ours} AND reply <> ''")
    }
}

async fn await_tree(setup: &Setup, query: &str) -> Result<String> {
    #[derive(Deserialize)]
    struct Row {
        tree_id: String,
    }
    let (client, deadline) =
        (Client::connect(&setup.store.as_path().into()).await?, Instant::now() + ARRIVAL_TIMEOUT);
    while Instant::now() < deadline {
        if let Some(Row { tree_id }) = client.sql_rows(query).await?.pop() {
            return Ok(tree_id);
        }
        sleep(POLL_INTERVAL).await;
    }
    Err(Error::NotTraced(ARRIVAL_TIMEOUT))
}

pub(crate) async fn refuses_wrong_token(setup: &Setup) -> Outcome {
    let request = LOCAL.post(format!("http://127.0.0.1:{}/v1/traces", setup.settings.otlp_port));
    let answer = request.bearer_auth(random_hex::<32>()).json(&serde_json::json!({})).send().await;
    let status = answer.map_err(|error| root_cause(&error))?.status();
    expect(status == StatusCode::UNAUTHORIZED, format!("it answered {status}"))
}

/// The state of the store, and of each export.
pub(crate) async fn health(setup: &Setup) -> Result<Vec<Check>> {
    let status = Client::connect(&setup.store.as_path().into()).await?.status().await?;
    let [size, free, damaged] =
        [status.bytes, status.free_bytes, status.damaged_bytes].map(ByteSize);
    let store = format!("the store holds {size}, with {free} free, in {}", setup.store.display());
    let is_sound = expect(!status.is_disk_low, "the disk is too full to take spans")
        .and(expect(damaged.0 == 0, format!("{damaged} of it was set aside as damaged")));
    let exports = status.exports.into_iter().map(|export| {
        let claim = format!(
            "export to {} (spans sent: {}, trees waiting: {}, set aside: {})",
            export.target, export.spans_sent, export.backlog, export.set_aside
        );
        Check::that(claim, export.last_error.map_or(Ok(()), Err))
    });
    Ok([Check::that(store, is_sound)].into_iter().chain(exports).collect())
}
