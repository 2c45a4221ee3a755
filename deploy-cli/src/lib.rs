//! Stands up a team of sandboxed Hermes bots, wired to the collector.
//!
//! - `bot`, `extras`, `reach` and `kit` say what a bot is. A `runtime` runs one.
//! - A bot never holds the inference key or a named secret. Those are added on the way out.
//! - Nothing that this deployment did not create is changed or removed.

mod adopt;
mod api;
mod archive;
mod bot;
mod checks;
mod docker;
mod error;
mod extras;
mod files;
mod fleet;
mod inference;
mod kit;
mod name;
mod openshell;
mod profile;
mod reach;
mod runtime;
mod scripted;
mod settings;
mod snapshot;
mod state;
mod traces;
mod video;

pub use adopt::{adopt, undo_adoption};
pub use api::Conversation;
pub use checks::{Check, Verdict};
pub use error::Error;
pub use files::require as read_text;
pub use fleet::{Fleet, Listing};
pub use inference::Key;
pub use name::BotName;
pub use openshell::supervise;
pub use reach::Change;
pub use scripted::ScriptedModel;
pub use settings::{Images, RuntimeKind, Settings, Setup};

/// What a long command tells its user meanwhile.
#[derive(Clone, Copy)]
pub enum Progress<'a> {
    Step(&'a str),
    /// A line of another program's output.
    Detail(&'a str),
    Warning(&'a str),
}

pub type Reporter = dyn Fn(Progress) + Send + Sync;

/// The state of a bot's sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum Phase {
    Ready,
    Restarting,
    Stopped,
    /// Paused, or half removed.
    Stuck,
    Missing,
}
