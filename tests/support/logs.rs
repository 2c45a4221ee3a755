//! OTLP/JSON logs for tests to send.

use serde_json::{Value, json};

pub fn logs(records: impl IntoIterator<Item = Value>) -> Value {
    json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": Value::from_iter(records) }] }] })
}

/// A record that is only some text, written now.
pub fn line(text: &str) -> Value {
    json!({ "timeUnixNano": swarm_model::time::now(), "body": { "stringValue": text } })
}
