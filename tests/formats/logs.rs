//! Log records, which have every promise that spans have.

use serde_json::{Value, json};

use super::spans::{START, TRACE, id, key_values, request, span, with};
use super::{JSON, imported, rows};
use crate::commands::mcp;
use crate::support::logs::{line, logs};
use crate::support::{Collector, Store, files_holding, python, stdout_of, wait_until};

/// A record that names the span with this number.
fn of_span(number: u64, record: Value) -> Value {
    with(record, json!({ "traceId": TRACE, "spanId": id(number), "timeUnixNano": START }))
}

fn send_model_call(collector: &Collector) {
    let spans = request(&[span(1, 0, json!({ "gen_ai.operation.name": "chat" }))]);
    collector
        .post("/v1/traces", JSON, spans.to_string())
        .send()
        .unwrap()
        .error_for_status()
        .unwrap();
}

/// Runs `check` on a store that got the records before their model call, and on one that got them after.
fn in_both_orders(records: &[Value], check: impl Fn(&Store, &Collector)) {
    for are_logs_first in [true, false] {
        let store = Store::new();
        let collector = store.collect();
        for is_logs in [are_logs_first, !are_logs_first] {
            match is_logs {
                true => assert_eq!(collector.send_logs(&logs(records.to_vec())), json!({})),
                false => send_model_call(&collector),
            }
            store.run(&["traces"]);
        }
        check(&store, &collector);
    }
}

#[test]
fn a_record_reads_back_as_it_was_sent_and_is_no_span() {
    let attributes =
        json!({ "tries": 3, "gen_ai.usage.input_tokens": 9, "ratio": { "doubleValue": 1.0 } });
    let record = json!({
        "observedTimeUnixNano": START + 1, "severityNumber": "SEVERITY_NUMBER_WARN",
        "severityText": "warning", "eventName": "disk.full", "flags": 1, "droppedAttributesCount": 2,
        "body": { "intValue": "5" }, "attributes": key_values(attributes),
    });
    let scope =
        json!({ "scope": { "name": "disks" }, "logRecords": [of_span(1, record), line("5"), {}] });
    let resource = json!({ "attributes": key_values(json!({ "service.name": "app" })) });
    let sent = json!({ "resourceLogs": [{ "resource": resource, "scopeLogs": [scope] }] });
    let store = imported(&sent);
    let again = store.file("again.json", sent.to_string());
    assert_eq!(
        store.run(&["import", again.to_str().unwrap()]),
        "imported 3 log records from 1 file\n"
    );

    let query = "SELECT bot, sender, trace_id, span_id, event_name, severity_text, severity_number,
                        body, body_json, attributes, resource, scope, flags, dropped_attributes,
                        CAST(time AS bigint) AS time,
                        CAST(observed_time AS bigint) AS observed FROM logs WHERE flags = 1";
    let whole = json!({
        "bot": "app", "sender": null, "trace_id": TRACE, "span_id": id(1), "event_name": "disk.full",
        "severity_text": "warning", "severity_number": 13, "body": "5", "body_json": "5",
        "attributes": r#"{"tries":3,"gen_ai.usage.input_tokens":9,"ratio":1.0}"#,
        "resource": r#"{"service.name":"app"}"#, "scope": r#"{"name":"disks"}"#,
        "flags": 1, "dropped_attributes": 2, "time": START, "observed": START + 1,
    });
    assert_eq!(store.sql(query), [whole]);
    let query =
        "SELECT body_json, trace_id, span_id, time IS NULL FROM logs WHERE flags = 0 ORDER BY 1";
    assert_eq!(
        rows(&store, query),
        json!([["\"5\"", null, null, false], [null, null, null, true]])
    );
    for table in ["spans", "tree_spans", "llm_calls", "trees"] {
        assert_eq!(store.value(&format!("SELECT count(*) FROM {table}")), 0, "{table}");
    }
}

#[test]
fn a_record_that_cannot_be_read_is_refused_alone_and_the_sender_is_told() {
    let store = Store::new();
    let collector = store.collect();
    let reply = collector.send_logs(&logs([json!({ "attributes": 1 }), line("kept")]));
    assert_eq!(reply["partialSuccess"]["rejectedLogRecords"], "1");
    assert!(reply.to_string().contains("a log record cannot be read"), "{reply}");
    assert_eq!(store.value("SELECT body FROM logs"), "kept");
}

