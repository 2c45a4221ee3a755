//! Files of other versions, and typed columns that are read again.

use arrow::array::{RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use super::*;

/// Rewrites a store's segments as an earlier version might have written them: with the columns in
/// another order, one missing, one unknown, and every model misread.
fn age(folder: &TempDir) {
    let mut manifest = Manifest::read(folder.path()).unwrap().unwrap();
    for entry in &mut manifest.segments {
        let [path, _] = segment::paths(folder.path(), entry.id);
        let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(&path).unwrap()).unwrap();
        let stored = reader.build().unwrap().next().unwrap().unwrap();
        let misread = Arc::new(StringArray::from(vec!["misread"; stored.num_rows()]));
        let schema = stored.schema();
        let names = schema.fields().iter().rev().map(|field| field.name().as_str());
        let kept = names.filter(|name| !["model", "has_content"].contains(name));
        let added = ["model", "obsolete"].map(|name| (name, misread.clone() as _));
        let columns = kept.map(|name| (name, stored[name].clone())).chain(added);
        let aged = RecordBatch::try_from_iter(columns).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), aged.schema(), None).unwrap();
        writer.write(&aged).unwrap();
        let bytes = writer.into_inner().unwrap();
        (entry.reading, entry.checksums[0]) = (1, crc32fast::hash(&bytes));
        fs::write(path, bytes).unwrap();
    }
    manifest.reading = 1;
    manifest.save(folder.path()).unwrap();
}

/// A store with two aged segments, and the spans that were sent to it.
pub(super) fn aged_store() -> (TempDir, Vec<Span>) {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    for id in [1, 2] {
        let mut call = chat(id).tokens(90, 10).saying(&noise(id, 300), "yes").failed("oh");
        call.otlp.events.push(Event { name: "e".into(), ..Event::default() });
        call.otlp.links.push(Link {
            trace_id: vec![1; 16],
            span_id: vec![2; 8],
            ..Link::default()
        });
        append(&store, &call);
        store.flush().unwrap();
    }
    let sent = spans(&store);
    drop(store);
    age(&folder);
    (folder, sent)
}

#[test]
fn columns_are_found_by_name_and_missing_ones_are_null() {
    let (folder, sent) = aged_store();
    let read = spans(&open(&folder)).remove(0);
    assert_eq!(read.body, sent[0].body);
    assert_eq!(read.head.model.as_deref(), Some("misread"));
    assert_eq!((sent[0].head.has_content, read.head.has_content), (true, false));
}

#[test]
fn rereading_survives_an_interruption_and_changes_the_epoch_once_at_its_end() {
    let (folder, sent) = aged_store();
    let store = open(&folder);
    let epoch = store.snapshot().epoch();
    assert!(store.reread_next().unwrap());
    drop(store);
    let store = open(&folder);
    assert_eq!(store.stale_records(), 1);
    assert!(store.reread_next().unwrap());
    assert_eq!((spans(&store), store.snapshot().epoch()), (sent, epoch));
    drop(store);

    let store = open(&folder);
    let epochs = [(); 2].map(|()| {
        assert!(!store.reread_next().unwrap());
        store.snapshot().epoch()
    });
    assert!(epochs[0] != epoch && epochs[0] == epochs[1]);
}

#[test]
fn what_the_reading_changed_is_kept_as_it_was_sent() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    append(&store, &span(1, "paused").failed("GraphInterrupt"));
    assert_eq!(spans(&store)[0].head.status, swarm_model::Status::Unset);
    let code = std::cell::Cell::new(None);
    let look = |request: &mut handmade::Request| {
        let span = &request.resource_spans[0].scope_spans[0].spans[0];
        code.set(span.status.as_ref().map(|status| status.code));
    };
    store.redact(&[0], &look).unwrap();
    assert_eq!(code.get(), Some(2));
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn packing_a_record_again_changes_nothing(values in prop::collection::vec(any_value(), 1..4)) {
        let folder = TempDir::new().unwrap();
        let store = open(&folder);
        let sent = (1..).zip(&values).map(|(id, value)| chat(id).of(&format!("bot{}", id / 2)).with("v", value.clone()));
        store.append(batch(handmade::request(&Vec::from_iter(sent)).encode_to_vec()).unwrap()).unwrap();
        let before = spans(&store);
        store.redact(&Vec::from_iter(0..values.len() as Seq), &|_| {}).unwrap();
        prop_assert_eq!(spans(&store), before);
    }
}

#[test]
fn a_request_that_was_acknowledged_is_replayed_even_past_todays_limits() {
    let steps = Vec::from_iter((1..=1100).map(|id| span(id, "step")));
    let mut request = handmade::request(&steps[..1]);
    let group = &mut request.resource_spans[0];
    group.resource.as_mut().unwrap().attributes.push(attribute("v", &json!("x".repeat(1 << 20))));
    group.scope_spans[0].spans = steps.into_iter().map(|step| step.otlp).collect();
    let request = request.encode_to_vec();
    assert!(matches!(batch(request.clone()), Err(PackError::TooMuchShared)));

    let folder = TempDir::new().unwrap();
    open(&folder).append(Batch::stored(request.into(), Envelope::default()).unwrap()).unwrap();
    let report = open(&folder).check().unwrap();
    assert_eq!((report.records, report.repairs.len(), report.losses.len()), (1100, 0, 0));
}
