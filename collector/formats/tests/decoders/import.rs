use std::io::Write;
use std::path::Path;

use flate2::write::GzEncoder;
use insta::assert_snapshot;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use prost::Message;
use serde_json::json;
use swarm_formats::import::{Chosen, Importer, Item};

use crate::atif::{calls, exchange, says, trajectory, with};
use crate::otlp_json::{request, span};
use crate::{atof, outline, spans};

#[derive(Default, Debug, PartialEq)]
pub struct Imported {
    pub spans: Vec<Span>,
    batch_bytes: Vec<usize>,
    pub remarks: Vec<String>,
}

pub fn import(chosen: Chosen, files: &[(&str, impl AsRef<[u8]>)]) -> Imported {
    imported_by(|importer| {
        for (path, content) in files {
            importer.read(Path::new(path), chosen, &mut content.as_ref()).unwrap();
        }
    })
}

pub fn imported_by(read: impl FnOnce(&mut Importer)) -> Imported {
    let mut imported = Imported::default();
    let mut sink = |path: &Path, item| {
        match item {
            Item::Batch { request, .. } => {
                imported.batch_bytes.push(request.len());
                imported
                    .spans
                    .extend(ExportTraceServiceRequest::decode(request).into_iter().flat_map(spans));
            }
            other => imported.remarks.push(format!("{}: {other:?}", path.display())),
        }
        Ok(())
    };
    let mut importer = Importer::new(None, |text| text, &mut sink);
    read(&mut importer);
    importer.finish().unwrap();
    imported
}

pub fn one(content: impl AsRef<[u8]>) -> Imported {
    import(Chosen::Named, &[("file", content)])
}

fn line(number: u64) -> String {
    request(json!([span(number)])).to_string()
}

pub fn protobuf(number: u64) -> Vec<u8> {
    swarm_formats::otlp_json(line(number).as_bytes()).unwrap().request.encode_to_vec()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn tar(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, name, &content[..]).unwrap();
    }
    archive.into_inner().unwrap()
}

