use std::io::{self, IsTerminal};

use anyhow::ensure;
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;
use swarm_deploy::{BotName, Conversation};
use swarm_model::text::inert;

use super::options::Options;
use crate::terminal;

#[derive(clap::Args)]
pub struct Chat {
    bot: BotName,
    /// One message [default: standard input, or at a terminal a conversation]
    message: Option<String>,
    #[command(flatten)]
    options: Options,
}

impl Chat {
    pub async fn run(self) -> anyhow::Result<()> {
        let conversation = self.options.fleet()?.conversation(&self.bot)?;
        match self.message {
            Some(message) => say(&conversation, &message).await,
            None if io::stdin().is_terminal() => converse(&conversation, &self.bot).await,
            None => say(&conversation, &io::read_to_string(io::stdin())?).await,
        }
    }
}

async fn say(conversation: &Conversation, message: &str) -> anyhow::Result<()> {
    ensure!(!message.trim().is_empty(), "the message is empty");
    Ok(terminal::print(inert(&conversation.say(message).await?))?)
}

async fn converse(conversation: &Conversation, bot: &BotName) -> anyhow::Result<()> {
    let mut editor = DefaultEditor::new()?;
    loop {
        let message = match editor.readline(&format!("{bot}> ")) {
            Err(ReadlineError::Eof | ReadlineError::Interrupted) => return Ok(()),
            line => line?,
        };
        editor.add_history_entry(&message)?;
        if let Err(error) = say(conversation, &message).await {
            terminal::report(&error);
        }
    }
}
