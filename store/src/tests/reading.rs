//! The quick ways to read a segment give what a read of whole spans does.

use arrow::array::{Array, AsArray};

use super::*;

/// These stand in a body's keys, in its other values, and among its punctuation.
fn awkward_id() -> impl Strategy<Value = &'static str> {
    prop::sample::select(
        &["s-1", "12", "ti", "er1", "1}", "},", ":[", "gold", "tribute", "\\", "u0"][..],
    )
}

fn any_tier() -> impl Strategy<Value = Value> {
    let tiers =
        [json!("gold"), json!("v12"), json!(12), json!({"x": 1}), json!([1, 2]), json!("\u{1f}")];
    prop_oneof![prop::sample::select(tiers.to_vec()), Just(json!(noise(1, 200)))]
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn an_attribute_is_read_alike_from_labels_and_shared_bodies(
        calls in prop::collection::vec((awkward_id(), 10..14_i64, any_tier(), any_tier()), 1..4),
        has_messages in any::<bool>(),
        key in prop::sample::select(&["tier12", "plan", "session.id", "list.0.a", "absent"][..]),
    ) {
        let folder = TempDir::new().unwrap();
        let store = open(&folder);
        let calls = (1..).zip(calls).map(|(id, (session, tokens, tier, plan))| {
            let step = if has_messages { chat(id).saying("Hello.", "Hi.") } else { span(id, "step") };
            step.with("list.0.a", "gold").with("tier12", tier).with("plan", plan).with("session.id", session).tokens(tokens, 1)
        });
        store.append(batch(handmade::request(&Vec::from_iter(calls)).encode_to_vec()).unwrap()).unwrap();
        let read = |values: Option<SoughtValues>| {
            let batches = store.snapshot().parts()[0].scan_with_attributes(&[0], &[key.into()], values.as_ref());
            let rows = batches.unwrap().map(Result::unwrap).flat_map(|batch| {
                let objects = batch[rows::BODY].as_string::<i32>().iter().map(|it| it.map(str::to_owned));
                Vec::from_iter(rows::seqs(&batch).iter().copied().zip(objects))
            });
            Vec::from_iter(rows)
        };
        let in_memory = read(None);
        store.flush().unwrap();
        prop_assert_eq!(&read(None), &in_memory);
        for sought in ["gold", "v12", "12"] {
            let found = read(SoughtValues::new(vec![sought.into()]));
            let holds = |(_, object): &&(Seq, Option<String>)| {
                object.as_ref().is_some_and(|it| serde_json::from_str::<Value>(it).unwrap()[key] == sought)
            };
            prop_assert!(in_memory.iter().filter(holds).all(|row| found.contains(row)));
        }
    }
}

#[test]
fn labels_leave_out_the_keys_that_vary_most_until_their_sets_are_few() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    let mut random = StdRng::seed_from_u64(1);
    let chats = Vec::from_iter((1..=5000).map(|id| {
        let varied = [("plan", 3), ("shard", 60), ("queue", 50), ("request", u32::MAX)];
        let chat = chat(id).saying("Hello.", "Hi.").with("long", noise(1, 200));
        let chat = chat.with("numbers", vec![1000; 60]);
        varied
            .iter()
            .fold(chat, |chat, (key, values)| chat.with(key, random.random_range(0..*values)))
    }));
    store.append(batch(handmade::request(&chats).encode_to_vec()).unwrap()).unwrap();
    store.flush().unwrap();
    let snapshot = store.snapshot();
    let segment = snapshot.parts()[0].segment().unwrap();
    assert_eq!(
        segment.unlabelled_keys().unwrap().unwrap(),
        ["long", "numbers", "shard", "request"]
    );
    let labels = segment.as_dictionary(attributes::labels::COLUMN).unwrap().unwrap();
    assert_eq!(labels.as_any_dictionary().values().len(), 3 * 50);
}

#[test]
fn any_rows_of_a_segment_are_the_same_from_its_file_and_from_kept_pages() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    let chats = Vec::from_iter((1..=18_000).map(|id| chat(id).saying(&noise(id, 120), "Yes.")));
    store.append(batch(handmade::request(&chats).encode_to_vec()).unwrap()).unwrap();
    let in_memory = store.flush().unwrap();
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..30 {
        let seqs = (0..random.random_range(1..6)).map(|_| random.random_range(0..18_000));
        let seqs = Vec::from_iter(std::collections::BTreeSet::from_iter(seqs));
        assert_eq!(store.snapshot().spans(&seqs).unwrap(), in_memory.spans(&seqs).unwrap());
    }
}