#[test]
fn genai_events_fill_their_span_in_order_whichever_comes_first() {
    let event = |name: &str, content: &str| {
        let said = json!({ "content": content, "gen_ai.usage.input_tokens": 7 });
        of_span(1, json!({ "eventName": name, "attributes": key_values(said) }))
    };
    let user = |content| event("gen_ai.user.message", content);
    let events = [user("Why?"), event("gen_ai.assistant.message", "Because."), user("And?")];
    in_both_orders(&events, |store, _| {
        let query = "SELECT name, kind, duration_ms, input_tokens, input LIKE '%Why?%Because.%And?%' FROM spans";
        assert_eq!(rows(store, query), json!([["work", "llm", 1000.0, 7, true]]));
        assert_eq!(
            store.value(&format!("SELECT count(*) FROM logs WHERE span_id = '{}'", id(1))),
            3
        );
    });
}

/// The event that tells of a whole model call, below the first span.
fn details(input_tokens: u64) -> Value {
    let attributes = key_values(json!({ "gen_ai.usage.input_tokens": input_tokens }));
    let name = "gen_ai.client.inference.operation.details";
    of_span(1, json!({ "eventName": name, "attributes": attributes }))
}

#[test]
fn one_event_of_a_call_fills_its_span_and_several_are_a_call_each() {
    let totals = "SELECT spans, llm_calls, input_tokens FROM trees";
    in_both_orders(&[details(7)], |store, collector| {
        assert_eq!(rows(store, totals), json!([[1, 1, 7]]));
        collector.send_logs(&logs([details(7)]));
        assert_eq!(rows(store, totals), json!([[1, 1, 7]]));
        collector.send_logs(&logs([details(20)]));
        assert_eq!(rows(store, totals), json!([[3, 2, 27]]));
    });
    let agent = span(1, 0, json!({ "gen_ai.operation.name": "invoke_agent" }));
    let store = imported(&request(&[agent]));
    store.import(&store.file("logs.json", logs([details(7), details(20)]).to_string()));
    assert_eq!(rows(&store, totals), json!([[3, 2, 27]]));
}

#[test]
fn a_verified_bots_span_shows_only_its_own_records_however_many_others_name_it() {
    let store = Store::new();
    let collector = store.collect();
    let send = |bot: &str, path: &str, body: Value| {
        let token = store.run(&["token", "issue", bot]);
        let request = collector.post(path, JSON, body.to_string()).bearer_auth(token.trim());
        request.send().unwrap().error_for_status().unwrap();
    };
    send("other", "/v1/logs", logs(vec![of_span(1, line("foreign")); 300]));
    send("owner", "/v1/logs", logs([of_span(1, line("retrying"))]));
    send("owner", "/v1/traces", request(&[span(1, 0, json!({ "gen_ai.operation.name": "chat" }))]));
    let panel = collector.get(&format!("/panels/step?turn={0}&span={0}&fold=logs", id(1)));
    let page = panel.bearer_auth(store.operator_token()).send().unwrap().text().unwrap();
    for shown in [page, mcp::text(&store, "read_span", json!({ "id": id(1) }))] {
        assert!(shown.contains("retrying") && !shown.contains("foreign"), "{shown}");
    }
}

#[test]
fn a_record_shows_with_its_span_whichever_comes_first() {
    let records = [of_span(1, line("<b>retrying</b>")), of_span(2, line("elsewhere"))];
    in_both_orders(&records, |store, collector| {
        assert_eq!(rows(store, "SELECT spans FROM trees"), json!([[1]]));
        let panel = collector.get(&format!("/panels/step?turn={0}&span={0}&fold=logs", id(1)));
        let page = panel.bearer_auth(store.operator_token()).send().unwrap().text().unwrap();
        assert!(!page.contains("<b>"), "{page}");
        let tree = store.run(&["traces", "--tree", &id(1), "--json"]);
        for shown in [page, tree, mcp::text(store, "read_span", json!({ "id": id(1) }))] {
            assert!(shown.contains("retrying") && !shown.contains("elsewhere"), "{shown}");
        }
    });
}

#[test]
fn a_secret_in_a_record_is_masked_before_it_is_written() {
    let store = Store::new();
    let collector = store.collect();
    let attributes = key_values(json!({ "db.password": "marmalade2" }));
    let members = json!({ "body": { "kvlistValue": { "values": attributes } } });
    let text = line("Use DB_PASSWORD=marmalade1");
    collector.send_logs(&logs([with(text, json!({ "attributes": attributes })), members]));
    assert_eq!(store.value("SELECT count(*) FROM logs WHERE body LIKE '%[masked:%'"), 2);
    assert_eq!(files_holding(&store.folder(), "marmalade"), [""; 0]);
}

