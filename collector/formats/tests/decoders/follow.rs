use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::json;
use swarm_formats::import::{Chosen, Follower};

use crate::atif::{exchange, with};
use crate::import::{Imported, import, imported_by};
use crate::otlp_json::{request, span};
use crate::transcripts::{
    claude_session, codex_session, latest_copies, lines, reply, result, text, tool, user,
};
use crate::{attribute, named};

/// A follower that is restarted before each look.
struct Restarted {
    folder: tempfile::TempDir,
    saved: Vec<u8>,
}

impl Restarted {
    fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), saved: Follower::default().to_json() }
    }

    fn after_writing(&mut self, content: impl AsRef<[u8]>) -> Imported {
        fs::write(self.folder.path().join("file"), content).unwrap();
        self.look()
    }

    fn look(&mut self) -> Imported {
        let mut follower: Follower = serde_json::from_slice(&self.saved).unwrap();
        let news = follower.news(&[PathBuf::from(self.folder.path())]);
        let imported = imported_by(|importer| {
            news.iter().for_each(|input| follower.read(input, importer).unwrap())
        });
        self.saved = follower.to_json();
        imported
    }
}

fn shapes(spans: &[Span]) -> Vec<Span> {
    let shape = |span: Span| Span { attributes: Vec::new(), ..span };
    latest_copies(spans).into_iter().map(shape).collect()
}

#[test]
fn a_transcript_that_grows_in_any_steps_gives_the_same_spans_and_no_text_is_saved() {
    for content in [lines(&claude_session()), lines(&codex_session())] {
        let whole = import(Chosen::Found, &[("file", &content)]).spans;
        for step in [37, 211, 700] {
            let (mut follower, mut spans) = (Restarted::new(), Vec::new());
            for end in (step..content.len()).step_by(step).chain([content.len()]) {
                let imported = follower.after_writing(&content[..end]);
                assert_eq!(imported.remarks, [""; 0]);
                spans.extend(imported.spans);
                let saved = String::from_utf8_lossy(&follower.saved);
                assert!(!saved.contains("Review") && !saved.contains("Look"), "{saved}");
            }
            assert_eq!(shapes(&spans), shapes(&whole), "{step}");
        }
    }
}

#[test]
fn a_transcript_is_read_again_only_from_its_last_model_call() {
    let (mut follower, content) = (Restarted::new(), lines(&claude_session()));
    follower.after_writing(&content);
    let again = follower.after_writing(content + "\n").spans;
    assert_eq!(
        Vec::from_iter(again.iter().map(|span| &span.name)),
        ["chat fourth", "invoke_agent claude-code"]
    );
}

#[test]
fn only_new_lines_are_read_unless_the_file_was_replaced() {
    let line = |number| lines(&[request(json!([span(number)]))]);
    let mut follower = Restarted::new();
    assert_eq!(follower.after_writing(line(1) + &line(2)[..20]).spans.len(), 1);
    assert_eq!(follower.after_writing(line(1) + &line(2)).spans.len(), 1);
    assert_eq!(follower.after_writing(line(3) + &line(4) + &line(5)).spans.len(), 3);
    assert_eq!(follower.after_writing(format!("{:#}", exchange("bot", "go"))).spans.len(), 2);
}

#[test]
fn a_file_that_changed_well_before_its_end_and_also_grew_is_read_whole() {
    let line = |number| lines(&[request(json!([span(number)]))]) + &"\n".repeat(50_000);
    let mut follower = Restarted::new();
    follower.after_writing(line(1) + &line(2));
    assert_eq!(follower.after_writing(line(3) + &line(2) + &line(4)).spans.len(), 3);
}

#[test]
fn a_file_that_changed_and_did_not_grow_is_read_whole() {
    let file = |first| lines(&[first, 3, 4, 5, 6, 7, 8, 9].map(|id| request(json!([span(id)]))));
    let mut follower = Restarted::new();
    follower.after_writing(file(1) + &"\n".repeat(2_000));
    let path = follower.folder.path().join("file");
    fs::write(&path, file(2) + &"\n".repeat(2_000)).unwrap();
    // Two quick writes can get the same time.
    fs::File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert_eq!(follower.look().spans.len(), 8);
}

/// Writes the files of two subagents that have one prompt. Returns the lines that start them.
fn start_twins(follower: &Restarted) -> String {
    for (second, id) in [(3, "right"), (5, "left")] {
        let own = [user(second, "Look."), reply(second + 1, id, text("Fine."))];
        let own = own.map(|line| with(line, json!({ "isSidechain": true, "agentId": id })));
        fs::write(follower.folder.path().join(format!("agent-{id}.jsonl")), lines(&own)).unwrap();
    }
    let input = |id| json!({ "subagent_type": id, "prompt": "Look." });
    let ask = |id| reply(2, "asks", tool(id, "Agent", input(id)));
    lines(&[user(1, "Go."), ask("left"), ask("right")])
}

#[track_caller]
fn assert_twins_are_linked(spans: &[Span]) {
    let spans = latest_copies(spans);
    for id in ["left", "right"] {
        let link = &named(&spans, &format!("invoke_agent {id}")).links[0];
        let call = spans.iter().find(|span| span.span_id == link.span_id).unwrap();
        assert_eq!(attribute(&call.attributes, "gen_ai.tool.call.id"), id);
    }
}

#[test]
fn subagents_with_one_prompt_are_linked_at_once_by_the_files_beside_theirs() {
    let mut follower = Restarted::new();
    for id in ["left", "right"] {
        let path = follower.folder.path().join(format!("agent-{id}.meta.json"));
        fs::write(path, json!({ "toolUseId": id }).to_string()).unwrap();
    }
    assert_twins_are_linked(&follower.after_writing(start_twins(&follower)).spans);
}

#[test]
fn subagents_with_one_prompt_and_no_such_files_are_read_again_once_their_calls_return() {
    let mut follower = Restarted::new();
    let started = start_twins(&follower);
    let results = ["left", "right"].map(|id| result(9, id, json!({ "agentId": id })));
    let returned = started.clone() + &lines(&results);
    let mut spans = follower.after_writing(started).spans;
    spans.extend(follower.after_writing(returned).spans);
    spans.extend(follower.look().spans);
    assert_twins_are_linked(&spans);
    assert_eq!(follower.look().spans, []);
}
