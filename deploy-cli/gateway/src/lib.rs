//! Network policies, and the egress gateway that enforces them.
//!
//! - Nothing is reached unless a rule allows it, and a rule that cannot be enforced is refused.
//! - A connection belongs to the bot whose listener accepted it, whatever it says of itself.
//! - What is judged is what is sent: the same host, the same addresses and the same path.
//! - Every handoff and model call passes here, so the team's limits and budgets are kept here too.

mod authority;
mod config;
mod control;
mod denial;
mod destination;
mod error;
mod limits;
mod loader;
mod policy;
mod process;
mod proxy;
mod refresh;
mod reporter;
mod settings;
mod socket;
mod trust;

pub use authority::Authority;
pub use config::{Address, Bot, Budget, Config, Limits, Model, Proxies, Route, Secret};
pub use control::ControlFolder;
pub use denial::{Denial, PROBE_HOST, denial_request};
pub use error::Error;
pub use limits::{CancelTarget, CancelledTurns, DailySpending, Label, Spent, has_price};
pub use policy::{
    Access, Checked, Enforcer, Fault, Filesystem, INTERPRETERS, Policy, Process, Reach,
};
pub use process::serve;
