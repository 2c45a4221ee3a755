//! `doctor`, `status` and `test`: checks that report what they find, and change nothing.

mod check;
mod collector;
mod destinations;
mod doctor;
mod probes;
mod status;

pub use check::{Check, Verdict};
pub use destinations::reach;
