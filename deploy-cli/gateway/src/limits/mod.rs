//! Limits on what a team does for one request: handoffs, tokens and dollars.
//!
//! They are kept here, outside the bots, because a bot can run any code. A *request* is one
//! message from a person or a schedule, with all the work that follows from it. A *turn* is one
//! bot's part in it.

mod ledger;
mod meter;
#[cfg(test)]
mod tests;
mod turn;

pub use ledger::{
    Ambiguous, Caller, CancelTarget, CancelledTurns, DailySpending, Handoff, Ledger, ModelCall,
};
pub use meter::{Meter, has_price};
pub use turn::{Label, Spent, Turn};
