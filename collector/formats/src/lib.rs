//! Decodes trace formats into OTLP, which is all that the collector stores.
//!
//! Each format has one decoder, for the network and for [`import`] alike. Imperfect input is
//! ordinary: a decoder reads what is clear and says what was odd. The same input always gives the
//! same spans, so sending anything twice adds only copies, which merge.

mod atif;
mod atof;
mod content;
mod downloads;
mod ids;
pub mod import;
mod json;
mod logs;
mod notes;
mod otlp_json;
mod spans;
mod time;
mod transcript;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;

pub use crate::atof::Atof;
use crate::notes::{Notes, shortened};
use crate::otlp_json::OtherIds;

/// What could be read, and what was odd about it.
#[derive(Debug, Default)]
pub struct Decoded {
    pub request: ExportTraceServiceRequest,
    pub notes: Vec<String>,
}

/// Nothing could be read. Sending the same bytes again will not help.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("not UTF-8 text: {0}")]
    Encoding(std::str::Utf8Error),
    #[error("bad JSON: {cause} at line {line}, column {column}")]
    Json { cause: String, line: usize, column: usize },
    #[error("more than {} JSON values in one request", json::MAX_BODY_VALUES)]
    TooManyValues,
    #[error("bad protobuf: {0}")]
    Protobuf(#[from] prost::DecodeError),
    #[error("more than {} fields in one request of logs", logs::MAX_FIELDS)]
    TooManyFields,
    #[error("more than {} log records in one request", logs::MAX_RECORDS)]
    TooManyRecords,
    #[error("not OTLP: spans belong in resourceSpans[].scopeSpans[].spans[]")]
    MisplacedSpans,
    #[error(r#"not an ATIF trajectory: it has no list of "steps""#)]
    NoSteps,
    #[error("more than {} steps, calls and results in one trajectory", atif::MAX_SIZE)]
    TooManySteps,
    #[error("not an ATOF event: {0}")]
    BadEvent(&'static str),
}

impl From<serde_json::Error> for DecodeError {
    fn from(error: serde_json::Error) -> Self {
        Self::Json { cause: json_cause(&error), line: error.line(), column: error.column() }
    }
}

/// What is wrong with some JSON, without where.
fn json_cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    shortened(message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause))
}

/// Decodes an OTLP/JSON request of spans or logs. A span with a bad id, or that cannot be read at all, comes out
/// with an invalid id, so that the collector counts it as rejected.
pub fn otlp_json(body: &[u8]) -> Result<Decoded, DecodeError> {
    let mut notes = Notes::default();
    let request = otlp_json::decode(&json::body_text(body)?, OtherIds::StayInvalid, &mut notes)?;
    Ok(Decoded { request, notes: notes.into_lines() })
}

/// Decodes an OTLP protobuf request of logs.
pub fn otlp_logs(body: &[u8]) -> Result<Decoded, DecodeError> {
    let mut notes = Notes::default();
    let request = logs::decode(body, &mut notes)?;
    Ok(Decoded { request, notes: notes.into_lines() })
}

/// Decodes one ATIF trajectory, with the subagents that are embedded in it.
pub fn atif(body: &[u8]) -> Result<Decoded, DecodeError> {
    let mut notes = Notes::default();
    let (spans, relations) = atif::decode(&json::body_text(body)?, &mut notes)?;
    if !relations.subagents.is_empty() || relations.names.continued_in.is_some() {
        notes.add("it refers to other trajectories, which only importing them together can link");
    }
    Ok(Decoded { request: spans.into_request(), notes: notes.into_lines() })
}
