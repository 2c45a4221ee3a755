//! End-to-end tests of the `swarm` binary. They share one executable, to link only once.
#![allow(clippy::unwrap_used)]

mod deploy;
mod gateway;
