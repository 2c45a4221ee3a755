//! A lookup in `attributes` reads only its keys from `spans`. `tree_spans` has no such shortcut.

use prost::Message;
use serde_json::json;
use swarm_simulator::handmade::{Span, chat, request, span};

use crate::support::Store;

#[test]
fn a_lookup_gives_what_whole_spans_would_when_copies_come_later() {
    check_lookups(|store, first, copies| {
        store.import(&store.file("first.pb", request(first).encode_to_vec()));
        let collector = store.collect();
        collector.send(&request(copies));
        collector
    });
}

#[test]
fn a_lookup_gives_what_whole_spans_would_when_copies_are_in_one_segment() {
    check_lookups(|store, first, copies| {
        store.import(&store.file("all.pb", request(copies.iter().chain(first)).encode_to_vec()));
    });
}

/// What `fill` returns is kept while the store is queried.
fn check_lookups<T>(fill: impl FnOnce(&Store, &[Span], &[Span]) -> T) {
    let long = |letter: &str| format!("{{\"said\": \"{}\"}}", letter.repeat(3 << 20));
    let first = [
        span(1, "bare"),
        chat(2).tokens(120, 34).with("user", "ann \"A\"\n").with("tier", 2.5),
        chat(3).with("nested", json!({"user": "hidden"})).with("note", "\"user\":\"fake\""),
        chat(4).with("user", long("a")).with("sa\"y", true),
        chat(5).with("user", long("b")),
        chat(6).with("note", long("c")).with("user", "bob"),
        chat(7).with("user", "same"),
        chat(8).with("user", "one"),
        chat(9).with("tier", 1),
        chat(10).with("user", "only here"),
    ];
    let copies = [
        chat(7).with("user", "same"),
        chat(8).with("user", "other"),
        chat(9).with("user", "late"),
        chat(10),
        chat(4),
    ];
    let store = Store::new();
    let _kept = fill(&store, &first, &copies);

    for columns in [
        "left(attributes->>'user', 20) AS user, length(attributes->>'user') AS bytes",
        "attributes ? 'user' AS has, (attributes->'tier')::float AS tier",
        "attributes->'nested'->>'user' AS inner, json_get_bool(attributes, 'sa\"y') AS say",
        "attributes #>> '{nested,user}' AS path",
        "attributes->>'gen_ai.usage.input_tokens' AS tokens, attributes->>'absent' AS absent",
        "attributes->>'tier' AS tier, json_length(attributes) AS keys",
    ] {
        let of = |table| store.sql(&format!("SELECT span_id, {columns} FROM {table} ORDER BY 1"));
        assert_eq!(of("spans"), of("tree_spans"), "{columns}");
    }
    // A filter on a short value skips bodies, unless a function hides the lookup.
    for (key, values) in [
        ("user", "'bob'"),
        ("user", "'late', 'other', 'same'"),
        ("user", "'hidden', 'fake', 'bob'"),
        ("user", "'ann \"A\"\n'"),
        ("tier", "'2.5'"),
        ("tier", "'1'"),
        ("sa\"y", "'true'"),
        ("gen_ai.usage.input_tokens", "'120'"),
    ] {
        let ids = |table: &str, text: &str| {
            store.sql(&format!("SELECT span_id FROM {table} WHERE {text} IN ({values}) ORDER BY 1"))
        };
        let lookup = format!("(attributes->>'{key}')");
        let expected = ids("tree_spans", &format!("concat({lookup}, '')"));
        assert!(!expected.is_empty(), "{key}: {values}");
        for table in ["spans", "tree_spans"] {
            assert_eq!(ids(table, &lookup), expected, "{table}, {key}: {values}");
        }
    }
    let late = store.sql("SELECT * FROM spans WHERE attributes->>'user' = 'late'");
    assert!(late[0]["attributes"].as_str().unwrap().contains("tier"), "{late:?}");
    assert_eq!(store.value("SELECT count(*) FROM spans WHERE attributes ? 'user'"), 8);
}

fn with_scores() -> Store {
    let scores = [
        json!(0.5),
        json!(1),
        json!(2.5),
        json!(3),
        json!("none"),
        json!(9_007_199_254_740_993_i64),
    ];
    let spans =
        Vec::from_iter((1..).zip(scores).map(|(id, score)| span(id, "judge").with("score", score)));
    let store = Store::new();
    store.import(&store.file("scores.pb", request(&spans).encode_to_vec()));
    store
}

#[test]
fn a_json_value_is_a_number_whether_it_was_sent_as_an_integer_or_a_float() {
    let store = with_scores();
    for (condition, count) in [
        ("score > 0", 5),
        ("0.6 < score", 4),
        ("score BETWEEN 1 AND 3", 3),
        ("score IN (1, 2.5)", 2),
        ("score * 2 = 1", 1),
        ("(score)::int8 = 2", 1),
        ("(score)::float < 2", 2),
        ("score = 9007199254740993", 1),
        ("score = 9007199254740994", 0),
        ("score BETWEEN 0.4 AND 9223372036854775807", 5),
        ("score = 'none'", 1),
        ("score = '3'", 1),
        ("score <> '3'", 5),
        ("score IN ('2.5', 'none')", 2),
        ("score >= 'n'", 1),
        ("score || '1' = '11'", 1),
        ("3 IN (score, score, score, score)", 1),
        ("(score)::text LIKE '%.5'", 2),
    ] {
        let direct = format!("spans WHERE {}", condition.replace("score", "(attributes->'score')"));
        let passed_on =
            format!("(SELECT attributes->'score' AS score FROM spans) WHERE {condition}");
        for rows in [direct, passed_on] {
            assert_eq!(store.value(&format!("SELECT count(*) FROM {rows}")), count, "{rows}");
        }
    }
    for query in [
        "SELECT 1 FROM spans ORDER BY attributes->'score'",
        "SELECT max(attributes->'score') FROM spans",
        "SELECT max(attributes->'score') OVER () FROM spans",
    ] {
        assert!(store.fail(&["sql", query]).contains("::float"), "{query}");
    }
}

#[test]
fn every_column_of_a_result_can_be_written_and_told_apart() {
    let store = with_scores();
    let query = "SELECT a.attributes->'score' AS score, a.name, b.name FROM spans a JOIN spans b USING (span_id) ORDER BY a.span_id LIMIT 1";
    assert_eq!(store.sql(query), [json!({"score": "0.5", "a.name": "judge", "b.name": "judge"})]);
    assert_eq!(
        store.run(&["sql", "--format=csv", query]),
        "score,a.name,b.name\n0.5,judge,judge\n"
    );
}
