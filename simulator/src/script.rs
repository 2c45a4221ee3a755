//! Who says what to whom, without times or ids.

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::Case;

/// A bot's place in [`Cast::bots`].
pub type BotIndex = usize;

pub struct Cast {
    pub bots: Vec<Bot>,
    /// The JSON schema of each tool.
    pub tool_schemas: Vec<String>,
}

pub struct Bot {
    pub name: String,
    pub system_prompt: String,
    /// How far the bot's clock is ahead of the true time.
    pub clock_offset_ns: i64,
}

/// The turns that one person asks of one bot, one after another.
pub type Conversation = Vec<Turn>;

pub struct Turn {
    pub bot: BotIndex,
    pub session: Session,
    /// As this bot records it.
    pub message: String,
    /// The tools that each model call but the last asks for.
    pub rounds: Vec<Vec<Call>>,
    pub reply: String,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Session {
    /// A turn that starts while another of this session is being traced emits no spans.
    Api(String),
    /// The bot's one long-lived session for `message_agent`.
    BotChat,
}

pub enum Call {
    Tool { name: &'static str, arguments: Value, result: String },
    Handoff(Box<Handoff>),
}

pub struct Handoff {
    pub to: BotIndex,
    /// As the sender records it.
    pub message: String,
    pub delivery: Delivery,
    /// A person's turn on the same words, at about the same time.
    pub lookalike: Option<Turn>,
    pub case: Option<Case>,
}

pub enum Delivery {
    Answered(Turn),
    Refused,
    /// The sender does not wait, and never hears of the turn.
    Queued(Turn),
    /// The sender stops waiting before the turn ends.
    TimedOut(Turn),
    /// The sender does not wait, and is woken with the reply.
    Sent {
        turn: Turn,
        wake: Turn,
    },
}

impl Bot {
    /// What this bot's clock shows at a true time.
    pub fn clock(&self, time_ns: u64) -> u64 {
        time_ns.saturating_add_signed(self.clock_offset_ns)
    }
}

impl Turn {
    /// A turn in the session that Hermes derives from a message that names none.
    pub fn new(bot: BotIndex, message: &str, rounds: Vec<Vec<Call>>, reply: &str) -> Self {
        let digest = Sha256::new().chain_update("\n").chain_update(message).finalize();
        let session = Session::Api(format!("api-{}", hex::encode(&digest[..8])));
        Self { bot, session, message: message.to_owned(), rounds, reply: reply.to_owned() }
    }
}

impl Session {
    pub fn id(&self) -> &str {
        match self {
            Self::Api(id) => id,
            Self::BotChat => "bot-chat",
        }
    }
}

impl Handoff {
    pub fn new(to: BotIndex, message: &str, delivery: Delivery) -> Self {
        Self { to, message: message.to_owned(), delivery, lookalike: None, case: None }
    }
}

impl From<Handoff> for Call {
    fn from(handoff: Handoff) -> Self {
        Self::Handoff(Box::new(handoff))
    }
}
