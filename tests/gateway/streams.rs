use std::io::{BufRead, BufReader, Read, Write};

use super::fixture::{Fixture, exchange};

const OPEN: &str = "host: a.site.test, ports: [80, 443]";
const SKIP: &str = "host: a.site.test, port: 443, tls: skip";

/// Starts a reply whose second line the server holds back, and reads the first.
fn begin_stream(
    fixture: &Fixture,
    trusted: &str,
) -> impl Iterator<Item = std::io::Result<String>> + use<> {
    let request = fixture.client_trusting("ada", trusted).get("https://a.site.test/stream");
    let mut lines = BufReader::new(request.send().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "first");
    lines
}

#[test]
fn a_reply_streams_and_outlives_a_change_that_still_allows_it() {
    for (endpoint, trusted) in [(OPEN, "ca.pem"), (SKIP, "stand-in.pem")] {
        let fixture = Fixture::start(&[endpoint]);
        let mut lines = begin_stream(&fixture, trusted);
        fixture.set_policy("ada", &[endpoint, "host: b.site.test, port: 80"]);
        assert_eq!(fixture.status("http://b.site.test/"), 200);
        fixture.server.state.release.notify_one();
        assert_eq!(lines.next().unwrap().unwrap(), "second");
    }
}

#[test]
fn a_stream_is_cut_and_recorded_when_its_rule_goes() {
    for (endpoint, trusted) in [(OPEN, "ca.pem"), (SKIP, "stand-in.pem")] {
        let fixture = Fixture::start(&[endpoint]);
        let mut lines = begin_stream(&fixture, trusted);
        fixture.set_policy("ada", &[]);
        let error = lines.next().unwrap().unwrap_err().into_inner().unwrap();
        assert!(!error.downcast::<reqwest::Error>().unwrap().is_timeout());
        assert!(fixture.logged("denied").contains("cut off by a change of policy"));
    }
}

#[test]
fn an_upload_arrives_whole_with_or_without_a_length() {
    let fixture = Fixture::start(&[OPEN]);
    let bytes: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    for body in
        [bytes.clone().into(), reqwest::blocking::Body::new(std::io::Cursor::new(bytes.clone()))]
    {
        fixture.client().post("https://a.site.test/").body(body).send().unwrap();
        assert!(fixture.server.take()[0].body == bytes);
    }
}

#[test]
fn a_websocket_needs_full_access() {
    let head = "GET /echo-socket HTTP/1.1\r\nconnection: upgrade\r\nupgrade: websocket";
    let fixture = Fixture::start(&[OPEN]);
    let mut socket = fixture.tunnel("a.site.test:80");
    assert_eq!(exchange(&mut socket, head), 101);
    let mut echo = [0; 4];
    socket.write_all(b"ping").and_then(|()| socket.read_exact(&mut echo)).unwrap();
    assert_eq!(&echo, b"ping");

    fixture.set_policy("ada", &[&format!("{OPEN}, access: read-only")]);
    assert_eq!(exchange(&mut fixture.tunnel("a.site.test:80"), head), 403);
    assert_eq!(socket.read(&mut echo).unwrap(), 0);
}
