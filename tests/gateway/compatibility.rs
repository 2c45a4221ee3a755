//! Servers and clients that are unusual but right, and that work without the gateway.

use std::io::{Cursor, Read, Write};

use reqwest::blocking::Body;

use super::fixture::{Fixture, eventually, exchange};
use super::stand_in::StandIn;

const OPEN: &str = "host: a.site.test, ports: [80, 443]";

#[test]
fn a_self_signed_server_in_extra_roots_is_trusted_under_its_own_names_only() {
    let endpoints = [OPEN, "host: other.test, port: 443"];
    let mut fixture = Fixture::prepare(StandIn::self_signed(), &endpoints);
    fixture.run();
    assert_eq!(fixture.status("https://a.site.test/"), 200);
    assert_eq!(fixture.status("https://other.test/"), 502);
    fixture.write("stand-in.pem", &StandIn::self_signed().root_pem);
    assert_eq!(fixture.status("https://a.site.test/"), 502);
}

#[test]
fn a_collector_whose_root_is_only_in_extra_roots_gets_denials() {
    let mut fixture = Fixture::start(&[]);
    fixture.config.collector = format!("https://{}", fixture.server.address).parse().ok();
    fixture.save();
    assert_eq!(fixture.status("http://a.site.test/"), 403);
    assert!(eventually(|| fixture.server.take().pop()).is_https);
}

#[test]
fn a_reply_with_many_headers_arrives_whole() {
    let fixture = Fixture::start(&[OPEN]);
    let mut stream = fixture.connect();
    stream
        .write_all(b"GET http://a.site.test/cookies HTTP/1.1\r\nconnection: close\r\n\r\n")
        .unwrap();
    assert_eq!(std::io::read_to_string(stream).unwrap().matches("set-cookie").count(), 300);
}

#[test]
fn a_chunked_get_keeps_its_body() {
    let fixture = Fixture::start(&[OPEN]);
    let request =
        "GET http://a.site.test/ HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n5\r\nquery\r\n0";
    assert_eq!(exchange(&mut fixture.connect(), request), 200);
    assert_eq!(fixture.server.take()[0].body, "query");
}

#[test]
fn a_client_that_sends_a_large_body_before_it_reads_gets_the_refusal() {
    let fixture = Fixture::start(&[&format!("{OPEN}, access: read-only")]);
    let body = "x".repeat(16 << 20);
    for host in ["a.site.test", "b.site.test"] {
        let length = body.len() + "\r\n\r\n".len();
        let request =
            format!("POST http://{host}/ HTTP/1.1\r\ncontent-length: {length}\r\n\r\n{body}");
        assert_eq!(exchange(&mut fixture.connect(), &request), 403);
    }
    let upload = fixture.client().post("https://a.site.test/").body(Body::new(Cursor::new(body)));
    assert_eq!(upload.send().unwrap().status(), 403);
}

#[test]
fn idle_connections_make_way_for_a_request_and_a_stream_does_not() {
    let fixture = Fixture::start(&[OPEN]);
    let mut stream = fixture.client().get("http://a.site.test/stream").send().unwrap();
    let _idle = Vec::from_iter((1..256).map(|_| fixture.tunnel("a.site.test:443")));

    assert_eq!(fixture.status("http://a.site.test/"), 200);

    fixture.logged("closing idle ones");
    fixture.server.state.release.notify_one();
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    assert_eq!(text, "first\nsecond\n");
}

#[test]
fn a_client_that_speaks_only_http_2_is_recorded_as_denied() {
    let fixture = Fixture::start(&[OPEN]);
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let builder = rustls::ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let mut config =
        builder.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
    config.alpn_protocols = vec![b"h2".into()];
    let name = "a.site.test".try_into().unwrap();
    let mut client = rustls::ClientConnection::new(config.into(), name).unwrap();

    assert!(client.complete_io(&mut fixture.tunnel("a.site.test:443")).is_err());

    assert!(fixture.logged("denied").contains("other protocols need `tls: skip`"));
}
