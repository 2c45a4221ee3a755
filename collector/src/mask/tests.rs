use prost::Message;
use regex::bytes::Regex;
use serde_json::json;
use swarm_model::text::masks;
use swarm_simulator::handmade::{request, span};
use swarm_store::{Batch, Envelope};

use super::*;

/// Made up, and put together here so that no scanner takes this file for a leak.
const TAIL: &str = "Zq7Lm2Xv9Rt4Bn6Kd1Wp8Hs3Fy5Gc0Ja";

fn masker() -> Masker {
    let patterns = vec![Regex::new(r"\bticket (T-\d+)").unwrap()];
    Masker::new("key", Secrets { values: vec!["our own passphrase".into()], patterns })
}

fn masked(masker: &Masker, text: &str) -> String {
    let mut text = text.to_owned();
    masker.mask_text(&mut text);
    text
}

fn is_suspect(masker: &Masker, request: &ExportTraceServiceRequest) -> bool {
    let encoded = bytes::Bytes::from(request.encode_to_vec());
    masker.may_apply_to(&encoded, Batch::new(encoded.clone(), Envelope::default()).unwrap().runs())
}

/// Each is a text, and the secret in it.
fn cases() -> Vec<(String, String)> {
    let prefixes = [
        "sk-",
        "sk-ant-api03-",
        "sk-proj-",
        "nvapi-",
        "ghp_",
        "github_pat_",
        "xoxb-",
        "hf_",
        "AIza",
        "lsv2_pt_",
        "sk_live_",
    ];
    let keys = prefixes.map(|prefix| format!("{prefix}{TAIL}")).into_iter();
    let others = [
        format!("AKIA{}", TAIL[..16].to_uppercase()),
        format!("swarm_{}", "ab12".repeat(16)),
        format!("eyJ{TAIL}.eyJ{TAIL}.{TAIL}"),
    ];
    let bare = keys.chain(others).map(|key| (format!("line\n{key}, then more"), key));
    let pem = format!("\n{TAIL}+/\n{TAIL}==\n");
    let framed = [
        ("curl -H 'Authorization: Bearer @' x", TAIL),
        ("Authorization: Basic @", "dXNlcjpwYXNz"),
        ("postgres://admin:@@db.internal/app", "hun.ter"),
        ("A=1\nDB_PASSWORD=@\nB=2", "hunter"),
        ("export SERVICE_API_KEY=\"@\"", "abcdefghijklmnop"),
        ("HERMES_PEER_CRITIC_KEY=@", "0123456789abcdef"),
        (r#"{"user": "a", "password": "@"}"#, "swordfish"),
        (r#"{"AWS_SECRET_ACCESS_KEY":"@"}"#, "wJalr/K7MDENG"),
        ("DB_PASSWORD = '@'", "swordfish"),
        ("https://h/x?api_key=@&page=2", TAIL),
        ("-----BEGIN RSA PRIVATE KEY-----@-----END RSA PRIVATE KEY-----", &pem),
    ];
    bare.chain(framed.map(|(text, secret)| (text.replacen('@', secret, 1), secret.to_owned())))
        .collect()
}

#[test]
fn a_secret_has_one_mask_at_every_depth_of_json_which_stays_valid() {
    let masker = Masker::new("key", Secrets::default());
    for (text, secret) in cases() {
        let plain = masked(&masker, &text);
        let mask = masks(&plain).next().unwrap_or_else(|| panic!("{text:?} is not masked"));
        assert_eq!(plain, text.replace(&secret, mask));
        assert_eq!(masked(&masker, &plain), plain);

        let wrap = |inner: &str| json!({"content": inner}).to_string();
        assert_eq!(masked(&masker, &wrap(&wrap(&text))), wrap(&wrap(&plain)));
        assert!(is_suspect(&masker, &request([&span(1, "x").with("v", wrap(&text))])), "{text:?}");
        assert_ne!(masked(&Masker::new("other key", Secrets::default()), &text), plain);
    }
}

#[test]
fn ids_hashes_and_ordinary_text_are_left_alone() {
    let ordinary = [
        "commit 3d7dda4c9e0f4b2a8c1d5e6f7a8b9c0d1e2f3a4b, id 01a2cfbd-6829-7080-beb1-d720ff0cf3cb",
        "a risk-assessment-for-the-2027-release and task-0123456789abcdef0123456789",
        "MAX_TOKENS=8192 INFERENCE_KEY_FILE=/home/a/.secrets/inference.key PRIMARY_KEY=user_id",
        "API_KEY=${API_KEY} PASSWORD=<yours> def login(password=None, api_key=self.api_key)",
        "The bearer of bad news said that the password is wrong: see https://example.com:8443/a@b",
        r#"{"password": "", "max_tokens": 2048, "tokens": 1157, "secret": {"type": "string"}}"#,
        r#"[{"parts":[{"content":"fill in DB_PASSWORD="}]}]"#,
        &"KEY=sk-eyJ".repeat(20_000),
        "ho.researcher.802629c6ff270d3e.63616c6c5f373731636662373932.599cbf7c call_1cc4b4d445ce66c6999e966b",
    ];
    for text in ordinary {
        assert_eq!(masked(&masker(), text), text);
    }
}

#[test]
fn the_users_own_values_and_patterns_are_masked() {
    let text = masked(&masker(), "ticket T-12 has our own passphrase.");
    assert_eq!(
        masks(&text).fold(text.clone(), |text, mask| text.replace(mask, "*")),
        "ticket * has *."
    );
}

#[test]
fn an_attribute_named_as_a_secret_is_one() {
    let masker = Masker::new("key", Secrets::default());
    let mut sent = request([&span(1, "x")
        .with("db.password", "open sesame")
        .with("gen_ai.usage.input_tokens", 3)]);
    assert!(is_suspect(&masker, &sent));
    masker.mask_request(&mut sent);
    assert!(!format!("{sent:?}").contains("sesame"));
    assert!(!is_suspect(&masker, &request([&span(1, "x").tokens(3, 4)])));
}

#[test]
fn a_secret_is_seen_wherever_it_stands_in_or_around_repeated_text() {
    let masker = Masker::new("key", Secrets::default());
    let is_seen = |first: &str, second: &str| {
        is_suspect(
            &masker,
            &request([&span(1, "x").with("v", first), &span(2, "x").with("v", second)]),
        )
    };
    for before in 0..120 {
        let text =
            format!("{}AKIA{}{}", ".".repeat(before), "Q".repeat(16), ".".repeat(119 - before));
        assert!(is_seen(&text, &text), "{before}");
        assert!(!is_seen(&text.to_lowercase(), &text.to_lowercase()), "{before}");
    }
    // The same run ends in a name both times, and only the second time does a value follow.
    let (name, value) = (format!("{}password", "a long name ".repeat(10)), TAIL.repeat(4));
    let (harmless, secret) = (json!([name, value]).to_string(), json!({&name: value}).to_string());
    assert!(!is_seen(&harmless, &harmless));
    assert!(is_seen(&harmless, &secret));
}
