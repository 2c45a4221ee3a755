use itertools::Itertools;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, ArrayValue};
use opentelemetry_proto::tonic::trace::v1::span::{Event, Link};
use opentelemetry_proto::tonic::trace::v1::{Span, Status};
use prost::Message;
use rand::prelude::*;
use regex::bytes::Regex;
use serde_json::json;
use swarm_model::text::masks;
use swarm_simulator::handmade::{attribute, request, span};
use swarm_store::{Batch, Envelope};

use super::*;

/// Made up, and put together here so that no scanner takes this file for a leak.
const TAIL: &str = "Zq7Lm2Xv9Rt4Bn6Kd1Wp8Hs3Fy5Gc0Ja";
const MADE_UP: [(&str, &str); 4] = [
    ("‹KEY›", TAIL),
    ("‹HEX›", "9f86d081884c7d659a2feaa0c55ad015"),
    ("‹UUID›", "01a2cfbd-6829-7080-beb1-d720ff0cf3cb"),
    ("‹BASE64›", "wJa7rXUtnF3MI/K7MDENG+bPxRfiCYq2Lm9Xv4R="),
];

fn masker() -> Masker {
    let patterns = vec![Regex::new(r"\bticket (T-\d+)").unwrap()];
    Masker::new("key", Secrets { values: vec!["our own passphrase".into()], patterns })
}

fn masked(masker: &Masker, text: &str) -> String {
    let mut text = text.to_owned();
    masker.mask_text(&mut text);
    text
}

/// The request as it would be stored, unless the fast pass finds nothing in it.
fn if_suspect(
    masker: &Masker,
    request: &ExportTraceServiceRequest,
) -> Option<ExportTraceServiceRequest> {
    let batch = Batch::new(request.encode_to_vec().into(), Envelope::default()).unwrap();
    let mut stored = request.clone();
    masker.for_request(&batch)?.mask(&mut stored);
    Some(stored)
}

fn is_suspect(masker: &Masker, request: &ExportTraceServiceRequest) -> bool {
    if_suspect(masker, request).is_some()
}

/// The cases in one of the files, with their marks.
fn cases(file: &str) -> impl Iterator<Item = String> {
    let filled = |line: &str| {
        let line = line.replace('⏎', "\n").replace('␛', "\x1b");
        MADE_UP.iter().fold(line, |line, (name, text)| line.replace(name, text))
    };
    file.lines().filter(|line| !line.is_empty() && !line.starts_with("# ")).map(filled)
}

/// A case with a mask in place of each marked part.
fn with_masks(masker: &Masker, case: &str) -> String {
    let parts = case.split(['«', '»']).enumerate();
    String::from_iter(parts.map(|(index, part)| match index % 2 {
        0 => part.to_owned(),
        _ => masker.mask(part.as_bytes()),
    }))
}

fn in_json(text: &str) -> String {
    json!({ "content": text }).to_string()
}

#[test]
fn everyday_credentials_are_masked_alike_at_every_depth_of_json_which_stays_valid() {
    let masker = Masker::new("key", Secrets::default());
    for case in cases(include_str!("cases/credentials.txt")) {
        let text = case.replace(['«', '»'], "");
        let expected = with_masks(&masker, &case);
        assert_eq!(masked(&masker, &text), expected);
        assert_eq!(masked(&masker, &expected), expected);
        assert_eq!(masked(&masker, &in_json(&text)), in_json(&expected));
        assert_eq!(masked(&masker, &in_json(&in_json(&text))), in_json(&in_json(&expected)));
        for sent in [in_json(&text), text] {
            assert!(is_suspect(&masker, &request([&span(1, "x").with("v", &*sent)])), "{sent}");
        }
    }
}

#[test]
fn a_secret_is_masked_in_json_that_escapes_all_but_ascii() {
    for sent in [
        r#"{"url": "postgres://app:p\u00e4ssWinter2026@db/shop"}"#,
        r#"{"file": "  7\u2192- name: DB_PASSWORD\n  8\u2192  value: Winter2026"}"#,
        r#"{"file": "  1\u2192user,password\n  2\u2192admin,Winter2026"}"#,
    ] {
        assert!(!masked(&masker(), sent).contains("Winter2026"), "{sent}");
    }
}

