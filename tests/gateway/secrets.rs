use swarm_gateway::Secret;

use super::fixture::Fixture;

const KEY: &str = "model-key-4f1c";

fn with_secret(url: &str, endpoint: &str) -> Fixture {
    let mut fixture = Fixture::start(&[endpoint]);
    fixture.write("model.key", &format!("\u{feff}{KEY}\r\n"));
    fixture.ada().secrets.push(Secret::bearer("model", "model.key", url.parse().unwrap()));
    fixture.save();
    fixture
}

#[test]
#[ignore = "needs curl and Python with httpx"]
fn a_secret_reaches_its_own_host_and_no_other() {
    let fixture =
        with_secret("https://a.site.test/", "host: '*.site.test', ports: [80, 443, 8443]");
    for seen in fixture.check(&["POST https://a.site.test/v1", "GET https://A.site.test/"], &[]) {
        assert!(seen.is_https);
        assert_eq!(seen.header("host"), Some("a.site.test"));
        assert_eq!(seen.header("authorization"), Some(&*format!("Bearer {KEY}")));
    }
    let elsewhere = [
        "GET https://b.site.test/",
        "GET https://a.site.test:8443/",
        "GET http://a.site.test/",
        "GET http://a.site.test:443/",
        "GET https://a.site.test/redirect?https://b.site.test/",
        "TRACE https://a.site.test/",
    ];
    let confused = ["GET https://b.site.test/ a.site.test", "GET https://a.site.test/ b.site.test"];
    for seen in fixture.check(&elsewhere, &confused) {
        assert_eq!(seen.header("authorization"), None, "{:?}", seen.head);
    }
    assert!(!fixture.log().contains(KEY));
}

#[test]
fn a_secret_replaces_the_placeholder_of_its_own_bot_below_its_own_path() {
    let endpoint = "host: a.site.test, port: 443, tls: skip";
    let mut fixture = with_secret("https://a.site.test/v1", endpoint);
    fixture.add_bot("bob", "127.0.0.1:0", &["host: a.site.test, port: 443"]);
    let arrives = |bot, path| {
        let request =
            fixture.client_trusting(bot, "ca.pem").get(format!("https://a.site.test{path}"));
        request.bearer_auth("placeholder").send().unwrap();
        let seen = fixture.server.take().remove(0);
        assert_eq!(seen.head.headers.get_all("authorization").iter().count(), 1);
        seen.header("authorization").unwrap().replace("Bearer ", "")
    };
    assert_eq!(arrives("ada", "/v1/models"), KEY);
    assert_eq!(arrives("ada", "/v10"), "placeholder");
    assert_eq!(arrives("ada", "/v1/..%2fadmin"), "placeholder");
    assert_eq!(arrives("bob", "/v1/models"), "placeholder");
    fixture.write("model.key", "rotated");
    assert_eq!(arrives("ada", "/v1"), "rotated");
}

#[test]
fn a_server_that_cannot_prove_its_name_gets_no_secret() {
    let fixture = with_secret("https://other.test/", "host: other.test, port: 443");
    let reply = fixture.client().get("https://other.test/").send().unwrap();
    assert_eq!(reply.status(), 502);
    assert!(reply.text().unwrap().contains("invalid peer certificate"));
    assert!(fixture.server.take().is_empty());
}
