//! Spans in; turns, handoffs, trees and findings out. No I/O, clock or async.
//!
//! ```text
//! records ─merge→ spans ─group→ groups ─describe→ turns, calls ─link→ causes ─→ Tree ─→ findings
//! ```
//!
//! Each step's result depends on what it is given, never on the order. Steps work on heads, and ask
//! the caller for the few bodies that they need.

mod copies;
mod denial;
mod describe;
mod exchange;
pub mod findings;
mod group;
mod handoff;
pub mod link;
mod rules;
mod summary;
pub mod timing;
mod tree;
mod turn;

use swarm_model::Span;

pub use copies::{Merged, merge};
pub use denial::Denial;
pub use describe::describe;
pub use exchange::Verdict;
pub use group::{Group, group};
pub use handoff::{Call, Handoff, Link, Outcome, handoffs};
pub use rules::{Budget, HandoffTool, ParseToolError, Rules};
pub use summary::Summary;
pub use tree::{Line, Member, Placed, Tree};
pub use turn::{Cause, Claim, Form, Text, Totals, Turn, TurnId, TurnStatus};

/// Rises whenever the same records would give another result.
pub const VERSION: u32 = 1;

/// Reads these spans whole, in the same order.
pub trait Load<E>: FnMut(&[&Merged<'_>]) -> Result<Vec<Span>, E> {}

impl<E, F: FnMut(&[&Merged<'_>]) -> Result<Vec<Span>, E>> Load<E> for F {}
