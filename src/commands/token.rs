//! `swarm token`

use std::process::ExitCode;

use anyhow::ensure;
use swarm_collector::Tokens;
use swarm_model::error::{ErrorKind, Problem};
use swarm_model::text::counted;

use crate::settings::Data;
use crate::terminal;

/// Issues and revokes ingest tokens
///
/// A token lets one bot write under its own name, and never read. A running collector sees each
/// change at once.
#[derive(clap::Args)]
pub struct Token {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    data: Data,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Prints a new token for a bot. It cannot be shown again
    Issue {
        /// The bot's name
        bot: String,
    },
    /// Ends every token of a bot
    Revoke {
        /// The bot's name
        bot: String,
    },
    /// Lists the owner of each token
    #[command(visible_alias = "ls")]
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Token {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let tokens = Tokens::new(self.data.folder()?);
        match self.action {
            Action::Issue { bot } => terminal::print(tokens.issue(&bot)?)?,
            Action::Revoke { bot } => {
                let revoked = tokens.revoke(&bot)?;
                ensure!(
                    revoked > 0,
                    Problem::new(ErrorKind::NotFound, format!("{bot:?} has no token"))
                        .hint("`swarm token list` shows who has")
                );
                terminal::print(format_args!("revoked {}", counted(revoked as i64, "token")))?;
            }
            Action::List { json: true } => terminal::print_json(&tokens.bots()?)?,
            Action::List { json: false } => tokens.bots()?.iter().try_for_each(terminal::print)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}
