//! No test here opens a socket: an address is only ever an argument.

use http::{HeaderMap, HeaderName, HeaderValue};

use super::with_endpoints;
use crate::destination::Destination;
use crate::policy::{Enforcer, Policy, RequestLine, Verdict};

const PUBLIC: &str = "11.0.0.1";

fn policy(endpoints: &[&str]) -> Policy {
    Policy::parse(&with_endpoints(endpoints), Enforcer::Gateway).unwrap()
}

fn destination(authority: &str) -> Option<Destination> {
    Destination::parse(&authority.parse().unwrap(), 443)
}

fn connects(policy: &Policy, authority: &str, addresses: &str) -> bool {
    let addresses: Vec<_> = addresses.split(' ').map(|ip| ip.parse().unwrap()).collect();
    let listed = destination(authority).and_then(|to| policy.list(&to, false).ok());
    listed.is_some_and(|listed| listed.admit(&addresses, false).is_ok())
}

/// A request is `METHOD TARGET`, then any `header:value`.
fn verdict(policy: &Policy, host: &str, request: &str) -> Verdict {
    let words: Vec<_> = request.split(' ').collect();
    let headers: HeaderMap = (words[2..].iter().map(|header| header.split_once(':').unwrap()))
        .map(|(name, value)| {
            (name.parse::<HeaderName>().unwrap(), HeaderValue::from_str(value).unwrap())
        })
        .collect();
    let line = RequestLine::new(&words[0].parse().unwrap(), &words[1].parse().unwrap(), &headers);
    let listed = policy.list(&destination(host).unwrap(), false).unwrap();
    listed.admit(&[PUBLIC.parse().unwrap()], false).unwrap().judge(&line)
}

#[track_caller]
fn check_hosts(pattern: &str, allowed: &[&str], denied: &[&str]) {
    let policy = policy(&[&format!("host: '{pattern}', port: 443")]);
    for host in allowed.iter().chain(denied) {
        assert_eq!(connects(&policy, host, PUBLIC), allowed.contains(host), "{pattern}: {host}");
    }
}

#[track_caller]
fn check_addresses(endpoint: &str, allowed: &[&str], denied: &[&str]) {
    let policy = policy(&[&format!("port: 443, {endpoint}")]);
    for ips in allowed.iter().chain(denied) {
        assert_eq!(connects(&policy, "a.site.test", ips), allowed.contains(ips), "{ips}");
    }
}

#[track_caller]
fn check_requests(endpoints: &[&str], allowed: &[&str], denied: &[&str]) {
    let endpoints = endpoints.iter().map(|rest| format!("host: a.test, port: 443, {rest}"));
    let endpoints: Vec<_> = endpoints.collect();
    let policy = policy(&endpoints.iter().map(String::as_str).collect::<Vec<_>>());
    // The gateway reads the written form, so the two must agree.
    let written = Policy::parse(&policy.to_yaml(), Enforcer::Gateway).unwrap();
    for request in allowed.iter().chain(denied) {
        for policy in [&policy, &written] {
            let is_denied = matches!(verdict(policy, "a.test", request), Verdict::Deny(_));
            assert_eq!(is_denied, denied.contains(request), "{request}");
        }
    }
}

#[test]
fn an_exact_host_matches_in_any_spelling_and_nothing_else() {
    let others =
        ["a.test:80", "b.a.test", "a.test.b", "a.test..", "a.test:65979", "u@a.test", PUBLIC];
    check_hosts("A.test", &["a.test", "a.TEST:443", "a.test."], &others);
    check_hosts(PUBLIC, &[PUBLIC, "0xb.1", "184549377", "[::ffff:11.0.0.1]"], &["a.test"]);
}

#[test]
fn a_star_is_one_label_and_two_are_at_least_one() {
    check_hosts("*.site.test", &["a.site.test"], &["site.test", "a.b.site.test", "asite.test"]);
    check_hosts("**.site.test", &["a.site.test", "a.b.site.test"], &["site.test", "a.b-site.test"]);
    check_hosts(
        "api-*.*.site.test",
        &["api-1.eu.site.test"],
        &["api-1.site.test", "b.eu.site.test"],
    );
    check_hosts("**.0.1", &[], &[PUBLIC]);
}

#[test]
fn only_an_exact_name_may_be_private_and_none_may_be_local() {
    let private =
        ["10.0.0.1", "172.16.0.1", "192.168.0.1", "100.64.0.1", "fd00::1", "::ffff:10.0.0.1"];
    let local = ["127.0.0.2", "0.0.0.0", "169.254.7.7", "::1", "::", "fe80::1", "64:ff9b::7f00:1"];
    check_addresses("host: a.site.test", &private, &local);
    check_addresses("host: '*.site.test'", &[PUBLIC, "2400::1"], &[&private[..], &local].concat());
    check_addresses("host: a.site.test", &[], &["11.0.0.1 127.0.0.1", "::ffff:127.0.0.1"]);
}

