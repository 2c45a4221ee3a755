//! What every crate's errors say about themselves, beyond their message.
//!
//! An error's message is its cause. Its HTTP status, its exit code and whether to try again all
//! follow from its kind.

use crate::named_enum;

named_enum! {
    /// Whose fault an error is, which decides what the caller does next.
    ErrorKind {
        /// A flag, setting, query or file that the user gave is wrong.
        Input = "input",
        /// What was asked for does not exist.
        NotFound = "not_found",
        /// The caller's token does not allow it.
        Denied = "denied",
        /// It would take more memory or time than it may.
        Limit = "limit",
        /// Something that swarm needs is busy or out of reach. Trying again may work.
        Unavailable = "unavailable",
        /// A file of the store cannot be read or written.
        Storage = "storage",
        /// A fault in swarm itself.
        Internal = "internal",
    }
}

/// An error that knows its kind, and what the user could try.
pub trait Diagnosis: std::error::Error {
    fn kind(&self) -> ErrorKind;

    /// Each is one short sentence, with no `hint:` before it.
    fn hints(&self) -> Vec<String> {
        Vec::new()
    }
}
