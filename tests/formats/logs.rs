use serde_json::{Value, json};

use super::spans::{TRACE, id, key_values, request, span};
use super::{JSON, rows};
use crate::support::{Store, files_holding, python, stdout_of};

#[test]
fn a_genai_event_fills_its_span_whichever_comes_first_and_is_masked() {
    let said = json!({ "content": "Use DB_PASSWORD=marmalade", "gen_ai.usage.input_tokens": 7 });
    let event = json!({
        "traceId": TRACE, "spanId": id(1), "timeUnixNano": "5",
        "eventName": "gen_ai.user.message", "attributes": key_values(said),
    });
    let records = json!([event, { "body": { "stringValue": "started" } }]);
    let logs = json!({ "resourceLogs": [{ "scopeLogs": [{ "logRecords": records }] }] });
    let spans = request(&[span(1, 0, json!({ "gen_ai.operation.name": "chat" }))]);
    let (logs, spans) = (("/v1/logs", &logs, json!("1")), ("/v1/traces", &spans, Value::Null));
    for order in [[&logs, &spans], [&spans, &logs]] {
        let store = Store::new();
        let collector = store.collect();
        for (path, body, refused) in order {
            let reply: Value =
                collector.post(path, JSON, body.to_string()).send().unwrap().json().unwrap();
            assert_eq!(&reply["partialSuccess"]["rejectedLogRecords"], refused);
        }
        let query =
            "SELECT name, kind, duration_ms, input_tokens, input LIKE '%[masked:%' FROM spans";
        assert_eq!(rows(&store, query), json!([["work", "llm", 1000.0, 7, true]]));
        assert_eq!(files_holding(&store.folder(), "marmalade"), [""; 0]);
    }
}

#[test]
#[ignore = "needs SWARM_PYTHON"]
fn the_python_sdks_log_exporter_works_on_both_transports() {
    for transport in ["http", "grpc"] {
        let store = Store::new();
        let collector = store.collect();
        let address = if transport == "http" { &collector.http } else { &collector.grpc };
        stdout_of(
            python("formats/programs/genai_events.py").args([transport, address]).output().unwrap(),
        );
        assert_eq!(
            rows(&store, "SELECT message, reply FROM trees"),
            json!([["Is it safe?", "It is."]])
        );
    }
}