#[test]
fn allowed_ips_must_hold_every_address() {
    for host in ["host: a.site.test,", "host: '*.site.test',", ""] {
        check_addresses(
            &format!("{host} allowed_ips: [10.1.0.0/16, 10.2.0.9]"),
            &["10.1.2.3", "10.2.0.9 10.1.0.1"],
            &[PUBLIC, "10.2.0.8", "10.1.0.1 10.3.0.1"],
        );
    }
}

#[test]
fn a_route_is_open_only_to_a_rule_that_names_its_host() {
    let to = destination("teammate.test").unwrap();
    assert!(policy(&["port: 443, allowed_ips: [10.0.0.0/8]"]).list(&to, true).is_err());
}

#[test]
fn access_levels_allow_their_methods() {
    let (read, write) = (["GET /", "HEAD /a", "OPTIONS /"], ["POST /", "PUT /", "PATCH /"]);
    check_requests(&["protocol: rest, access: read-only"], &read, &write);
    check_requests(&["access: read-write"], &[read, write].concat(), &["DELETE /", "PURGE /"]);
    check_requests(
        &["protocol: rest, access: full"],
        &["DELETE /", "GET / upgrade:websocket"],
        &[],
    );
    let disguised = ["get /", "GET / upgrade:WebSocket", "GET / x-http-method-override:DELETE"];
    check_requests(&["access: read-only"], &[], &disguised);
    check_requests(&["access: read-write"], &[], &["POST / x_http_method_override:DELETE"]);
}

#[test]
fn a_path_star_stops_at_a_slash() {
    check_requests(
        &[
            "rules: [{ allow: { method: get, path: '/a/*' } }, { allow: { method: '*', path: '/b/**' } }]",
        ],
        &["GET /a/x", "GET /%61/x?to=/y/z", "PUT /b/x/y"],
        &["PUT /a/x", "GET /a/x/y", "GET /A/x", "GET /b", "GET /bb/x"],
    );
}

#[test]
fn no_spelling_of_a_path_leaves_an_allowed_folder() {
    let escapes = [
        "GET /open/../shut",
        "GET /open/%2e%2E/shut",
        "GET /open/%252e%252e/shut",
        "GET /open/..;x/shut",
        "GET /open/..%5cshut",
        "GET /open/..%2fshut",
        "GET /open/a%00",
    ];
    let rules = "rules: [{ allow: { method: GET, path: '/open/**' } }]";
    check_requests(&[rules], &["GET /open/a..b", "GET /open/http://a;b"], &escapes);
    check_requests(&[rules], &[], &["GET /open/a%2fb", "GET /open/a%252fb"]);
    let slashes = format!("{rules}, allow_encoded_slash: true");
    check_requests(&[&slashes], &["GET /open/a%2fb"], &[&escapes[..], &["GET /open%2fa"]].concat());
    check_requests(
        &["rules: [{ allow: { method: GET, path: '/*.txt' } }]"],
        &[],
        &["GET /key;.txt"],
    );
}

#[test]
fn a_deny_rule_wins_however_the_path_is_spelled() {
    let paths = [
        "/a/admin",
        "/a/ADMIN",
        "/a/%61dmin",
        "//a//admin",
        "/a/admin/",
        "/a;x/admin",
        "/a%2Fadmin",
    ];
    let denied = paths.map(|path| format!("POST {path}"));
    let full = "protocol: rest, access: full, allow_encoded_slash: true";
    check_requests(
        &[full, &format!("{full}, deny_rules: [{{ method: POST, path: /a/admin }}]")],
        &["GET /a/admin", "POST /a/other"],
        &[&denied.each_ref().map(String::as_str)[..], &["post /a/admin", "POST /a/x/../admin"]]
            .concat(),
    );
}

#[test]
fn a_query_rule_sees_every_value() {
    check_requests(
        &[
            "rules: [{ allow: { method: GET, path: /, query: { v: '1.*', tag: { any: [a/b, 'c*'] } } } }]",
        ],
        &["GET /?v=1.2&tag=a%2Fb", "GET /?tag=cat&v=1.0&tag=cow&more=1"],
        &["GET /?v=1.2", "GET /?v=1.2.3&tag=cat", "GET /?v=1.2&tag=cat&t%61g=dog"],
    );
    check_requests(
        &[
            "protocol: rest, access: full, deny_rules: [{ method: '*', path: /, query: { force: 'true' } }]",
        ],
        &["GET /", "GET /?force=false"],
        &["GET /?force=false&force=true"],
    );
}

