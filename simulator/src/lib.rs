//! Seeded bot teams with known links, for the demo, tests and benchmarks.
//!
//! ```
//! use swarm_simulator::{Case, Team};
//!
//! let team = Team { bots: 5, cases: vec![Case::Resend], ..Team::new(7) };
//! let mut simulation = team.simulate();
//! for export in &mut simulation {
//!     // `export.request` is what `export.bot` would POST to /v1/traces.
//!     assert_eq!(export.request.resource_spans.len(), 1);
//! }
//! let truth = simulation.take_truth();
//! assert!(truth.handoffs.iter().any(|handoff| handoff.to_turn_id.is_some()));
//! ```
//!
//! `author` writes a `script` of who says what, `timeline` makes it a `scene` with times and ids,
//! and `simulation` plays all scenes in time order through a `shape` into each bot's `batcher`.
//! Only the requests in flight are held in memory. The same [`Team`] always gives the same bytes.

mod author;
mod batcher;
mod demo;
mod framework;
pub mod handmade;
mod scene;
mod script;
mod shape;
mod simulation;
mod team;
mod text;
mod timeline;
mod truth;
mod workload;

pub use author::NEEDLE;
pub use batcher::Export;
pub use demo::{Demo, Highlight};
pub use simulation::Simulation;
pub use team::{Batching, Case, Shape, Team, Work};
pub use text::Text;
pub use truth::{Handoff, Truth, Turn};
pub use workload::Workload;

#[cfg(test)]
mod tests;
