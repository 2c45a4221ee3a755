use std::collections::BTreeMap;

use insta::assert_snapshot;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::{Value, json};
use swarm_formats::import::Chosen;

use crate::atif::with;
use crate::import::{Imported, import};
use crate::{attribute, named};

fn time(second: u64) -> String {
    format!("2026-03-01T10:{:02}:{:02}Z", second / 60, second % 60)
}

pub fn lines(lines: &[Value]) -> String {
    lines.iter().map(|line| format!("{line}\n")).collect()
}

fn claude(second: u64, kind: &str, message: Value) -> Value {
    json!({
        "parentUuid": format!("line-{}", second - 1), "uuid": format!("line-{second}"),
        "sessionId": "session", "type": kind, "timestamp": time(second), "message": message,
    })
}

pub fn user(second: u64, text: &str) -> Value {
    claude(second, "user", json!({ "role": "user", "content": text }))
}

/// One line of a reply. Its output so far is as many tokens as its second.
pub fn reply(second: u64, id: &str, block: Value) -> Value {
    let usage =
        json!({ "input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": second });
    claude(
        second,
        "assistant",
        json!({ "id": id, "model": id, "content": [block], "usage": usage }),
    )
}

pub fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

pub fn tool(id: &str, name: &str, input: Value) -> Value {
    json!({ "type": "tool_use", "id": id, "name": name, "input": input })
}

pub fn result(second: u64, id: &str, details: Value) -> Value {
    let content = json!([{ "type": "tool_result", "tool_use_id": id, "content": "done" }]);
    with(claude(second, "user", json!({ "content": content })), json!({ "toolUseResult": details }))
}

pub fn claude_session() -> Vec<Value> {
    vec![
        json!({ "type": "file-history-snapshot", "snapshot": {} }),
        user(1, "<command-name>/clear</command-name>"),
        user(2, "Review it."),
        reply(3, "first", json!({ "type": "thinking", "thinking": "Who can?" })),
        reply(
            4,
            "first",
            tool("a", "Agent", json!({ "subagent_type": "reviewer", "prompt": "Look." })),
        ),
        result(6, "a", json!({ "agentId": "a1" })),
        reply(7, "second", text("Waiting.")),
        user(20, "<task-notification>\n<task-id>a1</task-id>\n</task-notification>"),
        reply(21, "third", tool("b", "SendMessage", json!({ "to": "a1", "message": "Again." }))),
        result(23, "b", json!({})),
        reply(24, "fourth", text("Reviewed.")),
    ]
}

fn claude_subagent() -> Vec<Value> {
    let sent =
        "The coordinator sent a message while you were working:\nAgain.\n\nAddress this now.";
    let lines = [
        user(5, "Look."),
        reply(9, "looked", text("Fine.")),
        with(user(22, sent), json!({ "isMeta": true, "origin": { "kind": "coordinator" } })),
        reply(25, "relooked", text("Still fine.")),
    ];
    lines.map(|line| with(line, json!({ "isSidechain": true, "agentId": "a1" }))).into()
}

fn codex(second: u64, kind: &str, payload: Value) -> Value {
    json!({ "timestamp": time(second), "type": kind, "payload": payload })
}

/// A UUID of version 7.
fn id_made_at(second: u64) -> String {
    format!("01900000-{second:04x}-7000-8000-000000000000")
}

fn count(second: u64, input: u64, total: u64) -> Value {
    let info = json!({
        "last_token_usage": { "input_tokens": input, "output_tokens": 1 },
        "total_token_usage": { "total_tokens": total },
    });
    codex(second, "event_msg", json!({ "type": "token_count", "info": info }))
}

fn item(second: u64, kind: &str, fields: Value) -> Value {
    codex(second, "response_item", with(json!({ "type": kind }), fields))
}

