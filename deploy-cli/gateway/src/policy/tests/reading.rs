use insta::assert_snapshot;

use super::with_endpoints;
use crate::policy::{Access, Enforcer, Policy};

const BASE: &str = include_str!("../../../../../policies/base.yaml");
const RESEARCHER: &str = include_str!("../../../../../policies/researcher.yaml");

/// The fault or the warnings of each policy, one a line.
fn complaints(policies: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let of_one = |text: &str| match Policy::check(text, Enforcer::Gateway) {
        Ok(checked) => checked.warnings.iter().map(|it| format!("warning: {it}\n")).collect(),
        Err(fault) => format!("{fault}\n"),
    };
    policies.into_iter().map(|text| of_one(text.as_ref())).collect()
}

/// Each of these keys goes on line 8, below a host and port.
fn with_keys<const N: usize>(keys: [&str; N]) -> [String; N] {
    let head = with_endpoints(&[]) + "      - host: a.test\n        port: 443\n";
    keys.map(|keys| format!("{head}        {}\n", keys.replace("; ", "\n        ")))
}

#[test]
fn the_built_in_policies_are_faultless() {
    assert_eq!(complaints([BASE, RESEARCHER]), "");
    assert!(Policy::base().reach().is_empty());
}

#[test]
fn a_bad_document_is_refused_at_its_line() {
    assert_snapshot!(complaints([
        "",
        "version: 9",
        "version: 1\nnetwork_polices: {}",
        "version: 1\nnetwork_policies:\n  a: {}\n  a: {}",
        "version: 1\nprocess: [",
        "version: 1\n---\nversion: 1",
        "version: 1\nprocess: { run_as_user: 0 }",
        "version: 1\nfilesystem_policy: { read_write: [/.] }",
        "version: 1\nfilesystem_policy: { read_only: [/a/../b] }",
        "preset:\n  name: Web_Research",
        "preset: { name: a }\nprocess: { run_as_user: sandbox }",
        "preset: { name: a }\nnetwork_policies:\n  a: { endpoints: [{ port: 80, allowed_ips: [10.0.0.1] }] }",
        &"#".repeat(2 << 20),
    ]), @r#"
    line 1: start with `version: 1`, or with `preset:`
    line 1: unknown version; write `version: 1`
    line 2: unknown field `network_polices`, expected one of `version`, `preset`, `filesystem_policy`, `landlock`, `process`, `network_policies`, `network_middlewares`
    line 4: duplicate mapping key `a` is not allowed here
    line 2: expected mapping start
    line 3: only single YAML document expected but multiple found
    line 2: cannot run as "0"; use `sandbox` or an id above 0
    line 2: `/` may not be writable
    line 2: path "/a/../b" must be absolute, with no `..`
    line 2: name a preset with up to 63 of a-z, 0-9 and inner hyphens
    line 1: a preset holds only network rules
    line 3: rule "a": a preset may give `allowed_ips` only for host.openshell.internal
    a policy may be at most 1 MiB
    "#);
}

#[test]
fn a_bad_destination_is_refused_at_its_line() {
    assert_snapshot!(complaints([
        "host: '*.com', port: 443",
        "host: 'a.**.site.test', port: 443",
        "host: 'a.b*.site.test', port: 443",
        "host: 'https://a.test', port: 443",
        "port: 443",
        "host: a.test",
        "host: a.test, port: 70000",
        "host: a.test, ports: [443, 6443]",
    ].map(|endpoint| with_endpoints(&[endpoint]))), @r#"
    line 6: bad host "*.com": a wildcard needs three labels, as in *.example.com
    line 6: bad host "a.**.site.test": after the first label, a wildcard must be a whole label, `*`
    line 6: bad host "a.b*.site.test": after the first label, a wildcard must be a whole label, `*`
    line 6: bad host "https://a.test": write a name or address, with no scheme, port or path
    line 6: rule "web": an endpoint needs `host` or `allowed_ips`
    line 6: rule "web": an endpoint needs `port` or `ports`
    line 6: expected a port, from 1 to 65535, without quotes
    line 6: rule "web": port 6443 can never be opened
    "#);
}

#[test]
fn a_bad_key_is_refused_at_its_line() {
    assert_snapshot!(complaints(with_keys([
        "acess: full",
        "access: readonly",
        "allowed_ips: [10.0.0.0/33]",
        "allowed_ips: [0.0.0.0/0]",
        "rules: []",
        "rules:",
        "access:",
        "rules: [{ allow: { method: GET, path: / } }]; access: full",
        "rules: [{ allow: { method: GET } }]",
        "rules: [{ allow: { method: 'GET,PUT', path: / } }]",
        "rules: [{ allow: { method: GET, path: admin } }]",
        "rules: [{ allow: { method: GET, path: '/a[' } }]",
        "rules: [{ allow: { method: GET, path: '/a?b=c' } }]",
        "rules: [{ allow: { method: GET, path: /a%20b } }]",
        "deny_rules: [{ method: GET, path: / }]",
        "protocol: rest",
        "tls: skip; access: read-only",
    ])), @r#"
    line 8: unknown field `acess`, expected one of `host`, `port`, `ports`, `path`, `protocol`, `tls`, `enforcement`, `access`, `rules`, `deny_rules`, `allowed_ips`, `allow_encoded_slash`, `credential_binding`, `request_body_credential_rewrite`, `websocket_credential_rewrite`, `allow_uninspected_credentials`, `credential_signing`, `signing_service`, `signing_region`, `persisted_queries`, `graphql_persisted_queries`, `graphql_max_body_bytes`, `json_rpc`, `mcp`
    line 8: unknown variant `readonly`, expected one of `read-only`, `read-write`, `full`
    line 8: "10.0.0.0/33" is neither an address nor a CIDR range
    line 8: 0.0.0.0/0 has loopback, link-local or unspecified addresses
    line 8: rule "web": `rules` is empty
    line 8: expected sequence start
    line 8: unknown variant `~`, expected one of `read-only`, `read-write`, `full`
    line 8: rule "web": give `access` or `rules`, not both
    line 8: rule "web": a REST rule needs `method` and `path`
    line 8: rule "web": "GET,PUT" is not an HTTP method, or `*`
    line 8: rule "web": path "admin" must start with `/`
    line 8: bad pattern "/a[": unclosed character class; missing ']'
    line 8: rule "web": path "/a?b=c" has a query; match that with `query`
    line 8: rule "web": write path "/a%20b" without %-escapes; requests are decoded to match it
    line 8: rule "web": `deny_rules` needs a `protocol`
    line 6: rule "web": say what is allowed, with `access` or `rules`
    line 6: rule "web": `tls: skip` hides methods and paths, so they cannot be limited
    "#);
}

#[test]
fn what_only_openshell_enforces_is_refused_by_name_and_kept_for_it() {
    let mut policies = Vec::from(with_keys([
        "protocol: graphql; rules: [{ allow: { operation_type: query } }]",
        "protocol: websocket; access: full",
        "credential_signing: sigv4",
        "request_body_credential_rewrite: true",
        "rules: [{ allow: { method: GET, path: /, tool: search } }]",
    ]));
    policies.push("version: 1\nnetwork_middlewares: { a: { middleware: redact } }".into());
    policies.push(with_endpoints(&["host: a.test, port: 443"]).replace("python3", "curl"));
    assert_snapshot!(complaints(&policies), @r#"
    line 8: rule "web": the gateway cannot enforce `protocol: graphql`
    line 8: rule "web": the gateway cannot enforce `protocol: websocket`
    line 8: rule "web": the gateway cannot enforce `credential_signing`
    line 8: rule "web": the gateway cannot enforce `request_body_credential_rewrite`
    line 8: rule "web": the gateway cannot enforce `tool`
    line 2: the gateway cannot enforce `network_middlewares`
    line 4: rule "web": the gateway cannot tell a bot's programs apart, so `binaries` must include its interpreter, /sandbox/.hermes/hermes-agent/venv/bin/python
    "#);
    for text in policies {
        let written = Policy::parse(&text, Enforcer::OpenShell).unwrap().to_yaml();
        assert!(Policy::parse(&written, Enforcer::OpenShell).is_ok(), "{written}");
        assert!(Policy::parse(&written, Enforcer::Gateway).is_err(), "{written}");
    }
}

#[test]
fn what_openshell_would_not_enforce_is_warned_of_and_then_spelled_out() {
    let text = "version: 3\nnetwork_policies:\n  web:\n    endpoints:
      - { host: a.test, port: 443, access: read-only, tls: terminate }";
    assert_snapshot!(complaints([text]), @r#"
    warning: line 1: OpenShell 0.1 takes only `version: 1`
    warning: line 4: rule "web": OpenShell admits no program without `binaries`; swarm admits the whole bot
    warning: line 5: rule "web": OpenShell ignores methods and paths without a `protocol`; add `protocol: rest`
    warning: line 5: rule "web": OpenShell only logs what breaks these rules, as its default is `audit`; add `enforcement: enforce`
    "#);
    let written = Policy::parse(text, Enforcer::OpenShell).unwrap().to_yaml();
    assert_eq!(complaints([&written]), "");
    assert_snapshot!(written, @r#"
    version: 1
    network_policies:
      web:
        name: web
        endpoints:
        - host: a.test
          port: 443
          protocol: rest
          enforcement: enforce
          access: read-only
        binaries:
        - path: /sandbox/.hermes/hermes-agent/venv/bin/python
        - path: /opt/hermes/.venv/bin/python
        - path: /usr/bin/python3
        - path: /usr/bin/python3.11
        - path: /usr/bin/python3.12
        - path: /usr/bin/python3.13
        - path: /usr/bin/python3.14
        - path: /usr/local/bin/python3
        - path: /usr/local/bin/python3.11
        - path: /usr/local/bin/python3.12
        - path: /usr/local/bin/python3.13
        - path: /usr/local/bin/python3.14
    "#);
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let read = |text: &str| Policy::parse(text, Enforcer::Gateway).unwrap().to_yaml();
    assert_eq!(read(&format!("\u{feff}{}", RESEARCHER.replace('\n', "\r\n"))), read(RESEARCHER));
}

#[test]
fn merging_loses_no_rule_and_repeats_none() {
    let web = |host| Policy::parse(&with_endpoints(&[host]), Enforcer::Gateway).unwrap();
    let mut policy = Policy::base();
    for _ in 0..2 {
        policy.merge(web("host: a.test, port: 443"));
        policy.merge(web("host: b.test, port: 443"));
    }
    let reach: Vec<_> =
        policy.reach().iter().map(|it| format!("{} {}", it.rule, it.host)).collect();
    assert_eq!(reach, ["web a.test", "web-2 b.test"]);
    assert_eq!(policy.process().unwrap().run_as_user.as_deref(), Some("sandbox"));
}

#[test]
fn allowing_a_host_again_replaces_its_access() {
    let mut policy = Policy::default();
    policy.allow("web", "a.test", 443, Access::Full).unwrap();
    policy.allow("web", "A.test", 443, "read-only".parse().unwrap()).unwrap();
    assert!(policy.allow("web", "*", 443, Access::Full).is_err());
    assert_eq!(policy.reach().iter().map(|it| &it.access).collect::<Vec<_>>(), ["read-only"]);
    assert!(policy.remove("web") && policy.reach().is_empty());
}
