//! `swarm gateway` between real clients and a stand-in server.
//!
//! Every name that a test asks for, allowed or not, leads to that stand-in.

mod addresses;
mod changes;
mod clients;
mod compatibility;
mod denials;
mod fixture;
mod limits;
mod rules;
mod secrets;
mod stand_in;
mod streams;
