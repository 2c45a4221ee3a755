//! Starting, stopping and watching a collector.

use std::net::TcpListener;
use std::sync::mpsc;

use axum::routing::post;
use serde_json::{Value, json};
use swarm_simulator::handmade::{EPOCH_SECONDS, agent, chat, handoff, request, span};

use crate::support::{PROTOBUF, Store, entries, python, stdout_of};

#[test]
fn a_second_writer_and_a_taken_port_get_clear_errors() {
    let store = Store::new();
    let collector = store.collect();
    let error = store.fail(&["collect", "--http", "off", "--grpc", "off", "--ui", "off"]);
    assert!(error.starts_with("error: another swarm process is using the store"), "{error}");

    let port = collector.grpc.rsplit(':').next().unwrap();
    let error = Store::new().fail(&["collect", "--http", "off", "--grpc", port]);
    assert_eq!(
        error,
        format!(
            "error: port {port} is already in use\nhint: stop the other collector, or choose another address with --grpc\n"
        )
    );
}

#[test]
fn commands_answer_alike_whether_it_runs_is_killed_or_is_stopped() {
    let store = Store::new();
    let root = agent(1, "go", "done");
    let read =
        || store.run(&["traces"]) + &store.run(&["sql", "SELECT * FROM spans ORDER BY span_id"]);
    let collector = store.collect_with(&["--ui", "off"]);
    collector.send(&request([&chat(2).under(&root).tokens(90, 10), &root]));
    let running = read();
    assert!(running.contains("100 tokens"));
    drop(collector);
    assert_eq!(read(), running);
    store.collect().stop();
    assert!(entries(&store.folder().join("log")).is_empty());
    assert_eq!(read(), running);
}

#[test]
fn what_is_accepted_and_refused_is_counted() {
    let store = Store::new();
    let collector = store.collect();
    collector.send(&request([&agent(1, "go", "done"), &span(0, "bad")]));
    assert_eq!(collector.post("/v1/traces", PROTOBUF, "nonsense").send().unwrap().status(), 400);
    let astray = collector
        .client
        .post(format!("{}/v1/traces", collector.grpc))
        .header("content-type", PROTOBUF);
    assert_eq!(astray.send().unwrap().status(), 415);
    let empty = collector.post("/v1/traces", "application/json", "{}").send().unwrap();
    assert_eq!((empty.status().as_u16(), empty.text().unwrap()), (200, "{}".into()));
    let metrics = collector.get("/metrics").send().unwrap().text().unwrap();
    for line in [
        "swarm_spans_accepted_total 1",
        "swarm_spans_rejected_total 1",
        r#"swarm_requests_refused_total{reason="malformed"} 1"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{metrics}");
    }
    assert!(store.run(&["store"]).contains("solo  1      2026-09-21T14:13:21Z"));
}

#[test]
fn the_webhook_gets_each_finding_once_across_a_restart() {
    let (deliver, delivered) = mpsc::channel();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let store =
        Store::new().with("SWARM_WEBHOOK", format!("http://{}/", listener.local_addr().unwrap()));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    listener.set_nonblocking(true).unwrap();
    let hook = post(async move |axum::Json(alert): axum::Json<Value>| deliver.send(alert).unwrap());
    runtime.spawn(async {
        axum::serve(tokio::net::TcpListener::from_std(listener).unwrap(), hook).await
    });

    let now = swarm_model::time::now() as f64 / 1e9 - EPOCH_SECONDS;
    for id in [1, 2] {
        let collector = store.collect();
        collector.send(&request([&handoff(id, "<b>", "hi", &json!({"error": "down"}))
            .in_trace(id.into())
            .during(now, now + 1.0)]));
        let alert = delivered.recv().unwrap();
        assert_eq!(alert["finding"]["span_id"], format!("{id:016x}"));
        assert!(alert["text"].as_str().unwrap().contains("the handoff to &lt;b&gt; failed"));
        crate::support::wait_until("it is recorded", || {
            std::fs::read_to_string(store.folder().join("alerted.json"))
                .is_ok_and(|sent| sent.contains(&format!("{id:016x}")))
        });
    }
}

#[test]
#[ignore = "needs Python with the OpenTelemetry SDK"]
fn the_official_python_sdk_exports_over_both_transports() {
    let store = Store::new();
    let collector = store.collect();
    for (transport, endpoint) in [("http", &collector.http), ("grpc", &collector.grpc)] {
        stdout_of(
            python("collector/sdk.py")
                .arg(transport)
                .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
                .output()
                .unwrap(),
        );
    }
    let expected =
        ["grpc", "http"].map(|bot| json!({"root_bot": bot, "spans": 2, "input_tokens": 12}));
    assert_eq!(store.sql("SELECT root_bot, spans, input_tokens FROM trees ORDER BY 1"), expected);
}
