//! Spans in; turns, handoffs, trees and findings out. No I/O, clock or async.
//!
//! ```text
//! records ─merge→ spans ─group→ groups ─describe→ turns, calls ─claims, link→ causes ─→ trees
//! ```
//!
//! [`stitch`] runs every step on all the records at once. The index runs the same steps on what has
//! changed, and must reach the same result. No step knows a producer by name: what is particular
//! to one is in `swarm_model`.

mod call;
mod call_mark;
pub mod claims;
mod copies;
mod denial;
mod describe;
mod exchange;
pub mod findings;
mod group;
pub mod link;
mod logged;
pub mod naming;
mod roots;
mod rules;
mod sketch;
mod stitch;
#[cfg(test)]
mod tests;
mod text;
mod totals;
mod tree;
mod turn;

use swarm_model::Span;
pub use swarm_model::Verdict;

pub use crate::call::{
    Call, CallFacts, CallId, CallKind, CallName, Discovery, Handoff, Link, Outcome,
};
pub use crate::call_mark::{CallMark, CallTokens};
pub use crate::copies::{Copies, Merged, merge};
pub use crate::denial::Denial;
pub use crate::describe::{Description, describe, describe_discovered, restore_texts};
pub use crate::group::{Group, Member, Part, group};
pub use crate::roots::Roots;
pub use crate::rules::{Budget, ParseRouteError, RouteRule, Rules};
pub use crate::sketch::Sketch;
pub use crate::stitch::stitch;
pub use crate::text::Text;
pub use crate::totals::Totals;
pub use crate::tree::{
    Line, Passage, Placed, Summary, Tree, TreeFacts, TurnParts, TurnSpan, conclude, timing,
};
pub use crate::turn::{Basis, Cause, Claim, Fault, Form, Turn, TurnFacts, TurnId, TurnStatus};

/// Rises whenever the same records would give another result.
pub const VERSION: u32 = 12;

/// Gives a span with its body. The steps work on heads, and ask for the few bodies that they need.
pub type ReadBody<'r> = &'r dyn Fn(&Merged<'_>) -> Span;