fn codex_turn(start: u64, prompt: &str, total_before: u64) -> Vec<Value> {
    let event = |second, payload| codex(start + second, "event_msg", payload);
    let arguments = json!({ "message": "Look." }).to_string();
    let spawned = json!({ "agent_id": id_made_at(start + 2) }).to_string();
    vec![
        event(0, json!({ "type": "task_started", "turn_id": id_made_at(start) })),
        event(0, json!({ "type": "user_message", "message": prompt })),
        codex(start, "turn_context", json!({ "model": "gpt" })),
        item(
            start + 1,
            "function_call",
            json!({ "name": "spawn_agent", "call_id": "c", "arguments": arguments }),
        ),
        count(start + 2, 100, total_before + 101),
        item(start + 3, "function_call_output", json!({ "call_id": "c", "output": spawned })),
        count(start + 3, 100, total_before + 101),
        item(
            start + 4,
            "message",
            json!({ "role": "assistant", "content": [{ "type": "output_text", "text": "Done." }] }),
        ),
        count(start + 5, 200, total_before + 302),
        event(6, json!({ "type": "task_complete" })),
    ]
}

fn codex_thread(start: u64, more: Value) -> Vec<Value> {
    vec![codex(start, "session_meta", with(json!({ "id": id_made_at(start) }), more))]
}

pub fn codex_session() -> Vec<Value> {
    [codex_thread(1, json!({})), codex_turn(2, "Review it.", 0)].concat()
}

fn read(files: &[Vec<Value>]) -> Imported {
    import(Chosen::Found, &Vec::from_iter(files.iter().map(|file| ("file", lines(file)))))
}

/// Of each span's copies, the last revision or the one that has ended, in order of start.
pub fn latest_copies(spans: &[Span]) -> Vec<Span> {
    let mut by_age = spans.to_vec();
    by_age.sort_by_key(|span| {
        (attribute(&span.attributes, "swarm.revision").as_u64(), span.end_time_unix_nano)
    });
    let by_id = BTreeMap::from_iter(by_age.into_iter().map(|span| (span.span_id.clone(), span)));
    let mut latest = Vec::from_iter(by_id.into_values());
    latest.sort_by_key(|span| {
        (span.start_time_unix_nano, !span.parent_span_id.is_empty(), span.name.clone())
    });
    latest
}

/// A line for each span: its tokens or its messages, what it is linked to, and how it ended.
fn summary(spans: &[Span]) -> String {
    let spans = latest_copies(spans);
    let line = |span: &Span| {
        let get = |key| attribute(&span.attributes, key);
        let said = |key| {
            get(key)[0]["parts"][0]["content"]
                .as_str()
                .map(|it| it.lines().next().unwrap().to_owned())
        };
        let mut line = match &span.name[..4] {
            "chat" => format!(
                "  {} {}+{}",
                span.name,
                get("gen_ai.usage.input_tokens"),
                get("gen_ai.usage.output_tokens")
            ),
            "invo" => format!(
                "{}: {} -> {}",
                span.name,
                said("gen_ai.input.messages").unwrap(),
                said("gen_ai.output.messages").unwrap_or_default()
            ),
            _ => format!("  {}", span.name),
        };
        for link in &span.links {
            let ids = (&link.trace_id, &link.span_id);
            let cause = spans.iter().find(|it| (&it.trace_id, &it.span_id) == ids).unwrap();
            line += &format!(
                " [{} of {}]",
                attribute(&link.attributes, "swarm.link.kind").as_str().unwrap(),
                cause.name
            );
        }
        line += if span.end_time_unix_nano == 0 { " (open)" } else { "" };
        line + if span.status.as_ref().is_some_and(|it| it.code == 2) { " (failed)" } else { "" }
    };
    Vec::from_iter(spans.iter().map(line)).join("\n")
}