#[test]
fn a_mask_depends_on_the_deployments_key() {
    let text = format!("sk-{TAIL}");
    assert_ne!(
        masked(&Masker::new("other key", Secrets::default()), &text),
        masked(&masker(), &text)
    );
}

#[test]
fn code_ids_placeholders_and_prose_are_left_alone() {
    let masker = Masker::new("key", Secrets::default());
    for text in cases(include_str!("cases/ordinary.txt")) {
        for sent in [in_json(&text), text] {
            assert_eq!(masked(&masker, &sent), sent);
            assert!(!is_suspect(&masker, &request([&span(1, "x").with("v", &*sent)])), "{sent}");
        }
    }
}

#[test]
fn a_password_with_a_quote_in_it_is_masked_whole() {
    let sent = json!({ "password": "first\"half7", "user": "bob" }).to_string();
    let masker = masker();
    let expected = json!({ "password": masker.mask(b"first\"half7"), "user": "bob" }).to_string();
    assert_eq!(masked(&masker, &in_json(&sent)), in_json(&expected));
}

#[test]
fn any_mix_of_cases_leaves_json_valid_and_is_seen_in_the_encoded_request() {
    let all = [include_str!("cases/credentials.txt"), include_str!("cases/ordinary.txt")];
    let texts =
        Vec::from_iter(all.into_iter().flat_map(cases).map(|it| it.replace(['«', '»'], "")));
    let (masker, mut random) = (Masker::new("key", Secrets::default()), StdRng::seed_from_u64(1));
    let mut cut = || {
        let text = texts.choose(&mut random).unwrap();
        let (start, end) =
            text.split_at(text.floor_char_boundary(random.random_range(0..=text.len())));
        if random.random() { start } else { end }
    };
    for _ in 0..2000 {
        let object = json!({ cut(): cut(), "list": [format!("{}{}", cut(), cut()), cut()] });
        let sent = in_json(&object.to_string());
        let stored = masked(&masker, &sent);
        let outer: serde_json::Value = serde_json::from_str(&stored).expect(&stored);
        serde_json::from_str::<serde_json::Value>(outer["content"].as_str().unwrap()).expect(&sent);
        assert!(
            stored == sent || is_suspect(&masker, &request([&span(1, "x").with("v", &*sent)])),
            "{sent}"
        );
    }
}

#[test]
fn long_prompts_are_masked_by_the_fast_pass_as_a_full_search_would() {
    let all = [include_str!("cases/credentials.txt"), include_str!("cases/ordinary.txt")];
    let mut texts = Vec::from_iter(all.into_iter().flat_map(cases));
    let (masker, mut random) = (Masker::new("key", Secrets::default()), StdRng::seed_from_u64(1));
    texts.shuffle(&mut random);
    for case in texts.iter().map(|it| it.replace(['«', '»'], "")) {
        let mut filler = || "And so on.\n".repeat(random.random_range(0..60));
        let said = [filler(), case.clone(), "\n".into(), filler()].concat();
        let padded = case + &"\nAnd so on.".repeat(60);
        for text in [json!([{"content": said}, {"content": padded}]).to_string(), said, padded] {
            let as_request = |text: &str| request([&span(1, "x").with("v", text)]);
            let sent = as_request(&text);
            let stored = if_suspect(&masker, &sent).unwrap_or(sent);
            assert_eq!(stored, as_request(&masked(&masker, &text)), "{text}");
        }
    }
}

