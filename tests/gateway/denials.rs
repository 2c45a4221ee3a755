use std::sync::atomic::Ordering;

use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::KeyValue;
use prost::Message;

use super::fixture::{Fixture, eventually, exchange};
use super::stand_in::StandIn;

const READ_ONLY: &str = "host: a.site.test, port: 443, access: read-only";

fn listing(attributes: &[KeyValue]) -> String {
    let value = |it: &KeyValue| it.value.clone().unwrap().value.unwrap();
    attributes.iter().map(|it| format!("{} {:?}\n", it.key, value(it))).collect()
}

#[test]
fn a_refusal_says_which_policy_to_change() {
    let mut fixture = Fixture::start(&[READ_ONLY]);
    fixture.ada().policy_hint = Some("policies/ada.yaml".into());
    fixture.save();
    let reply = fixture.client().post("https://a.site.test/issues").send().unwrap();
    assert_eq!(reply.status(), 403);
    insta::assert_snapshot!(format!("{:#}", reply.json::<serde_json::Value>().unwrap()), @r#"
    {
      "error": "policy_denied",
      "detail": "the network policy of ada does not allow this request",
      "reason": "POST /issues: no rule allows it",
      "rule": "web",
      "hint": "to allow it, the operator must change policies/ada.yaml"
    }
    "#);
}

#[test]
fn a_denial_is_sent_as_its_bot_once_the_collector_is_back() {
    let collector = StandIn::start("127.0.0.1:0");
    collector.state.outages.store(2, Ordering::SeqCst);
    let mut fixture = Fixture::start(&[READ_ONLY]);
    fixture.write("ada.token", "token-of-ada\n");
    fixture.ada().ingest_token = Some("ada.token".into());
    fixture.config.collector = Some(format!("http://{}", collector.address).parse().unwrap());
    fixture.save();

    let mut reports = String::new();
    for head in
        ["PUT https://a.site.test/a?key=hidden HTTP/1.1", "CONNECT b.site.test:443 HTTP/1.1"]
    {
        assert_eq!(exchange(&mut fixture.connect(), head), 403);
        let seen = eventually(|| collector.take().pop());
        assert_eq!(seen.head.uri, "/v1/traces");
        assert_eq!(seen.header("authorization"), Some("Bearer token-of-ada"));
        let sent = ExportTraceServiceRequest::decode(seen.body).unwrap().resource_spans.remove(0);
        let [span] = &sent.scope_spans[0].spans[..] else { panic!("one span for one denial") };
        assert_eq!((&*span.name, span.status.as_ref().unwrap().code), ("swarm.denial", 2));
        assert_eq!(span.start_time_unix_nano, span.end_time_unix_nano);
        reports += &(listing(&sent.resource.unwrap().attributes) + &listing(&span.attributes));
    }
    insta::assert_snapshot!(reports, @r#"
    agent.name StringValue("ada")
    swarm.denial.host StringValue("a.site.test")
    swarm.denial.port IntValue(443)
    swarm.denial.rule StringValue("web")
    swarm.denial.reason StringValue("PUT /a: no rule allows it")
    swarm.denial.method StringValue("PUT")
    swarm.denial.path StringValue("/a")
    agent.name StringValue("ada")
    swarm.denial.host StringValue("b.site.test")
    swarm.denial.port IntValue(443)
    swarm.denial.rule StringValue("default-deny")
    swarm.denial.reason StringValue("no rule allows b.site.test:443")
    "#);
}

#[test]
fn a_full_queue_drops_denials_and_holds_up_no_request() {
    let collector = StandIn::start("127.0.0.1:0");
    collector.state.outages.store(usize::MAX, Ordering::SeqCst);
    let mut fixture = Fixture::start(&[READ_ONLY]);
    fixture.config.collector = Some(format!("http://{}", collector.address).parse().unwrap());
    fixture.save();
    let mut stream = fixture.connect();
    for _ in 0..1200 {
        assert_eq!(exchange(&mut stream, "GET http://b.site.test/ HTTP/1.1"), 403);
    }
    fixture.logged("its queue is full");
    assert_eq!(fixture.status("https://a.site.test/"), 200);
}
