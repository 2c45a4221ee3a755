use std::collections::HashSet;
use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{bail, ensure};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use serde::Deserialize;
use swarm_deploy::{BotName, Conversation, Error, Fleet, NewTurn, Progress};
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::inert;
use swarm_model::time::{self, Nanos};
use swarm_server::Client;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::options::{Options, show};
use super::termination::Termination;
use crate::terminal;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How long after the reply the store may take to have the turn, and so to give its tree's id.
const TREE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Chat {
    /// The bot's name
    bot: BotName,
    /// One message [default: standard input, or at a terminal a conversation]
    message: Option<String>,
    /// Go on with an earlier session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    #[command(flatten)]
    options: Options,
}

impl Chat {
    pub async fn run(self) -> anyhow::Result<()> {
        let fleet = self.options.fleet()?;
        let mut conversation = fleet.conversation(&self.bot)?;
        match self.session {
            Some(session) => conversation.session_id = session,
            None => show(Progress::Step(&format!("session {}", conversation.session_id))),
        }
        let message = match self.message {
            Some(message) => message,
            None if io::stdin().is_terminal() => {
                return converse(&fleet, &conversation, &self.bot).await;
            }
            None => io::read_to_string(io::stdin())?,
        };
        say(&fleet, &conversation, &message, &mut Termination::listen()?).await
    }
}

async fn converse(fleet: &Fleet, conversation: &Conversation, bot: &BotName) -> anyhow::Result<()> {
    let (mut editor, mut termination) = (DefaultEditor::new()?, Termination::listen()?);
    while !termination.has_arrived {
        // On another thread, so that a signal ends the program at the prompt too.
        let prompt = format!("{bot}> ");
        let typing = spawn_blocking(move || (editor.readline(&prompt), editor));
        let line;
        (line, editor) = tokio::select! {
            typed = typing => typed?,
            () = termination.arrival() => break,
        };
        let message = match line {
            Err(ReadlineError::Eof | ReadlineError::Interrupted) => break,
            line => line?,
        };
        editor.add_history_entry(&message)?;
        if let Err(error) = say(fleet, conversation, &message, &mut termination).await {
            terminal::report(&error);
        }
    }
    Ok(())
}

/// Prints the reply. Meanwhile it shows the request's tree as it grows, and a signal cancels it.
async fn say(
    fleet: &Fleet,
    conversation: &Conversation,
    message: &str,
    termination: &mut Termination,
) -> anyhow::Result<()> {
    ensure!(!message.trim().is_empty(), Problem::input("the message is empty"));
    let mut growth =
        Growth { fleet, conversation, began: time::now(), tree: None, shown: HashSet::new() };
    let (turn, mut ctrl_c) = (NewTurn::random(), signal(SignalKind::interrupt())?);
    let reply = tokio::select! {
        reply = conversation.say_in(&turn, message) => Some(reply),
        () = growth.follow(|_| false) => unreachable!("it follows for ever"),
        _ = ctrl_c.recv() => None,
        () = termination.arrival() => None,
    };
    let Some(reply) = reply else {
        fleet.cancel_turn(conversation, &turn).await?;
        bail!(Problem::new(ErrorKind::Unavailable, "the request was cancelled"));
    };
    if let Ok(reply) | Err(Error::TurnFailed { reply: Some(reply), .. }) = &reply {
        terminal::print(inert(reply))?;
    }
    let has_turn = matches!(reply, Ok(_) | Err(Error::TurnFailed { .. }));
    if fleet.setup().settings.tracing && growth.tree.is_none() && has_turn {
        let _ = timeout(TREE_TIMEOUT, growth.follow(|growth| growth.tree.is_some())).await;
    }
    Ok(reply.map(drop)?)
}

/// What has been shown of one request's tree.
struct Growth<'a> {
    fleet: &'a Fleet,
    conversation: &'a Conversation,
    began: Nanos,
    tree: Option<String>,
    shown: HashSet<String>,
}

impl Growth<'_> {
    async fn follow(&mut self, is_enough: impl Fn(&Self) -> bool) {
        loop {
            // The reply matters more than the tree, so a store that cannot be read is passed over.
            if self.fleet.setup().settings.tracing {
                let _ = self.show_news().await;
            }
            if is_enough(self) {
                return;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    async fn show_news(&mut self) -> anyhow::Result<()> {
        #[derive(Deserialize)]
        struct Step {
            span_id: String,
            text: String,
        }
        let client = Client::connect(&self.fleet.setup().store.as_path().into()).await?;
        if self.tree.is_none() {
            self.tree = self.conversation.tree_since(&client, self.began).await?;
            self.tree.iter().for_each(|id| show(Progress::Step(&format!("tree {id}"))));
        }
        // A script has no use for the steps, and reading them costs the collector time.
        let Some(tree) = self.tree.as_ref().filter(|_| io::stderr().is_terminal()) else {
            return Ok(());
        };
        let query = format!(
            "SELECT span_id, bot || ': ' || tool_name || coalesce(' → ' || to_bot, '') AS text \
             FROM tree_spans LEFT JOIN \
             (SELECT call_span_id, to_bot FROM handoffs WHERE tree_id = '{tree}') ON call_span_id = span_id \
             WHERE tree_id = '{tree}' AND tool_name IS NOT NULL ORDER BY start_time"
        );
        for Step { span_id, text } in client.sql_rows(&query).await? {
            if self.shown.insert(span_id) {
                show(Progress::Detail(&text));
            }
        }
        Ok(())
    }
}