#[test]
fn a_table_or_a_list_is_followed_past_the_end_of_a_run() {
    let (masker, filler) = (Masker::new("key", Secrets::default()), "And so on.\n".repeat(30));
    let rows = "ann,,signs in with the company portal\n".repeat(10);
    let note = "on call for the billing service, ask first ".repeat(3);
    let table = format!("{filler}user,password,notes\n{rows}carl,,\"{note}\"\nroot,{TAIL},none\n");
    let list = format!(r#"{filler}"api_keys":[{}"{}"]"#, r#""unset","#.repeat(40), TAIL.repeat(4));
    let (gap, items) = (" ".repeat(12), &list[list.find('[').unwrap()..]);
    let paired = format!(
        "{filler}{{\"name\": \"API_TOKEN\",\n{gap}\"type\": \"StringList\",\n{gap}\"value\": {items}}}"
    );
    let aligned = format!("{filler}api_keys{}= {items}", " ".repeat(46));
    for text in [table, paired, aligned, list].map(|text| format!("[INFO] {text}")) {
        let stored = if_suspect(&masker, &request([&span(1, "x").with("v", &*text)]));
        assert!(!format!("{:?}", stored.expect(&text)).contains(TAIL), "{text}");
    }
}

#[test]
fn text_that_is_all_names_and_prefixes_is_read_to_its_end() {
    let masker = masker();
    for unit in ["KEY=sk-eyJ", "cookie=a; ", "password is ", "://a:", "curl -u ", "token\\\\"] {
        let text = format!("{}\nsk-{TAIL}", unit.repeat(5_000));
        assert!(!masked(&masker, &text).contains(TAIL), "{unit}");
    }
}

#[test]
fn a_dummy_key_is_not_masked_wherever_that_word_occurs() {
    let mut secrets =
        Secrets { values: vec!["anything".into(), "marmalade".into()], patterns: Vec::new() };
    for key in ["whatever", "not-needed", "sk-no-key-required", "k3yf0rl0cal"] {
        secrets.add_provider_key(key.into());
    }
    let masker = Masker::new("key", secrets);
    let prose = "anything, whatever, not-needed or sk-no-key-required";
    assert_eq!(masked(&masker, prose), prose);
    assert_eq!(masks(&masked(&masker, "marmalade k3yf0rl0cal")).count(), 2);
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
fn an_attribute_is_judged_by_its_own_key() {
    let masker = Masker::new("key", Secrets::default());
    let is_masked = |key: &str, value: &str| {
        let sent = request([&span(1, "x").with(key, value)]);
        if_suspect(&masker, &sent).is_some_and(|stored| stored != sent)
    };
    assert!(is_masked("db.password", "open sesame"));
    assert!(is_masked("http.request.header.x-api-key", TAIL));
    assert!(is_masked("http.request.header.cookie", &format!("a=1; id={TAIL}")));
    assert!(is_masked("metadata.refreshToken", TAIL));
    for key in ["ticket_key", "aws.s3.key", "session.id", "api_key.id", "swarm.handoff.token"] {
        assert!(!is_masked(key, TAIL), "{key}");
    }
    assert!(!is_suspect(&masker, &request([&span(1, "x").tokens(3, 4)])));
}

#[test]
fn a_value_in_an_array_or_a_map_is_judged_by_its_neighbours() {
    let masker = Masker::new("key", Secrets::default());
    let cases = [
        r#"{"name": "API_TOKEN", "value": "«‹KEY›»"}"#,
        r#"{"env": [{"Value": "«marmalade»", "Name": "DB_PASSWORD"}, {"name": "A", "value": "b"}]}"#,
        r#"["psql", "--password", "«marmalade»", "inventory"]"#,
        r#"["mysql", "-u", "root", "-p«Winter2026»", "inventory"]"#,
        r#"["sshpass", "-p", "«open sesame»", "ssh", "host"]"#,
        r#"["curl", "-u", "bob:«Winter2026»", "localhost"]"#,
        r#"{"headers": [["Accept", "text/html"], ["Authorization", "Bearer «‹HEX›»"]]}"#,
        r#"{"name": "sort_key", "value": "‹KEY›"}"#,
        r#"{"type": "password", "text": "Continue"}"#,
        r#"["password", "hostname", "token", "email"]"#,
        r#"["psql", "--password", "--verbose", "-p", "5432"]"#,
        r#"["mysql", "-u", "root", "-p", "inventory"]"#,
        r#"["node", "--max-old-space-size=4096", "server.js", "-p", "production"]"#,
    ];
    let as_request = |json: &str| {
        let value: serde_json::Value = serde_json::from_str(json).unwrap();
        let mut sent = request([&span(1, "x")]);
        sent.resource_spans[0].scope_spans[0].spans[0].attributes.push(attribute("v", &value));
        sent
    };
    for case in self::cases(&cases.join("\n")) {
        let stored = if_suspect(&masker, &as_request(&case.replace(['«', '»'], "")));
        let expected = case.contains('«').then(|| as_request(&with_masks(&masker, &case)));
        assert_eq!(stored, expected, "{case}");
    }
}

#[test]
fn the_name_of_a_secret_is_seen_whichever_field_follows_it() {
    let masker = Masker::new("key", Secrets::default());
    let followers: [fn(&mut Span); 4] = [
        |span| span.attributes.push(attribute("next", &json!(1))),
        |span| span.events.push(Event::default()),
        |span| span.links.push(Link::default()),
        |span| span.status = Some(Status::default()),
    ];
    for (name, follow) in
        ["API_TOKEN", "DB_PASSWORD", "password"].iter().cartesian_product(followers)
    {
        let mut sent = request([&span(1, "x")]);
        let span = &mut sent.resource_spans[0].scope_spans[0].spans[0];
        span.attributes.push(attribute("env", &json!({"value": TAIL, "name": name})));
        span.status = None;
        follow(span);
        assert!(!format!("{:?}", if_suspect(&masker, &sent).expect(name)).contains(TAIL), "{name}");
    }
}

#[test]
fn a_flag_that_is_sent_as_bytes_is_seen() {
    let item = |text: &str| AnyValue { value: Some(Value::BytesValue(text.into())) };
    let values = ["curl", "-u", "bob:Winter2026"].map(item).into();
    let mut sent = request([&span(1, "x").with("v", 1)]);
    let last = sent.resource_spans[0].scope_spans[0].spans[0].attributes.last_mut().unwrap();
    last.value = Some(AnyValue { value: Some(Value::ArrayValue(ArrayValue { values })) });
    assert!(is_suspect(&Masker::new("key", Secrets::default()), &sent));
}

#[test]
fn a_request_that_the_fast_pass_cannot_read_is_suspect() {
    let overflowing_number = [&[0xa0, 0x06][..], &[0xff; 9], &[0x7f]].concat();
    let sound = request([&span(1, "x").with("v", format!("sk-ant-{TAIL}"))]).encode_to_vec();
    let batch = Batch::new([overflowing_number, sound].concat().into(), Envelope::default());
    assert!(Masker::new("key", Secrets::default()).for_request(&batch.unwrap()).is_some());
}

#[test]
fn every_copy_of_a_short_attribute_is_masked() {
    let spans = [1, 2, 3].map(|id| span(id, "x").with("team", "ops").with("db.password", TAIL));
    let stored = if_suspect(&Masker::new("key", Secrets::default()), &request(&spans)).unwrap();
    assert_eq!(masks(&format!("{stored:?}")).count(), 3);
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
    let key_id = TAIL[..16].to_uppercase();
    for before in 0..700 {
        let text = format!("{}AKIA{key_id}{}", ".".repeat(before), ".".repeat(699 - before));
        assert!(is_seen(&text, &text), "{before}");
        assert!(!is_seen(&text.to_lowercase(), &text.to_lowercase()), "{before}");
    }
    // The same run ends in a name both times, and only the second time does a value follow.
    let (name, value) = (format!("{}password", "a long name ".repeat(10)), TAIL.repeat(4));
    let (harmless, secret) =
        (json!([name, 1, value]).to_string(), json!({&name: value}).to_string());
    assert!(!is_seen(&harmless, &harmless));
    assert!(is_seen(&harmless, &secret));
}
