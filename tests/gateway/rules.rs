use super::fixture::{Fixture, exchange};

#[test]
#[ignore = "needs curl and Python with httpx"]
fn only_listed_hosts_and_ports_are_reached() {
    let endpoints = ["host: a.site.test, ports: [80, 443]", "host: '*.site.test', port: 8443"];
    Fixture::start(&endpoints).check(
        &[
            "GET http://a.site.test/",
            "DELETE https://a.site.test/",
            "GET https://A.Site.TEST/",
            "GET http://a.site.test./",
            "GET https://b.site.test:8443/",
            "GET https://a.site.test/redirect?https://b.site.test:8443/",
        ],
        &[
            "GET http://b.site.test/",
            "GET https://B.SITE.TEST/",
            "GET https://b.site.test./",
            "GET https://a.site.test:444/",
            "GET https://site.test:8443/",
            "GET https://x.a.site.test:8443/",
            "GET https://192.0.2.7/",
            "GET https://a.site.test/redirect?https://b.site.test/",
            "GET https://a.site.test/ b.site.test",
            "GET http://a.site.test/ b.site.test",
        ],
    );
}

#[test]
#[ignore = "needs curl and Python with httpx"]
fn methods_and_paths_are_enforced_over_http_and_https() {
    let fixture = Fixture::start(&[
        "host: a.site.test, ports: [80, 443], protocol: rest,
         rules: [{ allow: { method: GET, path: '/open/**' } }, { allow: { method: GET, path: /redirect } },
                 { allow: { method: POST, path: /find, query: { in: 'docs*' } } }],
         deny_rules: [{ method: '*', path: /open/key }]",
        "host: b.site.test, port: 443, protocol: rest, access: read-only",
        "host: c.site.test, port: 443, protocol: rest, access: read-only, enforcement: audit",
        "host: 192.0.2.7, port: 443, protocol: rest, access: read-write",
    ]);
    fixture.check(
        &[
            "GET http://a.site.test/open/a",
            "GET https://a.site.test/open/a/b",
            "POST https://a.site.test/find?in=docs",
            "GET https://b.site.test/",
            "POST https://c.site.test/",
            "PUT https://192.0.2.7/",
        ],
        &[
            "GET http://a.site.test/shut",
            "PUT https://a.site.test/open/a",
            "GET https://a.site.test/open/KEY",
            "POST https://a.site.test/find?in=docs&in=mail",
            "GET https://a.site.test/open/../shut",
            "GET https://a.site.test/open/%2e%2e/shut",
            "GET https://a.site.test/open/a%2Fb",
            "GET https://a.site.test/redirect?/shut",
            "POST https://b.site.test/",
            "POST https://B.SITE.test/",
            "POST http://b.site.test.:443/",
            "POST https://c.site.test/ b.site.test",
            "DELETE https://192.0.2.7/",
        ],
    );
    assert!(fixture.logged("let through by `enforcement: audit`").contains("c.site.test"));
}

#[test]
#[ignore = "needs curl and Python with httpx"]
fn skipping_tls_still_limits_the_host() {
    Fixture::start(&["host: a.site.test, port: 443, tls: skip"])
        .check(&["POST https://a.site.test/"], &["GET https://b.site.test/"]);
}

#[test]
fn each_request_in_a_tunnel_is_judged() {
    let fixture = Fixture::start(&["host: a.site.test, port: 443, access: read-only"]);
    let mut tunnel = fixture.tunnel("A.site.test.:443");
    for (head, status) in [
        ("POST / HTTP/1.1\r\nhost: a.site.test", 403),
        ("GET / HTTP/1.1\r\nhost: a.site.test\r\nhost: b.site.test", 403),
        ("GET http://b.site.test/ HTTP/1.1\r\nhost: a.site.test", 403),
        ("GET /a%20b?c=d HTTP/1.1\r\nproxy-authorization: x\r\nconnection: x-hop\r\nx-hop: 1", 200),
        ("CONNECT b.site.test:443 HTTP/1.1", 403),
    ] {
        assert_eq!(exchange(&mut tunnel, head), status, "{head}");
    }
    let [seen] = &fixture.server.take()[..] else { panic!("one request was allowed") };
    assert_eq!(seen.head.uri, "/a%20b?c=d");
    assert_eq!(seen.head.headers.keys().collect::<Vec<_>>(), ["host"]);
    assert_eq!(seen.header("host"), Some("a.site.test:443"));
}

#[test]
fn a_tunnel_that_is_not_http_reaches_nothing() {
    let fixture = Fixture::start(&["host: a.site.test, port: 22, access: read-only"]);
    assert_eq!(exchange(&mut fixture.tunnel("a.site.test:22"), "SSH-2.0-OpenSSH_9.2"), 400);
    fixture.logged("other protocols need `tls: skip`");
    assert_eq!(exchange(&mut fixture.connect(), "GET / HTTP/1.1\r\nhost: a.site.test:22"), 400);
    assert!(fixture.server.take().is_empty());
}

#[test]
fn skipping_tls_shows_the_real_certificate_and_checks_the_server_name() {
    let fixture = Fixture::start(&["host: a.site.test, port: 443, tls: skip"]);
    let direct = fixture.client_trusting("ada", "stand-in.pem");
    assert_eq!(direct.get("https://a.site.test/").send().unwrap().status(), 200);

    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let builder = rustls::ClientConfig::builder_with_provider(provider);
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let config =
        builder.with_root_certificates(rustls::RootCertStore::empty()).with_no_client_auth();
    let mut other =
        rustls::ClientConnection::new(config.into(), "b.site.test".try_into().unwrap()).unwrap();
    let error = other.complete_io(&mut fixture.tunnel("a.site.test:443")).unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::UnexpectedEof, "the server never answered");
    fixture.logged("the TLS server name b.site.test differs");
}