#[test]
fn claude_codes_subagents_and_background_results_are_linked_to_their_calls() {
    let imported = read(&[claude_session(), claude_subagent()]);
    assert_eq!(imported.remarks, [""; 0]);
    assert_snapshot!(summary(&imported.spans), @r"
    invoke_agent claude-code: Review it. -> Waiting.
      chat first 100+4
      execute_tool Agent
    invoke_agent reviewer: Look. -> Fine. [request of execute_tool Agent]
      chat looked 100+9
      chat second 100+7
    invoke_agent claude-code: <task-notification> -> Reviewed. [result of execute_tool Agent]
      chat third 100+21
      execute_tool SendMessage
    invoke_agent reviewer: Again. -> Still fine. [request of execute_tool SendMessage]
      chat relooked 100+25
      chat fourth 100+24
    ");
}

#[test]
fn subagents_inside_their_sessions_file_are_told_apart() {
    let ask = |second, id, prompt| {
        reply(second, "asks", tool(id, "Task", json!({ "subagent_type": id, "prompt": prompt })))
    };
    let side =
        |line, parent: Value| with(line, json!({ "isSidechain": true, "parentUuid": parent }));
    let session = vec![
        user(1, "Go."),
        ask(2, "left", "Left?"),
        ask(3, "right", "Right?"),
        side(user(4, "Left?"), Value::Null),
        side(user(5, "Right?"), Value::Null),
        side(reply(6, "l", text("Left.")), "line-4".into()),
        side(reply(7, "r", text("Right.")), "line-5".into()),
    ];
    assert_snapshot!(summary(&read(&[session]).spans), @r"
    invoke_agent claude-code: Go. ->  (open)
      chat asks 100+3
      execute_tool Task (open)
      execute_tool Task (open)
    invoke_agent left: Left? -> Left. [request of execute_tool Task]
      chat l 100+6
    invoke_agent right: Right? -> Right. [request of execute_tool Task]
      chat r 100+7
    ");
}

#[test]
fn a_fork_repeats_its_history_as_copies_even_from_the_middle_of_a_turn() {
    let session = claude_session();
    let renamed = |line: &Value| with(line.clone(), json!({ "sessionId": "fork", "uuid": "new" }));
    let ids = |files: &[_]| {
        Vec::from_iter(latest_copies(&read(files).spans).into_iter().map(|it| it.span_id))
    };
    let alone = ids(std::slice::from_ref(&session));
    for start in [0, 6] {
        assert_eq!(
            ids(&[session.clone(), session[start..].iter().map(renamed).collect()]).len(),
            alone.len()
        );
    }
}

#[test]
fn a_turn_that_was_interrupted_or_refused_is_no_success() {
    let refused =
        with(reply(5, "<synthetic>", text("API Error: 529")), json!({ "isApiErrorMessage": true }));
    let session = vec![
        user(1, "One."),
        reply(2, "m", tool("a", "Bash", json!({}))),
        user(3, "[Request interrupted by user for tool use]"),
        user(4, "Two."),
        refused,
        user(6, "Three."),
    ];
    assert_snapshot!(summary(&read(&[session]).spans), @r"
    invoke_agent claude-code: One. ->  (failed)
      chat m 100+2
      execute_tool Bash (open)
    invoke_agent claude-code: Two. ->  (failed)
    invoke_agent claude-code: Three. ->  (open)
    ");
}

#[test]
fn unknown_lines_are_noted_once_and_a_half_written_one_is_no_error() {
    let session = [claude_session(), vec![json!({ "type": "hologram" })]].concat();
    let content = lines(&session) + r#"{"type":"user","mess"#;
    let imported = import(Chosen::Named, &[("a", &content), ("b", &content)]);
    assert_snapshot!(imported.remarks.join("\n"), @r#"
    a: Note("its last line is still being written")
    b: Note("its last line is still being written")
    : Note("skipped a line of the unknown kind \"hologram\" (2 times)")
    "#);
}

#[test]
fn codexs_repeated_counts_and_forked_history_count_once() {
    let parent = json!({ "parent_thread_id": id_made_at(1), "agent_role": "reviewer" });
    let history =
        codex_session().into_iter().map(|line| with(line, json!({ "timestamp": time(4) })));
    let child = [codex_thread(4, parent), history.collect(), codex_turn(10, "Look.", 302)].concat();
    assert_snapshot!(summary(&read(&[codex_session(), child]).spans), @r"
    invoke_agent codex: Review it. -> Done.
      chat gpt 100+1
      execute_tool spawn_agent
      chat gpt 200+1
    invoke_agent reviewer: Look. -> Done. [request of execute_tool spawn_agent]
      chat gpt 100+1
      execute_tool spawn_agent
      chat gpt 200+1
    ");
}

#[test]
fn early_codex_gives_a_calls_usage_before_its_items_and_marks_no_turns() {
    let failed = json!({ "output": "no", "metadata": { "exit_code": 1 } }).to_string();
    let session = vec![
        codex(1, "session_meta", json!({ "id": "old" })),
        codex(2, "event_msg", json!({ "type": "user_message", "message": "Go." })),
        count(3, 100, 101),
        item(3, "function_call", json!({ "name": "shell", "call_id": "c", "arguments": "{}" })),
        item(4, "function_call_output", json!({ "call_id": "c", "output": failed })),
        count(5, 200, 302),
        item(5, "message", json!({ "role": "assistant", "content": "It failed." })),
    ];
    let spans = read(&[session]).spans;
    assert_snapshot!(summary(&spans), @r"
    invoke_agent codex: Go. -> It failed.
      chat 100+1
      execute_tool shell (failed)
      chat 200+1
    ");
    assert_eq!(
        attribute(&named(&spans, "execute_tool shell").attributes, "gen_ai.tool.call.id"),
        "c"
    );
}

#[test]
fn a_warm_up_before_a_session_and_a_command_within_a_turn_take_none_of_its_work() {
    let warm_up = |line| with(line, json!({ "isSidechain": true, "agentId": "w" }));
    let session = vec![
        warm_up(user(1, "Warmup")),
        warm_up(reply(2, "warm", text("Ready."))),
        user(3, "Go."),
        user(4, "<command-name>/cost</command-name>"),
        user(5, "<local-command-stdout>$0</local-command-stdout>"),
        reply(6, "m", text("Gone.")),
    ];
    assert_snapshot!(summary(&read(&[session]).spans), @r"
    invoke_agent subagent: Warmup -> Ready.
      chat warm 100+2
    invoke_agent claude-code: Go. -> Gone.
      chat m 100+6
    ");
}

#[test]
fn a_side_question_and_a_compaction_add_only_their_own_call_to_the_history_that_they_repeat() {
    let session = vec![user(1, "Go."), reply(2, "m", text("Gone."))];
    let offshoot = |id: &str, second, prompt| {
        let history = session.iter().map(|line| with(line.clone(), json!({ "requestId": id })));
        let own = [user(second, prompt), reply(second + 1, id, text("So."))];
        let side = |line| with(line, json!({ "isSidechain": true, "agentId": id }));
        Vec::from_iter(history.chain(own).map(side))
    };
    let question =
        "<system-reminder>This is a side question from the user.</system-reminder>\n\nWhy?";
    let files = [
        session.clone(),
        offshoot("aside_question-1", 3, question),
        offshoot("acompact-1", 5, "Your task is to create a detailed summary of it."),
    ];
    assert_snapshot!(summary(&read(&files).spans), @r"
    invoke_agent claude-code: Go. -> Gone.
      chat m 100+2
    invoke_agent side-question: Why? -> So. [request of invoke_agent claude-code]
      chat aside_question-1 100+4
    invoke_agent compaction: Your task is to create a detailed summary of it. -> So. [request of invoke_agent claude-code]
      chat acompact-1 100+6
    ");
}

#[test]
fn what_the_user_types_during_a_turn_is_input_to_its_next_call() {
    let typed = json!({ "attachment": { "type": "queued_command", "prompt": "And the tests." } });
    let session = vec![
        user(1, "Go."),
        reply(2, "first", tool("a", "Bash", json!({}))),
        result(4, "a", json!({})),
        with(claude(3, "attachment", Value::Null), typed),
        reply(5, "second", text("Gone.")),
    ];
    let spans = read(&[session]).spans;
    let input = attribute(&named(&spans, "chat second").attributes, "gen_ai.input.messages");
    assert_eq!(
        input[1],
        json!({ "role": "user", "parts": [{ "type": "text", "content": "And the tests." }] })
    );
    assert_eq!(spans.iter().filter(|span| span.parent_span_id.is_empty()).count(), 1);
}

#[test]
fn a_prompt_that_is_repeated_in_early_codex_starts_another_turn() {
    let event = |second, payload| codex(second, "event_msg", payload);
    let session = vec![
        codex(1, "session_meta", json!({ "id": "old" })),
        event(2, json!({ "type": "user_message", "message": "Go." })),
        event(3, json!({ "type": "turn_aborted" })),
        event(4, json!({ "type": "user_message", "message": "Go." })),
        count(5, 100, 101),
        item(5, "message", json!({ "role": "assistant", "content": "Gone." })),
    ];
    assert_snapshot!(summary(&read(&[session]).spans), @r"
    invoke_agent codex: Go. ->  (failed)
    invoke_agent codex: Go. -> Gone.
      chat 100+1
    ");
}

#[test]
fn a_turn_is_open_until_its_transcript_shows_an_end() {
    let mut codex = codex_session();
    codex.pop();
    let thinking = reply(2, "m", json!({ "type": "thinking", "thinking": "How?" }));
    let mut announcing = reply(2, "m", text("I will look."));
    announcing["message"]["stop_reason"] = "tool_use".into();
    for file in [codex, vec![user(1, "Go."), thinking], vec![user(1, "Go."), announcing]] {
        let summary = summary(&read(&[file]).spans);
        assert!(summary.lines().next().unwrap().ends_with("->  (open)"), "{summary}");
    }
}

#[test]
fn the_line_that_follows_a_half_written_one_is_read_wherever_that_was_cut() {
    let cut = reply(2, "lost", tool("a", "Bash", json!({ "command": "echo \"}\"" }))).to_string();
    let (before, prompt) = (lines(&[user(1, "One.")]), lines(&[user(3, "Two }}}, \"{\\")]));
    for after in [String::new(), lines(&[reply(4, "m", text("Done."))])] {
        let expected = import(Chosen::Named, &[("file", format!("{before}{prompt}{after}"))]);
        for end in 1..cut.len() {
            let content = format!("{before}{}{prompt}{after}", &cut[..end]);
            let imported = import(Chosen::Named, &[("file", content)]);
            assert_eq!(summary(&imported.spans), summary(&expected.spans), "{}", &cut[..end]);
            assert_eq!(imported.remarks.len(), 1, "{:?}", imported.remarks);
        }
    }
}

#[test]
fn sessions_that_are_joined_in_one_file_keep_their_own_ids() {
    let session = |second, id: &str| {
        [user(second, "Go."), reply(second + 1, id, text("Gone."))]
            .map(|line| with(line, json!({ "sessionId": id })))
    };
    let spans = latest_copies(&read(&[[session(1, "a"), session(3, "b")].concat()]).spans);
    let ids = spans.iter().map(|span| attribute(&span.attributes, "gen_ai.conversation.id"));
    assert_eq!(Vec::from_iter(ids), ["a", "a", "b", "b"]);
}

#[test]
fn the_file_beside_a_subagents_transcript_is_not_reported_as_skipped() {
    let imported = import(Chosen::Found, &[("agent-a1.meta.json", r#"{"toolUseId":"a"}"#)]);
    assert_eq!(imported.remarks, [""; 0]);
}
