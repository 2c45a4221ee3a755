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

impl ErrorKind {
    pub fn http_status(self) -> u16 {
        match self {
            Self::Input => 400,
            Self::Denied => 403,
            Self::NotFound => 404,
            Self::Limit => 422,
            Self::Storage | Self::Internal => 500,
            Self::Unavailable => 503,
        }
    }
}

/// An error as plain data: to pass between processes, or where no type of its own is needed.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize, thiserror::Error)]
#[error("{cause}")]
pub struct Problem {
    pub kind: ErrorKind,
    pub cause: String,
    pub hints: Vec<String>,
}

impl Problem {
    pub fn new(kind: ErrorKind, cause: impl ToString) -> Self {
        Self { kind, cause: cause.to_string(), hints: Vec::new() }
    }

    pub fn input(cause: impl ToString) -> Self {
        Self::new(ErrorKind::Input, cause)
    }

    pub fn of(error: &(impl Diagnosis + ?Sized)) -> Self {
        Self { hints: error.hints(), ..Self::new(error.kind(), error.to_string()) }
    }

    pub fn hint(mut self, hint: impl ToString) -> Self {
        self.hints.push(hint.to_string());
        self
    }
}

impl Diagnosis for Problem {
    fn kind(&self) -> ErrorKind {
        self.kind
    }

    fn hints(&self) -> Vec<String> {
        self.hints.clone()
    }
}
