//! OTLP/JSON as it is really written: any field may be null, absent or in snake case.
//!
//! Numbers stay raw text, because each may or may not be quoted, and times must not pass
//! through a float.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

pub type List<T> = Option<Vec<T>>;
pub type Raw<'a> = Option<&'a RawValue>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an export request")]
pub struct Request<'a> {
    #[serde(borrow, alias = "resource_spans", alias = "batches")]
    pub resource_spans: List<ResourceSpans<'a>>,
    /// Jaeger's and Tempo's APIs wrap the request once more.
    #[serde(alias = "trace")]
    pub result: Option<Box<Request<'a>>>,
    #[serde(alias = "resource_logs")]
    pub resource_logs: List<ResourceLogs<'a>>,
    #[serde(alias = "resource_metrics")]
    pub resource_metrics: List<IgnoredAny>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a resource with its spans")]
pub struct ResourceSpans<'a> {
    #[serde(borrow)]
    pub resource: Option<Scope<'a>>,
    #[serde(alias = "scope_spans")]
    #[serde(alias = "instrumentationLibrarySpans", alias = "instrumentation_library_spans")]
    pub scope_spans: List<ScopeSpans<'a>>,
    #[serde(alias = "schema_url")]
    pub schema_url: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a scope with its spans")]
pub struct ScopeSpans<'a> {
    #[serde(borrow, alias = "instrumentationLibrary", alias = "instrumentation_library")]
    pub scope: Option<Scope<'a>>,
    /// Each is parsed alone, so that a bad one does not take the others with it.
    pub spans: List<&'a RawValue>,
    #[serde(alias = "schema_url")]
    pub schema_url: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a resource with its logs")]
pub struct ResourceLogs<'a> {
    #[serde(borrow)]
    pub resource: Option<Scope<'a>>,
    #[serde(alias = "scope_logs")]
    pub scope_logs: List<ScopeLogs<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a scope with its log records")]
pub struct ScopeLogs<'a> {
    #[serde(borrow)]
    pub scope: Option<Scope<'a>>,
    #[serde(alias = "log_records")]
    pub log_records: List<&'a RawValue>,
    #[serde(alias = "schema_url")]
    pub schema_url: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a log record")]
pub struct LogRecord<'a> {
    #[serde(borrow, alias = "time_unix_nano")]
    pub time_unix_nano: Raw<'a>,
    #[serde(alias = "observed_time_unix_nano")]
    pub observed_time_unix_nano: Raw<'a>,
    #[serde(alias = "severity_number")]
    pub severity_number: Raw<'a>,
    #[serde(alias = "severity_text")]
    pub severity_text: Option<String>,
    #[serde(alias = "event_name")]
    pub event_name: Option<String>,
    #[serde(alias = "trace_id")]
    pub trace_id: Option<String>,
    #[serde(alias = "span_id")]
    pub span_id: Option<String>,
    pub body: Option<AnyValue<'a>>,
    pub attributes: List<KeyValue<'a>>,
    #[serde(alias = "dropped_attributes_count")]
    pub dropped_attributes_count: Raw<'a>,
    pub flags: Raw<'a>,
}

/// A scope, or a resource, which has no name or version.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with attributes")]
pub struct Scope<'a> {
    pub name: Option<String>,
    pub version: Option<String>,
    #[serde(borrow)]
    pub attributes: List<KeyValue<'a>>,
    #[serde(alias = "dropped_attributes_count")]
    pub dropped_attributes_count: Raw<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a span")]
pub struct Span<'a> {
    #[serde(alias = "trace_id", alias = "traceID")]
    pub trace_id: Option<String>,
    #[serde(alias = "span_id", alias = "spanID")]
    pub span_id: Option<String>,
    #[serde(alias = "parent_span_id", alias = "parentSpanID")]
    pub parent_span_id: Option<String>,
    #[serde(alias = "trace_state")]
    pub trace_state: Option<String>,
    #[serde(borrow)]
    pub flags: Raw<'a>,
    pub name: Option<String>,
    pub kind: Raw<'a>,
    #[serde(alias = "start_time_unix_nano")]
    pub start_time_unix_nano: Raw<'a>,
    #[serde(alias = "end_time_unix_nano")]
    pub end_time_unix_nano: Raw<'a>,
    pub attributes: List<KeyValue<'a>>,
    #[serde(alias = "dropped_attributes_count")]
    pub dropped_attributes_count: Raw<'a>,
    pub events: List<Event<'a>>,
    #[serde(alias = "dropped_events_count")]
    pub dropped_events_count: Raw<'a>,
    pub links: List<Link<'a>>,
    #[serde(alias = "dropped_links_count")]
    pub dropped_links_count: Raw<'a>,
    pub status: Option<Status<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an event")]
pub struct Event<'a> {
    #[serde(borrow, alias = "time_unix_nano")]
    pub time_unix_nano: Raw<'a>,
    pub name: Option<String>,
    pub attributes: List<KeyValue<'a>>,
    #[serde(alias = "dropped_attributes_count")]
    pub dropped_attributes_count: Raw<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a link")]
pub struct Link<'a> {
    #[serde(alias = "trace_id", alias = "traceID")]
    pub trace_id: Option<String>,
    #[serde(alias = "span_id", alias = "spanID")]
    pub span_id: Option<String>,
    #[serde(alias = "trace_state")]
    pub trace_state: Option<String>,
    #[serde(borrow)]
    pub attributes: List<KeyValue<'a>>,
    #[serde(alias = "dropped_attributes_count")]
    pub dropped_attributes_count: Raw<'a>,
    pub flags: Raw<'a>,
}

#[derive(Deserialize)]
#[serde(expecting = "a status")]
pub struct Status<'a> {
    #[serde(borrow)]
    pub code: Raw<'a>,
    pub message: Option<String>,
}

#[derive(Deserialize)]
#[serde(expecting = "a key and a value")]
pub struct KeyValue<'a> {
    pub key: Option<String>,
    #[serde(borrow)]
    pub value: Option<AnyValue<'a>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = r#"a typed value, such as {"stringValue": "…"}"#)]
pub struct AnyValue<'a> {
    #[serde(alias = "string_value")]
    pub string_value: Option<String>,
    #[serde(borrow, alias = "bool_value")]
    pub bool_value: Raw<'a>,
    #[serde(alias = "int_value")]
    pub int_value: Raw<'a>,
    #[serde(alias = "double_value")]
    pub double_value: Raw<'a>,
    #[serde(alias = "bytes_value")]
    pub bytes_value: Option<String>,
    #[serde(alias = "array_value")]
    pub array_value: Option<Values<Option<AnyValue<'a>>>>,
    #[serde(alias = "kvlist_value")]
    pub kvlist_value: Option<Values<KeyValue<'a>>>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with values")]
pub struct Values<T> {
    pub values: List<T>,
}
