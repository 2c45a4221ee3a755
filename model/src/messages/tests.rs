use serde_json::{Value, json};

use crate::{Head, Kind, Span};

fn span(kind: Kind, attributes: Value) -> Span {
    let head = Head { kind, has_content: true, ..Head::default() };
    let mut span = Span { head, ..Span::default() };
    span.body.attributes = serde_json::from_value(attributes).unwrap();
    span
}

/// Checks the parts of a model call's output, as the GenAI conventions would write them.
#[track_caller]
fn check(sent: Value, parts: Value) {
    let call = span(Kind::Llm, json!({ "gen_ai.output.messages": sent.to_string() }));
    assert_eq!(json!(Vec::from_iter(call.output().unwrap().parts())), parts);
}

#[test]
fn each_providers_tool_call_reads_the_same() {
    let arguments = json!({"q": 1});
    let parts = [
        json!({"toolUse": {"toolUseId": "c", "name": "ask", "input": arguments}}),
        json!({"functionCall": {"id": "c", "name": "ask", "args": arguments}}),
        json!({"type": "tool_use", "id": "c", "name": "ask", "input": arguments}),
        json!({"tool_call": {"id": "c", "tool_name": "ask", "arguments": arguments}}),
    ];
    let call = json!([{"type": "tool_call", "id": "c", "name": "ask", "arguments": arguments}]);
    for part in parts {
        check(json!([{"role": "assistant", "content": [part]}]), call.clone());
    }
    let item = json!({"type": "function_call", "id": "fc", "call_id": "c", "name": "ask", "arguments": "{\"q\":1}"});
    check(json!({"output": [item]}), call);
}

#[test]
fn each_providers_tool_result_reads_the_same() {
    let parts = [
        json!({"toolResult": {"toolUseId": "c", "content": [{"text": "Rain"}]}}),
        json!({"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "Rain"}]}),
        json!({"type": "tool-result", "toolCallId": "c", "output": {"type": "text", "value": "Rain"}}),
        json!({"tool_call_result": {"result": "Rain", "origin": {"id": "c"}}}),
    ];
    for part in parts {
        let result = json!([{"type": "tool_call_response", "id": "c", "response": "Rain"}]);
        check(json!([{"role": "user", "content": [part]}]), result);
    }
}

#[test]
fn streamed_chunks_are_joined_and_reasoning_stays_apart() {
    let chunk = |part: Value| json!({"role": "model", "parts": [part]});
    let chunks =
        [json!({"text": "Hm.", "thought": true}), json!({"text": "Ta"}), json!({"text": "ke"})];
    let parts =
        json!([{"type": "reasoning", "content": "Hm."}, {"type": "text", "content": "Take"}]);
    check(chunks.map(chunk).into(), parts.clone());
    check(json!([{"role": "assistant", "reasoning_content": "Hm.", "content": "Take"}]), parts);
}

#[test]
fn text_that_the_sender_cut_or_dropped_is_known_as_such() {
    let cut =
        span(Kind::Llm, json!({"gen_ai.input.messages": r#"[{"role":"user","content":"Do I"#}));
    assert_eq!(cut.input().unwrap().last_said_by("user").unwrap(), "Do I");
    let marked = span(Kind::Llm, json!({"input.value": "Do I...[truncated 710 chars]"}));
    let dropped = span(Kind::Llm, json!({"input.value": r#"{"content":null}"#}));
    assert_eq!(dropped.input(), None);
    let shouted =
        span(Kind::Llm, json!({"input.value": "Do I...[TRUNCATED: original length 710]"}));
    let mut counted = span(Kind::Llm, json!({}));
    counted.body.dropped_attributes = 1;
    assert!([cut, marked, shouted, dropped, counted].iter().all(Span::lacks_text));
    assert!(!span(Kind::Llm, json!({"input.value": "Do I need it?"})).lacks_text());
}