#[test]
fn every_packaging_gives_the_same_spans() {
    let (first, second) = (line(1), line(2));
    let pretty = |number| format!("{:#}", request(json!([span(number)])));
    let framed = |bytes: Vec<u8>| [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat();
    let lines = format!("{first}\n{second}\n");
    let expected = one(&lines).spans;
    assert_eq!(expected.len(), 2);
    let packagings: [Vec<u8>; 11] = [
        format!("\u{feff}\r\n{first}\r\n\r\n\u{feff}{second}").into(),
        format!("{first}{second}").into(),
        format!("[{first},\n{second}]").into(),
        format!("\n{}\n{}", pretty(1), pretty(2)).into(),
        format!("{first}\n{}", pretty(2)).into(),
        pretty(1).replace("  ", "").replace('\n', "\r\n").bytes().chain(second.bytes()).collect(),
        [protobuf(1), protobuf(2)].concat(),
        [framed(protobuf(1)), framed(protobuf(2))].concat(),
        [gzip(&first), gzip(&second)].concat(),
        zstd::encode_all(lines.as_bytes(), 1).unwrap(),
        gzip(tar(&[("a.gz", gzip(&first)), ("b", protobuf(2))])),
    ];
    for (index, bytes) in packagings.iter().enumerate() {
        let imported = one(bytes);
        assert_eq!((&imported.spans, imported.remarks), (&expected, vec![]), "{index}");
    }
}

#[test]
fn a_line_cut_anywhere_costs_only_itself() {
    for length in 1..line(2).len() {
        let imported = one(format!("{}\n{}\n{}\n", line(1), &line(2)[..length], line(3)));
        assert_eq!(imported.spans.len(), 2, "{length}");
        let first = one(format!("{}\n{}\n{}", &line(2)[..length], line(1), line(3)));
        assert_eq!((&first.spans, first.remarks.len()), (&imported.spans, 1), "{length}");
        assert_eq!(
            imported.remarks,
            [r#"file: Problem("line 2: the JSON that starts here is cut short")"#]
        );
    }
}

#[test]
fn a_damaged_protobuf_record_shares_no_batch_with_sound_ones() {
    let damaged = b"\x0a\x03\x12\x7f\x01".to_vec();
    let imported = one([protobuf(1), protobuf(2), damaged, protobuf(3)].concat());
    assert_eq!((imported.spans.len(), imported.batch_bytes.len()), (3, 3));
}

#[test]
fn problems_are_named_and_only_a_named_file_has_to_be_a_trace() {
    let files = [
        ("mixed", format!("log output\n{}\n{{\"a\": oops}}\n{{}}\n", line(1)).into_bytes()),
        ("cut.json", format!("{:#}", exchange("bot", "go")).as_bytes()[..90].to_vec()),
        ("cut.pb", protobuf(1)[..20].to_vec()),
        ("cut.gz", gzip(line(1))[..30].to_vec()),
        ("cut-list", format!("[{},", line(1)).into_bytes()),
        ("deep.gz", (0..5).fold(line(1).into_bytes(), |bytes, _| gzip(bytes))),
        ("metrics", br#"{"resourceMetrics": [{}]}"#.to_vec()),
        ("settings.json", br#"[{"steps": []}, {"reads": "ATIF-v1.7"}]"#.to_vec()),
        ("README", b"Traces.".to_vec()),
        ("empty", Vec::new()),
    ];
    assert_snapshot!(import(Chosen::Found, &files).remarks.join("\n"), @r#"
    mixed: Problem("line 1: not a JSON object")
    mixed: Problem("line 3: bad JSON: expected value")
    mixed: Problem("line 4: not a trace in any format that swarm reads")
    cut.json: Problem("line 1: the JSON that starts here is cut short")
    cut.pb: Problem("the protobuf is cut short")
    cut.gz: Problem("line 1: the JSON that starts here is cut short")
    cut.gz: Problem("incomplete deflate stream")
    cut-list: Problem("line 1: the JSON that starts here is cut short")
    deep.gz: Problem("packed more than 4 layers deep")
    metrics: Note("metrics are not stored")
    settings.json: Skipped
    README: Skipped
    empty: Skipped
    "#);
    assert_eq!(
        one("Traces.").remarks,
        [r#"file: Problem("not a trace in any format that swarm reads")"#]
    );
}

#[test]
fn hand_written_ids_are_mapped_and_keep_their_tree() {
    let body = request(json!([
        { "traceId": "t", "spanId": "span_01", "name": "parent" },
        { "traceId": "t", "spanId": "span_02", "parentSpanId": "span_01", "name": "child" },
    ]));
    let imported = one(body.to_string());
    assert_eq!(outline(&imported.spans), "parent\n  child");
    assert!(imported.remarks[0].contains("mapped to stable ones"));
    assert_eq!(imported, one(body.to_string()));
}

#[test]
fn a_large_request_is_cut_into_batches() {
    let large = |number| with(span(number), json!({ "name": "x".repeat(1_000_000) }));
    let imported = one(request((1..=10).map(large).collect()).to_string());
    assert_eq!((imported.spans.len(), imported.batch_bytes.len()), (10, 3));
}

#[test]
fn marks_of_a_scope_that_never_ends_are_kept() {
    let imported = one(atof::lines(&atof::run()[..3]));
    assert_eq!(crate::named(&imported.spans, "tool").events.len(), 1);
}

#[test]
fn files_that_refer_to_one_another_join_in_any_order() {
    let refers = |reference| json!([{ "subagent_trajectory_ref": [reference] }]);
    let summarises = json!({ "observation": { "results": refers(json!({ "session_id": "s" })) } });
    let steps = json!([
        calls(&["by_path"], refers(json!({ "trajectory_path": "./sub/../sub/a.json" }))),
        calls(&["by_id"], refers(json!({ "trajectory_id": "b" }))),
        calls(&["outside"], refers(json!({ "trajectory_path": "../elsewhere.json" }))),
        with(says("system", "summarised"), summarises),
    ]);
    let mut files = [
        (
            "run/main.json",
            with(trajectory("main", steps), json!({ "continued_trajectory_ref": "next.json" })),
        ),
        ("run/next.json", with(exchange("next", "go"), json!({ "session_id": "run-cont-1" }))),
        ("run/sub/a.json", exchange("a", "go")),
        ("run/b.json", with(exchange("b", "go"), json!({ "trajectory_id": "b" }))),
        ("run/s.json", with(exchange("s", "go"), json!({ "session_id": "s" }))),
        ("other/b.json", with(exchange("unrelated", "go"), json!({ "trajectory_id": "b" }))),
    ]
    .map(|(path, document)| (path, document.to_string()));
    let forwards = import(Chosen::Found, &files);
    assert_snapshot!(outline(&forwards.spans), @r"
    invoke_agent main
      chat
      execute_tool by_path
        invoke_agent a
          chat
      chat
      execute_tool by_id
        invoke_agent b
          chat
      chat
      execute_tool outside
      delegation
        invoke_agent s
          chat
      invoke_agent next
        chat
    invoke_agent unrelated
      chat
    ");
    assert_eq!(
        forwards.remarks,
        [r#": Note("references to trajectories outside this import: 1")"#]
    );
    files.reverse();
    assert_eq!(outline(&import(Chosen::Found, &files).spans), outline(&forwards.spans));
}

#[test]
fn a_renamed_continuation_is_found_by_its_number_unless_two_runs_fit() {
    let part = |task, more| {
        with(with(exchange("bot", task), json!({ "session_id": "s" })), more).to_string()
    };
    let first = |task| part(task, json!({ "continued_trajectory_ref": "trajectory.cont-1.json" }));
    let files = [
        ("a.cont-1.json", part("more", json!({}))),
        ("a.json", first("a")),
        ("b.json", first("b")),
    ];
    let links =
        |files| import(Chosen::Found, files).spans.iter().flat_map(|span| &span.links).count();
    assert_eq!([links(&files[..2]), links(&files)], [1, 0]);
}
