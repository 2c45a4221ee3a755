//! All that a deployment asks of the collector and its store.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use serde::Deserialize;
use swarm_collector::{Heartbeats, Tokens};
use swarm_model::heartbeat::Health;
use swarm_model::time::{self, Nanos};
use swarm_server::Client;
use tokio::time::{Instant, sleep};

use crate::api::Conversation;
use crate::error::{Error, Result};
use crate::name::BotName;
use crate::settings::Setup;
use crate::state::{Item, State};

const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(30);
/// Fewer could match another tree than the one that was meant.
const MIN_ID_DIGITS: usize = 4;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// Gives a bot an ingest token, unless it has one that this store knows.
pub(crate) fn issue_token(setup: &Setup, state: &State, bot: &BotName) -> Result<()> {
    let tokens = Tokens::new(&setup.store);
    let held = state.read(bot, Item::IngestToken)?.unwrap_or_default();
    let owner = tokens.owner(&held).map_err(Error::at(&setup.store))?;
    if !setup.settings.tracing || owner.as_deref() == Some(bot.as_str()) {
        return Ok(());
    }
    state.write(bot, Item::IngestToken, &tokens.issue(bot.as_str())?)
}

pub(crate) fn revoke_token(setup: &Setup, state: &State, bot: &BotName) -> Result<()> {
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

    /// The tree of this conversation's first turn since a time, if the store has it yet.
    pub async fn tree_since(&self, client: &Client, time: Nanos) -> Result<Option<String>> {
        let turns = self.turns();
        let query = format!(
            "{turns} AND start_time >= to_timestamp_nanos({time}) ORDER BY start_time LIMIT 1"
        );
        Ok(column(client, &query).await?.pop())
    }

    fn finished_turns(&self) -> String {
        format!("{} AND reply <> ''", self.turns())
    }

    fn turns(&self) -> String {
        let (bot, session) = (&self.bot, self.session_id.replace('\'', "''"));
        format!(
            "SELECT tree_id AS value FROM turns WHERE bot = '{bot}' AND session_id = '{session}'"
        )
    }
}

async fn await_tree(setup: &Setup, query: &str) -> Result<String> {
    let (client, deadline) = (connect(setup).await?, Instant::now() + ARRIVAL_TIMEOUT);
    while Instant::now() < deadline {
        if let Some(tree_id) = column(&client, query).await?.pop() {
            return Ok(tree_id);
        }
        sleep(POLL_INTERVAL).await;
    }
    Err(Error::NotTraced(ARRIVAL_TIMEOUT))
}

pub(crate) async fn connect(setup: &Setup) -> Result<Client> {
    Ok(Client::connect(&setup.store.as_path().into()).await?)
}

/// The ids of the turns of the tree whose id starts with `id`, if any of them has not ended.
pub(crate) async fn turns_of_open_tree(setup: &Setup, id: &str) -> Result<Vec<String>> {
    if id.len() < MIN_ID_DIGITS || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(Vec::new());
    }
    let query = format!(
        "SELECT tree_id, turn_id, end_time IS NULL AS is_open FROM turns WHERE tree_id LIKE '{}%'",
        id.to_lowercase()
    );
    #[derive(Deserialize)]
    struct Row {
        tree_id: String,
        turn_id: String,
        is_open: bool,
    }
    let mut rows: Vec<Row> = connect(setup).await?.sql_rows(&query).await?;
    let open_trees = rows.iter().filter(|row| row.is_open).map(|row| row.tree_id.clone());
    let open_trees = Vec::from_iter(open_trees.unique());
    rows.retain(|row| open_trees.contains(&row.tree_id));
    if open_trees.len() > 1 {
        return Err(Error::Setting { name: id.into(), problem: "several trees start with that" });
    }
    Ok(rows.into_iter().map(|row| row.turn_id).collect())
}

/// What the collector makes of a bot's heartbeats.
#[derive(Clone, Copy, Default)]
pub(crate) struct Judgement {
    pub health: Option<Health>,
    pub traced: Option<bool>,
}

/// By the bot's name.
pub(crate) type Judgements = BTreeMap<String, Judgement>;

pub(crate) async fn judgements(setup: &Setup) -> Result<Judgements> {
    let team = connect(setup).await?.health().await?.into_iter();
    Ok(team.map(|it| (it.bot, Judgement { health: it.health, traced: it.traced })).collect())
}

/// Tells the store that a bot's heartbeats have ended on purpose. It needs no collector.
pub(crate) fn note_stopped(setup: &Setup, bot: &BotName) -> Result<()> {
    let noted = Heartbeats::new(&setup.store).record_stop(bot.as_str(), time::now());
    noted.map_err(Error::at(&setup.store))
}

/// The rows of a query whose one column is named `value`.
async fn column(client: &Client, query: &str) -> Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Row {
        value: String,
    }
    Ok(client.sql_rows(query).await?.into_iter().map(|Row { value }| value).collect())
}
