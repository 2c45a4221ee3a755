//! Who may write, who may read, and what never reaches the disk.

use std::os::unix::fs::PermissionsExt;

use opentelemetry_proto::tonic::trace::v1::span::Event;
use serde_json::json;
use swarm_simulator::handmade::{agent, attribute, handoff, request, span, tool};

use crate::support::{PROTOBUF, Store, files_holding};

#[test]
fn a_token_fixes_the_bots_name_until_it_is_revoked() {
    let store = Store::new();
    let collector = store.collect();
    let token = store.run(&["token", "issue", "critic"]);
    let send = || {
        collector
            .request(&request([&span(1, "x").of("reviewer")]))
            .bearer_auth(token.trim())
            .send()
            .unwrap()
            .status()
    };
    assert_eq!(send(), 200);
    assert_eq!(
        store.sql("SELECT bot, sender FROM spans"),
        [json!({"bot": "critic", "sender": "critic"})]
    );
    store.run(&["token", "revoke", "critic"]);
    assert_eq!(send(), 401);
    assert_eq!(files_holding(&store.folder(), token.trim()), [""; 0]);
}

#[test]
fn beyond_loopback_every_sender_needs_a_token() {
    let store = Store::new();
    let token = store.run(&["token", "issue", "critic"]);
    let collector = store.collect_with(&["--http", "0.0.0.0:0"]);
    for path in ["/v1/traces", "/v1/atif", "/v1/atof"] {
        let post = || collector.post(path, "application/json", "{}");
        assert_eq!(post().send().unwrap().status(), 401);
        assert_eq!(post().bearer_auth(store.operator_token()).send().unwrap().status(), 401);
        assert_ne!(post().bearer_auth(token.trim()).send().unwrap().status(), 401);
    }
}

#[test]
fn only_the_operator_reads_and_no_other_origin_does_anything() {
    let store = Store::new();
    let collector = store.collect();
    let (operator, bot) = (store.operator_token(), store.run(&["token", "issue", "critic"]));
    let status =
        |request: reqwest::blocking::RequestBuilder| request.send().unwrap().status().as_u16();
    assert_eq!(status(collector.get("/api/trees").bearer_auth(&operator)), 200);
    assert_eq!(status(collector.get("/api/trees")), 401);
    assert_eq!(status(collector.get("/api/trees").bearer_auth(bot.trim())), 401);
    assert_eq!(
        status(
            collector.client.get(format!("{}/api/trees", collector.http)).bearer_auth(&operator)
        ),
        404
    );
    assert_eq!([status(collector.get("/health")), status(collector.get("/metrics"))], [200, 200]);

    assert_eq!(
        status(collector.post("/v1/traces", PROTOBUF, "").header("origin", "http://localhost:1")),
        403
    );
    for (name, value) in [("origin", "http://127.0.0.1:1"), ("sec-fetch-site", "same-site")] {
        assert_eq!(
            status(collector.get("/api/trees").bearer_auth(&operator).header(name, value)),
            403
        );
    }
}

#[test]
fn every_file_is_private_to_its_owner() {
    let store = Store::new();
    let collector = store.collect();
    store.run(&["token", "issue", "critic"]);
    collector.send(&request([&span(1, "x")]));
    collector.stop();
    let collector = store.collect();
    collector.send(&request([&span(2, "x")]));
    store.run(&["traces"]);
    for entry in walkdir::WalkDir::new(store.folder()).into_iter().map(Result::unwrap) {
        assert_eq!(entry.metadata().unwrap().permissions().mode() & 0o077, 0, "{entry:?}");
    }
}

#[test]
fn tls_can_be_switched_on_and_commands_still_work() {
    let store = Store::new();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (certificate, key) = (
        store.file("cert.pem", made.cert.pem()),
        store.file("key.pem", made.signing_key.serialize_pem()),
    );
    let mut collector = store.collect_with(&[
        "--tls-cert",
        certificate.to_str().unwrap(),
        "--tls-key",
        key.to_str().unwrap(),
    ]);
    assert!(collector.request(&request([&span(1, "x")])).send().is_err());
    let trusted = reqwest::Certificate::from_der(made.cert.der()).unwrap();
    collector.client = reqwest::blocking::Client::builder()
        .no_proxy()
        .add_root_certificate(trusted)
        .build()
        .unwrap();
    collector.send(&request([&span(1, "x")]));
    assert_eq!(store.value("SELECT count(*) FROM spans"), 1);
}

#[test]
fn a_planted_key_is_in_no_file_or_reply_and_its_handoff_still_links() {
    let (tail, own) = ("Zq7Lm2Xv9Rt4Bn6Kd1Wp8Hs3Fy5Gc0Ja", "this deployment's key");
    let key = format!("sk-proj-{tail}");
    let store = Store::new();
    let own_file = store.file("inference.key", format!("{own}\r\n"));
    let store = store.with("INFERENCE_KEY_FILE", own_file.display());
    let message = format!("Use {key} for this.");
    let asker = agent(1, own, "done").of("a").during(0.0, 5.0);
    let mut thrower =
        tool(4, "terminal", &json!({}), &json!({"output": json!({"env": key}).to_string()}))
            .under(&asker)
            .failed(&key);
    thrower.otlp.events.push(Event {
        name: "exception".into(),
        attributes: vec![attribute("exception.message", &json!(key))],
        ..Event::default()
    });
    let call = handoff(2, "b", &message, &json!({"reply": "ok"})).under(&asker).during(1.0, 4.0);
    let answerer = agent(3, &message, "ok").of("b").in_trace(2).during(2.0, 3.98);

    let collector = store.collect();
    collector.send(&request([
        &asker,
        &thrower,
        &call,
        &answerer,
        &span(5, &key).under(&asker).with(&key, json!([key])),
    ]));
    assert_eq!(store.value("SELECT link FROM handoffs"), "content");
    assert_eq!(store.value("SELECT rule FROM findings"), "secret_crossed");
    let replies = store.run(&["sql", "--json", "SELECT * FROM spans"])
        + &store.run(&["traces", "--json", "--tree", "0000000000000001"]);
    let look = || {
        [tail, own]
            .map(|secret| (replies.contains(secret), files_holding(&store.folder(), secret).len()))
    };
    assert!(files_holding(&store.folder(), "for this.").iter().any(|file| file.ends_with(".log")));
    assert_eq!(look(), [(false, 0); 2]);
    collector.stop();
    assert!(
        files_holding(&store.folder(), "for this.").iter().any(|file| file.ends_with(".parquet"))
    );
    assert_eq!(look(), [(false, 0); 2]);
}
