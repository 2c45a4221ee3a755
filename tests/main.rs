//! End-to-end tests of the `swarm` binary. They share one executable, to link only once.
#![allow(clippy::print_stderr, clippy::print_stdout, clippy::unwrap_used)]

mod cases;
mod collector;
mod commands;
mod corpus;
mod dashboard;
mod deploy;
mod export;
mod formats;
mod gateway;
mod insights;
mod shared;
mod stitching;
mod support;
