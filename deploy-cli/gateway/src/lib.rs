//! Network policies, and the egress gateway that enforces them.
//!
//! - Nothing is reached unless a rule allows it, and a rule that cannot be enforced is refused.
//! - A connection belongs to the bot whose listener accepted it, whatever it says of itself.
//! - What is judged is what is sent: the same host, the same addresses and the same path.

mod authority;
mod config;
mod denial;
mod destination;
mod policy;
mod process;
mod proxy;
mod reporter;
mod settings;
mod socket;

pub use authority::Authority;
pub use config::{Address, Bot, Config, Route, Secret};
pub use denial::{Denial, denial_request};
pub use policy::{
    Access, Checked, Enforcer, Fault, Filesystem, INTERPRETERS, Policy, Process, Reach,
};
pub use process::{Error, serve};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
