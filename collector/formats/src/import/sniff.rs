//! Telling formats by their content.

use serde::Deserialize;
use serde::de::IgnoredAny;
use swarm_model::Source;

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

/// The keys at the top of an object that give its format away.
#[derive(Deserialize)]
struct Keys {
    #[serde(alias = "resourceSpans", alias = "resourceLogs", alias = "resourceMetrics")]
    #[serde(alias = "resource_logs", alias = "resource_metrics")]
    resource_spans: Option<IgnoredAny>,
    batches: Option<IgnoredAny>,
    result: Option<IgnoredAny>,
    trace: Option<IgnoredAny>,
    steps: Option<IgnoredAny>,
    agent: Option<IgnoredAny>,
    schema_version: Option<IgnoredAny>,
    atof_version: Option<IgnoredAny>,
    uuid: Option<IgnoredAny>,
    kind: Option<IgnoredAny>,
}

/// The format of one JSON object, if it is a trace at all.
pub fn format_of(text: &str) -> serde_json::Result<Option<Source>> {
    let keys: Keys = serde_json::from_str(text)?;
    let has = |words| mentions(text.as_bytes(), words);
    let wrapper = keys.batches.or(keys.result).or(keys.trace);
    Ok(if keys.resource_spans.is_some() || wrapper.is_some() && has(OTLP_WORDS) {
        Some(Source::Otlp)
    } else if keys.steps.or(keys.schema_version).is_some() && has(ATIF_WORDS)
        || keys.steps.and(keys.agent).and(keys.schema_version).is_some()
    {
        Some(Source::Atif)
    } else if keys.atof_version.is_some() || keys.uuid.and(keys.kind).is_some() && has(ATOF_WORDS) {
        Some(Source::Atof)
    } else {
        None
    })
}

const OTLP_WORDS: &[&str] = &[
    r#""resourceSpans""#,
    r#""resource_spans""#,
    r#""scopeSpans""#,
    r#""instrumentationLibrarySpans""#,
];
const ATIF_WORDS: &[&str] = &[r#""ATIF-v"#, r#""step_id""#];
const ATOF_WORDS: &[&str] = &[r#""atof_version""#, r#""parent_uuid""#];

/// Whether JSON that does not parse was meant to be a trace.
pub fn resembles_trace(text: &[u8]) -> bool {
    [OTLP_WORDS, ATIF_WORDS, ATOF_WORDS].iter().any(|words| mentions(text, words))
}
