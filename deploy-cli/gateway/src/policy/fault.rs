use serde::Serialize;

/// Something wrong in a policy. The line is 0 if there is none to point at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{}{message}", if *.line == 0 { String::new() } else { format!("line {line}: ") })]
pub struct Fault {
    pub line: u64,
    pub message: String,
}