#[test]
fn a_guess_at_a_secret_cannot_be_tested_against_a_records_id() {
    let mut call = details(7);
    call["body"] = json!({ "stringValue": "DB_PASSWORD=marmalade1" });
    let sent = logs([call]);
    let (one, other) = (imported(&sent), imported(&sent));
    one.import(&one.file("again.json", sent.to_string()));
    let query = "SELECT span_id FROM spans";
    assert_eq!(one.sql(query).len(), 1);
    assert_ne!(one.sql(query), other.sql(query), "each store has a masking key of its own");
}

#[test]
fn a_resend_does_not_undo_the_redaction_of_an_event_and_its_span_may_still_come() {
    let store = Store::new();
    let collector = store.collect();
    let message =
        json!({ "eventName": "gen_ai.user.message", "body": { "stringValue": "a quince" } });
    let sent = logs([of_span(1, message)]);
    collector.send_logs(&sent);
    store.run(&["purge", "--yes", "--redact", "--text", "quince"]);
    assert_eq!(collector.send_logs(&sent)["partialSuccess"]["rejectedLogRecords"], "1");
    send_model_call(&collector);
    assert_eq!(rows(&store, "SELECT name FROM spans"), json!([["work"]]));
    assert_eq!(store.value("SELECT body FROM logs"), "a [redacted]");
    assert_eq!(files_holding(&store.folder(), "quince"), [""; 0]);
}

#[test]
fn a_record_that_is_sent_again_after_a_flush_is_listed_once() {
    let sent = logs([line("once"), json!({})]);
    let store = imported(&sent);
    let collector = store.collect();
    collector.send_logs(&sent);
    collector.send_logs(&logs([line("new")]));
    assert_eq!(
        rows(&store, "SELECT body FROM logs ORDER BY 1"),
        json!([["new"], ["once"], [null]])
    );
}

#[test]
fn a_purge_removes_records_for_good_by_text_or_with_their_tree() {
    let store = Store::new();
    let collector = store.collect();
    let message =
        json!({ "eventName": "gen_ai.user.message", "body": { "stringValue": "quince" } });
    let sent = logs([
        of_span(1, line("quince")),
        of_span(1, message),
        line("a damson"),
        line("a log of medlar"),
    ]);
    collector.send_logs(&sent);
    send_model_call(&collector);
    store.run(&["purge", "--yes", "--tree", &id(1)]);
    store.run(&["purge", "--yes", "--text", "damson"]);
    // That is also a word of the names under which records are stored.
    store.run(&["purge", "--yes", "--redact", "--text", "log"]);

    assert_eq!(collector.send_logs(&sent)["partialSuccess"]["rejectedLogRecords"], "4");
    assert_eq!(store.value("SELECT body FROM logs"), "a [redacted] of medlar");
    for gone in ["quince", "damson"] {
        assert_eq!(files_holding(&store.folder(), gone), [""; 0]);
    }
}

#[test]
fn a_purge_of_a_bot_takes_all_of_its_turns_whatever_their_records_call_it() {
    let store = Store::new();
    let collector = store.collect();
    let agent =
        |name| json!({ "gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name });
    let chat = || json!({ "gen_ai.operation.name": "chat" });
    let spans = [
        span(1, 0, agent("lead")),
        span(2, 1, chat()),
        span(3, 1, agent("aide")),
        span(4, 3, chat()),
    ];
    collector.post("/v1/traces", JSON, request(&spans).to_string()).send().unwrap();
    collector.send_logs(&logs([
        of_span(2, line("kept")),
        of_span(3, line("quince")),
        of_span(4, line("quince")),
        of_span(4, details(7)),
    ]));
    store.run(&["purge", "--yes", "--bot", "aide"]);
    assert_eq!(rows(&store, "SELECT span_id FROM spans ORDER BY 1"), json!([[id(1)], [id(2)]]));
    assert_eq!(rows(&store, "SELECT body FROM logs"), json!([["kept"]]));
}

#[test]
fn retention_deletes_old_records() {
    let old = with(line("old"), json!({ "timeUnixNano": 1 }));
    let event = with(of_span(1, json!({ "eventName": "gen_ai.choice" })), old.clone());
    let store = imported(&logs([old, event, line("new")])).with("SWARM_RETAIN", "30d");
    let _collector = store.collect();
    wait_until("the old records are gone", || {
        rows(&store, "SELECT body FROM logs") == json!([["new"]])
    });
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
        let body = r#"{"free":0.5,"disks":[1,2],"raw":{"$bytes":"/w=="},"full":false}"#;
        assert_eq!(
            rows(
                &store,
                "SELECT severity_number, body, attributes FROM logs WHERE span_id IS NULL"
            ),
            json!([[13, body, r#"{"host":"east","tries":3}"#]])
        );
    }
}
