//! A collector that is left alone.

mod access;
mod crashes;
mod deletion;
mod operation;
mod overload;