#[test]
fn a_deny_rule_refuses_every_reading_of_what_it_names() {
    let check = |rule: &str, allowed: &[&str], denied: &[&str]| {
        let endpoint = format!("protocol: rest, access: full, deny_rules: [{{ {rule} }}]");
        check_requests(&[&endpoint], allowed, denied);
    };
    check(
        "method: GET, path: /, query: { file: '*' }",
        &["GET /", "GET /?files=a"],
        &["GET /?file=a.txt", "GET /?file=a/b", "GET /?file", "GET /?FILE=a", "GET /?file[]=a"],
    );
    let deletes = ["DELETE", "%20delete", "%2564elete", "read,delete", "read;action=delete"];
    check(
        "method: GET, path: /, query: { action: delete }",
        &["GET /?action=deleted", "GET /?other=delete"],
        &deletes.map(|value| format!("GET /?action={value}")).each_ref().map(String::as_str),
    );
    for folder in ["/private/", "'/private/**'", "/private"] {
        check(
            &format!("method: GET, path: {folder}"),
            &["GET /privateer", "GET /"],
            &[
                "GET /private",
                "GET /private/",
                "GET /Private//",
                "GET /private.",
                "GET /private%20",
            ],
        );
    }
    check(
        "method: DELETE, path: '/**'",
        &["POST /?method=DELETE"],
        &["POST /?_method=DELETE", "POST /?a=1;_METHOD=delete", "POST /?x-http-method-override=a"],
    );
}

#[test]
fn allowed_ips_admit_no_name_whose_addresses_are_unknown() {
    let policy = policy(&["port: 443, allowed_ips: [10.0.0.0/8]"]);
    let listed = policy.list(&destination("a.test").unwrap(), false).unwrap();
    assert!(listed.admit(&[], false).is_err());
}

#[test]
fn the_longest_endpoint_path_is_picked() {
    check_requests(
        &["path: '/api/**', access: full", "path: '/api/admin/**', access: read-only"],
        &["POST /api/x", "GET /api/admin/x"],
        &["POST /api/admin/x", "POST /api/Admin/x", "GET /other"],
    );
    check_requests(
        &[
            "protocol: rest, access: full, enforcement: audit",
            "path: '/admin/**', access: read-only",
        ],
        &["POST /x"],
        &["POST /x/../admin/x"],
    );
}

#[test]
fn an_audited_path_covers_only_what_is_surely_below_it() {
    let audited = "path: '/api/trial/**', access: read-only, enforcement: audit";
    let elsewhere = ["POST /api/x", "POST /api/./x", "POST /api/trial/../x", "POST /api/TRIAL/x"];
    for enforced in ["access: read-only", "path: '/api/**', access: read-only"] {
        check_requests(&[enforced, audited], &["GET /api/x", "POST /api/trial/x"], &elsewhere);
    }
}

#[test]
fn denying_get_denies_head() {
    let endpoint = "protocol: rest, access: full, deny_rules: [{ method: GET, path: /a }]";
    check_requests(&[endpoint], &["POST /a", "HEAD /b"], &["GET /a", "HEAD /a"]);
}

#[test]
fn endpoints_add_up_but_a_bare_or_audited_one_lifts_no_limit() {
    let post = "rules: [{ allow: { method: POST, path: /a } }]";
    check_requests(&["access: read-only", post], &["GET /b", "POST /a"], &["POST /b"]);
    for lax in ["tls: skip", "access: read-only, enforcement: audit"] {
        check_requests(&["access: read-only", lax], &["GET /"], &["POST /"]);
    }
    let mixed = policy(&["host: a.test, port: 443, tls: skip", "host: a.test, port: 443"]);
    let listed = mixed.list(&destination("a.test").unwrap(), false).unwrap();
    assert!(!listed.admit(&[], false).unwrap().skips_tls());
}

#[test]
fn audit_lets_through_what_it_would_have_denied() {
    let policy = policy(&["host: a.test, port: 443, access: read-only, enforcement: audit"]);
    assert!(matches!(verdict(&policy, "a.test", "POST /"), Verdict::Audit(_)));
}

#[test]
fn the_researcher_reads_and_clones_github_but_cannot_write() {
    let policy = Policy::preset_for("nemoclaw-researcher").unwrap();
    for (host, request, is_allowed) in [
        ("api.github.com", "GET /repos/a/b", true),
        ("api.github.com", "POST /repos/a/b/issues", false),
        ("api.github.com", "POST /graphql", false),
        ("github.com", "GET /", true),
        ("github.com", "POST /a/b.git/git-upload-pack", true),
        ("github.com", "POST /a/b.git/git-receive-pack", false),
    ] {
        assert_eq!(
            matches!(verdict(&policy, host, request), Verdict::Allow),
            is_allowed,
            "{request}"
        );
    }
}
