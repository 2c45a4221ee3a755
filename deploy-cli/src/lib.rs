//! Stands up a team of sandboxed Hermes bots, wired to the collector.
//!
//! - A bot never holds the inference key or a named secret. Those are added on the way out.
//! - Nothing that this deployment did not create is changed or removed.
//!
//! Each layer uses only those below it.
//!
//! | Layer | Modules |
//! |---|---|
//! | The commands | `fleet`, with `checks`, `snapshot` and `profile`; `adopt` |
//! | Where bots run | `runtime`, which is `docker` or `openshell` |
//! | What a bot is given | `kit` (its files) and `reach` (its routes and keys) |
//! | What a bot is | `bot`, from `inference`, `rules`, `extras` and `folders` |
//! | What the user chose, and what is on record | `settings` and `state` |

mod address;
mod adopt;
mod api;
mod archive;
mod bot;
mod busy;
mod checks;
mod docker;
mod error;
mod extras;
mod files;
mod fleet;
mod folders;
mod inference;
mod kit;
mod name;
mod openshell;
mod output;
mod phase;
mod profile;
mod progress;
mod reach;
mod rules;
mod runtime;
mod scripted;
mod settings;
mod settings_file;
mod snapshot;
mod state;
mod traces;
mod video;

pub use adopt::{adopt, undo_adoption};
pub use api::{Conversation, NewTurn};
pub use checks::{Check, Verdict, reach};
pub use error::Error;
pub use files::require as read_text;
pub use fleet::{BotRow, Fleet, Soul};
pub use inference::{Endpoint, Key, Provider, Trial};
pub use name::BotName;
pub use openshell::supervise;
pub use phase::Phase;
pub use progress::{Progress, Reporter};
pub use rules::Change;
pub use scripted::ScriptedModel;
pub use settings::{Images, LimitSettings, RuntimeKind, Settings, SettingsFile, Setup, web_url};
pub use settings_file::save_settings;
