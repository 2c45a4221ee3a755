//! Decodes trace formats into OTLP.

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;

/// What could be read, and what was odd about it.
#[derive(Debug, Default)]
pub struct Decoded {
    pub request: ExportTraceServiceRequest,
    pub notes: Vec<String>,
}

/// Nothing could be read. Sending the same bytes again will not help.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("{0} is not read yet")]
    Unsupported(&'static str),
}

pub fn otlp_json(_body: &[u8]) -> Result<Decoded, DecodeError> {
    Err(DecodeError::Unsupported("OTLP/JSON"))
}

pub fn atif(_body: &[u8]) -> Result<Decoded, DecodeError> {
    Err(DecodeError::Unsupported("ATIF"))
}

/// One sender's stream of ATOF events.
#[derive(Default)]
pub struct Atof {}

impl Atof {
    pub fn decode(&mut self, _body: &[u8], _bot: Option<&str>) -> Result<Decoded, DecodeError> {
        Err(DecodeError::Unsupported("ATOF"))
    }
}
