//! Telling formats by their content.

use std::collections::HashMap;

use serde::de::IgnoredAny;

use crate::json::mentions;

/// How much of a file [`Container::of`] wants to see.
pub const HEAD_BYTES: u64 = 1024;
/// Protobuf's tag for `resource_spans`.
pub const RESOURCE_SPANS_TAG: u8 = 0x0a;

#[derive(Clone, Copy, PartialEq)]
pub enum Container {
    Empty,
    Gzip,
    Zstd,
    Tar,
    Protobuf,
    /// Requests that each follow their length, as the OpenTelemetry Collector writes them.
    FramedProtobuf,
    Text,
    Utf16Json,
    Unknown,
}

impl Container {
    pub fn of(head: &[u8]) -> Self {
        // The tag is also a line feed, but JSON holds no other control characters.
        let is_binary = head.iter().any(|byte| *byte < b' ' && !byte.is_ascii_whitespace());
        match head {
            [] => Self::Empty,
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Zstd,
            [0xff, 0xfe, b'{' | b'[', ..] | [0xfe, 0xff, 0, b'{' | b'[', ..] => Self::Utf16Json,
            _ if is_binary && head.get(257..262) == Some(b"ustar") => Self::Tar,
            [RESOURCE_SPANS_TAG, ..] if is_binary => Self::Protobuf,
            [0..=3, _, _, _, RESOURCE_SPANS_TAG, ..] => Self::FramedProtobuf,
            [b'{' | b'[', ..] => Self::Text,
            _ if is_binary => Self::Unknown,
            _ => Self::Text,
        }
    }
}

/// What one JSON object is.
#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Otlp,
    Atif,
    Atof,
    Jaeger,
    Langfuse,
    PythonSpan,
    ClaudeLine,
    CodexLine,
}

/// The format of one JSON object, if it is a trace at all.
pub fn format_of(text: &str) -> serde_json::Result<Option<Format>> {
    let keys: HashMap<String, IgnoredAny> = serde_json::from_str(text)?;
    let any = |names: &[&str]| names.iter().any(|name| keys.contains_key(*name));
    let all = |names: &[&str]| names.iter().all(|name| keys.contains_key(*name));
    let has = |words| mentions(text.as_bytes(), words);
    Ok(Some(if any(OTLP_KEYS) || any(&["batches", "result", "trace"]) && has(OTLP_WORDS) {
        Format::Otlp
    } else if any(&["steps", "schema_version"]) && has(ATIF_WORDS)
        || all(&["steps", "agent", "schema_version"])
    {
        Format::Atif
    } else if any(&["atof_version"]) || all(&["uuid", "kind"]) && has(ATOF_WORDS) {
        Format::Atof
    } else if any(&["data", "spans"]) && has(JAEGER_WORDS) && has(&[r#""spanID""#]) {
        Format::Jaeger
    } else if any(&["observations", "trace", "traceId"]) && has(LANGFUSE_WORDS) {
        Format::Langfuse
    } else if all(&["context", "name", "start_time"]) && has(&[r#""span_id""#]) {
        Format::PythonSpan
    } else if all(&["type", "sessionId"]) && any(&["parentUuid", "operation"])
        || all(&["type", "leafUuid"])
    {
        Format::ClaudeLine
    } else if all(&["type", "payload", "timestamp"]) && has(CODEX_WORDS) {
        Format::CodexLine
    } else {
        return Ok(None);
    }))
}

const OTLP_KEYS: &[&str] = &[
    "resourceSpans",
    "resource_spans",
    "resourceLogs",
    "resource_logs",
    "resourceMetrics",
    "resource_metrics",
];
const JAEGER_WORDS: &[&str] = &[r#""operationName""#];
const LANGFUSE_WORDS: &[&str] = &[r#""parentObservationId""#];
const PYTHON_WORDS: &[&str] = &[r#""SpanKind."#];
const CLAUDE_WORDS: &[&str] = &[r#""parentUuid""#];
const CODEX_WORDS: &[&str] = &[r#""session_meta""#, r#""response_item""#, r#""event_msg""#];
const OTLP_WORDS: &[&str] = &[
    r#""resourceSpans""#,
    r#""resource_spans""#,
    r#""scopeSpans""#,
    r#""instrumentationLibrarySpans""#,
];
const LOG_WORDS: &[&str] = &[r#""resourceLogs""#, r#""resource_logs""#];
const ATIF_WORDS: &[&str] = &[r#""ATIF-v"#, r#""step_id""#];
const ATOF_WORDS: &[&str] = &[r#""atof_version""#, r#""parent_uuid""#];

/// Whether JSON that does not parse was meant to be a trace.
pub fn resembles_trace(text: &[u8]) -> bool {
    [
        OTLP_WORDS,
        LOG_WORDS,
        ATIF_WORDS,
        ATOF_WORDS,
        JAEGER_WORDS,
        LANGFUSE_WORDS,
        PYTHON_WORDS,
        CLAUDE_WORDS,
        CODEX_WORDS,
    ]
    .iter()
    .any(|words| mentions(text, words))
}
